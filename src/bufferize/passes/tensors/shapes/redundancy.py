"""Ops that do less than they say, once it is known which sizes are equal."""

from __future__ import annotations

from bufferize.analysis.sizes.function import Sizes
from bufferize.ir.affine import ZERO, AffineMap
from bufferize.ir.graph import Op, Value
from bufferize.ir.symbolic.polynomial import Polynomial
from bufferize.limits import MAX_CHAIN_LENGTH
from bufferize.ops import linalg
from bufferize.ops.builders import TensorBuilder
from bufferize.ops.control import Loop
from bufferize.ops.tensor import Empty, Extract
from bufferize.ops.use import SAME
from bufferize.passes.tensors.liveness import loop_uses


def as_rearrangement(op: Op, sizes: Sizes) -> Value | None:
    """For a `linalg.generic` that only looks each element up in a tensor, at its own position.

    That is how torch-mlir broadcasts a dynamic dimension: it reads index `size == 1 ? 0 : i`.
    """
    models, maps = sizes.models, linalg.indexing_maps(op)
    if len(op.operands) != 1 or not op.regions or maps is None or not maps[0].is_permutation:
        return None
    out, lookup = op.operands[0], op.body.terminator.operands[0].op
    if lookup is None or lookup.block is not op.body or not isinstance(models.of(lookup), Extract):
        return None
    source, *indices = lookup.operands
    if source.block is op.body or not models.is_pure(op):
        return None
    loops = {sizes.number(x.result): dim for x, dim in linalg.index_ops(op.body).items()}
    loops[Polynomial.of(0)] = ZERO
    read = [loops[index] for index in map(sizes.number, indices) if index in loops]
    moving = [axis for axis, dim in enumerate(read) if dim != ZERO]
    if len(read) < len(indices) or len({read[axis] for axis in moving}) < len(moving):
        return None
    trips = dict(zip(maps[0].results, sizes.shape(out)))
    extents = [sizes.shape(source)[axis] for axis in moving]
    if not sizes.are_equal(extents, [trips[read[axis]] for axis in moving], op):
        return None
    is_unnamed = out.op is not None and isinstance(models.of(out.op), Empty)
    if is_unnamed and source.type == out.type and _is_identity(read, maps[0], source):
        return source
    reading = AffineMap(maps[0].dims, tuple(read))
    return TensorBuilder.ahead_of(op).rearrange(source, out, [reading, maps[0]])


def _is_identity(read: list[int], written: AffineMap, source: Value) -> bool:
    axes = zip(read, written.results, source.shape)
    return all(dim == own or (dim == ZERO and size == 1) for dim, own, size in axes)


def whole_source(op: Op, sizes: Sizes) -> Value | None:
    """For an insertion of what was computed in its very destination, and so fills all of that."""
    models = sizes.models
    insertion = next((use for use in models.uses(op) if use.source is not None), None)
    if insertion is None or insertion.source is None or insertion.part is None:
        return None
    source = value = op.operands[insertion.source]
    if source.type != op.result.type or insertion.part.steps() or not insertion.reads:
        return None
    if not sizes.are_equal(sizes.shape(source), sizes.shape(insertion.value), op):
        return None
    for _ in range(MAX_CHAIN_LENGTH):
        if value is insertion.value or value.op is None:
            break
        model = models.of(value.op)
        uses = loop_uses(value.op, model) if isinstance(model, Loop) else models.uses(value.op)
        updates = (x for x in uses if x.writes and x.relation is SAME and value in x.targets)
        if (update := next(updates, None)) is None:
            break
        value = update.value
    return source if value is insertion.value else None
