"""Program points: the ops under a root, numbered in an order in which they may run.

A numbering is a table that its user owns. It describes the program as it was when it was made.
"""

from __future__ import annotations

from collections.abc import Callable

from bufferize.ir import order
from bufferize.ir.graph import Block, Op


class Numbering:
    """The regions of an op follow each other, and the body of a loop stands once.

    width: how many points an op takes ahead of its regions. One of width 0 gets no number, and
        its regions are left out.
    arrange: the blocks of a region that can run, in the order in which they are numbered.
    """

    def __init__(
        self,
        root: Op,
        width: Callable[[Op], int] = lambda op: 1,
        arrange: Callable[[list[Block]], list[Block]] = order.by_cycles,
    ) -> None:
        self.start: dict[Op, int] = {root: 0}
        self.end: dict[Op, int] = {}
        """The last point of each op. One with regions ends at a point of its own, behind them."""
        self.spans: dict[Block, tuple[int, int]] = {}
        """The first and the last point of each block."""
        self._width = width
        self._arrange = arrange
        self.end[root] = self._number_regions(root, 1)

    def _number_regions(self, owner: Op, point: int) -> int:
        """Returns the first point that is still free."""
        start, end, width_of = self.start, self.end, self._width
        for region in owner.regions:
            for block in self._arrange(region):
                first, op = point, block.first
                while op is not None:
                    if width := width_of(op):
                        start[op] = point
                        point += width
                        if op.regions:
                            point = self._number_regions(op, point) + 1
                        end[op] = point - 1
                    op = op.next
                self.spans[block] = first, point - 1
        return point
