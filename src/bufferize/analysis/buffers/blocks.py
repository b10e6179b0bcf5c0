"""Where the bases of a region with several blocks end. Nothing is said where they only pass."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable

from bufferize.analysis.buffers.liveness import Liveness
from bufferize.ir import order
from bufferize.ir.dominance import Tree
from bufferize.ir.graph import Block, Value
from bufferize.ir.paths import Paths, holds, joined


class BlockLiveness:
    def __init__(self, tree: Tree, liveness: Liveness, matters: Callable[[Value], bool]) -> None:
        self.outliving: dict[Block, set[Value]] = defaultdict(set)
        """Of the bases that a block makes or uses, those that later blocks use."""
        self.ended: dict[Block, list[Value]] = defaultdict(list)
        """The bases that a block has no more use for, while its immediate dominator had."""
        self._tree, self._paths = tree, Paths(tree)
        users: dict[Value, list[Block]] = defaultdict(list)
        for block in tree.blocks:
            for base in liveness.last_use[block]:
                if base.block is not block and matters(base) and base not in liveness.pinned:
                    users[base].append(block)
        for base, blocks in users.items():
            home = base.block if base.block in tree.number else tree.blocks[0]
            if blocks != [home]:
                self._follow(base, home, blocks)

    def _follow(self, base: Value, home: Block, users: list[Block]) -> None:
        tree, covered = self._tree, set[Block]()
        live = joined(x for user in users for x in self._paths.down_to(home, user, covered))
        self.outliving[home].add(base)
        for user in users:
            if any(holds(live, tree.number[x]) for x in order.successors(user)):
                self.outliving[user].add(base)
        # What is live at a block is live at its dominators, so each gap is a row of subtrees.
        bounds = [bound for interval in live for bound in interval]
        gaps = [tree.number[home] + 1, *bounds, tree.last_number[home] + 1]
        for position, stop in zip(gaps[::2], gaps[1::2]):
            while position < stop:
                self.ended[tree.blocks[position]].append(base)
                position = tree.last_number[tree.blocks[position]] + 1
