"""Finds the cuts that would lower the live bytes at one step."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from bufferize.limits import MAX_CASCADE_MEMBERS, MAX_ROOT_DISTANCE, MAX_ROOTS_TRIED
from bufferize.passes.strips.cascade import Cascade
from bufferize.passes.strips.cut import Cut
from bufferize.passes.strips.flow import Flow, Step
from bufferize.tuning import NARROWER_SHARE, ROOTS_MISSED


class Stretch(NamedTuple):
    """The steps that a cut may touch, both ends included."""

    first: int
    last: int


def cuts_through(flow: Flow, hot: int, free: Stretch) -> Iterator[Cut]:
    """Each runs from that step or an earlier one, to that step or a later one."""
    missed = 0
    for root, _ in zip(_roots(flow, hot, free), range(MAX_ROOTS_TRIED)):
        assert root.tiling is not None
        missed += 1
        streamed: set[int] = set()
        for dimension in root.tiling.dimensions:
            if dimension.axes and dimension.extent in streamed:
                continue  # The columns of a square image do no better than its rows.
            cascade = Cascade(flow, root, dimension, free.first)
            cascade.grow(flow.levels[hot], MAX_CASCADE_MEMBERS)
            if any(member.history for member in cascade.members):
                streamed.add(dimension.extent)
            for count in _ends(cascade, hot):
                missed = 0
                yield Cut(flow, cascade.members[:count], free.first)
        if missed == ROOTS_MISSED:
            return


def cut_like(model: Cut, flow: Flow, shift: int, free: Stretch) -> list[Cut]:
    """The cut that has the same ops so many steps further on, if there is one."""
    root, count = model.root.index + shift, len(model.members)
    if not free.first <= root <= free.last or flow.steps[root].tiling != model.root.tiling:
        return []
    cascade = Cascade(flow, flow.steps[root], model.members[0].dimension, free.first)
    cascade.grow(flow.peak, count)
    kinds = [[x.step.tiling for x in each.members] for each in (cascade, model)]
    return [Cut(flow, cascade.members, free.first)] if kinds[0] == kinds[1] else []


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


def _ends(cascade: Cascade, hot: int) -> list[int]:
    """How many members to take: wherever less stays whole than with fewer, or with one more."""
    members, ends = cascade.members, []
    lowest = lowest_nested = cascade.flow.levels[hot]
    longest_tie = None
    for count, (member, following) in enumerate(zip(members, [*members[1:], None]), 1):
        floor, nested = member.tally.floor, member.tally.floor - member.tally.invariant
        if member.step.index > hot:
            continue
        if following and (following.step is member.step or following.tally.floor < floor):
            continue
        if floor < lowest or nested < lowest_nested:
            lowest, lowest_nested = min(floor, lowest), min(nested, lowest_nested)
            ends.append(count)
            longest_tie = None
        elif floor == lowest and ends:
            longest_tie = count
    return ends if longest_tie is None else [*ends, longest_tie]
