"""What is known of a value at which control flow merges. It only ever grows less exact."""

from __future__ import annotations

from bufferize.ir.graph import Block, Op, Value
from bufferize.ir.types import I1
from bufferize.ops.flags import Flag
from bufferize.ops.memref import Allocation
from bufferize.passes.deallocation.scope import Handed, same_kind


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
