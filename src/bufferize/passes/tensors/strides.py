"""Follows a value's views, to learn whether it could live with a layout that is not dense."""

from __future__ import annotations

from collections.abc import Callable
from itertools import islice

from bufferize.ir import layouts
from bufferize.ir.graph import Op, Value
from bufferize.ir.types import MemRef
from bufferize.limits import MAX_USES_CHECKED, MAX_VIEWS_FOLLOWED
from bufferize.ops.control import Loop
from bufferize.ops.linalg import Structured
from bufferize.ops.registry import Models
from bufferize.ops.use import PART, Use


def dense(value: Value) -> MemRef:
    return MemRef(value.tensor.shape, value.tensor.element)


def is_only_read(user: Op, index: int, models: Models) -> bool:
    """A quick test for most operands, which spares describing an op that may yet be fused."""
    is_input = index < len(user.operands) - len(user.results)
    return is_input and isinstance(models.of(user), Structured)


def is_updated(value: Value, models: Models) -> bool:
    """Whether reading the value later than the program does may cost a copy."""
    for user, index in islice(value.uses, MAX_USES_CHECKED):
        use = None if is_only_read(user, index, models) else models.use_at(user, index)
        if use is not None and use.reads and (use.writes or isinstance(models.of(user), Loop)):
            return True
    return False


def is_view(use: Use, models: Models) -> bool:
    """Whether the use gives a view, of a type that `viewed` knows."""
    if use.writes or not use.targets:
        return False
    return use.relation is PART or models.of(use.op).has_view_type


def view_behind(value: Value, models: Models) -> Use | None:
    """The use of which the value is such a view."""
    maker = value.op
    if maker and maker.operands and maker.sealed is None and len(maker.results) == 1:
        for use in models.uses(maker)[:MAX_USES_CHECKED]:
            if use.targets:
                return use if is_view(use, models) else None
    return None


def viewed(use: Use, source: MemRef, models: Models) -> MemRef | None:
    """The type of the view's result. None if it would take a copy."""
    if use.part is None:
        return models.of(use.op).view_type(use.op, source)
    offsets, sizes, steps = use.part.statics()
    return layouts.sliced(source, offsets, sizes, steps, use.op.result.shape)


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
            if use is None or len(pending) > MAX_VIEWS_FOLLOWED:
                return False
            if user is apart_from:
                continue
            if not is_view(use, models):
                if not accepts(use, type_):
                    return False
            elif (result := viewed(use, type_, models)) is not None:
                pending.append((user.result, result))
            else:
                return False
    return True
