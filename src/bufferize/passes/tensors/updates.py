"""Follows a value back through the ops that update one buffer, before any liveness is known."""

from __future__ import annotations

from bufferize.ir.graph import Value
from bufferize.limits import MAX_CHAIN_LENGTH, MAX_OPERANDS_SEARCHED
from bufferize.ops.control import Loop
from bufferize.ops.registry import Models
from bufferize.ops.use import SAME, Use
from bufferize.passes.tensors.liveness import loop_uses


def updates_behind(value: Value, models: Models) -> list[Use]:
    """The destinations that lead to the value, last first."""
    found: list[Use] = []
    while (op := value.op) and len(found) < MAX_CHAIN_LENGTH:
        if len(op.operands) > MAX_OPERANDS_SEARCHED:
            break
        model = models.of(op)
        uses = loop_uses(op, model) if isinstance(model, Loop) else models.uses(op)
        use = next((use for use in uses if value in use.targets), None)
        if use is None or not use.writes or use.relation is not SAME:
            break
        found.append(use)
        value = use.value
    return found


def first_destination(value: Value, models: Models) -> Value:
    """What those updates start from: the value itself, if there are none."""
    updates = updates_behind(value, models)
    return updates[-1].value if updates else value
