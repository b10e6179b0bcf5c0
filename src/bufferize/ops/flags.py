"""Builds the code that tells at run time who owns a buffer."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TypeAlias

from bufferize.ir.graph import Block, Op, Value
from bufferize.ir.types import I1, Attribute, Type
from bufferize.ops.buffers import Allocator, BufferBuilder
from bufferize.ops.memref import Allocation

Flag: TypeAlias = bool | Value
"""Whether a value owns its allocation: known, or an `i1`."""


class FlagBuilder(BufferBuilder):
    """Folds what is known of flags, and records its ops so that a trial run can be undone."""

    __slots__ = ("journal",)

    def __init__(
        self, block: Block, before: Op | None, anchor: Op, state: Allocator, journal: list[Op]
    ) -> None:
        super().__init__(block, before, anchor, state)
        self.journal = journal

    @classmethod
    def at(cls, builder: BufferBuilder) -> FlagBuilder:
        """One at the same place, whose ops are there to stay."""
        return cls(builder.block, builder.before, builder.anchor, builder.state, [])

    def op(
        self,
        name: str,
        operands: Iterable[Value] = (),
        types: Sequence[Type] = (),
        attrs: Mapping[str, Attribute | None] | None = None,
    ) -> Op:
        op = super().op(name, operands, types, attrs)
        self.journal.append(op)
        return op

    def flag(self, flag: Flag) -> Value:
        return self.integer(int(flag), I1) if isinstance(flag, bool) else flag

    def both(self, one: Flag, other: Flag) -> Flag:
        if isinstance(one, bool):
            return other if one else False
        if isinstance(other, bool):
            return one if other else False
        return self.value("arith.andi", (one, other), I1)

    def either(self, one: Flag, other: Flag) -> Flag:
        if isinstance(one, bool):
            return True if one else other
        if isinstance(other, bool):
            return True if other else one
        return self.value("arith.ori", (one, other), I1)

    def negate(self, flag: Flag) -> Flag:
        if isinstance(flag, bool):
            return not flag
        return self.value("arith.xori", (flag, self.flag(True)), I1)

    def choose(self, condition: Value, one: Flag, other: Flag) -> Flag:
        if one is other:
            return one
        if one is True and other is False:
            return condition
        return self.value("arith.select", (condition, self.flag(one), self.flag(other)), I1)

    def same_allocation(self, one: Value, other: Value) -> Value:
        return self.compare("eq", self.address(one), self.address(other))

    def branch(
        self, condition: Value, types: Sequence[Type], *arms: Callable[[BufferBuilder], list[Value]]
    ) -> Op:
        op = self.op("scf.if", (condition,), types)
        for arm in arms:
            inside = self.inside(op)
            inside.op("scf.yield", arm(inside))
        if len(arms) == 1:
            op.add_region([])
        return op

    def free(self, buffer: Value, flag: Flag, kind: Allocation) -> None:
        def arm(inside: BufferBuilder) -> list[Value]:
            kind.free(inside, buffer)
            return []

        if flag is True:
            arm(self)
        elif flag is not False:
            self.branch(flag, (), arm)
