"""Program points: the ops under a root, numbered in an order in which they may run.

A numbering is a table that its user owns. It describes the program as it was when it was made.
"""

from __future__ import annotations

from collections.abc import Callable

from bufferize.ir import order
from bufferize.ir.graph import Block, Op


class Numbering:
    """The regions of an op follow each other, and the body of a loop stands once.

    width: how many points an op takes ahead of its regions. One of no width gets no number, and
        its regions are left out. By default each takes one.
    plain_width: that of all ops without regions, about which `width` is then not asked.
    arrange: the blocks of a region that can run, in the order in which they are numbered.
    entry: how many points a block takes ahead of its ops.
    spacing: the distance from one point to the next, which leaves room for ops that come later.
    """

    def __init__(
        self,
        root: Op,
        width: Callable[[Op], int | None] | None = None,
        arrange: Callable[[list[Block]], list[Block]] = order.by_cycles,
        entry: int = 0,
        spacing: int = 1,
        plain_width: int = 0,
    ) -> None:
        self.start: dict[Op, int] = {root: 0}
        self.end: dict[Op, int] = {}
        """The last point of each op. One with regions ends at a point of its own, behind them."""
        self.spans: dict[Block, tuple[int, int]] = {}
        """The first and the last point of each block."""
        self._width = width
        self._plain_width = plain_width if width else 1
        self._arrange = arrange
        self._entry = entry
        self._spacing = spacing
        self.end[root] = self._number_regions(root, spacing)
        del self._width, self._arrange  # They may be methods of the owner, which would be a cycle.

    def forget(self, op: Op) -> None:
        """For an op that has moved."""
        self.start.pop(op, None)
        self.end.pop(op, None)

    def room_above(self, op: Op) -> int:
        """The distance to the op above it that has a number, up to the spacing."""
        above = op.previous
        while above is not None and above not in self.end:
            above = above.previous
        return min(self._spacing, self.start[op] - (0 if above is None else self.end[above]))

    def number_above(self, anchor: Op) -> None:
        """Spread the ops right above `anchor` that have no number over the room that is there."""
        new = []
        op = anchor.previous
        while op is not None and op not in self.end:
            new.append(op)
            op = op.previous
        point, gap = self.start[anchor], self.room_above(anchor) // (len(new) + 1)
        for op in new:
            self.start[op] = self.end[op] = point = point - gap

    def _number_regions(self, owner: Op, point: int) -> int:
        """Returns the first point that is still free."""
        start, end, width_of, spacing = self.start, self.end, self._width, self._spacing
        plain = self._plain_width * spacing
        for region in owner.regions:
            for block in self._arrange(region) if len(region) > 1 else region:
                first, op = point, block.first
                point += self._entry * spacing
                while op is not None:
                    if plain and not op.regions:
                        start[op] = point
                        end[op] = point if plain == spacing else point + plain - spacing
                        point += plain
                    elif width := 1 if width_of is None else width_of(op):
                        start[op] = point
                        point += width * spacing
                        if op.regions:
                            point = self._number_regions(op, point) + spacing
                        end[op] = point - spacing
                    op = op.next
                self.spans[block] = first, point - spacing
        return point
