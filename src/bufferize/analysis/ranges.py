"""For each read, the program points at which a write to its buffer would change what it sees."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Hashable, Iterable, Iterator
from functools import partial
from itertools import pairwise

from bufferize.analysis.facts import Facts
from bufferize.analysis.records import CARRIED, READ, Access, Node, Range, SparseRange
from bufferize.ir.dominance import Tree
from bufferize.ir.graph import Block, Op
from bufferize.ir.paths import Intervals, Paths, holds, joined
from bufferize.limits import MAX_EXACT_READERS
from bufferize.tuning import RANGES_LISTED


def propagate_reads(facts: Facts) -> None:
    """A view, or the start of a loop, reads its operand if what comes of it is read."""
    pending = [x.node for x in facts.all_accesses() if x.reads]
    feeds = facts.feeds
    for node in pending:
        if node.is_read:
            continue
        node.is_read = True
        for access in node.inputs:
            if not access.writes:
                access.reads = True
                pending.append(access.node)
        if node in feeds:
            for access in feeds[node]:
                access.reads = True
                pending.append(access.node)


class Ranges:
    """Reads that touch the same elements of one value protect each stretch on the way only once.

    only_contested: leave out the ranges in which nothing is written. In a chain, that is all.
    """

    def __init__(self, facts: Facts, only_contested: bool) -> None:
        self.facts = facts
        self._writes: list[int] | None = None
        """The points of all writes, in order."""
        if only_contested:
            self._writes = sorted([x.point for x in facts.all_accesses() if x.writes])
        self._entered: set[tuple[Node, Hashable, Op]] = set()
        """The ops with regions to whose start such a read has been protected."""
        self._covered: dict[Node, dict[Hashable, set[Block]]] = {}
        self._graphs: dict[Block, _Graph] = {}

    def of(self, read: Access, op_writes: bool) -> Iterable[Range]:
        """`op_writes`: its op writes another operand, or memory in some other way."""
        definition = read.node.definition
        if definition is None:
            return ()
        op, last = read.op, read.point - (not op_writes)
        # A loop reads its initial value as it starts; from then on, its `span` protects that.
        if op.regions and read.span is None:
            last = self.facts.points.end[op]
        if op.parent is definition.block:
            entry = definition.point, last, read, READ
            return (entry,) if op_writes or self._is_contested(entry) else ()
        return filter(self._is_contested, self._across_blocks(read, definition, last))

    def _is_contested(self, entry: Range) -> bool:
        if (writes := self._writes) is None:
            return True
        following = bisect_left(writes, entry[0])
        return following < len(writes) and writes[following] <= entry[1]

    def _across_blocks(self, read: Access, definition: Node, last: int) -> list[Range]:
        """Out through the regions around the read, then back to the definition's block."""
        home = definition.block
        facts, block, start = self.facts, read.op.block, self.facts.points.start
        found: list[Range] = []
        nest, is_known = [], False
        while not is_known and block.region is not home.region and block.owner is not facts.scope:
            nest.append(block)
            entry = (read.node, _touched(read), block.owner)
            is_known = entry in self._entered
            self._entered.add(entry)
            block = block.owner.block
        for depth in reversed(range(len(nest))):
            owner = nest[depth].owner
            if facts.model[owner].region_kind(owner).repeats:
                found.append((start[owner] + 2, facts.points.end[owner], read, CARRIED))
                nest, last = nest[depth + 1 :], start[owner] + 1
                break
        for inner in nest:
            # The op's other regions do not run on the way to this one.
            found += self._back_to(
                inner.region[0], facts.points.spans[inner.region[0]][0], inner, last, read
            )
            last = start[inner.owner] + 1
        if not is_known:
            found += self._back_to(home, definition.point, block, last, read)
        return found

    def _back_to(
        self, home: Block, first: int, block: Block, last: int, read: Access
    ) -> list[Range]:
        """All paths from point `first` of `home` to point `last` of `block`."""
        if block is home:
            return [(first, last, read, READ)]
        facts = self.facts
        readers, touched, kind = self._covered.setdefault(read.node, {}), _touched(read), READ
        if touched not in readers and len(readers) >= MAX_EXACT_READERS:
            touched, kind = None, CARRIED  # It allows no write at all, so it serves any read.
        covered, entry = readers.setdefault(touched, set()), block.region[0]
        if entry not in self._graphs:
            self._graphs[entry] = _Graph(facts.trees[entry], facts)
        found = [(facts.points.spans[block][0], last, read, READ)]
        if home not in covered:
            covered.add(home)
            found.append((first, facts.points.spans[home][1], read, kind))
        return [*found, *self._graphs[entry].between(home, block, covered, read, kind)]


class _Graph:
    """The blocks of one region, as points."""

    def __init__(self, tree: Tree, facts: Facts) -> None:
        blocks, self._paths = tree.blocks, Paths(tree)
        self._spans = [facts.points.spans[block] for block in blocks]
        self._is_cyclic = is_cyclic = [block in facts.cyclic for block in blocks]
        self._crossings = [k for k in range(1, len(blocks)) if is_cyclic[k] != is_cyclic[k - 1]]

    def between(
        self, home: Block, block: Block, covered: set[Block], read: Access, kind: int
    ) -> Iterator[Range]:
        """The blocks on the way. Those in a cycle are `CARRIED`, and the others of this kind."""
        paths, spans, crossings = self._paths, self._spans, self._crossings
        sets = [paths.approach[block], *paths.down_to(home, paths.parents[block], covered)]
        scattered = [rows for rows in sets if len(rows) > RANGES_LISTED]
        for start, stop in joined(rows for rows in sets if len(rows) <= RANGES_LISTED):
            low, high = bisect_right(crossings, start), bisect_left(crossings, stop)
            if high - low > RANGES_LISTED:
                scattered.append([(start, stop)])
                continue
            for first, past in pairwise([start, *crossings[low:high], stop]):
                own_kind = CARRIED if self._is_cyclic[first] else kind
                yield spans[first][0], spans[past - 1][1], read, own_kind
        for rows in scattered:
            ends = spans[rows[0][0]][0], spans[rows[-1][1] - 1][1]
            for is_cyclic in (False, True):
                protected = SparseRange((*ends, read, CARRIED if is_cyclic else kind))
                protected.holds = partial(self._holds, rows, is_cyclic)
                yield protected

    def _holds(self, rows: Intervals, is_cyclic: bool, point: int) -> bool:
        position = bisect_left(self._spans, (point + 1,)) - 1
        return self._is_cyclic[position] == is_cyclic and holds(rows, position)


def _touched(read: Access) -> Hashable:
    """Equal for two reads of one value only if the same writes are harmless to both."""
    return read if read.ignores else read.subset
