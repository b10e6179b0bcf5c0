"""Follows a value's views, to learn whether it could live with a layout that is not dense."""

from __future__ import annotations

from collections.abc import Callable
from itertools import islice

from bufferize.ir import layouts
from bufferize.ir.attributes import COMPUTED, ZERO
from bufferize.ir.graph import Op, Value
from bufferize.ir.types import MemRef, Tensor
from bufferize.ops import linalg, strided_view
from bufferize.ops.control import Loop
from bufferize.ops.model import PART, Use
from bufferize.ops.registry import Models
from bufferize.ops.tensor import groups_of

_MAX_VIEWS = 512
_USES_TO_CHECK = 16


def dense(value: Value) -> MemRef:
    return MemRef(value.tensor.shape, value.tensor.element)


def is_updated(value: Value, models: Models) -> bool:
    """Whether reading the value later than the program does may cost a copy."""
    for user, index in islice(value.uses, _USES_TO_CHECK):
        use = models.use_at(user, index)
        if use is not None and use.reads and (use.writes or isinstance(models.of(user), Loop)):
            return True
    return False


def rearranged_axes(op: Op, models: Models) -> list[int] | None:
    """If the op only rearranges or repeats its input: where each dimension of the result is."""
    if len(op.operands) != 2 or models.of(op) is not linalg.STRUCTURED:
        return None
    if op.name == "linalg.copy" or linalg.forwarded_input(op) != 0:
        return None
    if type(op.operands[0].type) is not Tensor or not op.results:
        return None
    maps = linalg.indexing_maps(op)
    if maps is None or not linalg.is_permutation(maps[1]) or COMPUTED in maps[0].results:
        return None
    read = maps[0].results
    if len(set(read) - {ZERO}) + read.count(ZERO) < len(read):
        return None
    axes = [read.index(dim) if dim in read else strided_view.REPEATED for dim in maps[1].results]
    source, shape = op.operands[0].shape, op.result.shape
    is_known = all(
        size is not None if axis == strided_view.REPEATED else size == source[axis]
        for axis, size in zip(axes, shape)
    )
    return axes if is_known else None


def is_view(use: Use) -> bool:
    """Whether `viewed` knows the op."""
    if use.relation is PART:
        return not use.writes
    return use.op.name in ("tensor.expand_shape", "tensor.collapse_shape", strided_view.NAME)


def viewed(use: Use, source: MemRef) -> MemRef | None:
    """The type of the view's result. None if it would take a copy."""
    op, shape = use.op, use.op.result.shape
    if use.part is not None:
        offsets, sizes, steps = use.part.statics()
        return layouts.sliced(source, offsets, sizes, steps, shape)
    if op.name == "tensor.expand_shape":
        return layouts.expanded(source, groups_of(op), shape)
    if op.name == "tensor.collapse_shape":
        return layouts.collapsed(source, groups_of(op), shape)
    return MemRef(
        shape, source.element, strided_view.layout(layouts.strided(source), op.ints("axes"))
    )


def survives(
    value: Value,
    type_: MemRef,
    models: Models,
    accepts: Callable[[Use, MemRef], bool],
    apart_from: Op | None = None,
) -> bool:
    """Whether its views need no copy under `type_`, and `accepts` takes every other use."""
    pending = [(value, type_)]
    for value, type_ in pending:
        for user, index in value.uses:
            use = models.use_at(user, index)
            if use is None or len(pending) > _MAX_VIEWS:
                return False
            if user is apart_from:
                continue
            if not is_view(use):
                if not accepts(use, type_):
                    return False
            elif (result := viewed(use, type_)) is not None:
                pending.append((user.result, result))
            else:
                return False
    return True
