"""Moves each free up, to just behind the last use of its buffer."""

from __future__ import annotations

from bisect import bisect_right

from bufferize.ir.graph import Block, Op, Value
from bufferize.ops.registry import Models
from bufferize.passes.buffers.reach import Reach, reaches


def optimize_allocation_liveness(root: Op, models: Models) -> None:
    """For allocations that are freed once, in the block that makes them."""
    for reach in reaches(root, models):
        if reach.frees:
            _free_early(reach)


def _free_early(reach: Reach) -> None:
    frees = {op for ops in reach.frees.values() for op in ops}
    used: dict[Value, int] = {}
    staying: dict[Block, list[Op]] = {}
    for number, op in enumerate(reach.ops):
        op.start = number
        if op not in frees:
            staying.setdefault(op.block, []).append(op)
            used.update(dict.fromkeys(reach.bases((*op.operands, *op.results)), number))
    last_use = reach.highest(used)
    for buffer, (free, *others) in reversed(reach.frees.items()):
        block = buffer.block
        if others or free.block is not block or buffer in reach.escaped:
            continue
        ops = staying[block]
        user = ops[bisect_right(ops, last_use[buffer], key=lambda op: op.start) - 1]
        if user.start < free.start:
            block.insert(free, user.next)
