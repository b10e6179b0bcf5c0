"""Chooses the cuts of a block, and makes them.

A round goes through the steps from the highest level down, and finds each a cut with the lowest
peak. The highest of those peaks is the best that the block can do, so it becomes the target: only
then is it known which cuts are needed, and how thick their strips may be. The cuts of a round lie
apart, so that they do not affect each other. What they pass over is left to the next round.
"""

from __future__ import annotations

from bisect import bisect_left, insort
from collections.abc import Hashable, Sequence
from typing import NamedTuple

from bufferize.ir.graph import Block
from bufferize.limits import MAX_CUT_NESTING, MAX_CUT_ROUNDS
from bufferize.passes.savings import Change
from bufferize.passes.strips.changes import describe_cut
from bufferize.passes.strips.cut import Cut
from bufferize.passes.strips.flow import Flow
from bufferize.passes.strips.loop import StripLoop
from bufferize.passes.strips.measure import Measures
from bufferize.passes.strips.recipes import Recipe
from bufferize.passes.strips.replace import abandon, recompute_invariants, replace_by_loop
from bufferize.passes.strips.search import Stretch, cuts_through
from bufferize.tuning import (
    CUT_WORK_FACTOR,
    NESTING_GAIN,
    PEAK_SLACK,
    SMALL_CUT_WORK_FACTOR,
    STRIP_ROOM,
)


class Choice(NamedTuple):
    cut: Cut
    thickness: int
    """The least that it may have."""
    peak: int
    """With that thickness: in the loop, and wherever the cut changes the level for the worse."""
    is_nested: bool = False
    """Whether the loop's body has to be cut too."""


class _Plan:
    """The cuts of one round."""

    def __init__(self, target: int) -> None:
        self.target = self.lowest = target
        """What the round reaches; and what another plan would have to, to be better."""
        self.choices: dict[int, Choice] = {}
        """By the step that each was chosen for."""
        self.has_rival = False
        """Whether a cut that lost to a lower one would have lowered what now holds the peak."""


