"""Finds the sizes of a tensor without asking it, since it may never exist whole."""

from __future__ import annotations

from functools import reduce

from bufferize.ir.builder import Extent
from bufferize.ir.graph import Value
from bufferize.ir.layouts import kept_dims
from bufferize.ops.builders import ShapedBuilder
from bufferize.ops.registry import Models
from bufferize.ops.reshape import Reshape
from bufferize.ops.strided_view import StridedView
from bufferize.ops.tensor import Empty
from bufferize.ops.use import SAME


def size_of(tensor: Value, axis: int, builder: ShapedBuilder, models: Models) -> Extent:
    """A value if the type has no size there, even where the size turns out to be static."""
    size = tensor.shape[axis]
    return builder.index(_traced(tensor, axis, builder, models)) if size is None else size


def _traced(tensor: Value, axis: int, builder: ShapedBuilder, models: Models) -> Extent:
    while (size := tensor.shape[axis]) is None and (op := tensor.op) is not None:
        model, nth = models.of(op), tensor.shape[:axis].count(None)
        if isinstance(model, Empty):
            return op.operands[nth]
        use = next((use for use in models.uses(op) if tensor in use.targets), None)
        if use is None or use.value.tensor.shape is None:
            break
        if use.writes and use.relation is SAME and use.value.type == tensor.type:
            tensor = use.value
        elif use.part is not None and not use.writes:
            return use.part.sizes[kept_dims(use.part.sizes, tensor.shape)[axis]]
        elif isinstance(model, StridedView):
            tensor, axis = use.value, op.ints("axes")[axis]
        elif not isinstance(model, Reshape):
            break
        elif model.splits(op):
            return model.stated_sizes(op)[axis]
        else:
            sizes = [size_of(use.value, dim, builder, models) for dim in model.groups(op)[axis]]
            return reduce(builder.multiply, sizes)
    return ShapedBuilder.dim(builder, tensor, axis) if size is None else size
