"""Puts what was cut or recomputed into the terms of the user's program, for the report."""

from __future__ import annotations

from bufferize.ir.graph import Block
from bufferize.passes.savings import Change
from bufferize.passes.strips.choosing import Choice
from bufferize.passes.strips.flow import Flow
from bufferize.passes.strips.recipes import Recipe


def describe_cut(choice: Choice, before: int, after: int) -> Change:
    cut, thickness, work = choice.cut, choice.thickness, choice.added_work
    root, op = cut.members[0], cut.root.op
    if root.dimension.axes:
        along = f"axis {root.dimension.axes[0]} of {op.result.type}"
    else:
        along = f"the outermost reduction of '{op.name}'"
    steps = dict.fromkeys(member.step for member in reversed(cut.members))
    count = f"{len(steps)} ops run" if len(steps) > 1 else "it runs"
    text = f"{count} in strips of {thickness} out of {cut.extent}, along {along}"
    if lines := sum(bool(member.history) for member in cut.members):
        text += f", with {lines} line buffer{'s' * (lines > 1)}"
    function = _function_of(cut.flow, cut.flow.block)
    return Change("cut", function, text, [step.op for step in steps], before, after, work)


def describe_recomputation(flow: Flow, recipe: Recipe, before: int, work: int) -> Change:
    ops = [step.op for step in sorted(recipe.steps, key=lambda step: step.index)]
    text = f"{recipe.content.value.type} is computed again where it is read"
    after = before - recipe.content.size + recipe.kept
    return Change("recomputation", _function_of(flow, flow.block), text, ops, before, after, work)


def _function_of(flow: Flow, block: Block) -> str:
    owner = block.owner
    while not flow.program.graph.is_function(owner):
        owner = owner.block.owner
    name: str = owner.attr("sym_name")
    return name
