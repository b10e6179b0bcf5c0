"""Sets of values that may share a buffer, indexed so that a merge costs what the smaller holds."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from heapq import heappush

from bufferize.analysis.records import FOREVER, Access, Node, Range

_SHORT = 8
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

    def extend(self, ranges: list[Range]) -> None:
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

    def holding(self, point: int, ranges: list[Range]) -> Iterator[Range]:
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


class AliasClass:
    """A union-find node. Only a root's fields count."""

    __slots__ = (
        *("parent", "size", "ranges", "index", "points", "writes"),
        *("oldest", "fenced", "read_only", "is_read", "since", "until"),
    )

    def __init__(self, node: Node) -> None:
        self.parent: AliasClass | None = None
        self.size = 1
        self.ranges: list[Range] = []
        self.index: RangeIndex | None = None
        self.points: list[int] = []
        """When `writes` happen, negated: decisions mostly go upwards, and so append."""
        self.writes: list[Access] = []
        self.oldest = node
        self.fenced: Access | None = None
        """The write with the latest fence."""
        self.read_only: Node | None = None
        self.is_read = False
        self.since, self.until = FOREVER, -1
        """The first and the last point of any write or range."""

    def root(self) -> AliasClass:
        root = self
        while root.parent is not None:
            root = root.parent
        if self.parent is not None:
            self.parent = root
        return root

    def add_range(self, entry: Range) -> None:
        self.ranges.append(entry)
        self.size += 1
        if entry[0] < self.since:
            self.since = entry[0]
        if entry[1] > self.until:
            self.until = entry[1]

    def add_write(self, write: Access) -> None:
        point = write.point
        position = bisect_right(self.points, -point)
        self.points.insert(position, -point)
        self.writes.insert(position, write)
        self.size += 1
        if point < self.since:
            self.since = point
        if point > self.until:
            self.until = point
        if write.fence and (self.fenced is None or write.fence > self.fenced.fence):
            self.fenced = write

    def writes_within(self, entry: Range) -> Iterator[Access]:
        points, writes = self.points, self.writes
        for position in range(bisect_left(points, -entry[1]), bisect_right(points, -entry[0])):
            yield writes[position]

    def ranges_holding(self, point: int) -> Iterator[Range] | list[Range]:
        if len(self.ranges) <= _SHORT:
            return [entry for entry in self.ranges if entry[0] <= point <= entry[1]]
        if self.index is None:
            self.index = RangeIndex()
        self.index.extend(self.ranges)
        return self.index.holding(point, self.ranges)

    def hits(self, writer: AliasClass) -> Iterator[tuple[Range, Access]]:
        """Each range of this class with each write of the other that falls into it."""
        points = writer.points
        if len(self.ranges) <= 2 * len(points) + _SHORT:
            earliest, latest = -points[-1], -points[0]
            for entry in self.ranges:
                if entry[0] <= latest and entry[1] >= earliest:
                    for write in writer.writes_within(entry):
                        yield entry, write
        else:
            for write in writer.writes:
                for entry in self.ranges_holding(write.point):
                    yield entry, write

    def merge(self, other: AliasClass) -> AliasClass:
        """Join two roots, and return the root of both."""
        if self is other:
            return self
        large, small = (self, other) if self.size >= other.size else (other, self)
        small.parent = large
        large.size += small.size
        large.ranges += small.ranges
        for write in small.writes:
            large.add_write(write)
            large.size -= 1
        if small.since < large.since:
            large.since = small.since
        if small.until > large.until:
            large.until = small.until
        if small.oldest.point < large.oldest.point:
            large.oldest = small.oldest
        large.read_only = large.read_only or small.read_only
        large.is_read = large.is_read or small.is_read
        small.index = None
        return large
