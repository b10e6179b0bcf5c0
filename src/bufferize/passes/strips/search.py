"""Finds the cuts that would lower the live bytes at one step."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from bufferize.limits import MAX_CASCADE_MEMBERS, MAX_ROOT_DISTANCE, MAX_ROOTS_TRIED
from bufferize.passes.strips.cascade import Cascade, Member, Reach
from bufferize.passes.strips.cut import Cut
from bufferize.passes.strips.flow import Flow, Step
from bufferize.passes.strips.tiling import Dimension
from bufferize.tuning import NARROWER_SHARE, ROOTS_MISSED


class Stretch(NamedTuple):
    """The steps that a cut may touch, both ends included."""

    first: int
    last: int


class Search:
    """In one flow. A cascade is grown once, and serves each step that it passes through."""

    def __init__(self, flow: Flow) -> None:
        self._flow = flow
        self._cascades: dict[tuple[Step, int], Cascade] = {}

    def _members(self, root: Step, dimension: Dimension, reach: Reach) -> list[Member]:
        key = root, dimension.number
        if key not in self._cascades:
            self._cascades[key] = Cascade(self._flow, root, dimension)
        return self._cascades[key].members_within(reach)

    def cuts_through(self, hot: int, free: Stretch) -> Iterator[Cut]:
        """Each runs from that step or an earlier one, to that step or a later one."""
        flow, missed = self._flow, 0
        reach = Reach(free.first, flow.levels[hot], MAX_CASCADE_MEMBERS)
        for root, _ in zip(_roots(flow, hot, free), range(MAX_ROOTS_TRIED)):
            assert root.tiling is not None
            missed += 1
            streamed: set[int] = set()
            for dimension in root.tiling.dimensions:
                if dimension.axes and dimension.extent in streamed:
                    continue  # The columns of a square image do no better than its rows.
                members = self._members(root, dimension, reach)
                if members[-1].tally.has_lines:
                    streamed.add(dimension.extent)
                for count in _ends(members, hot, flow.levels[hot]):
                    missed = 0
                    yield Cut(flow, members[:count], free.first)
            if missed == ROOTS_MISSED:
                return

    def cut_like(self, model: Cut, shift: int, free: Stretch) -> list[Cut]:
        """The cut that has the same ops so many steps further on, if there is one."""
        flow, root = self._flow, model.root.index + shift
        if not free.first <= root <= free.last or flow.steps[root].tiling != model.root.tiling:
            return []
        reach = Reach(free.first, flow.peak, len(model.members))
        members = self._members(flow.steps[root], model.members[0].dimension, reach)
        is_alike = [x.step.tiling for x in members] == [x.step.tiling for x in model.members]
        return [Cut(flow, members, free.first)] if is_alike else []


def _roots(flow: Flow, hot: int, free: Stretch) -> Iterator[Step]:
    """Where less is live than at any step on the way there.

    As little will do for the next reduction, and for the step that ends the next high stretch.
    """
    narrowest, has_risen = flow.levels[hot], False
    may_reduce = may_end_a_rise = True
    for step in flow.steps[hot : min(free.last, hot + MAX_ROOT_DISTANCE) + 1]:
        if step.fence > hot:
            return
        has_risen |= flow.levels[step.index] * NARROWER_SHARE > 2 * narrowest
        if step.tiling is None or not step.tiling.dimensions:
            continue
        live = flow.after[step.index]
        if live < narrowest * NARROWER_SHARE:
            narrowest, has_risen = live, False
            may_reduce = may_end_a_rise = True
            yield step
        elif live * NARROWER_SHARE <= narrowest:
            if step.tiling.reduces and may_reduce:
                may_reduce = False
                yield step
            elif has_risen and may_end_a_rise:
                may_end_a_rise = False
                yield step


def _ends(members: list[Member], hot: int, level: int) -> list[int]:
    """How many members to take: wherever less stays whole than with fewer, or with one more."""
    ends: list[int] = []
    lowest = lowest_nested = level
    longest_tie = None
    for count, (member, following) in enumerate(zip(members, [*members[1:], None]), 1):
        if member.step.index > hot:
            continue
        floor, nested = member.tally.floor, member.tally.floor - member.tally.invariant
        if following and (following.step is member.step or following.tally.floor < floor):
            continue
        if floor < lowest or nested < lowest_nested:
            lowest, lowest_nested = min(floor, lowest), min(nested, lowest_nested)
            ends.append(count)
            longest_tie = None
        elif floor == lowest and ends:
            longest_tie = count
    return ends if longest_tie is None else [*ends, longest_tie]
