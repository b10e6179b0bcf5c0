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
        """Climbs from both ends, with the peak of the stretch below each of the two nodes."""
        if first > last:
            return 0
        left, right = self._peaks[0][first], self._peaks[0][last]
        for peaks, added in zip(self._peaks, self._added[1:]):
            low, high = first // PROFILE_FAN_OUT, last // PROFILE_FAN_OUT
            if low == high:
                left = right = max(left, right, *peaks[first + 1 : last]) + added[low]
            else:
                left = max([left, *peaks[first + 1 : (low + 1) * PROFILE_FAN_OUT]]) + added[low]
                right = max([right, *peaks[high * PROFILE_FAN_OUT : last]]) + added[high]
            first, last = low, high
        return left

    def add(self, first: int, last: int, size: int) -> None:
        """Climbs from both ends, and adds to the nodes that lie wholly between the two."""
        if first > last:
            return
        for end in {first, last}:
            self._peaks[0][end] += size
        for level, peaks in enumerate(self._peaks[:-1]):
            low, high = first // PROFILE_FAN_OUT, last // PROFILE_FAN_OUT
            between = [(first + 1, last)]
            if low < high:
                between = [(first + 1, (low + 1) * PROFILE_FAN_OUT), (high * PROFILE_FAN_OUT, last)]
            for start, stop in between:
                for numbers in (peaks, self._added[level]) if level else (peaks,):
                    numbers[start:stop] = [number + size for number in numbers[start:stop]]
            for node in {low, high}:
                highest = max(peaks[node * PROFILE_FAN_OUT : (node + 1) * PROFILE_FAN_OUT])
                self._peaks[level + 1][node] = highest + self._added[level + 1][node]
            first, last = low, high
