"""Protected ranges and writes, found by when they are. An index is brought up to date on demand."""

from __future__ import annotations

from bisect import bisect_left, insort
from collections.abc import Iterator
from heapq import heappush
from typing import Generic, Protocol, TypeAlias, TypeVar

from bufferize.tuning import SHORT_LIST


class Timed(Protocol):
    point: int


A = TypeVar("A", bound=Timed)
Range: TypeAlias = tuple[int, int, A, int]
"""The first and the last point, the access that is protected, and how."""

_BITS = 32
_POSITION = (1 << _BITS) - 1


class RangeIndex:
    """Finds the ranges that hold a point. Each is filed under the midpoint that it straddles."""

    __slots__ = ("cells", "count", "levels")

    def __init__(self) -> None:
        self.cells: dict[tuple[int, int], tuple[list[int], list[int]]] = {}
        """Heaps of the starts and of the negated ends. The low bits say which range it is."""
        self.levels: set[int] = set()
        self.count = 0

    def extend(self, ranges: list[Range[A]]) -> None:
        """Take in what has been appended to `ranges` since the last call."""
        for position in range(self.count, len(ranges)):
            first, last, _, _ = ranges[position]
            if first <= last:
                level = (first ^ last).bit_length()
                self.levels.add(level)
                starts, ends = self.cells.setdefault((level, first >> level), ([], []))
                heappush(starts, first << _BITS | position)
                heappush(ends, -last << _BITS | position)
        self.count = len(ranges)

    def holding(self, point: int, ranges: list[Range[A]]) -> Iterator[Range[A]]:
        """Takes time in the number of those that it finds."""
        for level in self.levels:
            if cell := self.cells.get((level, point >> level)):
                is_past_middle = point << 1 >> level & 1
                heap, limit = (cell[1], -point) if is_past_middle else (cell[0], point)
                pending = [0]
                for node in pending:
                    if node < len(heap) and heap[node] >> _BITS <= limit:
                        yield ranges[heap[node] & _POSITION]
                        pending += (2 * node + 1, 2 * node + 2)


class TimeIndex(Generic[A]):
    """Both lists only grow, at their ends."""

    __slots__ = ("index", "order", "ranges", "writes")

    def __init__(self) -> None:
        self.ranges: list[Range[A]] = []
        self.writes: list[A] = []
        self.index: RangeIndex | None = None
        self.order: list[int] | None = None
        """The negated points of the writes, sorted: decisions mostly go upwards, and so append."""

    def writes_within(self, first: int, last: int) -> Iterator[A]:
        """The latest comes first."""
        writes, order = self.writes, self.order
        if order is None:
            order = self.order = []
        for position in range(len(order), len(writes)):
            insort(order, -writes[position].point << _BITS | position)
        start, stop = bisect_left(order, -last << _BITS), bisect_left(order, 1 - first << _BITS)
        for rank in range(start, stop):
            yield writes[order[rank] & _POSITION]

    def ranges_holding(self, point: int) -> Iterator[Range[A]] | list[Range[A]]:
        if len(self.ranges) <= SHORT_LIST:
            return [entry for entry in self.ranges if entry[0] <= point <= entry[1]]
        if self.index is None:
            self.index = RangeIndex()
        self.index.extend(self.ranges)
        return self.index.holding(point, self.ranges)
