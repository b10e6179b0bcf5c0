"""Finds the sizes of a tensor without asking it, since it may never exist whole."""

from __future__ import annotations

from functools import reduce

from bufferize.ir.builder import Extent
from bufferize.ir.graph import Value
from bufferize.ir.layouts import kept_dims
from bufferize.ops.builders import ShapedBuilder
from bufferize.ops.kinds import DestinationStyle, SubsetInsertion, View
from bufferize.ops.registry import Models
from bufferize.ops.reshape import Reshape
from bufferize.ops.strided_view import REPEATED, StridedView
from bufferize.ops.tensor import Empty
from bufferize.ops.use import PART, SAME, Use


def size_of(tensor: Value, axis: int, builder: ShapedBuilder, models: Models) -> Extent:
    """A value if the type has no size there, even where the size turns out to be static."""
    size = tensor.shape[axis]
    return builder.index(_traced(tensor, axis, builder, models)) if size is None else size


def passes_sizes(view: Use, models: Models) -> bool:
    """Whether `size_of` never has to ask this view."""
    shape, model = view.targets[0].tensor.shape, models.of(view.op)
    if shape is None or view.value.tensor.shape is None:
        return False
    is_plain = view.relation in (SAME, PART) or isinstance(model, (Reshape, StridedView))
    return is_plain or None not in shape


def _traced(tensor: Value, axis: int, builder: ShapedBuilder, models: Models) -> Extent:
    while (size := tensor.shape[axis]) is None and (op := tensor.op) is not None:
        model, nth = models.of(op), tensor.shape[:axis].count(None)
        if isinstance(model, Empty):
            return op.operands[nth]
        use = next((use for use in models.uses(op) if tensor in use.targets), None)
        if use is None or use.value.tensor.shape is None:
            break
        if use.relation is SAME and isinstance(model, (DestinationStyle, SubsetInsertion, View)):
            tensor = use.value
        elif use.part is not None and isinstance(model, View):
            return use.part.sizes[kept_dims(use.part.sizes, tensor.shape)[axis]]
        elif isinstance(model, StridedView):
            axes = op.ints("axes")
            if axes[axis] == REPEATED:
                repeats = [n is None and k == REPEATED for k, n in zip(axes, tensor.shape[:axis])]
                return op.operands[1 + sum(repeats)]
            tensor, axis = use.value, axes[axis]
        elif not isinstance(model, Reshape):
            break
        elif model.splits(op):
            return model.stated_sizes(op)[axis]
        else:
            sizes = [size_of(use.value, dim, builder, models) for dim in model.groups(op)[axis]]
            return reduce(builder.multiply, sizes)
    return ShapedBuilder.dim(builder, tensor, axis) if size is None else size
