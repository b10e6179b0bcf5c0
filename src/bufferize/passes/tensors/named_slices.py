"""When a slice of an argument is a poor destination, though the program names it."""

from __future__ import annotations

from bufferize.ir.graph import Op
from bufferize.limits import MAX_CHAIN_LENGTH, MAX_USES_CHECKED
from bufferize.ops.control import Function, Return
from bufferize.ops.registry import Models
from bufferize.ops.use import Use
from bufferize.passes.tensors import strides


def would_be_copied_out(use: Use, function: Op, models: Models) -> bool:
    """Whether the slice is strided, and is updated only to be returned as a dense buffer."""
    view = strides.view_behind(use.value, models)
    if view is None or view.value.owner is not function.body or not Function.is_public(function):
        return False
    type_ = strides.viewed(view, strides.dense(view.value), models)
    if type_ is None or type_.layout is None:
        return False
    is_returned, pending = False, list(use.targets)
    for value in pending:
        if len(pending) > MAX_CHAIN_LENGTH or len(value.uses) > MAX_USES_CHECKED:
            return False
        for user, index in value.uses:
            is_returned |= isinstance(models.of(user), Return)
            if later := models.use_at(user, index):
                if any(other.source == index for other in models.uses(user)[-1:]):
                    return False  # It may be put back.
                pending += later.targets
    return is_returned
