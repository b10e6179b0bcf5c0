"""Turns small heap allocations that stay within their function into allocations on the stack."""

from __future__ import annotations

from bufferize.analysis.buffers.program import Buffers
from bufferize.ir.graph import Block, Op
from bufferize.ir.types import is_static, static_bytes
from bufferize.ops.control import Branching, StackScope
from bufferize.ops.memref import Rank
from bufferize.ops.model import ASYNCHRONOUS
from bufferize.ops.registry import Models
from bufferize.passes.buffers.hoisting import is_invariant, move_out
from bufferize.passes.dead_code import live_program


def promote_to_stack(
    root: Op,
    models: Models,
    *,
    max_alloc_size_in_bytes: int = 1024,
    max_rank_of_allocated_memref: int = 1,
) -> None:
    """A buffer of dynamic size counts as small only if its sizes are ranks."""
    for analysis in live_program(root, models).functions():
        for buffer in filter(analysis.is_ours, analysis.allocations):
            op = buffer.op
            assert op is not None
            if is_static(buffer.shape):
                size = static_bytes(buffer.memref)
                is_small = size is not None and size <= max_alloc_size_in_bytes
            else:
                sizes = analysis.allocations[buffer].sizes(op) or [buffer]
                is_small = len(buffer.shape) <= max_rank_of_allocated_memref and all(
                    size.op and isinstance(models.unrestricted(size.op), Rank) for size in sizes
                )
            if (
                is_small
                and _stays_in_scope(op, analysis)
                and analysis.allocations[buffer].to_stack(op)
            ):
                _leave_loops(op, analysis)


def _is_transparent(block: Block, analysis: Buffers) -> bool:
    """Whether what is put on the stack in this block outlives its region."""
    model = analysis.models.unrestricted(block.owner)
    return isinstance(model, Branching) and not isinstance(model, StackScope)


def _stays_in_scope(op: Op, analysis: Buffers) -> bool:
    block, tree = op.block, analysis.tree
    while block not in tree.cyclic and _is_transparent(block, analysis):
        block = block.owner.block
    if block in tree.cyclic or analysis.kind_of(block) is ASYNCHRONOUS:
        return False
    return analysis.outermost[op.result] >= tree.nesting[block]


def _leave_loops(op: Op, analysis: Buffers) -> None:
    """The stock lowering gives nothing back at the end of an iteration, so the stack would grow."""
    home, following, outermost = op.block, op.next, None
    while is_invariant(op, analysis.models) and (
        analysis.is_loop_body(op.block) or _is_transparent(op.block, analysis)
    ):
        owner = op.block.owner
        outermost = owner if analysis.is_loop_body(op.block) else outermost
        move_out(op, analysis.models)
    if outermost is None:
        home.insert(op, following)
    else:
        outermost.block.insert(op, outermost)
