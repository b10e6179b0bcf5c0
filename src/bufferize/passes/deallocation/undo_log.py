"""The owners along a path of blocks."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable, Collection, Iterable
from functools import partial

from bufferize.ir.graph import Value
from bufferize.passes.deallocation.scope import Ownership, Scope


class UndoableScope(Scope):
    """A scope that can be taken back to an earlier state."""

    def __init__(self, ownership: Ownership) -> None:
        super().__init__(ownership)
        self.log: list[Callable[[], object]] = []
        self._births: dict[Value, int] = {}
        self._by_age: list[Value] = []
        """The oldest come first."""

    def add(self, bases: Collection[Value]) -> None:
        super().add(bases)
        for base in bases:
            self._births[base] = len(self.log)
            self._by_age.append(base)
            self.log.append(partial(self._take_out, base))

    def retire(self, bases: Iterable[Value]) -> None:
        if fresh := [base for base in bases if base not in self.unused]:
            super().retire(fresh)
            self.log.append(partial(self.unused.difference_update, fresh))

    def remove(self, base: Value) -> list[Value]:
        self.log.append(partial(self._put_back, base, base in self.unused))
        return self._take_out(base)

    def _take_out(self, base: Value) -> list[Value]:
        del self._by_age[self._rank(self._births[base])]
        return super().remove(base)

    def _put_back(self, base: Value, is_unused: bool) -> None:
        self._by_age.insert(self._rank(self._births[base]), base)
        super().add([base])
        super().retire([base] * is_unused)

    def _rank(self, birth: int) -> int:
        return bisect_left(self._by_age, birth, key=self._births.__getitem__)

    def since(self, mark: int) -> list[Value]:
        """The members that were added after `log` had that length."""
        return self._by_age[self._rank(mark) :]

    def rewind(self, mark: int) -> None:
        while len(self.log) > mark:
            self.log.pop()()
