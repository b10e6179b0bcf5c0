"""Where the ops of a function stand whose order against others can be observed."""

from __future__ import annotations

from bisect import bisect_left
from functools import cached_property

from bufferize.ir.graph import Op
from bufferize.ir.numbering import Numbering
from bufferize.ops.memref import BufferView
from bufferize.ops.registry import Models
from bufferize.tuning import NEAR_OPS


class Effects:
    """Calls, loads, stores, assertions and the like.

    Any of them may be a check, or look at memory. So what may trap does not move above one, and
    neither does a write to memory that others can see.
    """

    def __init__(self, points: Numbering, models: Models) -> None:
        self._points = points
        self._models = models

    def between(self, first: Op, last: Op, inclusive: bool = False) -> bool:
        """Whether one starts after `first` does and before `last`, or is `first` if `inclusive`."""
        op = first if inclusive else first.next
        for _ in range(NEAR_OPS):  # Most moves are short, and need no look at the whole function.
            if op is last:
                return False
            if op is None or op.regions or self._is_effect(op):
                break
            op = op.next
        start, starts = self._points.start, self._starts
        following = bisect_left(starts, start[first] + (not inclusive))
        return following < len(starts) and starts[following] < start[last]

    @cached_property
    def _starts(self) -> list[int]:
        return sorted([point for op, point in self._points.start.items() if self._is_effect(op)])

    def _is_effect(self, op: Op) -> bool:
        if op.next is None:  # A terminator only hands values on.
            return False
        model = self._models.unrestricted(op)
        return not isinstance(model, BufferView) and model.has_effects(op)
