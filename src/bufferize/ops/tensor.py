"""`tensor`: views, insertions and look-ups, and the ops that are spelled out in terms of those."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import product
from typing import TYPE_CHECKING

from bufferize.ir.affine import AffineMap
from bufferize.ir.builder import Builder, Extent
from bufferize.ir.graph import Op, Value
from bufferize.ir.slices import Slice, mixed, statics
from bufferize.ir.types import INDEX, Tensor, signless
from bufferize.ops.buffer_shapes import may_be_a_shape
from bufferize.ops.builders import (
    PAD_INTO,
    ShapedBuilder,
    element_of,
    loop_indices,
    read_element,
    with_sign,
)
from bufferize.ops.elementwise import is_ranked, map_elements
from bufferize.ops.kinds import Composite, DestinationStyle, Reader, SubsetInsertion, View
from bufferize.ops.model import OpModel
from bufferize.ops.reasons import Reason
from bufferize.ops.reshape import Reshape
from bufferize.ops.rewriter import Rewriter
from bufferize.ops.use import RESHAPED, SAME, Use

if TYPE_CHECKING:
    from bufferize.ops.sizing import Sizing


class Empty(OpModel):
    """A tensor with arbitrary contents and no buffer yet. Its operands are its dynamic sizes."""

    pure = True

    def may_trap(self, op: Op) -> bool:
        return bool(op.operands)

    def is_undefined(self, op: Op) -> bool:
        return True

    def infer_sizes(self, op: Op, sizing: Sizing) -> None:
        sizing.set_dynamic_sizes(op.result, op.operands)

    def rewrite(self, op: Op, rewriter: Rewriter) -> None:
        rewriter.replace(op, rewriter.empty(op.result.tensor, op.operands))


class Lookup(Reader):
    """Looks at the shape of a tensor, or at a few of its elements."""

    def ignores_layout(self, op: Op) -> bool:
        return True


class Extract(Lookup):
    def infer_sizes(self, op: Op, sizing: Sizing) -> None:
        sizing.set_element(op.result, op.operands[0], op.operands[1:])


class Dim(Lookup):
    def infer_sizes(self, op: Op, sizing: Sizing) -> None:
        sizing.set_dimension(op.result, *op.operands)

    def may_trap(self, op: Op) -> bool:
        return op.operands[1].constant not in range(len(op.operands[0].tensor.shape or ()))

    def rewrite(self, op: Op, rewriter: Rewriter) -> None:
        """A size that is known anyway keeps no buffer alive."""
        buffer, axis = op.operands[0], op.operands[1].constant
        if axis is None or not 0 <= axis < len(buffer.memref.shape or ()):
            super().rewrite(op, rewriter)
        else:
            rewriter.folded.append((op.result, rewriter.index(rewriter.dim(buffer, axis))))
            rewriter.replace(op)


class FromElements(OpModel):
    pure = True

    def infer_sizes(self, op: Op, sizing: Sizing) -> None:
        if may_be_a_shape(op.result.tensor):
            sizing.contents[op.result] = dict(enumerate(map(sizing.number, op.operands)))

    def rewrite(self, op: Op, rewriter: Rewriter) -> None:
        buffer = rewriter.empty(op.result.tensor)
        positions = product(*(range(size or 0) for size in buffer.shape))
        for element, position in zip(op.operands, positions):
            rewriter.op("memref.store", (element, buffer, *map(rewriter.integer, position)))
        rewriter.replace(op, buffer)


class Insert(DestinationStyle):
    """Puts its first operand, a scalar, at one position of its second."""


class PadInto(SubsetInsertion):
    def describe(self, op: Op) -> Sequence[Use]:
        source, destination = super().describe(op)
        destination.reads = False
        return source, destination

    def rewrite(self, op: Op, rewriter: Rewriter) -> None:
        source, into, border = op.operands[:3]
        rewriter.replace(op, rewriter.pad(source, border, into, self.part(op)))


def is_size_of(size: Extent, tensor: Value, axis: int) -> bool:
    query = size.op if isinstance(size, Value) else None
    if query is None or query.name != "tensor.dim":
        return False
    return query.operands[0] is tensor and query.operands[1].constant == axis


class ExpandShape(Reshape):
    def splits(self, op: Op) -> bool:
        return True

    def stated_sizes(self, op: Op) -> Sequence[Extent]:
        return mixed(op.ints("static_output_shape"), iter(op.operands[1:]))


class DynamicReshape(View):
    """Its second operand holds the sizes of its result."""

    def needs_dense(self, op: Op) -> bool:
        return True

    def infer_sizes(self, op: Op, sizing: Sizing) -> None:
        sizing.set_reshaped(op.result, *op.operands)


def _cast(op: Op, source: Value, rewriter: Rewriter) -> Value:
    return rewriter.recast(source, op.result.tensor.shape)


def _reshape(op: Op, source: Value, rewriter: Rewriter) -> Value:
    reason = Reason.layout("a reshape needs a dense buffer")
    source = rewriter.convert(source, source.memref._replace(layout=None), reason)
    sizes, wanted = op.operands[1], source.memref._replace(shape=op.result.tensor.shape)
    type_, rank = wanted, sizes.shape[0]
    if wanted.shape is None and rank is not None:  # The stock lowering wants to see that rank.
        type_ = wanted._replace(shape=(None,) * rank)
    view = rewriter.reshaped(rewriter.value("memref.reshape", (source, sizes), type_), source)
    return rewriter.cast(view, wanted)


def _extract_slice(op: Op, source: Value, rewriter: Rewriter) -> Value:
    part = rewriter.uses[0].part
    assert part is not None
    return rewriter.extract(source, part, op.result.tensor)


def _splat(op: Op, builder: ShapedBuilder) -> Value:
    return builder.fill(op.operands[0], builder.empty(op.result.tensor, op.operands[1:]))


def _generate(op: Op, builder: ShapedBuilder) -> Value:
    return builder.generate(op.body, builder.empty(op.result.tensor, op.operands))


def _concat(op: Op, builder: ShapedBuilder) -> Value:
    axis: int = op.attr("dim").value
    pieces = [builder.sizes(piece) for piece in op.operands]
    starts: list[Extent] = [0]
    for sizes in pieces:
        starts.append(builder.add(starts[-1], sizes[axis]))
    total = [*pieces[0][:axis], starts[-1], *pieces[0][axis + 1 :]]
    result = builder.empty_of(op.result.tensor, total)
    for piece, sizes, start in zip(op.operands, pieces, starts):
        offsets = [start if dim == axis else 0 for dim in range(len(sizes))]
        result = builder.insert(piece, result, Slice.dense(offsets, sizes))
    return result


def _uniform_border(op: Op) -> Value | None:
    """The padding value, if it is the same everywhere, as a value outside the op."""
    *others, end = op.body.ops
    border = end.operands[0]
    if others == [border.op] and others[0].name == "arith.constant":
        op.block.insert(others.pop(), op)
    return None if others or border.block is op.body else border


def _cut_by(amount: Extent) -> int:
    """How many elements a negative amount of padding takes away."""
    return max(-(amount if isinstance(amount, int) else amount.constant or 0), 0)


def _crop(
    builder: ShapedBuilder, source: Value, part: Slice, high: Sequence[Extent]
) -> tuple[Value, Slice]:
    """What negative padding leaves of the source, and where in the result that goes."""
    starts = [_cut_by(low) for low in part.offsets]
    sizes: list[Extent] = []
    for size, start, above in zip(part.sizes, starts, high):
        left = builder.subtract(size, start + _cut_by(above))
        sizes.append(builder.at_least_zero(left) if start or _cut_by(above) else left)
    offsets = [0 if start else low for start, low in zip(starts, part.offsets)]
    type_ = Tensor(statics(sizes), element_of(source))
    return builder.extract(source, Slice.dense(starts, sizes), type_), Slice.dense(offsets, sizes)


def _pad(op: Op, builder: ShapedBuilder) -> Value:
    source, dynamic = op.operands[0], iter(op.operands[1:])
    low, high = (mixed(op.ints(name), dynamic) for name in ("static_low", "static_high"))
    sizes = builder.sizes(source)
    dynamic_axes = [axis for axis, size in enumerate(op.result.shape) if size is None]
    total = [builder.add(builder.add(low[k], sizes[k]), high[k]) for k in dynamic_axes]
    result, part = builder.empty(op.result.tensor, total), Slice.dense(low, sizes)
    border, crops = _uniform_border(op), any(map(_cut_by, (*low, *high)))
    if crops:
        source, part = _crop(builder, source, part, high)
    elif border is not None and 0 not in sizes:
        return builder.pad(source, border, result, part)
    filled = builder.generate(op.body, result) if border is None else builder.fill(border, result)
    return builder.insert(source, filled, part)


def _indexed(op: Op, inside: Builder, indices: Value, window: Value, rank: int) -> list[Value]:
    """Within a loop over `window`, the position that a gather reads or a scatter writes."""
    axes = op.ints("gather_dims") or op.ints("scatter_dims")
    batch = len(indices.shape) - 1
    position = loop_indices(inside, len(window.shape))
    rest = position[batch:]
    keeps_axes = len(rest) == rank
    for k, axis in enumerate(axes):
        index = read_element(inside, indices, [*position[:batch], inside.integer(k)])
        if index.type != INDEX:
            index = inside.value("arith.index_cast", (index,), INDEX)
        rest[axis : axis + keeps_axes] = [index]
    return rest


def _gather(op: Op, builder: ShapedBuilder) -> Value:
    source, indices = op.operands
    axes, batch, sizes = op.ints("gather_dims"), builder.sizes(indices)[:-1], builder.sizes(source)
    keeps_axes = len(op.result.shape) == len(batch) + len(sizes)
    window = [1 if k in axes else n for k, n in enumerate(sizes) if keeps_axes or k not in axes]
    result = builder.empty_of(op.result.tensor, [*batch, *window])

    def body(inside: Builder, _: list[Value]) -> Value:
        return read_element(inside, source, _indexed(op, inside, indices, result, len(sizes)))

    return builder.generic([], result, [AffineMap.identity(len(result.shape))], body)


def _scatter(op: Op, rewriter: Rewriter) -> None:
    source, into, indices = op.operands

    def body(inside: Builder, elements: list[Value]) -> None:
        position = _indexed(op, inside, indices, source, len(into.shape))
        inside.op("memref.store", (elements[0], into, *position))

    rewriter.generic([source], None, [AffineMap.identity(len(source.shape))], body)
    rewriter.replace(op)


class Bitcast(Composite):
    def expand(self, op: Op) -> None:
        if is_ranked(op):
            super().expand(op)


def _bitcast(op: Op, builder: ShapedBuilder) -> Value:
    wanted = op.result.tensor.element

    def body(inside: Builder, elements: list[Value]) -> Value:
        bits = with_sign(inside, elements[0], signless(elements[0].type))
        if bits.type != signless(wanted):
            bits = inside.value("arith.bitcast", (bits,), signless(wanted))
        return with_sign(inside, bits, wanted)

    return map_elements(builder, op.operands, op.result.tensor, body)


_INSERT_SLICE = SubsetInsertion(lambda op: Slice.of(op, 2))

MODELS: dict[str, OpModel] = {
    "tensor.empty": Empty(),
    "tensor.from_elements": FromElements(),
    "tensor.dim": Dim("memref.dim", contents=False, pure=True),
    "tensor.rank": Lookup("memref.rank", contents=False, pure=True),
    "tensor.extract": Extract("memref.load", pure=True),
    "tensor.insert": Insert([1], pure=True, becomes="memref.store"),
    "tensor.scatter": DestinationStyle([1], pure=True, rewrite=_scatter),
    "tensor.cast": View(_cast, relation=SAME),
    "tensor.expand_shape": ExpandShape(),
    "tensor.collapse_shape": Reshape(),
    "tensor.reshape": DynamicReshape(_reshape, relation=RESHAPED),
    "tensor.extract_slice": View(_extract_slice, part=lambda op: Slice.of(op, 1)),
    "tensor.insert_slice": _INSERT_SLICE,
    "tensor.parallel_insert_slice": _INSERT_SLICE,
    "tensor.splat": Composite(_splat),
    "tensor.generate": Composite(_generate),
    "tensor.concat": Composite(_concat),
    "tensor.pad": Composite(_pad),
    "tensor.gather": Composite(_gather),
    "tensor.bitcast": Bitcast(_bitcast),
    PAD_INTO: PadInto(lambda op: Slice.of(op, 3)),
}
