"""What the planner works on: sizes over stretches of time."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from typing import NamedTuple

from bufferize.cost.profile import live_bytes


class Request(NamedTuple):
    """Storage from the first step to the last, both included."""

    first: int
    last: int
    size: int
    alignment: int = 1


def round_up(number: int, multiple: int) -> int:
    return -(-number // multiple) * multiple


def extent(requests: Sequence[Request], offsets: Sequence[int]) -> int:
    return max((offset + x.size for x, offset in zip(requests, offsets)), default=0)


def compact(requests: Sequence[Request]) -> tuple[list[Request], list[int]]:
    """The same overlaps, counted in the steps at which some request begins. Also those steps."""
    steps = sorted({request.first for request in requests})
    return [
        Request(bisect_left(steps, first), bisect_right(steps, last) - 1, size, alignment)
        for first, last, size, alignment in requests
    ], steps


def busiest(requests: Sequence[Request]) -> tuple[int, int]:
    """The most bytes that are live at once, and a step at which they are."""
    compacted, steps = compact(requests)
    live = live_bytes(len(steps), (request[:3] for request in compacted))
    return max(zip(live, steps), default=(0, 0))
