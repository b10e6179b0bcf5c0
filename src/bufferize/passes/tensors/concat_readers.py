"""An elementwise op that reads a concatenation is computed piece by piece, into one of its own.

    f(concat(a, b), c)   becomes   concat(f(a, c[:n]), f(b, c[n:]))

A piece that is a view or an argument would have to be copied. What `f` makes of it can be computed
in its place instead. Rotary position embeddings swap the halves of each row in this way.
"""

from __future__ import annotations

from collections.abc import Container

from bufferize.ir.affine import COMPUTED
from bufferize.ir.graph import Block, Op, Value
from bufferize.ir.slices import Slice, statics
from bufferize.ir.types import Shape, Tensor, is_static
from bufferize.limits import MAX_PIECES_SPLIT
from bufferize.ops import linalg
from bufferize.ops.builders import TensorBuilder
from bufferize.ops.kinds import SubsetInsertion
from bufferize.ops.registry import Models
from bufferize.ops.tensor import Empty
from bufferize.passes.tensors import strides


def split_concat_readers(ops: list[Op], models: Models) -> bool:
    """Returns whether there was any."""
    splitter = _Splitter(models)
    ends = [op for op in ops if type(models.of(op)) is SubsetInsertion and op.parent]
    return sum(map(splitter.attempt, ends)) > 0


class _Splitter:
    def __init__(self, models: Models) -> None:
        self._models = models
        self._slices: dict[tuple[Value, Slice, Block], Value] = {}
        """The layers of a network slice the same tables."""

    def attempt(self, last: Op) -> bool:
        if len(last.result.uses) != 1 or not is_static(last.result.tensor.shape):
            return False
        ((reader, index),) = last.result.uses
        if reader.parent is not last.parent or not self._is_splittable(reader, index):
            return False
        steps = self._insertions(last)
        axis = self._axis(steps)
        if axis is None or not any(self._must_be_copied(step.operands[0]) for step in steps):
            return False
        self._split(reader, index, [step.operands[0] for step in steps], axis)
        for op in (reader, *reversed(steps)):
            op.erase()
        return True

    def _is_splittable(self, reader: Op, index: int) -> bool:
        body = reader.sealed
        if not isinstance(self._models.of(reader), linalg.Generic) or len(reader.results) != 1:
            return False
        if body is None or body.indexed or not body.pure or not 0 <= index < len(body.used) - 1:
            return False
        maps, out = reader.attr("indexing_maps"), self._models.uses(reader)[-1]
        if maps[index] != maps[-1] or out.reads or not self._is_empty(out.value):
            return False
        if not linalg.Generic.is_unmarked(reader):
            return False
        return maps[-1].is_permutation and all(
            not map_.results or (_is_static_tensor(value) and COMPUTED not in map_.results)
            for value, map_ in zip(reader.operands, maps)
        )

    def _is_empty(self, value: Value) -> bool:
        return value.op is not None and isinstance(self._models.of(value.op), Empty)

    def _insertions(self, last: Op) -> list[Op]:
        """Those from an empty tensor to `last`, if they are few and serve nothing else."""
        steps, model = [last], self._models.of(last)
        while not self._is_empty(into := steps[0].operands[1]):
            if into.op is None or self._models.of(into.op) is not model or len(into.uses) > 1:
                return []
            if len(steps) == MAX_PIECES_SPLIT:
                return []
            steps.insert(0, into.op)
        return steps

    def _axis(self, steps: list[Op]) -> int | None:
        """The one along which their pieces follow each other and fill the whole."""
        if len(steps) < 2 or not all(_is_static_tensor(step.operands[0]) for step in steps):
            return None
        shape, parts = steps[0].result.shape, [self._models.uses(x)[-1].part for x in steps]
        pieces = [step.operands[0].shape for step in steps]
        if any(len(piece) != len(shape) for piece in pieces):
            return None
        for axis, extent in enumerate(shape):
            lengths = [piece[axis] or 0 for piece in pieces]
            ranges = [_along(shape, [axis], sum(lengths[:k]), n) for k, n in enumerate(lengths)]
            if sum(lengths) == extent and parts == ranges:
                return axis
        return None

    def _must_be_copied(self, piece: Value) -> bool:
        view = strides.view_behind(piece, self._models)
        return piece.op is None or (view is not None and view.part is not None)

    def _split(self, reader: Op, index: int, pieces: list[Value], axis: int) -> None:
        at, maps = TensorBuilder.ahead_of(reader), reader.attr("indexing_maps")
        loop, result, start = maps[-1].results[axis], at.empty(reader.result.tensor), 0
        for piece in pieces:
            twin, length = reader.clone(), piece.shape[axis] or 0
            for position, (value, map_) in enumerate(zip(reader.operands[:-1], maps)):
                axes = [k for k, dim in enumerate(map_.results) if dim == loop]
                if position == index:
                    twin.set_operand(position, piece)
                elif axes:
                    part = _along(value.shape, axes, start, length)
                    twin.set_operand(position, self._slice(at, value, part))
            twin.result.type = reader.result.tensor._replace(shape=piece.shape)
            twin.set_operand(len(maps) - 1, at.empty(twin.result.tensor))
            at.block.insert(twin, reader)
            result = at.insert(twin.result, result, _along(result.shape, [axis], start, length))
            start += length
        reader.result.replace_with(result)

    def _slice(self, at: TensorBuilder, whole: Value, part: Slice) -> Value:
        """It stands as early in the block as it can, so that any later reader may use it too."""
        key = whole, part, at.block
        if key not in self._slices:
            maker, block = whole.op, at.block
            first = maker.next if maker and maker.parent is block else block.first
            type_ = whole.tensor._replace(shape=statics(part.sizes))
            self._slices[key] = TensorBuilder(block, first, at.anchor).extract(whole, part, type_)
        return self._slices[key]


def _is_static_tensor(value: Value) -> bool:
    return type(value.type) is Tensor and is_static(value.type.shape)


def _along(shape: Shape, axes: Container[int], start: int, length: int) -> Slice:
    """All of a static shape, but for a range of these axes."""
    offsets = [start if axis in axes else 0 for axis in range(len(shape))]
    return Slice.dense(offsets, [length if k in axes else n or 0 for k, n in enumerate(shape)])
