"""Read a transpose or a broadcast through a view, where that is no slower and needs no copy."""

from __future__ import annotations

from functools import partial

from bufferize.cost.profile import estimated_bytes
from bufferize.ir.graph import Op, Value
from bufferize.ir.types import MemRef, is_static
from bufferize.ops import strided_view
from bufferize.ops.kinds import DestinationStyle
from bufferize.ops.registry import Models
from bufferize.ops.strided_view import REPEATED
from bufferize.passes.tensors import strides
from bufferize.passes.tensors.access_order import is_no_slower
from bufferize.passes.tensors.builder import PassBuilder
from bufferize.tuning import CACHE_BYTES


def read_through_views(ops: list[Op], models: Models) -> None:
    types: dict[Value, MemRef] = {}
    for op in ops:
        axes = None if op.parent is None else models.of(op).rearranges(op)
        if axes is None or strides.is_updated(op.operands[0], models):
            continue
        source, result = op.operands[0], op.result
        is_sized = all(n is not None or k != REPEATED for k, n in zip(axes, result.shape))
        if not is_sized and not isinstance(models.of(op), DestinationStyle):
            continue
        type_ = strided_view.type_of(_type_of(source, types, models), axes, result.shape)
        is_cached = estimated_bytes(source.type) <= CACHE_BYTES and is_static(source.shape)
        if strides.survives(result, type_, models, partial(is_no_slower, models, is_cached)):
            view = strided_view.build(PassBuilder(models, op), source, axes, result)
            result.replace_with(view)
            op.erase()
            types[view] = type_


def _type_of(value: Value, known: dict[Value, MemRef], models: Models) -> MemRef:
    """The likely type of a value's buffer: dense, but for the views that lead to it."""
    views = []
    while value not in known and (use := strides.view_behind(value, models)):
        views.append(use)
        value = use.value
    type_ = known.get(value) or strides.dense(value)
    for use in reversed(views):
        result = use.op.result
        type_ = known[result] = strides.viewed(use, type_, models) or strides.dense(result)
    return type_
