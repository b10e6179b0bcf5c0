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
from bufferize.ir.graph import Op, Value
from bufferize.ir.types import is_static
from bufferize.limits import MAX_REGROUPINGS
from bufferize.ops.builders import TensorBuilder
from bufferize.ops.linalg import BatchMatmul
from bufferize.ops.registry import Models
from bufferize.ops.reshape import Reshape
from bufferize.ops.strided_view import REPEATED
from bufferize.passes.dead_code import has_tensor_result, remove_unused
from bufferize.passes.tensors import strides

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
        if isinstance(model, BatchMatmul) and op.parent and model.is_plain(op) and _is_sized(op):
            right = op.operands[1]
            if repeated := _find_repetition(right, models, residence):
                changed = True
                _stack(op, repeated)
                remove_unused([right.op] if right.op else [], models, has_tensor_result)
    return changed


def _is_sized(op: Op) -> bool:
    return all(is_static(value.shape) and 0 not in value.shape for value in op.operands)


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
    """How often each matrix comes in a row. None if the batches change their order."""
    source, result = op.operands[0], op.result
    if not is_static(result.shape) or not is_static(source.shape):
        return None
    batch = [(axis, size or 0) for axis, size in zip(axes[:-2], result.shape) if size != 1]
    kept = [axis for axis, size in enumerate(source.shape[:-2]) if size != 1]
    if [axis for axis, _ in batch] != kept + [REPEATED] * (len(batch) - len(kept)):
        return None
    return prod(size for _, size in batch[len(kept) :])


def _stack(op: Op, repeated: _Repeated) -> None:
    left, right, start = op.operands
    (batches, rows, columns), depth = _sizes(start), _sizes(left)[2]
    groups, at = batches // repeated.times, TensorBuilder.ahead_of(op)

    def stacked(value: Value, width: int) -> Value:
        sizes = (groups, repeated.times, rows, width)
        apart = at.expand(value, _BY_BATCH, sizes, list(sizes))
        return at.collapse(apart, _BY_ROW, (groups, repeated.times * rows, width))

    once, rank = repeated.source, len(repeated.source.shape)
    if rank > 3:
        joined = (range(rank - 2), (rank - 2,), (rank - 1,))
        once = at.collapse(once, joined, (groups, *once.shape[-2:]))
    if repeated.is_transposed:
        place = at.empty(right.tensor._replace(shape=(groups, depth, columns)))
        once = at.transpose(once, place, (0, 2, 1))
    op.set_operands([stacked(left, depth), once, stacked(start, columns)])

    old, sizes = op.result, (groups, repeated.times, rows, columns)
    op.set_results([Value(op.operands[2].type, op)])
    at = TensorBuilder.behind(op)
    apart = at.expand(op.result, _BY_ROW, sizes, list(sizes))
    old.replace_with(at.collapse(apart, _BY_BATCH, (batches, rows, columns)))


def _sizes(value: Value) -> list[int]:
    return [size or 0 for size in value.shape]
