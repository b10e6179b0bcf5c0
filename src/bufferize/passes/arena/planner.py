"""Gives each request an offset, such that those that are live together do not overlap.

Two greedy methods come first, which are near-linear. Only if they stay above the lower bound is
there a search, whose effort is counted in placements, so the result never depends on the clock.
"""

from __future__ import annotations

from bisect import bisect_left, insort
from collections.abc import Sequence
from heapq import heappop, heappush
from typing import NamedTuple

from bufferize.limits import (
    EFFORT_FACTOR_FOR_A_LIMIT,
    EFFORT_PER_PAIR,
    MAX_GAPS_TRIED,
    MAX_OVERLAPS_PER_REQUEST,
    PLANNER_EFFORT,
)
from bufferize.passes.arena import skyline
from bufferize.passes.arena.requests import Request, busiest, extent, round_up
from bufferize.tuning import CLOSE_ENOUGH_DIVISOR


class Packing(NamedTuple):
    offsets: list[int]
    size: int
    lower_bound: int


def pack(
    requests: Sequence[Request], limit: int | None = None, effort: int = PLANNER_EFFORT
) -> Packing:
    """With no `effort` there is no search. The result may exceed `limit`."""
    lower_bound, _ = busiest(requests)
    best = _in_order_of_time(requests)

    def keep_if_better(offsets: list[int] | None) -> None:
        if offsets is not None and extent(requests, offsets) < extent(requests, best):
            best[:] = offsets

    if extent(requests, best) > lower_bound:
        keep_if_better(_largest_first(requests))
    goal = lower_bound + lower_bound // CLOSE_ENOUGH_DIVISOR
    if effort and extent(requests, best) > goal:
        effort_due = min(effort, EFFORT_PER_PAIR * len(requests) ** 2)
        keep_if_better(skyline.search(requests, goal, effort_due))
    if effort and limit is not None and lower_bound <= limit < extent(requests, best):
        keep_if_better(skyline.search(requests, limit, effort * EFFORT_FACTOR_FOR_A_LIMIT))
    return Packing(best, extent(requests, best), lower_bound)


def _by_first(requests: Sequence[Request]) -> list[int]:
    return sorted(range(len(requests)), key=lambda k: (requests[k].first, -requests[k].size))


def _in_order_of_time(requests: Sequence[Request]) -> list[int]:
    """As a best-fit `malloc` would."""
    heap, offsets = _Heap(), [0] * len(requests)
    live: list[tuple[int, int, int]] = []
    for k in _by_first(requests):
        first, last, size, alignment = requests[k]
        while live and live[0][0] < first:
            heap.release(*heappop(live)[1:])
        if size:
            offsets[k] = heap.take(size, alignment)
            heappush(live, (last, offsets[k], offsets[k] + size))
    return offsets


class _Heap:
    def __init__(self) -> None:
        self._top = 0
        self._gaps: list[tuple[int, int]] = []
        """(size, start), sorted."""
        self._ends: dict[int, int] = {}
        self._starts: dict[int, int] = {}

    def _remove(self, start: int) -> int:
        end = self._ends.pop(start)
        del self._starts[end], self._gaps[bisect_left(self._gaps, (end - start, start))]
        return end

    def take(self, size: int, alignment: int) -> int:
        smallest = bisect_left(self._gaps, (size, 0))
        for room, start in self._gaps[smallest : smallest + MAX_GAPS_TRIED]:
            offset = round_up(start, alignment)
            if offset + size <= start + room:
                self.release(offset + size, self._remove(start))
                break
        else:
            start, offset = self._top, round_up(self._top, alignment)
            self._top = offset + size
        self.release(start, offset)
        return offset

    def release(self, start: int, end: int) -> None:
        if start == end:
            return
        if start in self._starts:
            start = self._starts[start]
            self._remove(start)
        if end in self._ends:
            end = self._remove(end)
        if end == self._top:
            self._top = start
        else:
            self._ends[start], self._starts[end] = end, start
            insort(self._gaps, (end - start, start))


def _overlaps(requests: Sequence[Request]) -> list[list[int]] | None:
    """For each request, those that are live with it. None if they are too many."""
    found: list[list[int]] = [[] for _ in requests]
    live: list[int] = []
    left = MAX_OVERLAPS_PER_REQUEST * len(requests) + PLANNER_EFFORT
    for k in _by_first(requests):
        live = [other for other in live if requests[other].last >= requests[k].first]
        left -= len(live)
        if left < 0:
            return None
        found[k] += live
        for other in live:
            found[other].append(k)
        live.append(k)
    return found


def _largest_first(requests: Sequence[Request]) -> list[int] | None:
    """Each goes to the lowest offset at which it fits."""
    overlaps = _overlaps(requests)
    if overlaps is None:
        return None
    placed = [(0, 0)] * len(requests)
    for k in sorted(range(len(requests)), key=lambda k: -requests[k].size):
        offset, (_, _, size, alignment) = 0, requests[k]
        for start, end in sorted([placed[other] for other in overlaps[k]]):
            if start >= offset + size:
                break
            if end > offset:
                offset = round_up(end, alignment)
        placed[k] = offset, offset + size
    return [offset for offset, _ in placed]
