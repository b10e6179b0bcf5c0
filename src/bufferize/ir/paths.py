"""The blocks between a definition and a use, found without a walk over them.

Such a path passes each dominator of the use in turn. What lies between a block and its immediate
dominator is found once, and so is what lies along 3, 7, 15... such steps. An answer is O(log n) of
those sets. Each is a list of intervals, which is short unless many blocks between lead elsewhere.
"""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterable
from itertools import chain
from typing import TypeAlias

from bufferize.ir import order
from bufferize.ir.dominance import Tree
from bufferize.ir.graph import Block

Intervals: TypeAlias = list[tuple[int, int]]
"""Positions of blocks, each pair from a first one to just past a last one."""


def joined(sets: Iterable[Intervals]) -> Intervals:
    """Their union: sorted, and with no two intervals that touch."""
    found: Intervals = []
    for start, stop in sorted(chain.from_iterable(sets)):
        if not found or start > found[-1][1]:
            found.append((start, stop))
        elif stop > found[-1][1]:
            found[-1] = found[-1][0], stop
    return found


def holds(intervals: Intervals, position: int) -> bool:
    """Whether the position lies in one of them. They are joined."""
    following = bisect_left(intervals, (position + 1,))
    return following > 0 and position < intervals[following - 1][1]


class Paths:
    """Of one region. Positions are those in `tree.blocks`."""

    def __init__(self, tree: Tree) -> None:
        blocks, parents = tree.blocks, tree.parent
        self.parents, self.position = parents, tree.number
        self.approach: dict[Block, Intervals] = {block: [] for block in blocks}
        """The blocks that may run between each block and the last run of its parent."""
        self._depth, self._leap = {blocks[0]: 0}, {blocks[0]: blocks[0]}
        self._leaps: dict[Block, Intervals] = {}
        depth, leap, predecessors = self._depth, self._leap, order.predecessors(blocks)
        joins: dict[Block, list[Block]] = {}
        for block in blocks[1:]:
            parent = parents[block]
            depth[block], far = depth[parent] + 1, leap[parent]
            is_even = depth[parent] - depth[far] == depth[far] - depth[leap[far]]
            leap[block] = leap[far] if is_even else parent
            if predecessors[block] != [parent]:
                joins.setdefault(parent, []).append(block)
        for parent in filter(joins.__contains__, reversed(blocks)):
            self._find_approaches({block: predecessors[block] for block in joins[parent]})

    def down_to(self, home: Block, block: Block, covered: set[Block]) -> list[Intervals]:
        """The blocks from which `block` is reached without passing `home`, which dominates it.

        That includes `block`, unless it is `home`. It may leave out what earlier calls with the
        same `home` and `covered` gave.
        """
        return self._climb(block, self._depth[home], covered)[1]

    def _climb(
        self, block: Block, depth: int, covered: set[Block]
    ) -> tuple[Block, list[Intervals]]:
        found: list[Intervals] = []
        while self._depth[block] > depth and block not in covered:
            covered.add(block)
            parent, far = self.parents[block], self._leap[block]
            if far is parent or self._depth[far] < depth or parent in covered:
                found += self._step(block)
                block = parent
            else:
                found.append(self._along_leap(block))
                block = far
        return block, found

    def _step(self, block: Block) -> list[Intervals]:
        position = self.position[block]
        return [self.approach[block], [(position, position + 1)]]

    def _along_leap(self, block: Block) -> Intervals:
        if block not in self._leaps:
            parent, sets = self.parents[block], self._step(block)
            if self._leap[block] is not parent:
                sets += self._along_leap(parent), self._along_leap(self._leap[parent])
            self._leaps[block] = joined(sets)
        return self._leaps[block]

    def _find_approaches(self, predecessors: dict[Block, list[Block]]) -> None:
        """For blocks with one parent. Those of all that they dominate are known."""
        below: dict[Block, list[Intervals]] = {}
        siblings: dict[Block, list[Block]] = {}
        for block, sources in predecessors.items():
            below[block], siblings[block] = [], []
            for source in sources:
                if source is not self.parents[block]:
                    sibling, sets = self._climb(source, self._depth[block], set())
                    below[block] += sets
                    siblings[block].append(sibling)
        # Blocks that reach each other, as in an irreducible graph, have one approach.
        groups = [list(siblings)]
        if len(siblings) > 1:
            among = {x: [y for y in found if y in siblings] for x, found in siblings.items()}
            groups = order.components(list(among), among.__getitem__)
        for group in groups:
            found = [intervals for block in group for intervals in below[block]]
            for sibling in {sibling for block in group for sibling in siblings[block]}:
                found += self._step(sibling)
            self.approach.update(dict.fromkeys(group, joined(found)))
