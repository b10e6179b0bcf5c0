"""The dominator tree of all blocks under an op, across regions."""

from __future__ import annotations

from bufferize.ir import order
from bufferize.ir.graph import Block, Op

_SHORT_ROAD = 16
"""Subtrees whose sizes differ by less than this keep the order of the text."""


def immediate_dominators(blocks: list[Block]) -> dict[Block, Block]:
    """For all but the first of `blocks`, which are in reverse post-order."""
    number = {block: k for k, block in enumerate(blocks)}
    predecessors, parents = order.predecessors(blocks), {blocks[0]: blocks[0]}

    def common(one: Block, other: Block) -> Block:
        while one is not other:
            if number[one] > number[other]:
                one = parents[one]
            else:
                other = parents[other]
        return one

    changed = True
    while changed:
        changed = False
        for block in blocks[1:]:
            # Latest first, so that a long row of predecessors is climbed only once.
            parent, *others = (x for x in predecessors[block][::-1] if x in parents)
            for other in others:
                parent = common(parent, other)
            changed |= parents.get(block) is not parent
            parents[block] = parent
    del parents[blocks[0]]
    return parents


class Tree:
    def __init__(self, root: Block, parent: dict[Block, Block]) -> None:
        """The children of a block are numbered in the reverse of their order in `parent`."""
        self.parent = parent
        self.children: dict[Block, list[Block]] = {}
        for block, above in parent.items():
            self.children.setdefault(above, []).append(block)
        self.blocks = order.post_order([root], lambda x: self.children.get(x, ()))[::-1]
        """Each block is followed at once by all that it dominates."""
        self.number = {block: k for k, block in enumerate(self.blocks)}
        self.last_number = dict(self.number)
        """The highest number among the blocks that each dominates."""
        for block in self.blocks[:0:-1]:
            above = parent[block]
            self.last_number[above] = max(self.last_number[above], self.last_number[block])

    @staticmethod
    def of(region: list[Block]) -> Tree:
        """Its blocks come after their predecessors, but for those that close a cycle.

        Short side roads come last, so that the blocks on the way to any block are in few rows.
        """
        blocks = order.reachable(region)
        parents, sizes = immediate_dominators(blocks), dict.fromkeys(blocks, 1)
        for block in blocks[:0:-1]:
            sizes[parents[block]] += sizes[block]

        def short_first(block: Block) -> list[Block]:
            targets = order.successors(block)[::-1]  # Otherwise as in `order.reachable`.
            return sorted(targets, key=lambda target: sizes[target] // _SHORT_ROAD)

        *others, entry = order.post_order(region[:1], short_first)
        return Tree(entry, {block: parents[block] for block in others})

    def dominates(self, one: Block, other: Block) -> bool:
        return self.number[one] <= self.number[other] <= self.last_number[one]


class BlockTree(Tree):
    """A region's first block hangs under the block that holds its op. Dead blocks are left out."""

    def __init__(self, root: Op, nests: list[Op]) -> None:
        """`nests` are the ops under the root that have regions, outer ones first."""
        self.parent = {}
        self.cyclic: set[Block] = set()
        """Blocks that may run again before their region is left."""
        self.nesting: dict[Block, int] = {}
        """How many regions lie around each block, within the root."""
        for op in (root, *nests):
            if op is root or op.block in self.nesting:
                for region in filter(None, op.regions):
                    self._add_region(region, None if op is root else op.block)
        super().__init__(root.body, self.parent)

    def _add_region(self, region: list[Block], around: Block | None) -> None:
        blocks = order.reachable(region)
        self.nesting.update(dict.fromkeys(blocks, self.nesting[around] + 1 if around else 0))
        if around is not None:
            self.parent[blocks[0]] = around
        if len(blocks) > 1:
            self.parent.update(immediate_dominators(blocks))
            self.cyclic |= order.in_cycles(blocks)
