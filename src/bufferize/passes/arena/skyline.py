"""The planner's search. It stacks requests from the bottom up, in an order that keeps changing.

A try takes the lowest stretch of the skyline, and puts there the heaviest request that lies within
it, or gives the stretch up if none does. What sticks out at the top tells which weights to change.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import accumulate, chain, islice
from operator import or_
from random import Random

from bufferize.limits import MAX_SEARCHED_REQUESTS
from bufferize.passes.arena.requests import Request, compact, extent
from bufferize.tuning import (
    PROMOTING_SHARE_DIVISOR,
    PROMOTION,
    SHAKE,
    SHAKE_UP_CHANCE,
    TOLERATED_SETBACK,
    WIDE_SKYLINE,
)


def search(requests: Sequence[Request], goal: int, effort: int) -> list[int] | None:
    """The best offsets found in about `effort` placements. It stops on reaching `goal`."""
    count = len(requests)
    tries = effort // max(count, count * count // WIDE_SKYLINE)
    if count > MAX_SEARCHED_REQUESTS or not tries:
        return None
    skyline = _Skyline(requests, goal)
    best, least, promoting = None, 0, max(tries // PROMOTING_SHARE_DIVISOR, 1)
    for offsets in chain(
        islice(skyline.promote_what_sticks_out(), promoting),
        islice(skyline.shake_where_it_sticks_out(), tries - promoting),
    ):
        size = extent(requests, offsets)
        if best is None or size < least:
            best, least = offsets, size
        if least <= goal:
            break
    return best


class _Skyline:
    def __init__(self, requests: Sequence[Request], goal: int) -> None:
        self._requests, steps = compact(requests)
        self._steps = len(steps)
        self._goal = goal
        self._areas = [float((x.last + 1 - x.first) * x.size) for x in self._requests]
        self._random = Random(0).random

    def _excess(self, offsets: list[int]) -> dict[int, int]:
        tops = (offset + x.size - self._goal for x, offset in zip(self._requests, offsets))
        return {k: top for k, top in enumerate(tops) if top > 0}

    def _pick(self, choices: Sequence[int]) -> int:
        return choices[int(self._random() * len(choices))]

    def promote_what_sticks_out(self) -> Iterator[list[int]]:
        weights = list(self._areas)
        while True:
            yield (offsets := self._stack(weights, hugs_walls=False))
            for k in self._excess(offsets):
                weights[k] *= 1 + PROMOTION * self._random()

    def shake_where_it_sticks_out(self) -> Iterator[list[int]]:
        weights, least = self._areas, float("inf")
        tried = weights
        while True:
            yield (offsets := self._stack(tried, hugs_walls=True))
            excess = self._excess(offsets)
            if (cost := sum(x * x for x in excess.values())) <= least * TOLERATED_SETBACK:
                weights, least, culprits = tried, cost, list(excess)
            culprit = self._requests[self._pick(culprits)]
            step = self._pick(range(culprit.first, culprit.last + 1))
            below = [k for k, x in enumerate(self._requests) if x.first <= step <= x.last]
            tried = list(weights)
            for k in (self._pick(below), self._pick(below), self._pick(range(len(tried)))):
                factor = 1 + SHAKE * self._random()
                tried[k] *= factor if self._random() < SHAKE_UP_CHANCE else 1 / factor

    def _stack(self, weights: list[float], hugs_walls: bool) -> list[int]:
        """One try. Sets of requests are integers, whose lowest bit is the heaviest.

        Stretch k of the skyline runs from `edges[k]` to `edges[k + 1]`, at `heights[k]`. A request
        that fills a stretch comes first; with `hugs_walls`, one that touches an end comes next.
        """
        requests = self._requests
        order = sorted(range(len(requests)), key=weights.__getitem__, reverse=True)
        start_at, end_at = [0] * (self._steps + 1), [0] * (self._steps + 1)
        for rank, k in enumerate(order):
            start_at[requests[k].first] |= 1 << rank
            end_at[requests[k].last + 1] |= 1 << rank
        start_from = list(accumulate(start_at[::-1], or_))[::-1]
        end_by = list(accumulate(end_at, or_))
        waiting, offsets = end_by[-1], [0] * len(requests)
        edges, heights = [0, self._steps], [0]
        while waiting:
            height = min(heights)
            at = heights.index(height)
            while at + 1 < len(heights) and heights[at + 1] == height:
                del heights[at + 1], edges[at + 1]
            left, right = edges[at], edges[at + 1]
            fitting = waiting & start_from[left] & end_by[right]
            if not fitting:
                heights[at] = min(heights[max(at - 1, 0) : at] + heights[at + 1 : at + 2])
                continue
            hugging = fitting & (start_at[left] | end_at[right]) if hugs_walls else 0
            fitting = fitting & start_at[left] & end_at[right] or hugging or fitting
            bit = fitting & -fitting
            waiting ^= bit
            k = order[bit.bit_length() - 1]
            first, last, size, alignment = requests[k]
            offsets[k] = height + -height % alignment  # Rounded up.
            heights[at] = offsets[k] + size
            if last + 1 < right:
                heights.insert(at + 1, height)
                edges.insert(at + 1, last + 1)
            if first > left:
                heights.insert(at, height)
                edges.insert(at + 1, first)
        return offsets
