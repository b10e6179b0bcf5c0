"""Computes a new tensor element by element, whatever its rank."""

from __future__ import annotations

from collections.abc import Sequence

from bufferize.ir.affine import AffineMap
from bufferize.ir.graph import Op, Value
from bufferize.ir.types import MemRef, Tensor
from bufferize.ops.builders import Body, ShapedBuilder
from bufferize.ops.memref import uncast
from bufferize.ops.reasons import Reason
from bufferize.ops.rewriter import Rewriter

_MAY_BE_STRIDED = Reason.layout("an unranked buffer may have any layout")


def is_ranked(op: Op) -> bool:
    """Whether all its tensors are. If not, its elements can be gone through only in buffers."""
    types = [value.type for value in (*op.operands, *op.results)]
    return all(type_.shape is not None for type_ in types if type(type_) is Tensor)


def map_elements(builder: ShapedBuilder, ins: Sequence[Value], type_: Tensor, body: Body) -> Value:
    """`ins` have the result's sizes, though their types may tell more or less of those."""
    shapes = [x.type.shape for x in ins if isinstance(x.type, (Tensor, MemRef))]
    if type_.shape is None or None in shapes:
        assert isinstance(builder, Rewriter)
        return _map_unranked(builder, ins, type_, body)
    result = builder.empty_of(type_, builder.sizes(ins[0]))
    maps = [AffineMap.identity(len(type_.shape))] * (len(ins) + 1)
    return builder.generic(ins, result, maps, body)


def _map_unranked(rewriter: Rewriter, ins: Sequence[Value], type_: Tensor, body: Body) -> Value:
    """Where casts have only hidden the rank, the work is done in ranked buffers."""
    ranked = [uncast(buffer) for buffer in ins]
    shape = ranked[0].memref.shape if type_.shape is None else type_.shape
    if shape is None or any(buffer.memref.shape != shape for buffer in ranked):
        return _map_flattened(rewriter, ins, type_, body)
    result = map_elements(rewriter, ranked, type_._replace(shape=shape), body)
    return rewriter.recast(result, type_.shape)


def _map_flattened(rewriter: Rewriter, ins: Sequence[Value], type_: Tensor, body: Body) -> Value:
    dense = [rewriter.recast(_dense(rewriter, buffer), None) for buffer in ins]
    result, flat = rewriter.allocate_unranked(dense[0], rewriter.dense_type(type_))
    count = [rewriter.dim(flat, 0)]
    rows = [rewriter.reinterpret(buffer, 0, count, [1], dense=True) for buffer in dense]
    rewriter.generic(rows, flat, [AffineMap.identity(1)] * (len(ins) + 1), body)
    return rewriter.cast(result, result.memref._replace(shape=type_.shape))


def _dense(rewriter: Rewriter, buffer: Value) -> Value:
    is_dense = rewriter.options.policy.settles_layouts and buffer.memref.layout is None
    return buffer if is_dense else rewriter.duplicate(buffer, _MAY_BE_STRIDED)
