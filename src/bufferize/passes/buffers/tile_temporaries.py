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

STACK_BUFFER_BYTES = 1 << 10
STACK_FRAME_BYTES = 64 << 10


def promote_tile_temporaries(graph: CallGraph, models: Models) -> None:
    grids = graph.names_of(Grid)
    for group in graph.bottom_up() if grids else ():
        if not graph.is_recursive(group):
            room = STACK_FRAME_BYTES
            for loop in (op for op in graph.ops[group[0]] if op.name in grids):
                room = _promote(loop, _runs(loop, group[0], models), room, models)


def _runs(op: Op, function: Op, models: Models) -> int | None:
    """How often one call runs the op's regions, at most, if all of that is over on return."""
    total = 1
    while op is not function:
        model = models.unrestricted(op)
        runs = model.runs(op)
        if runs is None or len(op.block.region) > 1 or model.region_kind(op) is ASYNCHRONOUS:
            return None
        total, op = total * runs, op.block.owner
    return total


def _promote(loop: Op, runs: int | None, room: int, models: Models) -> int:
    """Returns the bytes of stack that are left."""
    for free in loop.body.ops if runs else ():
        if not isinstance(models.unrestricted(free), Free) or free.results:
            continue
        op = free.operands[0].op if len(free.operands) == 1 else None
        if op is None or op.parent is not loop.body or not is_our_allocation(op, models):
            continue
        model, size = models.unrestricted(op), static_bytes(op.result.memref)
        assert isinstance(model, Allocation) and runs is not None
        if size is None or size > STACK_BUFFER_BYTES or op.result.memref.space is not None:
            continue
        padding = alignment.value if (alignment := op.attr("alignment")) else 0
        if runs * (size + padding) <= room and model.to_stack(op):
            room -= runs * (size + padding)
            free.erase()
    return room
