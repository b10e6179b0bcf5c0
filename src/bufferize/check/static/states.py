"""States up to a renaming of the buffers that a loop or a function has made."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple, TypeAlias

from bufferize.check.static.conditions import NEVER, Condition
from bufferize.check.static.memory import Buffer, Kind, Memory, Pointer, Target

Symbolic: TypeAlias = Condition | Pointer
"""What a value is on all paths: a condition for an `i1`, and a pointer for anything else."""
Concrete: TypeAlias = bool | tuple[Target, ...]
"""What it is on one path."""


class Fresh(NamedTuple):
    """All that matters of a new buffer. They are numbered in the order of their values."""

    number: int
    kind: Kind
    escaped: bool
    parent: Name | None
    start: int
    size: int | None


Name: TypeAlias = Buffer | Fresh
State: TypeAlias = tuple[bool | tuple[tuple[Name, int | None], ...], ...]


class Case(NamedTuple):
    state: State
    when: Condition
    names: dict[Buffer, Fresh]


def cases(
    memory: Memory, given: Condition, values: Sequence[Symbolic], first: int
) -> Iterator[Case]:
    """What the values can be on some paths. Buffers from number `first` on are renamed."""
    rows: list[tuple[tuple[Concrete, ...], Condition]] = [((), given)]
    for value in values:
        rows = [((*row, x), part) for row, when in rows for x, part in _split(memory, value, when)]
    for row, when in rows:
        names: dict[Buffer, Fresh] = {}
        state = tuple(
            x if isinstance(x, bool) else tuple((_name(b, first, names), shift) for b, shift in x)
            for x in row
        )
        yield Case(state, when, names)


def _split(memory: Memory, value: Symbolic, when: Condition) -> list[tuple[Concrete, Condition]]:
    conditions = memory.conditions
    if isinstance(value, int):
        sides = ((True, conditions.both(when, value)), (False, conditions.unless(when, value)))
        return [(side, part) for side, part in sides if part]
    parts: list[tuple[tuple[Target, ...], Condition]] = [((), when)]
    conditions.spend(len(value))
    for target, points in value.items():
        if conditions.both(when, points):
            conditions.spend(len(parts))
            inside = [((*x, target), conditions.both(part, points)) for x, part in parts]
            outside = [(x, conditions.unless(part, points)) for x, part in parts]
            parts = [(x, part) for x, part in inside + outside if part]
    return list(parts)


def _name(buffer: Buffer, first: int, names: dict[Buffer, Fresh]) -> Name:
    if buffer.serial < first:
        return buffer
    if buffer not in names:
        parent = buffer.parent and _name(buffer.parent, first, names)
        names[buffer] = Fresh(
            len(names), buffer.kind, buffer.escaped, parent, buffer.start, buffer.size
        )
    return names[buffer]


class LoopHead:
    """The states that have reached the head of a loop, for each path that led to the loop.

    Whether a buffer has ended decides no branch, and each fault is about one buffer. So it is
    enough to see each state with each buffer's fate, and their combinations need not be counted.
    """

    def __init__(self, memory: Memory, entering: Sequence[Symbolic]) -> None:
        """It is made when the loop is entered, with the values that it carries."""
        self._memory = memory
        self._first_buffer = len(memory.buffers)
        self._first_variable = memory.conditions.variables
        self._first_change = len(memory.changed)
        self._first_test = len(memory.tests)
        self._entered = memory.here
        self._initial = self._columns(entering)
        self._varying: dict[int | Buffer, None] | None = None
        """Only the values that have ever changed tell states apart."""
        self._seen: dict[Hashable, Condition] = {}

    def _columns(self, carried: Sequence[Symbolic]) -> dict[int | Buffer, Symbolic]:
        cells = self._memory.cells.items()
        return dict([*enumerate(carried), *(x for x in cells if x[0].serial < self._first_buffer)])

    def is_new(self, carried: Sequence[Symbolic]) -> bool:
        """Record the end of an iteration. If it is not new, no further one is."""
        memory, columns = self._memory, self._columns(carried)
        while len(memory.tests) > self._first_test:
            memory.tests.popitem()
        pointers = [x for x in (*carried, *memory.cells.values()) if not isinstance(x, int)]
        memory.check_leaks(self._first_buffer, pointers, "before the next iteration")
        varying = dict(self._varying or {})
        varying.update({k: None for k, x in columns.items() if x != self._initial.get(k)})
        if varying != self._varying:
            self._varying, self._seen = varying, {}
            if self._entered:
                initial = [self._initial.get(k, {}) for k in varying]
                for case in cases(memory, self._entered, initial, self._first_buffer):
                    self._record((case.state, None), case.when)
        log = dict.fromkeys(memory.changed[self._first_change :])
        changed = [buffer for buffer in log if buffer.serial < self._first_buffer]
        is_new = False
        for case in cases(memory, memory.here, [columns[k] for k in varying], self._first_buffer):
            for fact, holds in self._facts(case, changed):
                is_new |= self._record((case.state, fact), holds)
        return is_new

    def _facts(self, case: Case, changed: list[Buffer]) -> Iterator[tuple[Hashable, Condition]]:
        conditions, (_, when, names) = self._memory.conditions, case
        yield None, when
        for buffer in (*changed, *names):
            name = names.get(buffer, buffer)
            yield (name, "ended"), conditions.both(when, buffer.ended)
            if buffer.kind is not Kind.PART:
                yield (name, "live"), conditions.unless(when, buffer.ended)
            for work, busy in self._memory.in_flight(buffer).items():
                user = names.get(work, work if work.serial < self._first_buffer else work.origin)
                yield (name, user), conditions.both(when, busy)

    def _record(self, key: Hashable, holds: Condition) -> bool:
        """Returns whether that is new for some path into the loop."""
        conditions, before = self._memory.conditions, self._seen.get(key, NEVER)
        now = conditions.either(before, conditions.forget(holds, self._first_variable))
        self._seen[key] = now
        return now != before
