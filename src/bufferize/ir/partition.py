"""Union-find over any hashable things."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Generic, TypeVar

T = TypeVar("T", bound=Hashable)


class Partition(Generic[T]):
    def __init__(self) -> None:
        self._parents: dict[T, T] = {}

    def find(self, member: T) -> T:
        parents = self._parents
        while member in parents:
            parent = parents[member]
            parents[member] = member = parents.get(parent, parent)
        return member

    def join(self, one: T, other: T) -> None:
        one, other = self.find(one), self.find(other)
        if one != other:
            self._parents[other] = one
