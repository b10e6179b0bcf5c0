"""Computes a tensor again where it is read, instead of keeping it."""

from __future__ import annotations

from bisect import bisect_right
from itertools import pairwise
from operator import attrgetter

from bufferize.ir.graph import Block
from bufferize.limits import MAX_CUT_DEPTH, MAX_CUT_ROUNDS
from bufferize.passes.strips.changes import describe_recomputation
from bufferize.passes.strips.flow import Content, Flow, Step
from bufferize.passes.strips.measure import Measures
from bufferize.passes.strips.recipes import Recipe, Replay, recipe
from bufferize.passes.strips.replace import answer_size_queries, erase_unused
from bufferize.tuning import (
    LARGE_MASK_DIVISOR,
    MASK_SHARE_DIVISOR,
    MASK_WORK_DIVISOR,
    NARROWER_SHARE,
    SMALL_INPUT_DIVISOR,
)


def recompute_generated(measures: Measures, block: Block, target: int) -> None:
    """Gives each reader its own mask, broadcast or the like: what is cheap, and made from little.

    A cascade can take in only what it alone reads.
    """
    flow, savings = measures.flow(block), measures.program.savings
    touched: set[Step] = set()
    for content in reversed(list(flow.made())):
        if len(content.readers) < 2 or content.updater or touched.intersection(content.readers):
            continue
        first, last = content.readers[0].index, content.last
        found = recipe(content, len(flow.steps), flow.steps[last].fence, cheap=True)
        if found is None or found.kept * SMALL_INPUT_DIVISOR > content.size:
            continue
        work = found.work * (len(content.readers) - 1)
        allowance = savings.work * savings.effort.work_share / MASK_WORK_DIVISOR
        if work > min(allowance, savings.spare_work):
            continue
        level = flow.profile.peak_within(first + 1, last - 1)
        matters = level > target and content.size * MASK_SHARE_DIVISOR > level
        if not savings.effort.is_thorough:  # It has to do by itself, or be in the way of strips.
            is_large = content.size * LARGE_MASK_DIVISOR > savings.effort.target
            matters &= is_large or level - content.size <= target
        if matters and all(_can_be_given(reader, flow) for reader in content.readers):
            for reader in content.readers:
                _replay(flow, found, [reader])
            _finish(flow, found, level, work)
            touched.update(found.steps)
    if touched:
        measures.forget(block)


def recompute_on_the_way_to_peak(measures: Measures, block: Block, target: int) -> None:
    """In a block, and in the regions and callees that it is at its peak in."""
    path = [block]
    while len(path) < MAX_CUT_DEPTH and measures.peak(block) > max(target, 0):
        _recompute_at_peak(measures, block, target)
        flow = measures.flow(block)
        hot = flow.steps[flow.levels.index(flow.peak)]
        inner = [x for x in measures.program.blocks_in(hot.op) if measures.has_flow(x)]
        if not inner:
            break
        block, target = max(inner, key=measures.peak), target - (flow.peak - hot.inside)
        path.append(block)
    for outer in reversed(path):
        measures.refresh(outer)


def _recompute_at_peak(measures: Measures, block: Block, target: int) -> None:
    """Drops the tensors that only wait while the block is at its peak, such as activations."""
    for _ in range(MAX_CUT_ROUNDS):
        flow = measures.flow(block)
        chosen = _Gaps(flow).choose(target) if flow.peak > target else []
        if not chosen:
            return
        for found, readers in chosen:
            _replay(flow, found, readers)
            _finish(flow, found, flow.peak, found.work)
        measures.forget(block)


class _Gaps:
    """The stretches between two uses of a tensor, in which it need not exist."""

    def __init__(self, flow: Flow) -> None:
        self._flow = flow
        self._levels = list(flow.levels)
        self._dropped: set[Content] = set()
        self._needed: set[Content] = set()
        """By the recipes that have been chosen."""

    def choose(self, target: int) -> list[tuple[Recipe, list[Step]]]:
        """The best first, while they fit the budget; but only as many as lower the peak."""
        flow, levels = self._flow, self._levels
        spare, chosen = flow.program.savings.spare_work, []
        lowest, useful = flow.peak * NARROWER_SHARE, 0
        options = sorted(self._options(), key=lambda x: x[0].work / x[0].content.size)
        while (peak := max(levels)) > target:
            hot = levels.index(peak)
            fitting = (x for x in options if x[0].work <= spare and self._helps(*x, hot))
            option = next(fitting, None)
            if option is None:
                break
            found, start, reader = option
            self._drop(found, start, reader)
            spare -= found.work
            readers = found.content.readers
            chosen.append((found, readers[readers.index(reader) :]))
            if (peak := max(levels)) < lowest or peak <= target:
                lowest, useful = peak, len(chosen)
        return chosen[:useful]

    def _options(self) -> list[tuple[Recipe, int, Step]]:
        """Each with the step behind which the tensor is dropped, and the one that needs it next."""
        flow, options = self._flow, []
        hot = flow.levels.index(flow.peak)
        for content in flow.made():
            assert content.maker is not None
            if content.maker.index < hot < content.last:
                uses = [content.maker, *content.readers]
                following = bisect_right(uses, hot, key=attrgetter("index"))
                reader = uses[following]
                found = recipe(content, reader.index - 1, reader.fence)
                if found and all(_can_be_given(x, flow) for x in uses[following:]):
                    options.append((found, uses[following - 1].index, reader))
        return options

    def _helps(self, found: Recipe, start: int, reader: Step, hot: int) -> bool:
        content, sources = found.content, _sources(found)
        if content in self._dropped or content in self._needed or self._dropped & sources:
            return False
        replaying = self._flow.after[reader.index - 1] + _scratch(found)
        replaying += self._levels[reader.index] - self._flow.levels[reader.index]
        return start < hot < reader.index and replaying < self._levels[hot]

    def _drop(self, found: Recipe, start: int, reader: Step) -> None:
        self._dropped.add(found.content)
        self._needed |= _sources(found)
        for step in range(start + 1, reader.index):
            self._levels[step] -= found.content.size - found.kept


def _sources(found: Recipe) -> set[Content]:
    return {content for step in found.steps for content in step.reads}


def _scratch(found: Recipe) -> int:
    """What following a recipe takes besides its result, roughly."""
    pairs = pairwise(found.steps)
    sizes = [source.makes[0].size for step, source in pairs if not step.donors]
    return found.kept + max(sizes, default=0)


def _can_be_given(reader: Step, flow: Flow) -> bool:
    """Whether ops may be put before it, and it is not the end of a block that others follow."""
    is_jump = reader.op.next is None and len(flow.block.region) > 1
    return not is_jump and not flow.program.models.of(flow.block.owner).closed


def _replay(flow: Flow, found: Recipe, readers: list[Step]) -> None:
    replay = Replay(flow, found, readers[0].op)
    views = {found.content.value, *(view.result for view in found.content.views)}
    for reader in readers:
        replay.move_before(reader.op)
        for user in (reader.op, *reader.op.walk()):
            for position, value in enumerate(user.operands):
                if value in views:
                    user.set_operand(position, replay.value(value))


def _finish(flow: Flow, found: Recipe, level: int, work: int) -> None:
    program = flow.program
    program.savings.spare_work -= work
    program.savings.changes.append(describe_recomputation(flow, found, level, work))
    answer_size_queries(found.content, program.models)
    erase_unused(found.steps, program.models)
