"""Puts the small temporaries of parallel loops on the stack, in a deallocated program.

Iterations may run together, so one buffer ahead of the loop cannot serve them all. The stock
lowering gives no stack back before the function returns, so all iterations count against a budget.
"""

from __future__ import annotations

from bufferize.analysis.callgraph import CallGraph
from bufferize.ir.graph import Op
from bufferize.ir.types import static_bytes
from bufferize.ops.memref import Allocation, Free
from bufferize.ops.model import ASYNCHRONOUS
from bufferize.ops.registry import Models
from bufferize.ops.scf import Grid
from bufferize.passes.buffers.hoisting import is_our_allocation
from bufferize.tuning import STACK_BUFFER_BYTES, STACK_FRAME_BYTES


def promote_tile_temporaries(graph: CallGraph, models: Models) -> None:
    allocating = graph.names_of(Allocation)
    for group in graph.bottom_up():
        function, room = group[0], STACK_FRAME_BYTES
        for op in () if graph.is_recursive(group) else graph.ops[function]:
            if op.name not in allocating or op.parent is None or not _is_small(op, models):
                continue
            needed = _runs_in_parallel(op, function, models) * _padded_bytes(op)
            model, free = models.unrestricted(op), _free_in_block(op, models)
            assert isinstance(model, Allocation)
            if 0 < needed <= room and free is not None and model.to_stack(op):
                room -= needed
                free.erase()


def _is_small(op: Op, models: Models) -> bool:
    if not is_our_allocation(op, models) or op.result.memref.space is not None:
        return False
    size = static_bytes(op.result.memref)
    return size is not None and size <= STACK_BUFFER_BYTES


def _free_in_block(allocation: Op, models: Models) -> Op | None:
    """The op that ends the buffer on every path, and does nothing else."""
    for user, _ in allocation.result.uses:
        is_plain = len(user.operands) == 1 and not user.results
        if is_plain and user.parent is allocation.parent and isinstance(models.of(user), Free):
            return user
    return None


def _padded_bytes(op: Op) -> int:
    alignment = op.attr("alignment")
    return (static_bytes(op.result.memref) or 0) + (alignment.value if alignment else 0)


def _runs_in_parallel(op: Op, function: Op, models: Models) -> int:
    """How often one call runs the op, at most. 0 if that is unknown, or in no parallel loop."""
    total, is_parallel = 1, False
    while op is not function:
        if len(op.block.region) > 1:
            return 0
        op = op.block.owner
        model = models.unrestricted(op)
        if model.region_kind(op) is ASYNCHRONOUS:
            return 0
        total *= model.runs(op) or 0
        is_parallel |= isinstance(model, Grid)
    return total * is_parallel
