"""Moves each free up, to just behind the last use of its buffer."""

from __future__ import annotations

from bisect import bisect_right

from bufferize.analysis.buffers.program import Buffers
from bufferize.ir.graph import Block, Op
from bufferize.ir.numbering import Numbering
from bufferize.ops.registry import Models
from bufferize.passes.dead_code import live_program


def optimize_allocation_liveness(root: Op, models: Models) -> None:
    """For allocations that are freed once, in the block that makes them."""
    for analysis in live_program(root, models).functions():
        if analysis.frees:
            _free_early(analysis)


def _free_early(analysis: Buffers) -> None:
    numbering = Numbering(analysis.function)
    start, ranges = numbering.start, analysis.liveness().ranges(numbering)
    frees = {op for ops in analysis.frees.values() for op in ops}
    staying: dict[Block, list[Op]] = {}
    for op in analysis.ops:
        if op not in frees:
            staying.setdefault(op.block, []).append(op)
    for buffer, (free, *others) in reversed(analysis.frees.items()):
        block = buffer.block
        if others or free.block is not block or analysis.escapes.has_escaped(buffer):
            continue
        ops = staying[block]
        user = ops[bisect_right(ops, ranges[buffer][1], key=start.__getitem__) - 1]
        if start[user] < start[free]:
            block.insert(free, user.next)
