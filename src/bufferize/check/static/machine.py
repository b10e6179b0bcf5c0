"""The values and the memory of one function, while it is executed."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Final, NamedTuple, TypeAlias

from bufferize.check.static.arenas import Arenas
from bufferize.check.static.conditions import ALWAYS, NEVER, Condition
from bufferize.check.static.meanings import Meanings, Role
from bufferize.check.static.memory import Buffer, Kind, Memory, Pointer, Target
from bufferize.check.static.states import Symbolic
from bufferize.ir.graph import Op, Value
from bufferize.ir.types import I1, MemRef, Scalar, Tensor

NOWHERE: Final[Pointer] = {}
Rule: TypeAlias = Callable[["Machine", Op], None]
"""Executes an op."""


class Edge(NamedTuple):
    """Some paths, and the values that they pass on."""

    when: Condition
    values: Sequence[Symbolic]


def can_point(value: Value) -> bool:
    """Whether its type is made for referring to memory or work. An integer may do so too."""
    type_ = value.type
    return type_.text.startswith("!") if type(type_) is Scalar else type(type_) in (MemRef, Tensor)


def pointing_at(buffer: Buffer) -> Pointer:
    return {Target(buffer): ALWAYS}


def without_work(pointer: Pointer) -> Pointer:
    return {x: when for x, when in pointer.items() if x.buffer.kind is not Kind.WORK}


class Machine:
    def __init__(self, memory: Memory, meanings: Meanings, rules: Mapping[Role, Rule]) -> None:
        self.memory = memory
        self.conditions = memory.conditions
        self.findings = memory.findings
        self.meanings = meanings
        self.arenas = Arenas(memory)
        self.values: dict[Value, Symbolic] = {}
        self.op: Op | None = None
        """The last that was begun."""
        self._rules = rules

    def execute(self, op: Op) -> None:
        self.op = op
        self.conditions.spend()
        self._rules[self.meanings.of(op).role](self, op)

    def flag(self, value: Value) -> Condition:
        found = self.values.get(value)
        return found if isinstance(found, int) else self.conditions.unknown()

    def sides(self, test: Value) -> list[Condition]:
        """When an `i1` is true, and when it is false."""
        flag = self.flag(test)
        return [flag, self.conditions.negate(flag)]

    def pointer(self, value: Value) -> Pointer:
        found = self.values.get(value, NOWHERE)
        return NOWHERE if isinstance(found, int) else found

    def pointers(self, values: Iterable[Value]) -> list[Pointer]:
        return [pointer for pointer in map(self.pointer, values) if pointer]

    def read(self, values: Iterable[Value]) -> list[Symbolic]:
        return [self.flag(x) if x.type == I1 else self.pointer(x) for x in values]

    def bind(self, values: Iterable[Value], given: Iterable[Symbolic]) -> None:
        self.values.update(zip(values, given))

    def bind_unknown(self, values: Iterable[Value], op: Op, held: Pointer = NOWHERE) -> None:
        """Nothing is known of them, but that those that can point may hold `held`."""
        for value in values:
            if value.type == I1:
                self.values[value] = self.conditions.unknown()
            elif type(value.type) is MemRef or (type(value.type) is Tensor and held):
                self.values[value] = self._any_of(self.memory.make(Kind.FOREIGN, op), held)
            elif can_point(value):
                self.values[value] = held

    def _any_of(self, other: Buffer, held: Pointer) -> Pointer:
        """A memref has one target at a time, which a comparison of addresses can tell."""
        buffers = {buffer: when for (buffer, _), when in without_work(held).items()}
        shares = self.conditions.pick([*buffers.values(), ALWAYS])
        return {Target(buffer): when for buffer, when in zip((*buffers, other), shares)}

    def use(self, values: Iterable[Value], op: Op) -> None:
        for pointer in self.pointers(values):
            self.memory.use(pointer, op)

    def union(self, pointers: Iterable[tuple[Condition, Pointer]]) -> Pointer:
        """Points where each of them does, under its condition."""
        conditions = self.conditions
        found: Pointer = {}
        for given, pointer in pointers:
            conditions.spend(len(pointer))
            for target, when in pointer.items():
                if when := conditions.both(given, when):
                    found[target] = conditions.either(found.get(target, NEVER), when)
        return found

    def somewhere_in(self, values: Iterable[Value]) -> Pointer:
        buffers = self.memory.buffers_of(self.pointers(values))
        return {Target(buffer, None): when for buffer, when in buffers.items()}

    def merge(self, options: Sequence[tuple[Condition, Symbolic]]) -> Symbolic:
        """One value for several sets of paths, which are disjoint."""
        first = options[0][1]
        if all(value == first for _, value in options):
            return first
        if isinstance(first, int):
            flags = [(when, x) for when, x in options if isinstance(x, int)]
            return self.conditions.any(self.conditions.both(when, x) for when, x in flags)
        return self.union((when, x) for when, x in options if not isinstance(x, int))

    def join(self, edges: Iterable[Edge]) -> list[Symbolic]:
        """Go on with the paths of all the edges. Returns their values."""
        taken = [edge for edge in edges if edge.when]
        whens = [edge.when for edge in taken]
        self.memory.here = self.conditions.any(whens)
        columns = zip(*(edge.values for edge in taken))
        return [self.merge(list(zip(whens, column))) for column in columns]
