"""For the analysis of sizes: those of `memref`'s views, and the buffers that hold a shape."""

from __future__ import annotations

from math import inf
from typing import TYPE_CHECKING, NamedTuple

from bufferize.ir.graph import Op, Value
from bufferize.ir.layouts import Groups
from bufferize.ir.slices import Slice, mixed
from bufferize.ir.types import Shaped, is_integer
from bufferize.limits import MAX_SHAPE_ELEMENTS

if TYPE_CHECKING:
    from bufferize.ops.sizing import Sizing


_READS = {("memref.load", 0), ("memref.reshape", 1), ("memref.dealloc", 0)}


class Split(NamedTuple):
    """The note on a `memref.reinterpret_cast` that stands for a `memref.expand_shape`."""

    groups: Groups


def may_be_a_shape(type_: Shaped) -> bool:
    """Whether it is a short row of integers."""
    length, *others = type_.shape or (None,)
    return not others and (length or inf) <= MAX_SHAPE_ELEMENTS and is_integer(type_.element)


def follow_contents(buffer: Value, sizing: Sizing) -> None:
    """Of a new buffer, if nothing can change them but the stores in its own block."""
    if may_be_a_shape(buffer.memref) and all(
        (user.name, position) in _READS
        or ((user.name, position) == ("memref.store", 1) and user.block is buffer.block)
        for user, position in buffer.uses
    ):
        sizing.contents[buffer] = {}


def stored(op: Op, sizing: Sizing) -> None:
    element, buffer, *indices = op.operands
    if (contents := sizing.contents.get(buffer)) is not None:
        if (index := indices[0].constant) is None:
            contents.clear()
        else:
            contents[index] = sizing.number(element)


def _groups(op: Op) -> Groups:
    return [[dim.value for dim in group] for group in op.attr("reassociation")]


def same(op: Op, sizing: Sizing) -> None:
    sizing.set_like(op.result, op.operands[0])


def sliced(op: Op, sizing: Sizing) -> None:
    if None in op.result.shape:
        sizing.set_slice(op.result, op.operands[0], Slice.of(op, 1))


def collapsed(op: Op, sizing: Sizing) -> None:
    sizing.set_joined(op.result, op.operands[0], _groups(op))


def expanded(op: Op, sizing: Sizing) -> None:
    sizes = mixed(op.ints("static_output_shape"), iter(op.operands[1:]))
    sizing.set_split(op.result, op.operands[0], _groups(op), sizes)


def reshaped(op: Op, sizing: Sizing) -> None:
    sizing.set_reshaped(op.result, *op.operands)


def reinterpreted(op: Op, sizing: Sizing) -> None:
    source, sizes = op.operands[0], Slice.of(op, 1).sizes
    if type(op.note) is not Split:
        sizing.set_shape(op.result, list(map(sizing.number, sizes)))
        return
    if source.op is not None and not source.shape:  # The allocation behind a strided buffer.
        source = source.op.operands[0]
    sizing.set_split(op.result, source, op.note.groups, sizes)


def transposed(op: Op, sizing: Sizing) -> None:
    sizes = sizing.shape(op.operands[0])
    sizing.set_shape(op.result, [sizes[axis] for axis in op.attr("permutation").results])


def described(op: Op, sizing: Sizing) -> None:
    """`memref.extract_strided_metadata`."""
    for result, size in zip(op.results[2:], sizing.shape(op.operands[0])):
        sizing.set_number(result, size)
