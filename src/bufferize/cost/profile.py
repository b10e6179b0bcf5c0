"""Bytes live at each step of a program, with changes and peaks over any stretch in O(log n)."""

from __future__ import annotations

from collections.abc import Iterable
from functools import lru_cache
from itertools import accumulate

from bufferize.ir.types import MemRef, Tensor, Type, element_bytes
from bufferize.tuning import ASSUMED_SIZE, PROFILE_FAN_OUT


@lru_cache(maxsize=1024)
def estimated_bytes(type_: Type) -> int:
    """Exact for a static shape of known elements."""
    if not isinstance(type_, (Tensor, MemRef)):
        return 0
    size = element_bytes(type_.element) or 8
    for extent in (None,) if type_.shape is None else type_.shape:
        size *= ASSUMED_SIZE if extent is None else extent
    return size


def live_bytes(steps: int, lifetimes: Iterable[tuple[int, int, int]]) -> list[int]:
    """For each step, the total of the (first step, last step, bytes) that include it."""
    changes = [0] * (steps + 1)
    for first, last, size in lifetimes:
        changes[first] += size
        changes[last + 1] -= size
    return list(accumulate(changes))[:steps]


class Profile:
    """A wide tree, so that most of the work is slicing lists. Stretches include both ends."""

    def __init__(self, live: list[int]) -> None:
        self._peaks = [live or [0]]
        """Per level: each node's peak, less what its ancestors have added."""
        while len(below := self._peaks[-1]) > 1:
            self._peaks.append(
                [max(below[k : k + PROFILE_FAN_OUT]) for k in range(0, len(below), PROFILE_FAN_OUT)]
            )
        self._added = [[0] * len(level) for level in self._peaks]

    @property
    def peak(self) -> int:
        return self._peaks[-1][0]

    def peak_within(self, first: int, last: int) -> int:
        return self._query(len(self._peaks) - 1, 0, first, last) if first <= last else 0

    def add(self, first: int, last: int, size: int) -> None:
        if first <= last:
            self._add(len(self._peaks) - 1, 0, first, last, size)

    def _split(self, level: int, node: int, first: int, last: int) -> tuple[int, int, set[int]]:
        """The children that lie wholly in the stretch, as a slice, and those that partly do."""
        width = PROFILE_FAN_OUT ** (level - 1)
        low, high = (
            max(first // width, node * PROFILE_FAN_OUT),
            min(last // width, node * PROFILE_FAN_OUT + PROFILE_FAN_OUT - 1),
        )
        cut_low, cut_high = low * width < first, (high + 1) * width - 1 > last
        partial = {child for child, is_cut in ((low, cut_low), (high, cut_high)) if is_cut}
        return low + cut_low, high + 1 - cut_high, partial

    def _query(self, level: int, node: int, first: int, last: int) -> int:
        if level == 0:
            return self._peaks[0][node]
        start, stop, partial = self._split(level, node, first, last)
        found = self._peaks[level - 1][start:stop]
        found += [self._query(level - 1, child, first, last) for child in partial]
        return max(found) + self._added[level][node]

    def _add(self, level: int, node: int, first: int, last: int, size: int) -> None:
        if level == 0:
            self._peaks[0][node] += size
            return
        start, stop, partial = self._split(level, node, first, last)
        below, added = self._peaks[level - 1], self._added[level - 1]
        below[start:stop] = [peak + size for peak in below[start:stop]]
        if level > 1:
            added[start:stop] = [amount + size for amount in added[start:stop]]
        for child in partial:
            self._add(level - 1, child, first, last, size)
        highest = max(below[node * PROFILE_FAN_OUT : (node + 1) * PROFILE_FAN_OUT])
        self._peaks[level][node] = highest + self._added[level][node]
