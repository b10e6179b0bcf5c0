"""What is known of a value at which control flow merges. It only ever grows less exact."""

from __future__ import annotations

from collections.abc import Sequence

from bufferize.analysis.buffers.aliases import is_tracked
from bufferize.ir.graph import Block, Op, Value
from bufferize.ir.types import I1
from bufferize.ops.flags import Flag, FlagBuilder
from bufferize.ops.memref import Allocation, same_kind
from bufferize.passes.deallocation.scope import Handed, Ownership


class Join:
    def __init__(self) -> None:
        self.may_own = self.may_not_own = False
        self.kind: Allocation | None = None
        self.borrows: dict[Value, None] = {}
        self.siblings: dict[int, None] = {}
        self.sources: set[Value | None] = set()
        """For each incoming value, the base that it certainly points into, if any."""

    @property
    def is_dynamic(self) -> bool:
        return self.may_own and self.may_not_own

    @property
    def exactly(self) -> Value | None:
        return next(iter(self.sources)) if len(self.sources) == 1 and not self.may_own else None

    def new_flag(self) -> Flag:
        """If it is a value, the caller has to make it an argument or a result."""
        return Value(I1, Block()) if self.is_dynamic else self.may_own

    def _extent(self) -> tuple[object, ...]:
        return self.may_own, self.may_not_own, self.kind, len(self.borrows), len(self.siblings)

    def absorb(self, handed: Handed, at: Op) -> bool:
        """Returns whether that changed anything."""
        before = self._extent()
        self.may_own |= handed.flag is not False
        self.may_not_own |= handed.flag is not True
        self.kind = same_kind(self.kind, handed.kind, at)
        if handed.flag is not True:
            self.borrows.update(handed.borrows)
            self.siblings.update(handed.siblings)
        self.sources.add(handed.exactly)
        return self._extent() != before


class Joins:
    """Those of one function."""

    def __init__(self, ownership: Ownership) -> None:
        self.ownership = ownership
        self._joins: dict[Value, Join] = {}

    def restart(self, value: Value) -> None:
        self._joins[value] = Join()

    def of(self, value: Value) -> Join:
        if value not in self._joins:
            self._joins[value] = Join()
        return self._joins[value]

    def absorb(self, targets: Sequence[Value], handed: list[Handed], at: Op) -> bool:
        pairs = [pair for pair in zip(targets, handed) if is_tracked(pair[0])]
        return any([self.of(target).absorb(one, at) for target, one in pairs])  # noqa: C419

    def enter(self, values: Sequence[Value], joins: Sequence[Join | None]) -> list[Flag]:
        """Put merged values in the ownership. Returns their flags."""
        flags: list[Flag] = []
        for value, join in zip(values, joins):
            flags.append(False if join is None else join.new_flag())
            if join is not None:
                borrows = [*join.borrows, *(values[k] for k in join.siblings)]
                self.ownership.enter(value, flags[-1], join.kind, borrows, join.exactly)
        return flags

    def of_each(self, values: Sequence[Value]) -> list[Join | None]:
        return [self.of(value) if is_tracked(value) else None for value in values]

    def flag_operands(
        self, targets: Sequence[Value], handed: list[Handed], at: FlagBuilder
    ) -> list[Value]:
        joins = self.of_each(targets)
        return [at.flag(one.flag) for join, one in zip(joins, handed) if join and join.is_dynamic]
