"""Which rows of a tensor each turn of a loop needs, and what that asks of an op's operands.

A *row* is one index along the axis that is cut, whichever axis that is.
"""

from __future__ import annotations

from math import gcd
from typing import NamedTuple


def ceil_div(dividend: int, divisor: int) -> int:
    return -(-dividend // divisor)


class Window(NamedTuple):
    """In turn t, the rows from `t * step + low` to `(t + 1) * step + high`, within the limits.

    The step is `rows / per` times the thickness of the root's strips. So one window serves for
    every thickness that is a multiple of `per`.
    """

    rows: int
    per: int
    low: int
    high: int
    first: int
    end: int
    """With `first`, the limits: no turn needs a row outside of them."""

    @staticmethod
    def of_root(extent: int) -> Window:
        return Window(1, 1, 0, 0, 0, extent)

    @property
    def halo(self) -> int:
        """The rows that two turns in a row both need. Negative if they skip some."""
        return self.high - self.low

    def step(self, thickness: int) -> int:
        return thickness * self.rows // self.per

    def size(self, thickness: int) -> int:
        return self.step(thickness) + self.halo

    def goes_with(self, other: Window) -> bool:
        """Whether the two move at one pace, over some of the same rows."""
        return self[:2] == other[:2] and self.first < other.end and other.first < self.end

    def joined(self, other: Window) -> Window:
        low, high = min(self.low, other.low), max(self.high, other.high)
        first, end = min(self.first, other.first), max(self.end, other.end)
        return Window(self.rows, self.per, low, high, first, end)

    def leading(self) -> Window:
        """The rows that no turn before has needed, with none skipped."""
        return Window(self.rows, self.per, self.high, self.high, self.first, self.end)


class Gather(NamedTuple):
    """Row i of the result needs `reach` rows of the operand, from `offset + i * stride` on."""

    axis: int
    stride: int = 1
    offset: int = 0
    reach: int = 1

    def needs(self, window: Window) -> Window | None:
        _, stride, offset, reach = self
        if stride == reach == 1 and not offset:
            return window
        rows, per, low, high, first, end = window
        common, beyond = gcd(stride, per), offset + reach - stride
        return Window(
            rows * stride // common,
            per // common,
            low * stride + offset,
            high * stride + beyond,
            first * stride + offset,
            end * stride + beyond,
        )


class Scatter(NamedTuple):
    """Row i of the operand, of `extent`, gives `reach` rows from `offset + i * stride` on."""

    axis: int
    extent: int
    stride: int
    offset: int = 0
    reach: int = 1

    def needs(self, window: Window) -> Window | None:
        """None if the window would split a row of the operand, or may meet none in any turn."""
        _, extent, stride, offset, reach = self
        rows, per, *edges = window
        if any((edge - offset) % reach for edge in edges):
            return None
        low, high, first, end = [ceil_div(edge - offset, stride) for edge in edges]
        first, end, common = max(first, 0), min(end, extent), gcd(rows, stride)
        if first >= end or rows // common + high - low <= 0:
            return None
        return Window(rows // common, per * stride // common, low, high, first, end)


Link = Gather | Scatter
