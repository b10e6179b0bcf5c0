"""Sets of values that may share a buffer. A merge costs what the smaller one holds."""

from __future__ import annotations

from bufferize.analysis.records import FOREVER, Access, Node, Range
from bufferize.analysis.time_index import TimeIndex


class AliasClass(TimeIndex):
    """A union-find node. Only a root's fields count."""

    __slots__ = ("fenced", "is_read", "oldest", "parent", "read_only", "since", "size", "until")

    def __init__(self, node: Node) -> None:
        super().__init__()
        self.parent: AliasClass | None = None
        self.size = 1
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
        self.writes.append(write)
        self.size += 1
        if point < self.since:
            self.since = point
        if point > self.until:
            self.until = point
        if write.fence and (self.fenced is None or write.fence > self.fenced.fence):
            self.fenced = write

    def merge(self, other: AliasClass) -> AliasClass:
        """Join two roots, and return the root of both."""
        if self is other:
            return self
        large, small = (self, other) if self.size >= other.size else (other, self)
        small.parent = large
        large.size += small.size
        large.ranges += small.ranges
        large.writes += small.writes
        if small.fenced and (large.fenced is None or small.fenced.fence > large.fenced.fence):
            large.fenced = small.fenced
        if small.since < large.since:
            large.since = small.since
        if small.until > large.until:
            large.until = small.until
        if small.oldest.point < large.oldest.point:
            large.oldest = small.oldest
        large.read_only = large.read_only or small.read_only
        large.is_read = large.is_read or small.is_read
        small.index = small.order = None
        return large
