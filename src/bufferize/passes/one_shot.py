"""One-Shot Bufferize: analyse, then rewrite. It never frees a buffer."""

from __future__ import annotations

from bufferize.analysis.decisions import CopyRule
from bufferize.analysis.program import Analysis
from bufferize.ir.graph import Op
from bufferize.ops.control import Call, Function, Return
from bufferize.ops.op_index import OpIndex
from bufferize.ops.options import Options
from bufferize.ops.registry import Models
from bufferize.ops.state import State
from bufferize.passes.dead_code import remove_blocks, remove_with_callees, unreachable_blocks
from bufferize.passes.own_types import as_tensors
from bufferize.passes.rewrite import rewrite
from bufferize.passes.validate import validate


def restrict(models: Models, options: Options) -> Models:
    """The models of only those ops that the options let be bufferized."""
    if options.function_boundaries and options.op_filter is None:
        return models

    def allows(op: Op) -> bool:
        is_boundary = isinstance(models.unrestricted(op), (Function, Call, Return))
        if is_boundary and not options.function_boundaries:
            return False
        return options.op_filter is None or options.op_filter(op)

    return models.restricted(allows)


def prepare(root: Op, models: Models, options: Options) -> OpIndex:
    """Refuse what cannot be done, and drop dead blocks. Returns all ops, the root first."""
    ops = [root, *root.walk()]
    if dead := unreachable_blocks(ops):
        if options.policy.chooses_signatures:
            remove_with_callees(dead, root, models)
        else:
            remove_blocks(dead)
        ops = [root, *root.walk()]
    index = OpIndex(ops, models)
    validate(index, models, options)
    return index


def one_shot_bufferize(
    root: Op, models: Models, options: Options, copy_rule: CopyRule | None = None
) -> State:
    models, state = restrict(models, options), State(options, models.unrestricted)
    with as_tensors(root, state):
        prepare(root, models, options)
        rewrite(Analysis(root, models, options, copy_rule), state)
    return state
