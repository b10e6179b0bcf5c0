"""Lets a loop take the place of the ops that it was built from."""

from __future__ import annotations

from collections.abc import Iterable

from bufferize.ir.graph import Op
from bufferize.ops.builders import TensorBuilder
from bufferize.ops.registry import Models
from bufferize.ops.tensor import Dim
from bufferize.passes.dead_code import remove_unused
from bufferize.passes.strips.cut import Cut
from bufferize.passes.strips.flow import Content, Step
from bufferize.passes.strips.loop import StripLoop
from bufferize.passes.strips.recipes import Recipe, Replay
from bufferize.passes.strips.sizes import size_of


def replace_by_loop(cut: Cut, loop: StripLoop, recipes: Iterable[Recipe]) -> None:
    """`recipes` are those that the loop follows."""
    models, block = cut.flow.program.models, cut.flow.block
    steps = {member.step for member in cut.members}
    steps.update(step for recipe in recipes for step in recipe.steps)
    for content in (content for step in _last_first(steps) for content in step.makes):
        answer_size_queries(content, models)
    for content, result in zip(loop.outputs, loop.op.results):
        content.value.replace_with(result)
        for view in reversed(content.views):
            if view.parent is block and cut.flow.view_steps[view] <= cut.root.index:
                block.insert(view, loop.op.next)
    erase_unused(steps, models)


def recompute_invariants(cut: Cut, loop: StripLoop) -> None:
    """Each reader in the loop gets a value of its own, so that an inner loop can take both in."""
    recipes = {recipe.content: recipe for recipe in cut.invariants}
    for op in loop.op.body.ops:
        for use in list(cut.flow.program.models.uses(op)):
            recipe = recipes.get(cut.flow.content(use.value))
            if recipe is not None:
                op.set_operand(use.index, Replay(cut.flow, recipe, op).value(use.value))


def abandon(loop: StripLoop, models: Models) -> None:
    ops = [*loop.preamble, loop.op]
    constants = [value.op for op in ops for value in op.operands if value.op is not None]
    for op in reversed(ops):
        op.erase()
    remove_unused(constants, models, lambda op: not op.operands)


def answer_size_queries(content: Content, models: Models) -> None:
    """So that they keep no tensor whole."""
    for value in (content.value, *(view.result for view in content.views if view.parent)):
        for user, _ in list(value.uses):
            model = models.of(user)
            if isinstance(model, Dim) and not model.may_trap(user):
                builder = TensorBuilder.ahead_of(models.outside_closed(user))
                size = size_of(value, user.operands[1].constant or 0, builder, models)
                user.result.replace_with(builder.index(size))
                user.erase()


def erase_unused(steps: Iterable[Step], models: Models) -> None:
    """Those of the steps that nothing needs any more, with their views and destinations."""
    sources: list[Op] = []
    for step in _last_first(steps):
        views = [view for content in step.makes for view in reversed(content.views)]
        for op in (*views, step.op):
            if op.parent is not None and not any(result.uses for result in op.results):
                sources += [value.op for value in op.operands if value.op is not None]
                op.erase()
    remove_unused(sources, models, lambda op: not op.regions and not op.sealed)


def _last_first(steps: Iterable[Step]) -> list[Step]:
    return sorted(steps, key=lambda step: -step.index)
