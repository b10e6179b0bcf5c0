"""Buffers, their lives, and the work that is in flight on them.

There is one memory for all paths. Each fact in it is the condition under which it holds, and an op
changes it only for the paths that reach the op: `here`.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass, field
from enum import Enum
from typing import NamedTuple, TypeAlias

from bufferize.check.static.conditions import ALWAYS, NEVER, Condition, Conditions
from bufferize.check.static.findings import Findings, cite
from bufferize.ir.graph import Op


class Kind(Enum):
    HEAP = "the buffer"
    STACK = "the stack buffer"
    PART = "the arena buffer"
    ARGUMENT = "an argument"
    GLOBAL = "a global"
    FOREIGN = "a buffer of unknown origin"
    WORK = "the work"
    """Not memory, but what a token points to. It ends when it has been waited for."""


@dataclass(eq=False, slots=True)
class Buffer:
    """One allocation. An op that is executed twice makes two."""

    kind: Kind
    origin: Op
    serial: int
    """Its position in `Memory.buffers`. -1 for the globals and for queues, which are not there."""
    made: Condition
    ended: Condition = NEVER
    enders: list[tuple[Condition, Op]] = field(default_factory=list)
    escaped: bool = False
    """Whether something out of sight may free it."""
    is_cell: bool = False
    """Whether it is the function's own, and has one element."""
    in_arena: bool = False
    parent: Buffer | None = None
    start: int = 0
    """Where a PART lies in its parent."""
    size: int | None = None
    users: dict[Buffer, Condition] = field(default_factory=dict)
    """The WORK that uses it."""
    after: dict[Buffer, Condition] = field(default_factory=dict)
    """The WORK that is over when this one is."""

    def __str__(self) -> str:
        if self.kind in (Kind.ARGUMENT, Kind.GLOBAL):
            return str(self.kind.value)
        return f"{self.kind.value} of {cite(self.origin)}"

    def revive(self) -> None:
        """For an argument, when its function is executed again."""
        self.ended, self.enders, self.users, self.after = NEVER, [], {}, {}

    def lineage(self) -> Iterator[Buffer]:
        """Itself, and all that it is a part of."""
        buffer: Buffer | None = self
        while buffer is not None:
            yield buffer
            buffer = buffer.parent


class Target(NamedTuple):
    buffer: Buffer
    shift: int | None = 0
    """The bytes from the start of the buffer to the aligned pointer, if they are known."""


Pointer: TypeAlias = dict[Target, Condition]
"""What a value points into, and when. A descriptor or a token may have several targets at once."""


