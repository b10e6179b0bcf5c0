"""Weighs the cuts through a step against each other: by their peaks, and the work that they add."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import NamedTuple

from bufferize.passes.savings import Savings
from bufferize.passes.strips.cut import Cut
from bufferize.passes.strips.flow import Flow
from bufferize.passes.strips.recipes import Recipe
from bufferize.passes.strips.search import Search, Stretch
from bufferize.tuning import CUT_WORK_FACTOR, NESTING_GAIN, PEAK_SLACK, SMALL_CUT_WORK_FACTOR


class Choice(NamedTuple):
    cut: Cut
    thickness: int
    """The least that it may have."""
    peak: int
    """With that thickness: in the loop, and wherever the cut changes the level for the worse."""
    is_nested: bool = False
    """Whether the loop's body has to be cut too."""

    @property
    def recipes(self) -> Sequence[Recipe]:
        """For what the loop computes again in each turn."""
        return self.cut.invariants if self.is_nested else ()

    @property
    def floor(self) -> int:
        return self.cut.tally.floor - sum([x.content.size - x.kept for x in self.recipes])

    @property
    def added_work(self) -> int:
        cut, work = self.cut, self.cut.repeated(self.thickness)
        for recipe in self.recipes:
            readers = len(cut.moved.intersection(recipe.content.readers))
            work += recipe.work * (readers * cut.extent // self.thickness - 1)
        return work

    @property
    def stretch(self) -> Stretch:
        steps = [self.cut.members[-1].step, *(step for x in self.recipes for step in x.steps)]
        return Stretch(min([step.index for step in steps]), self.cut.root.index)


class Need(NamedTuple):
    """A step at which too much is live."""

    flow: Flow
    search: Search
    hot: int
    free: Stretch
    target: int
    bar: int
    """Among the cuts with a peak under this, the longest is wanted, and not the lowest."""
    spare_work: int


class Chooser:
    def __init__(self, savings: Savings, least_body_peak: Callable[[Choice], int | None]) -> None:
        """`least_body_peak` is what a loop's body takes once it is cut. None if it may not be."""
        self._savings = savings
        self._least_body_peak = least_body_peak
        self._precedents: dict[Hashable, tuple[int, Choice]] = {}
        """For each kind of step, the latest that was searched, with its choice."""

    def choices(self, need: Need) -> list[Choice]:
        """Those that lower the step by more than a trifle, or to the target. The best is first."""
        step = need.flow.steps[need.hot]
        kind = step.op.name, step.tiling, need.bar, *(result.type for result in step.op.results)
        if kind in self._precedents and (choice := self._follow(need, *self._precedents[kind])):
            return [choice]
        choices = self._thinnest(need.search.cuts_through(need.hot, need.free), need.hot)
        lowest = min([choice.peak for choice in choices], default=0)
        if lowest > need.target:
            choices += self._nested(choices, need.hot, lowest)
        choices = [choice for choice in choices if _helps(choice, need)]
        if choices:
            choices.sort(key=self._ranking(choices, need))
            self._precedents[kind] = need.hot, choices[0]
        return choices

    def _follow(self, need: Need, hot: int, precedent: Choice) -> Choice | None:
        """Equal layers take equal cuts, which spares most of the search."""
        old, new = precedent.cut.flow.levels[hot], need.flow.levels[need.hot]
        if max(old, new) > min(old, new) * PEAK_SLACK:
            return None
        cuts = need.search.cut_like(precedent.cut, need.hot - hot, need.free)
        choices = self._thinnest(cuts, need.hot)
        if precedent.is_nested:
            choices = self._nested(choices, need.hot, new)
        enough = max(need.target, precedent.peak + new - old if self._is_thorough else 0)
        return next((x for x in choices if x.peak <= enough and _helps(x, need)), None)

    @property
    def _is_thorough(self) -> bool:
        return self._savings.effort.is_thorough

    def _ranking(self, choices: list[Choice], need: Need) -> Callable[[Choice], tuple[int, ...]]:
        """Of those that are low enough, the best lowers the most steps, with the fewest ops."""
        lowest = int(min([choice.peak for choice in choices]) * PEAK_SLACK)
        ceiling = max(lowest, need.bar, 0 if self._is_thorough else need.target)
        levels, too_high = need.flow.levels, max(ceiling, need.target)

        def rank(choice: Choice) -> tuple[int, ...]:
            if choice.peak > ceiling:
                return (1,)
            lowered = sum([levels[step.index] > too_high for step in choice.cut.moved])
            return -lowered, len(choice.cut.members)

        return rank

    def _allowance(self, cut: Cut) -> float:
        """The work that a cut may add: in proportion to its own, unless that is next to nothing."""
        savings = self._savings
        work = max(cut.tally.work * CUT_WORK_FACTOR, savings.work * SMALL_CUT_WORK_FACTOR)
        return work * savings.effort.work_share

    def _thinnest(self, cuts: Iterable[Cut], hot: int) -> list[Choice]:
        return [
            Choice(cut, thickness, max(cut.peak(thickness), _worsened(cut, hot, ())))
            for cut in cuts
            if (thickness := cut.thinnest(self._allowance(cut)))
        ]

    def _nested(self, choices: list[Choice], hot: int, lowest: int) -> list[Choice]:
        """Tries the cut that keeps the least whole, if with a cut within it could beat the rest."""
        options = []
        for cut, thinnest, *_ in choices:
            if (cut.tally.floor - cut.tally.invariant) * NESTING_GAIN >= lowest:
                continue
            if (thickness := cut.next_uniform(thinnest)) is not None:
                option = Choice(cut, thickness, 0, is_nested=True)
                if option.added_work <= self._allowance(cut):
                    peak = max(option.floor, _worsened(cut, hot, option.recipes))
                    options.append(option._replace(peak=peak))
        if not options:
            return []
        bar = min([option.peak for option in options]) * PEAK_SLACK
        best = min([x for x in options if x.peak <= bar], key=lambda x: x.cut.peak(x.thickness))
        body = self._least_body_peak(best) if best.peak * NESTING_GAIN < lowest else None
        return [] if body is None else [best._replace(peak=max(best.peak, best.floor + body))]


def _helps(choice: Choice, need: Need) -> bool:
    ceiling = max(need.flow.levels[need.hot] / PEAK_SLACK, need.target)
    return choice.peak <= ceiling and choice.added_work <= need.spare_work


def _worsened(cut: Cut, hot: int, recipes: Sequence[Recipe]) -> int:
    """The highest level outside the loop that counts against the cut."""
    levels, outside = cut.flow.levels, cut.levels_outside(recipes).items()
    return max([level for step, level in outside if level > levels[step] or step == hot], default=0)
