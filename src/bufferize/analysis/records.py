"""What the analysis knows about each tensor value, each use of one, and each loop and function."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, Final, NamedTuple, TypeAlias

from bufferize.analysis.time_index import TimeIndex
from bufferize.ir.graph import Block, Op, Value
from bufferize.ir.slices import Subset
from bufferize.ops.control import RegionEdge
from bufferize.ops.reasons import Reason, Site
from bufferize.ops.use import Use

_NO_SUBSETS: Final[Mapping[Hashable, Subset]] = {}
_NONE_YET: Final[Any] = ()
"""Stands for a list until it gets an item, which most of these never do."""


class Node:
    """A tensor value."""

    __slots__ = (
        *("value", "point", "subset", "definition", "content", "inputs", "follows", "slot"),
        *("is_read", "read_only", "external", "loop", "aliases", "home"),
        *("views", "group_parent", "clobbered", "allocated", "block"),
    )

    def __init__(
        self, value: Value, block: Block, point: int, subset: Subset, loop: Op | None
    ) -> None:
        self.value = value
        self.block = block
        """Where it is defined, or else the entry of the scope."""
        self.point = point
        self.subset = subset
        """Where it is if nothing is copied. A copy can only move it to a buffer of its own."""
        self.definition: Node | None = self
        """The oldest value whose contents it may show. None if those are arbitrary."""
        self.content = self
        """The value that it is certainly a view of."""
        self.inputs: list[Access] = _NONE_YET
        """The uses that may hand it their buffer."""
        self.views: list[Access] = _NONE_YET
        """Its uses that may pass its buffer on without writing it."""
        self.group_parent: Node | None = None
        self.clobbered = False
        """These two are for `loop_groups`."""
        self.follows = False
        """Whether its subset derives from that of its inputs."""
        self.allocated = 0
        """Its buffer is no older than this point."""
        self.slot: LoopSlot | None = None
        """For the result of a loop, what the loop carries to it."""
        self.is_read = False
        self.read_only: Node | None = None
        """A value that must not be written, and that this one may be a view of."""
        self.external = False
        """Whether its buffer can be reached other than through the tensors of this function."""
        self.loop = loop
        self.home = self
        """After the decisions: equal for two values only if they are in one buffer."""
        self.aliases = AliasClass(self)

    def add_input(self, access: Access) -> None:
        if self.inputs:
            self.inputs.append(access)
        else:
            self.inputs = [access]

    def add_view(self, access: Access) -> None:
        if self.views:
            self.views.append(access)
        else:
            self.views = [access]


class Access:
    """A use of a tensor value, and the decision about it."""

    __slots__ = (
        *("use", "op", "node", "targets", "reads", "writes", "point", "subset", "inserted"),
        *("source", "ignores", "fence", "span", "reason"),
    )

    def __init__(self, use: Use, node: Node, start: int, fence: int) -> None:
        self.use = use
        self.op = use.op
        self.node = node
        self.targets: Sequence[Node] = ()
        self.reads = use.reads
        """Also true for a view whose result is read."""
        self.writes = use.writes
        self.point = start + 1
        """When it writes. Reads come one point earlier."""
        self.subset = node.subset
        """The elements that it may touch."""
        self.inserted: Subset | None = None
        self.source: Node | None = None
        """For an insertion, the value that goes to `inserted`."""
        self.ignores: Mapping[Hashable, Subset] = _NO_SUBSETS
        """By key, the parts that it does not read, because they are about to be overwritten."""
        self.fence = fence
        """A buffer that it writes must not come from before this point."""
        self.span: Range | None = None
        """The time for which it needs the buffer to itself, if it works in place."""
        self.reason: Reason | None = None
        """Why it gets a new buffer. None if it works in place."""

    @property
    def site(self) -> Site:
        return Site.of(self.op, self.use.index)

    @property
    def needs_contents(self) -> bool:
        """Whether a new buffer has to start as a copy."""
        return self.reads and self.node.definition is not None


READ: Final = 0
"""Protects what a read expects, from where that is defined."""
CARRIED: Final = 1
"""Protects a read in a later iteration, so what holds within one iteration excuses nothing."""
OCCUPIED: Final = 2
"""An op that writes in place has the buffer to itself until it is over."""
HELD: Final = 3
"""The buffer is in use out of sight, in any of its elements."""
FOREVER: Final = 1 << 40

Range: TypeAlias = tuple[int, int, Access, int]
"""The first and last point at which a write would harm an access, and one of the kinds above."""
Entry: TypeAlias = Range | Access
"""A protected range, or a write."""


class SparseRange(Range):
    """A range with too many gaps to be listed piece by piece."""

    holds: Callable[[int], bool]
    """Whether a point between its ends is protected."""


class AliasClass(TimeIndex[Access]):
    """Values that may share a buffer, as a union-find node. Only a root's fields count.

    A merge costs what the smaller one holds.
    """

    __slots__ = ("fenced", "is_read", "oldest", "parent", "read_only", "since", "size", "until")

    def __init__(self, node: Node) -> None:
        self.ranges = self.writes = _NONE_YET
        self.index = self.order = None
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
        root = self.parent
        if root is None:
            return self
        while root.parent is not None:
            root = self.parent = root.parent
        return root

    def add_range(self, entry: Range) -> None:
        self.ranges = self.ranges or []
        self.ranges.append(entry)
        self.size += 1
        if entry[0] < self.since:
            self.since = entry[0]
        if entry[1] > self.until:
            self.until = entry[1]

    def add_write(self, write: Access) -> None:
        point = write.point
        self.writes = self.writes or []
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
        if small.oldest.point < large.oldest.point:
            large.oldest = small.oldest
        large.read_only = large.read_only or small.read_only
        large.is_read = large.is_read or small.is_read
        if small.ranges or small.writes:
            if large.ranges:
                large.ranges += small.ranges
            else:
                large.ranges = small.ranges
            if large.writes:
                large.writes += small.writes
            else:
                large.writes = small.writes
            if small.fenced and (large.fenced is None or small.fenced.fence > large.fenced.fence):
                large.fenced = small.fenced
            if small.since < large.since:
                large.since = small.since
            if small.until > large.until:
                large.until = small.until
            small.ranges = small.writes = _NONE_YET
            small.index = small.order = None
        return large


class LoopSlot:
    """A buffer that a loop carries, from one initial value."""

    __slots__ = ("arg", "exclusive", "init", "stable", "steps")

    def __init__(self, init: Access, arg: Node) -> None:
        self.init = init
        self.arg = arg
        self.steps: list[tuple[RegionEdge, int, Access, Node]] = []
        """If it can stay in one buffer: each edge, its position there, the use, and the argument
        that the edge's value must equal."""
        self.exclusive = True
        """Whether the loop may write the buffer."""
        self.stable = False
        """After the decisions: whether it does stay in one buffer."""


class Result(NamedTuple):
    """What callers know of one result of a function."""

    aliases: frozenset[int] = frozenset()
    """The arguments whose buffer it may share."""
    siblings: frozenset[int] = frozenset()
    """The other results whose buffer it may share."""
    read_only: bool = False
    equals: int | None = None
    """The argument that it certainly is."""


class TensorSummary(NamedTuple):
    """What callers know of a function. Sets hold positions of arguments."""

    reads: frozenset[int]
    writes: frozenset[int]
    results: tuple[Result, ...]
    changes_memory: bool
    """Whether it may write a global or a memref."""
    escapes: frozenset[int] = frozenset()
    """Those that work which it starts may read after it has returned."""
    promises: tuple[tuple[int, Op], ...] = ()
    """Those in whose very buffer an op promises to work, each with such an op."""
