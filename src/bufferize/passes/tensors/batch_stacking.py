"""A batched product whose right matrix is repeated for a group of batches reads it only once.

Grouped-query attention repeats each head of its cache in this way. The group's left matrices are
stacked instead, which is a reshape, and every element of the result keeps its sum:

    [G*R, M, K] x repeat([G, K, N])    ->    [G, R*M, K] x [G, K, N]
"""

from __future__ import annotations

from collections.abc import Sequence
from math import prod
from typing import NamedTuple

from bufferize.analysis.residence import Residence
from bufferize.ir.builder import Extent
from bufferize.ir.graph import Op, Value
from bufferize.ir.slices import statics
from bufferize.ir.types import joined_shape
from bufferize.limits import MAX_REGROUPINGS
from bufferize.ops.builders import TensorBuilder
from bufferize.ops.linalg import BatchMatmul
from bufferize.ops.registry import Models
from bufferize.ops.reshape import Reshape
from bufferize.ops.strided_view import REPEATED
from bufferize.passes.dead_code import has_tensor_result, remove_unused
from bufferize.passes.tensors import strides
from bufferize.passes.tensors.builder import PassBuilder

_BY_BATCH = ((0, 1), (2,), (3,))
_BY_ROW = ((0,), (1, 2), (3,))


class _Repeated(NamedTuple):
    source: Value
    times: int
    is_transposed: bool


def stack_batches(ops: list[Op], models: Models, residence: Residence) -> bool:
    """Returns whether anything changed."""
    changed = False
    for op in ops:
        model = models.of(op)
        if isinstance(model, BatchMatmul) and op.parent and model.is_plain(op):
            right = op.operands[1]
            repeated = _find_repetition(right, models, residence)
            if repeated and all(_is_divisible(value, repeated.times) for value in op.operands):
                changed = True
                _stack(op, repeated, models)
                remove_unused([right.op] if right.op else [], models, has_tensor_result)
    return changed


def _is_divisible(value: Value, times: int) -> bool:
    return 0 not in value.shape and (value.shape[0] or 0) % times == 0


def _find_repetition(value: Value, models: Models, residence: Residence) -> _Repeated | None:
    """Follows the matrices back through what only regroups the batches, or transposes each."""
    is_transposed = False
    for _ in range(MAX_REGROUPINGS):
        op = value.op
        if op is None or len(value.uses) > 1 or not op.operands or residence.is_placed(op):
            return None
        model = models.of(op)
        if isinstance(model, Reshape):
            if [len(group) for group in model.groups(op)[-2:]] != [1, 1]:
                return None
        else:
            axes = model.rearranges(op)
            if axes is None or (rank := len(op.operands[0].shape)) < 3:
                return None
            if sorted(axes[-2:]) != [rank - 2, rank - 1] or (times := _times(op, axes)) is None:
                return None
            is_transposed ^= axes[-1] < axes[-2]
            if times > 1:
                is_safe = not strides.is_updated(op.operands[0], models)
                return _Repeated(op.operands[0], times, is_transposed) if is_safe else None
        value = op.operands[0]
    return None


def _times(op: Op, axes: Sequence[int]) -> int | None:
    """How often each matrix comes in a row. None if that is dynamic, or their order changes."""
    source, result = op.operands[0], op.result
    batch = [(axis, size) for axis, size in zip(axes[:-2], result.shape) if size != 1]
    kept = [axis for axis, size in enumerate(source.shape[:-2]) if size != 1]
    if [axis for axis, _ in batch] != kept + [REPEATED] * (len(batch) - len(kept)):
        return None
    return prod(size or 0 for _, size in batch[len(kept) :]) or None


def _stack(op: Op, repeated: _Repeated, models: Models) -> None:
    left, right, start = op.operands
    times, at = repeated.times, PassBuilder(models, op)

    def sizes_apart(value: Value) -> list[Extent]:
        batches, *matrix = (
            at.index(at.dim(value, axis)) if size is None else size
            for axis, size in enumerate(value.shape)
        )
        return [at.divide(batches, times), times, *matrix]

    def stacked(value: Value, sizes: list[Extent]) -> Value:
        apart = at.expand(value, _BY_BATCH, statics(sizes), sizes)
        return at.collapse(apart, _BY_ROW, joined_shape(apart.shape, _BY_ROW))

    once, rank = repeated.source, len(repeated.source.shape)
    if rank > 3:
        joined = (range(rank - 2), (rank - 2,), (rank - 1,))
        once = at.collapse(once, joined, joined_shape(once.shape, joined))
    if repeated.is_transposed:
        groups, columns, depth = at.sizes(once)
        type_ = right.tensor._replace(shape=tuple([once.shape[axis] for axis in (0, 2, 1)]))
        once = at.transpose(once, at.empty_of(type_, [groups, depth, columns]), (0, 2, 1))
    sizes = sizes_apart(start)
    op.set_operands([stacked(left, sizes_apart(left)), once, stacked(start, sizes)])

    old = op.result
    op.set_results([Value(op.operands[2].type, op)])
    behind = TensorBuilder.behind(op)
    apart = behind.expand(op.result, _BY_ROW, statics(sizes), sizes)
    old.replace_with(behind.collapse(apart, _BY_BATCH, old.shape))
