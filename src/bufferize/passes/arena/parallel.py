"""Separate storage for the iterations of a parallel loop."""

from __future__ import annotations

from bufferize.analysis.buffers.program import Buffers
from bufferize.ir.builder import Builder, Extent
from bufferize.ir.graph import Block, Op, Value
from bufferize.ir.types import INDEX
from bufferize.ops.scf import Grid
from bufferize.passes.arena.requests import round_up
from bufferize.passes.arena.storage import allocate_bytes


def homes(analysis: Buffers) -> dict[Block, Op | None]:
    """For each block, the nearest parallel loop around it, or else the function.

    None where iterations that may overlap cannot be counted.
    """
    found: dict[Block, Op | None] = dict.fromkeys(analysis.function.blocks(), analysis.function)
    for op in analysis.ops:
        if op.regions:
            model, home = analysis.models.unrestricted(op), found[op.block]
            if home is not None and model.region_kind(op).overlaps:
                is_counted = isinstance(model, Grid) and model.runs(op) is not None
                home = op if is_counted else None
            found.update(dict.fromkeys(op.blocks(), home))
    return found


def share_out(loop: Op, frame: Value, alignment: int, analysis: Buffers) -> Op:
    """Define `frame` as each iteration's part of an allocation, which is returned."""
    model, at = analysis.models.unrestricted(loop), Builder(loop.body, loop.body.first, loop)
    assert isinstance(model, Grid)
    offset: Extent = 0
    stride = round_up(frame.shape[0] or 0, alignment)
    for index, axis in zip(loop.body.args, model.axes(loop) or ()):
        count = at.index(at.subtract(index, axis.start))
        if axis.step != 1:
            count = at.value("arith.divui", (count, at.integer(axis.step)), INDEX)
        offset = at.add(offset, at.multiply(count, stride))
        stride *= len(axis)
    whole = allocate_bytes(loop, stride, alignment, frame.memref.space)
    at.op("memref.view", (whole, at.index(offset))).set_results([frame])
    assert whole.op is not None
    return whole.op
