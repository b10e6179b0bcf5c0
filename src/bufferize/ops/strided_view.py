"""Our own op for a transpose or broadcast that is read through a view, and never stored."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from bufferize.ir.attributes import Ints
from bufferize.ir.builder import Extent
from bufferize.ir.graph import Op, Value
from bufferize.ir.layouts import strided
from bufferize.ir.types import MemRef, Shape, Strided
from bufferize.ops.builders import TensorBuilder
from bufferize.ops.kinds import View
from bufferize.ops.model import OpModel
from bufferize.ops.rewriter import Rewriter

if TYPE_CHECKING:
    from bufferize.ops.sizing import Sizing

NAME = "bufferize.strided_view"
REPEATED = -1


def build(builder: TensorBuilder, source: Value, axes: Sequence[int], like: Value) -> Value:
    """Dimension k of the result is dimension `axes[k]` of the source, or REPEATED.

    The sizes of the repeated dimensions that are dynamic become further operands.
    """
    unknown = [k for k, size in enumerate(like.shape) if size is None and axes[k] == REPEATED]
    sizes = [builder.index(builder.dim(like, k)) for k in unknown]
    return builder.value(NAME, (source, *sizes), like.type, {"axes": Ints(tuple(axes))})


def type_of(source: MemRef, axes: Sequence[int], shape: Shape) -> MemRef:
    whole = strided(source)
    strides = tuple(0 if axis == REPEATED else whole.strides[axis] for axis in axes)
    return MemRef(shape, source.element, Strided(strides, whole.offset))


class StridedView(View):
    def infer_sizes(self, op: Op, sizing: Sizing) -> None:
        source, repeats = sizing.shape(op.operands[0]), map(sizing.number, op.operands[1:])
        sizes = [
            None if size is not None else next(repeats) if axis == REPEATED else source[axis]
            for axis, size in zip(op.ints("axes"), op.result.shape)
        ]
        sizing.set_shape(op.result, sizes)

    def view_type(self, op: Op, source: MemRef) -> MemRef | None:
        return type_of(source, op.ints("axes"), op.result.shape)


def _view(op: Op, source: Value, rewriter: Rewriter) -> Value:
    source, axes, shape = rewriter.viewable(source), op.ints("axes"), op.result.shape
    base, offset, known = rewriter.geometry(source)
    repeats = iter(op.operands[1:])
    sizes = [
        n if n is not None else next(repeats) if k == REPEATED else rewriter.dim(source, k)
        for k, n in zip(axes, shape)
    ]
    steps: list[Extent] = [0 if axis == REPEATED else known[axis] for axis in axes]
    return rewriter.reinterpret(base, offset, sizes, steps)


MODELS: dict[str, OpModel] = {NAME: StridedView(_view)}
