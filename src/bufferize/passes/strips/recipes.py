"""How a tensor can be computed again further down, from what is live there anyway."""

from __future__ import annotations

from typing import NamedTuple

from bufferize.ir.graph import Op, Value
from bufferize.ir.types import Tensor
from bufferize.limits import MAX_RECIPE_STEPS
from bufferize.passes.strips.flow import Content, Flow, Step
from bufferize.passes.strips.sizes import size_of
from bufferize.passes.strips.twins import build_twin
from bufferize.passes.tensors.builder import PassBuilder
from bufferize.tuning import SMALL_INPUT_DIVISOR


class Recipe(NamedTuple):
    content: Content
    steps: list[Step]
    kept: int
    """The bytes of the inputs that then live longer."""

    @property
    def work(self) -> int:
        return sum([step.tiling.work for step in self.steps if step.tiling])


def recipe(content: Content, until: int, earliest: int = 0, cheap: bool = False) -> Recipe | None:
    """For a reader that comes right after the step `until`, from the steps since `earliest`."""
    if content.maker is None or not content.size:
        return None
    steps, kept = [content.maker], set()
    for step in steps:
        if step.tiling is None or step.index < earliest or len(steps) > MAX_RECIPE_STEPS:
            return None
        if (cheap and step.tiling.reduces) or step.captured:
            return None
        for source in step.reads:
            is_intact = source.updater is None or source.updater.index > until
            if source.is_blank or (is_intact and source.last > until):
                continue
            if is_intact and source.size * SMALL_INPUT_DIVISOR <= content.size:
                kept.add(source)
            elif source.maker is None or source.is_named:
                return None
            elif source.maker not in steps:
                steps.append(source.maker)
    return Recipe(content, steps, sum([source.size for source in kept]))


def cheap_recipe(content: Content, until: int, earliest: int = 0) -> Recipe | None:
    """One without reductions."""
    return recipe(content, until, earliest, cheap=True)


class Replay:
    """Follows a recipe once, right before an op."""

    def __init__(self, flow: Flow, recipe: Recipe, before: Op) -> None:
        self._flow = flow
        self._steps = {step.op: step for step in recipe.steps}
        self._builder = PassBuilder(flow.program.models, before)
        self._again: dict[Value, Value] = {}

    def move_before(self, op: Op) -> None:
        """For a later reader, whose view may take offsets that are computed on the way."""
        self._builder = PassBuilder(self._flow.program.models, op)

    def value(self, value: Value) -> Value:
        """What stands for a tensor, or for a view of one."""
        maker, flow = self._flow.content(value).maker, self._flow
        if maker is None or maker.op not in self._steps:
            return value
        if value not in self._again:
            op = value.op
            assert op is not None
            operands, models = list(op.operands), flow.program.models
            for use in models.uses(op):
                if use.writes and (not use.reads or flow.content(use.value).is_blank):
                    operands[use.index] = self._blank(use.value)
                else:
                    operands[use.index] = self.value(use.value)
            self._builder.anchor = op
            types = [result.type for result in op.results]
            twin = build_twin(op, operands, types, self._builder)
            self._again.update(zip(op.results, twin.results))
            for new, old in zip((*operands, *twin.results), (*op.operands, *op.results)):
                if type(new.type) is Tensor and new.type.shape is not None:
                    flow.program.note_like(new, old)
        return self._again[value]

    def _blank(self, like: Value) -> Value:
        axes = range(len(like.shape))
        sizes = [size_of(like, axis, self._builder, self._flow.program.models) for axis in axes]
        return self._builder.empty_of(like.tensor, sizes)