class Planner:
    def __init__(self, measures: Measures) -> None:
        self._measures = measures
        self._program = measures.program
        self._savings = measures.program.savings
        self._settled: set[Block] = set()
        """The blocks that are not to be cut any further."""
        self._body_peaks: dict[Hashable, int] = {}
        """For each kind of cut that was tried with nesting, the least that its body takes."""
        self._depth = 0

    def shrink(self, block: Block, target: int) -> int:
        """Bring the block's peak down to the target, or as near as it goes. Returns that peak."""
        if block not in self._settled and self._measures.peak(block) > target:
            self._settled.add(block)
            for _ in range(MAX_CUT_ROUNDS):
                flow = self._measures.flow(block)
                if flow.peak <= target:
                    break
                changes = len(self._savings.changes)
                target = self._round(flow, target)
                if len(self._savings.changes) == changes:
                    break
                self._measures.forget(block)
        return self._measures.peak(block)

    def _round(self, flow: Flow, target: int) -> int:
        """Returns the target, raised to what can be reached."""
        plan = self._plan(flow, target, 0)
        if plan.has_rival:
            plan = min(plan, self._plan(flow, target, plan.lowest), key=lambda x: x.target)
        # A loop uses the results of those before it, which must not have been replaced by then.
        for hot, choice in sorted(plan.choices.items(), key=lambda x: -x[1].cut.root.index):
            if flow.levels[hot] > plan.target:
                self._make(choice, plan.target, flow.levels[hot])
        return plan.target

    def _plan(self, flow: Flow, target: int, bar: int) -> _Plan:
        """Among the cuts with a peak under `bar`, the longest is taken, and not the lowest."""
        levels, plan = flow.levels, _Plan(target)
        taken = [Stretch(-1, -1), Stretch(len(levels), len(levels))]
        spare_work = self._savings.spare_work
        passed_over: list[Choice] = []
        for hot in sorted(range(len(levels)), key=lambda step: -levels[step]):
            if levels[hot] <= plan.target:
                break
            following = bisect_left(taken, (hot + 1,))
            if taken[following - 1].last >= hot:
                continue
            free = Stretch(taken[following - 1].last + 1, taken[following].first - 1)
            choices = self._choices(flow, hot, free, plan.target, spare_work)
            if choices:
                choice = plan.choices[hot] = self._best(choices, plan.target, bar)
                insort(taken, Stretch(_first_step(choice), choice.cut.root.index))
                spare_work -= self._added_work(choice)
                peak, slack = choice.peak, min(choice.peak * PEAK_SLACK, levels[hot] - 1)
            else:
                peak = slack = self._shrink_inside(flow, hot, plan.target)
            if peak > plan.target:
                plan.target, plan.lowest = int(slack), int(peak / PEAK_SLACK)
                step = flow.steps[hot]
                plan.has_rival = any(
                    x.peak <= plan.lowest and step in x.cut.moved for x in passed_over
                )
            passed_over += [x for x in choices if x.peak > plan.target]
        return plan

    def _shrink_inside(self, flow: Flow, hot: int, target: int) -> int:
        """Returns the level of a step, once its regions or its callee have been cut."""
        blocks = self._program.blocks_in(flow.steps[hot].op)
        around = flow.levels[hot] - max(map(self._measures.peak, blocks), default=0)
        inside = 0
        for block in sorted(blocks, key=self._measures.peak, reverse=True):
            inside = max(inside, self.shrink(block, max(target - around, inside)))
        return around + inside

    # Choosing.

    def _choices(
        self, flow: Flow, hot: int, free: Stretch, target: int, spare_work: int
    ) -> list[Choice]:
        """Those that lower the level of a step by more than a trifle, or to the target."""
        choices = [x for cut in cuts_through(flow, hot, free) if (x := self._thinnest(cut, hot))]
        lowest = min([choice.peak for choice in choices], default=0)
        if lowest > target and (nested := self._nested(choices, hot, lowest)):
            choices.append(nested)
        ceiling = max(flow.levels[hot] / PEAK_SLACK, target)
        return [x for x in choices if x.peak <= ceiling and self._added_work(x) <= spare_work]

    def _best(self, choices: list[Choice], target: int, bar: int) -> Choice:
        """Of those that are low enough, the one that lowers the most steps, with the fewest ops."""
        lowest = int(min([choice.peak for choice in choices]) * PEAK_SLACK)
        ceiling = max(lowest, bar, 0 if self._savings.effort.is_thorough else target)

        def rank(choice: Choice) -> tuple[int, int]:
            levels, hot_above = choice.cut.flow.levels, max(ceiling, target)
            lowered = sum([levels[step.index] > hot_above for step in choice.cut.moved])
            return -lowered, len(choice.cut.members)

        return min([choice for choice in choices if choice.peak <= ceiling], key=rank)

    def _allowance(self, cut: Cut) -> float:
        """The work that a cut may add: in proportion to its own, unless that is next to nothing."""
        savings = self._savings
        work = max(cut.tally.work * CUT_WORK_FACTOR, savings.work * SMALL_CUT_WORK_FACTOR)
        return work * savings.effort.work_share

    def _thinnest(self, cut: Cut, hot: int) -> Choice | None:
        thickness = cut.thinnest(self._allowance(cut))
        if thickness is None:
            return None
        return Choice(cut, thickness, max(cut.peak(thickness), _worsened(cut, hot)))

    def _added_work(self, choice: Choice) -> int:
        return choice.cut.repeated(choice.thickness) + _invariant_work(choice)

    def _nested(self, choices: list[Choice], hot: int, lowest: int) -> Choice | None:
        """Tries the cut that keeps the least whole, if a cut within it could beat all others."""
        options = []
        for cut, thinnest, *_ in choices if self._depth + 1 < MAX_CUT_NESTING else ():
            thickness = cut.next_uniform(thinnest)
            if thickness is not None and _nested_floor(cut) * NESTING_GAIN < lowest:
                peak = max(_nested_floor(cut), _worsened(cut, hot, cut.invariants))
                option = Choice(cut, thickness, peak, is_nested=True)
                if self._added_work(option) <= self._allowance(cut):
                    options.append(option)
        if not options:
            return None
        bar = int(min([option.peak for option in options]) * PEAK_SLACK)
        best = min([x for x in options if x.peak <= bar], key=lambda x: x.cut.peak(x.thickness))
        peak = _nested_floor(best.cut) + self._least_body_peak(best.cut, best.thickness)
        return best._replace(peak=max(best.peak, peak))

    def _least_body_peak(self, cut: Cut, thickness: int) -> int:
        """Builds the loop to find out, and takes it away again. Equal layers share the answer."""
        members = [(x.step.tiling, x.step.op.result.type, x.held) for x in cut.members]
        kind = thickness, len(cut.invariants), *members
        if kind not in self._body_peaks:
            savings = self._savings
            spare_work, changes = savings.spare_work, len(savings.changes)
            short_strips = len(savings.short_strips)
            loop = StripLoop(cut, thickness)
            self._body_peaks[kind] = self._cut_body(cut, loop, 0)
            abandon(loop, self._program.models)
            savings.spare_work = spare_work
            del savings.changes[changes:], savings.short_strips[short_strips:]
        return self._body_peaks[kind]

    # Making.

    def _make(self, choice: Choice, target: int, before: int) -> None:
        cut, thickness = choice.cut, choice.thickness
        if not choice.is_nested:
            share = STRIP_ROOM if self._savings.effort.is_thorough else 1
            thickness = cut.thickest(thickness, int((target - cut.tally.floor) * share))
        loop, position = StripLoop(cut, thickness), len(self._savings.changes)
        if choice.is_nested:
            floor = _nested_floor(cut)
            peak = floor + self._cut_body(cut, loop, target - floor)
            inner: list[Change] = self._savings.changes[position:]
            self._savings.changes[position:] = [x.within(floor) for x in inner]
        else:
            peak = cut.peak(thickness)
            self._program.peaks[loop.op.body] = peak - cut.tally.floor
            self._settled.add(loop.op.body)
        work = cut.repeated(thickness) + _invariant_work(choice)
        self._savings.spare_work = max(self._savings.spare_work - work, 0)
        self._savings.changes.insert(position, describe_cut(cut, thickness, before, peak, work))
        replace_by_loop(cut, loop)

    def _cut_body(self, cut: Cut, loop: StripLoop, target: int) -> int:
        recompute_invariants(cut, loop)
        self._depth += 1
        peak = self.shrink(loop.op.body, target)
        self._depth -= 1
        self._settled.add(loop.op.body)
        return peak


def _worsened(cut: Cut, hot: int, recipes: Sequence[Recipe] = ()) -> int:
    """The highest level outside the loop that counts against the cut."""
    levels, outside = cut.flow.levels, cut.levels_outside(recipes).items()
    return max([level for step, level in outside if level > levels[step] or step == hot], default=0)


def _nested_floor(cut: Cut) -> int:
    return cut.tally.floor - sum([recipe.content.size - recipe.kept for recipe in cut.invariants])


def _invariant_work(choice: Choice) -> int:
    cut, turns = choice.cut, choice.cut.extent // choice.thickness
    recipes = cut.invariants if choice.is_nested else ()
    return sum(
        [x.work * (turns * len(cut.moved.intersection(x.content.readers)) - 1) for x in recipes]
    )


def _first_step(choice: Choice) -> int:
    recipes = choice.cut.invariants if choice.is_nested else ()
    steps = [choice.cut.members[-1].step, *(step for recipe in recipes for step in recipe.steps)]
    return min([step.index for step in steps])
