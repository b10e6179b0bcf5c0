"""Decides which cuts a block gets, and makes them.

A round goes through the steps from the highest level down, and finds each a cut with the lowest
peak. The highest of those peaks is the best that the block can do, so it becomes the target: only
then is it known which cuts are needed, and how thick their strips may be. The cuts of a round lie
apart, so that they do not affect each other. What they pass over is left to the next round.
"""

from __future__ import annotations

from bisect import bisect_left, insort
from collections.abc import Hashable

from bufferize.ir.graph import Block
from bufferize.limits import MAX_CUT_DEPTH, MAX_CUT_NESTING, MAX_CUT_ROUNDS
from bufferize.passes.strips.changes import describe_cut
from bufferize.passes.strips.choosing import Choice, Chooser, Need
from bufferize.passes.strips.flow import Flow, Step
from bufferize.passes.strips.loop import StripLoop
from bufferize.passes.strips.measure import Measures
from bufferize.passes.strips.replace import abandon, recompute_invariants, replace_by_loop
from bufferize.passes.strips.search import Search, Stretch
from bufferize.tuning import PEAK_SLACK, STRIP_ROOM


class _Plan:
    """The cuts of one round."""

    def __init__(self, target: int) -> None:
        self.target = target
        self.choices: dict[int, Choice] = {}
        """By the step that each was chosen for."""
        self.rival: int | None = None
        """The peak of a cut that lost to a lower one, but would lower what now holds the peak."""


class Planner:
    def __init__(self, measures: Measures) -> None:
        self._measures = measures
        self._program = measures.program
        self._savings = measures.program.savings
        self._chooser = Chooser(self._savings, self._least_body_peak)
        self._settled: set[Block] = set()
        """The blocks that are not to be cut any further."""
        self._body_peaks: dict[Hashable, int] = {}
        """For each kind of cut that was tried with nesting, the least that its body takes."""
        self._depth = 0
        """In the program's own regions and calls."""
        self._nesting = 1
        """In loops over strips, with the next one."""

    def shrink(self, block: Block, target: int) -> int:
        """Bring the block's peak down to the target, or as near as it goes. Returns that peak."""
        if block not in self._settled and self._measures.peak(block) > target:
            self._settled.add(block)
            self._measures.refresh(block)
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
        search = Search(flow)
        plan = self._plan(flow, search, target, 0)
        if plan.rival is not None:
            plan = min(plan, self._plan(flow, search, target, plan.rival), key=lambda x: x.target)
        # A loop uses the results of those before it, which must not have been replaced by then.
        for hot, choice in sorted(plan.choices.items(), key=lambda x: -x[1].cut.root.index):
            # What only served a later cut as an unread destination has gone with that cut.
            if flow.levels[hot] > plan.target and choice.cut.root.op.parent is not None:
                self._make(choice, plan.target, flow.levels[hot])
        return plan.target

    def _plan(self, flow: Flow, search: Search, target: int, bar: int) -> _Plan:
        levels, plan, spare_work = flow.levels, _Plan(target), self._savings.spare_work
        taken = [Stretch(-1, -1), Stretch(len(levels), len(levels))]
        passed_over: dict[Step, int] = {}
        """For a step, the least peak of a cut that would have taken it in, but lost."""
        for hot in sorted(range(len(levels)), key=lambda step: -levels[step]):
            if levels[hot] <= plan.target:
                break
            following = bisect_left(taken, (hot + 1,))
            if taken[following - 1].last >= hot:
                continue
            free = Stretch(taken[following - 1].last + 1, taken[following].first - 1)
            need = Need(flow, search, hot, free, plan.target, bar, spare_work)
            if choices := self._chooser.choices(need):
                best = plan.choices[hot] = choices[0]
                insort(taken, best.stretch)
                spare_work -= best.added_work
                peak, with_slack = best.peak, min(int(best.peak * PEAK_SLACK), levels[hot] - 1)
            else:
                peak = with_slack = self._shrink_inside(flow, hot, plan.target)
            if peak > plan.target:
                rival = passed_over.get(flow.steps[hot], peak)
                plan.target, plan.rival = with_slack, rival if rival * PEAK_SLACK < peak else None
            for other in choices[1:]:
                for step in other.cut.moved - best.cut.moved:
                    passed_over[step] = min(other.peak, passed_over.get(step, other.peak))
        return plan

    def _shrink_inside(self, flow: Flow, hot: int, target: int) -> int:
        """Returns the level of a step, once its regions or its callee have been cut."""
        blocks = self._program.blocks_in(flow.steps[hot].op)
        if self._depth == MAX_CUT_DEPTH:
            return flow.levels[hot]
        around, inside = flow.levels[hot] - flow.steps[hot].inside, 0
        self._depth += 1
        for block in sorted(blocks, key=self._measures.peak, reverse=True):
            inside = max(inside, self.shrink(block, max(target - around, inside)))
        self._depth -= 1
        return max(around + inside, flow.after[hot])

    def _least_body_peak(self, choice: Choice) -> int | None:
        """Builds the loop to find out, and takes it away again. Equal layers share the answer."""
        if self._nesting == MAX_CUT_NESTING:
            return None
        members = [(x.step.tiling, x.step.op.result.type, x.held) for x in choice.cut.members]
        kind = choice.thickness, len(choice.recipes), *members
        if kind not in self._body_peaks:
            with self._savings.tentatively():
                loop = StripLoop(choice.cut, choice.thickness)
                self._body_peaks[kind] = self._cut_body(choice, loop, 0)
                abandon(loop, self._program.models)
        return self._body_peaks[kind]

    def _make(self, choice: Choice, target: int, before: int) -> None:
        cut, savings, position = choice.cut, self._savings, len(self._savings.changes)
        room = target - choice.floor
        if choice.is_nested:
            loop = StripLoop(cut, choice.thickness)
            inside = self._cut_body(choice, loop, room)
            within = [change.within(choice.floor) for change in savings.changes[position:]]
            savings.changes[position:] = within
        else:
            room = int(room * STRIP_ROOM) if savings.effort.is_thorough else room
            choice = choice._replace(thickness=cut.thickest(choice.thickness, room))
            loop = StripLoop(cut, choice.thickness)
            inside = self._program.peaks[loop.op.body] = cut.peak(choice.thickness) - choice.floor
        self._settled.add(loop.op.body)
        savings.spare_work = max(savings.spare_work - choice.added_work, 0)
        savings.changes.insert(position, describe_cut(choice, before, choice.floor + inside))
        replace_by_loop(cut, loop, choice.recipes)

    def _cut_body(self, choice: Choice, loop: StripLoop, target: int) -> int:
        recompute_invariants(choice.cut, loop)
        self._nesting += 1
        peak = self.shrink(loop.op.body, target)
        self._nesting -= 1
        return peak