class Memory:
    """Of one call of one function."""

    def __init__(self, conditions: Conditions, findings: Findings, globals_: Buffer) -> None:
        self.conditions = conditions
        self.findings = findings
        self.globals = globals_
        """One buffer stands for all: none ever ends, so they need not be told apart."""
        self.here: Condition = ALWAYS
        self.buffers: list[Buffer] = []
        self.changed: list[Buffer] = []
        """A log of the buffers that have ended, or got a user, on some path."""
        self.cells: dict[Buffer, Pointer] = {}
        """What the function's own buffers of one element hold."""
        self.tests: dict[Hashable, Condition] = {}
        """The comparisons of numbers that have been made, but for those of earlier iterations."""
        self.task: Buffer | None = None
        """The WORK whose region is being executed."""
        self.hides_waits = False
        """Whether it has met a wait for a tag or a queue, or an op that may be one."""
        self._queues: dict[Hashable, Buffer] = {}

    def make(self, kind: Kind, origin: Op) -> Buffer:
        self.buffers.append(Buffer(kind, origin, len(self.buffers), self.here))
        return self.buffers[-1]

    def targets(self, pointer: Pointer) -> Iterator[tuple[Target, Condition]]:
        """Those that it can have here."""
        self.conditions.spend(len(pointer))
        for target, when in pointer.items():
            if when := self.conditions.both(self.here, when):
                yield target, when

    def buffers_of(self, pointers: Iterable[Pointer]) -> dict[Buffer, Condition]:
        found: dict[Buffer, Condition] = {}
        for pointer in pointers:
            for (buffer, _), when in self.targets(pointer):
                found[buffer] = self.conditions.either(found.get(buffer, NEVER), when)
        return found

    # Lives.

    def use(self, pointer: Pointer, op: Op) -> None:
        for (buffer, _), when in pointer.items():
            if buffer.kind is Kind.WORK:
                continue
            if buffer.ended or buffer.parent or self.task:
                when = self.conditions.both(self.here, when)
                for whole in buffer.lineage():
                    if late := self.conditions.both(when, whole.ended):
                        text = f"`{op.name}` uses {buffer} after {self._ending(whole, late)}"
                        self.findings.problem(op, text)
                if self.task and buffer.serial < self.task.serial:
                    self.occupy(buffer, self.task, when)

    def _ending(self, buffer: Buffer, when: Condition) -> str:
        ender = next(op for ended, op in buffer.enders if self.conditions.both(ended, when))
        if buffer.kind is Kind.PART:
            return f"{cite(ender)} has put another buffer into its bytes"
        return f"{cite(ender)} has {'ended' if buffer.kind is Kind.STACK else 'freed'} it"

    def end(self, buffer: Buffer, when: Condition, op: Op) -> None:
        conditions = self.conditions
        when = conditions.unless(conditions.both(when, buffer.made), buffer.ended)
        if not when:
            return
        for work, busy in self.in_flight(buffer).items():
            if conditions.both(when, busy):
                verb = "takes the bytes of" if buffer.kind is Kind.PART else "ends the life of"
                text = f"`{op.name}` {verb} {buffer}, which {cite(work.origin)} may still be using"
                self.findings.problem(op, text)
        buffer.ended = conditions.either(buffer.ended, when)
        buffer.enders.append((when, op))
        self.changed.append(buffer)

    def free(self, buffer: Buffer, when: Condition, op: Op) -> None:
        """Whether a function may free its argument is decided when it returns."""
        if buffer.kind not in (Kind.HEAP, Kind.ARGUMENT) or buffer.in_arena:
            self.findings.problem(op, f"`{op.name}` frees {buffer}, which is not its to free")
        elif twice := self.conditions.both(when, buffer.ended):
            text = f"`{op.name}` frees {buffer} again, after {self._ending(buffer, twice)}"
            self.findings.problem(op, text)
        if buffer.kind in (Kind.HEAP, Kind.ARGUMENT):
            self.end(buffer, when, op)

    def without_foreign(self, pointer: Pointer, op: Op, what: str) -> dict[Buffer, Condition]:
        """Its buffers, on the paths where it is known which one it is."""
        buffers = self.buffers_of([pointer])
        unsure = self.conditions.any(x for one, x in buffers.items() if one.kind is Kind.FOREIGN)
        if unsure:
            self.findings.unchecked(op, f"`{op.name}` {what} {Kind.FOREIGN.value}")
        known = {buffer: self.conditions.unless(when, unsure) for buffer, when in buffers.items()}
        for buffer, when in buffers.items():
            buffer.escaped |= known[buffer] != when
        return {buffer: when for buffer, when in known.items() if when}

    def escape(self, pointer: Pointer) -> None:
        """Code out of sight gets it, and may free the buffer or wait for the work."""
        for (buffer, _), when in self.targets(pointer):
            buffer.escaped = True
            if buffer.kind is Kind.WORK:
                self.wait({Target(buffer): when})

    def check_leaks(self, first: int, kept: Iterable[Pointer], when_lost: str) -> None:
        """Only `kept` can still reach the buffers from serial number `first` on."""
        conditions, held = self.conditions, self.buffers_of(kept)
        conditions.spend(len(self.buffers) - first)
        loose = {
            x: conditions.unless(conditions.unless(x.made, x.ended), held.get(x, NEVER))
            for x in self.buffers[first:]
            if x.kind is Kind.HEAP and x.ended != x.made and not x.escaped
        }
        # Most are loose only on paths that have ended. To see that for each would take a walk
        # through all the choices that have been made since.
        if not conditions.both(self.here, conditions.any(loose.values())):
            return
        for buffer, when in loose.items():
            lost = conditions.both(self.here, when)
            if conditions.unless(lost, conditions.any(self.in_flight(buffer).values())):
                text = f"the buffer of `{buffer.origin.name}` leaks: it is not freed {when_lost}"
                self.findings.problem(buffer.origin, text)
            elif lost:
                text = "this buffer is not freed, and work on it is never waited for"
                self.findings.unchecked(buffer.origin, text)

    # Work in flight.

    def occupy(self, buffer: Buffer, work: Buffer, when: Condition) -> None:
        for whole in buffer.lineage() if buffer is not self.globals else ():
            whole.users[work] = self.conditions.either(whole.users.get(work, NEVER), when)
            self.changed.append(whole)

    def in_flight(self, buffer: Buffer) -> dict[Buffer, Condition]:
        """The work that may be using it, as the running task sees that."""
        if not buffer.users:
            return {}
        unless = self.conditions.unless
        over = self._preceding({Target(self.task): ALWAYS}) if self.task else {}
        users = {x: unless(when, x.ended) for x, when in buffer.users.items()}
        buffer.users = {work: when for work, when in users.items() if when}
        return {work: unless(when, over.get(work, NEVER)) for work, when in buffer.users.items()}

    def queue(self, key: Hashable, op: Op) -> Buffer:
        """WORK that never ends itself, and stands for all that was started under a tag or name."""
        if key not in self._queues:
            self._queues[key] = Buffer(Kind.WORK, op, -1, NEVER)
        return self._queues[key]

    def queues_on(self, tag: Buffer) -> list[Buffer]:
        return [x for key, x in self._queues.items() if isinstance(key, tuple) and key[0] is tag]

    def order(self, tokens: Pointer, later: Buffer, when: Condition = ALWAYS) -> None:
        for (work, _), given in self.targets(tokens):
            if work.kind is Kind.WORK:
                given = self.conditions.both(given, when)
                later.after[work] = self.conditions.either(later.after.get(work, NEVER), given)

    def wait(self, tokens: Pointer) -> None:
        """Inside a task, that only orders the task."""
        for work, when in self._preceding(tokens).items():
            if self.task and work.serial < self.task.serial:
                self.order({Target(work): when}, self.task)
            else:
                ended = self.conditions.both(when, work.made)
                work.ended = self.conditions.either(work.ended, ended)

    def _preceding(self, tokens: Pointer) -> dict[Buffer, Condition]:
        """The work that is over once the tokens are ready."""
        conditions = self.conditions
        found: dict[Buffer, Condition] = {}
        pending = [(x, when) for (x, _), when in self.targets(tokens) if x.kind is Kind.WORK]
        while pending:
            conditions.spend()
            work, when = pending.pop()
            if when := conditions.unless(when, found.get(work, NEVER)):
                found[work] = conditions.either(found.get(work, NEVER), when)
                work.after = {x: given for x, given in work.after.items() if _is_open(x)}
                pending += [(x, conditions.both(when, given)) for x, given in work.after.items()]
        return found


def _is_open(work: Buffer) -> bool:
    return work.made == NEVER or work.ended != work.made
