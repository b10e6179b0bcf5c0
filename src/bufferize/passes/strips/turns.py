"""The index arithmetic of a loop over strips. What is the same in every turn stays static."""

from __future__ import annotations

from typing import NamedTuple

from bufferize.ir.builder import Builder, Extent
from bufferize.ir.graph import Value
from bufferize.ir.types import INDEX
from bufferize.passes.strips.windows import Window


class Rows(NamedTuple):
    """Those of a window, in the current turn."""

    start: Value
    size: Extent
    low: int | None
    """Where they start in turn 0, unless some turn's start is moved by a limit."""
    may_be_empty: bool


class Turn:
    def __init__(
        self,
        builder: Builder,
        counter: Value,
        turns: range,
        thickness: int,
        shortfall: Value | None,
    ) -> None:
        """`shortfall` is how many rows a dynamic root has less than it may have."""
        self._builder = builder
        self._counter = counter
        self._turns = turns
        self._thickness = thickness
        self._shortfall = shortfall
        self._rows: dict[Window, Rows] = {}
        self._known: dict[tuple[str, Value, Extent], Value] = {}

    def rows(self, window: Window) -> Rows:
        if window not in self._rows:
            self._rows[window] = self._clipped(window)
        return self._rows[window]

    def unclipped(self, window: Window) -> Rows:
        """With the rows that lie beyond the limits."""
        return Rows(self._edge(window, window.low), window.size(self._thickness), window.low, False)

    def offset(self, part: Rows, whole: Rows, stride: int = 1, shift: int = 0) -> Extent:
        """Where `part` starts within `whole`, if its row i is row `shift + i * stride` there."""
        if part.low is not None and whole.low is not None and not part.may_be_empty:
            return shift + part.low * stride - whole.low
        start = self._apply("arith.addi", self._apply("arith.muli", part.start, stride), shift)
        if start is whole.start:
            return 0
        offset = self._apply("arith.subi", start, whole.start)
        if not part.may_be_empty:
            return offset
        return self._apply("arith.minsi", self._apply("arith.maxsi", offset, 0), whole.size)

    def place_in_ring(self, rows: Rows, written: Window, length: int) -> Value:
        """Where they start in a ring buffer, into which the first turn writes from row 0 on."""
        origin = written.step(self._thickness) * self._turns[0] + written.low
        return self._apply("arith.remui", self._apply("arith.addi", rows.start, -origin), length)

    def split_at_end(self, rows: Rows, place: Value, length: int) -> tuple[Value, Value]:
        """How many of them lie before the end of a ring buffer, and how many wrap around."""
        room = self._apply("arith.subi", self._builder.index(length), place)
        before = self._apply("arith.minsi", room, rows.size)
        return before, self._apply("arith.subi", self._builder.index(rows.size), before)

    def _clipped(self, window: Window) -> Rows:
        step, size = window.step(self._thickness), window.size(self._thickness)
        earliest, latest = (step * turn + window.low for turn in (self._turns[0], self._turns[-1]))
        end: Extent = window.end
        starts_early, ends_late = earliest < window.first, latest + size > window.end
        starts_late = latest >= window.end
        if self._shortfall is not None:
            lacking = self._apply("arith.muli", self._shortfall, window.rows)
            lacking = self._apply("arith.divsi", lacking, window.per)
            end = self._apply("arith.subi", self._builder.index(end), lacking)
            ends_late, starts_late = True, window.low != window.first
        rows = self.unclipped(window)
        if not starts_early and not ends_late:
            return rows
        start, stop = rows.start, self._edge(window, window.low + size)
        if starts_early:
            start = self._apply("arith.maxsi", start, window.first)
        if starts_late:
            start = self._apply("arith.minsi", start, end)
        if ends_late:
            stop = self._apply("arith.minsi", stop, end)
        count = self._apply("arith.subi", stop, start)
        may_be_empty = starts_late or earliest + size <= window.first
        if may_be_empty:
            count = self._apply("arith.maxsi", count, 0)
        count = self._apply("arith.minsi", count, size)  # For later passes to see its bound.
        return Rows(start, count, None if starts_early or starts_late else window.low, may_be_empty)

    def _edge(self, window: Window, at_first: int) -> Value:
        passed = self._apply("arith.muli", self._counter, window.step(self._thickness))
        return self._apply("arith.addi", passed, at_first)

    def _apply(self, name: str, left: Value, right: Extent) -> Value:
        if right == _NEUTRAL.get(name):
            return left
        if (name, left, right) not in self._known:
            operands = (left, self._builder.index(right))
            self._known[name, left, right] = self._builder.value(name, operands, INDEX)
        return self._known[name, left, right]


_NEUTRAL = {"arith.addi": 0, "arith.muli": 1, "arith.divsi": 1}
