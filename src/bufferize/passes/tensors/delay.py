"""In a loop, update a carried tensor after the last read of its old value, and not before.

    %next = vector.transfer_write %v, %carried[...]     // moves below the read
    %old = vector.transfer_read %carried[...]

Otherwise each trip would need a second buffer, and mostly a copy.
"""

from __future__ import annotations

from collections.abc import Iterator

from bufferize.ir.graph import Op
from bufferize.limits import MAX_DELAY
from bufferize.ops.control import Loop
from bufferize.ops.model import tensor_positions
from bufferize.ops.registry import Models
from bufferize.ops.use import Use
from bufferize.passes.dead_code import has_tensor_result
from bufferize.passes.tensors import strides
from bufferize.passes.tensors.updates import updates_behind


def delay_updates(ops: list[Op], models: Models) -> None:
    for op in ops:
        if op.regions and op.parent and isinstance(model := models.of(op), Loop):
            for update, reader in early_updates(op, model, models):
                update.block.insert(update, reader.next)


def early_updates(loop: Op, model: Loop, models: Models) -> Iterator[tuple[Op, Op]]:
    """Each with the last reader that it can wait for."""
    edge = model.edges(loop)[-1]
    if not any(map(has_tensor_result, edge.terminator.block.ops[:-2])):
        return  # The last op has no other to wait for.
    for position in tensor_positions(edge.values):
        updates = updates_behind(edge.terminator.operands[edge.first + position], models)
        if not updates or updates[-1].value.owner is not edge.terminator.parent:
            continue
        for update in updates:
            op, old = update.op, update.value
            if len(old.uses) == 1 or not _is_movable(op, models):
                continue
            reader = _last_reader(update, models)
            inputs = (use.value for use in models.uses(op) if use.value is not old)
            if reader and not any(strides.is_updated(value, models) for value in inputs):
                yield op, reader


def _is_movable(op: Op, models: Models) -> bool:
    return not op.regions and not models.of(op).has_effects(op)


def _last_reader(update: Use, models: Models) -> Op | None:
    """Of the old value or a view of it, among the ops that the update can pass."""
    old, last, op = update.value, None, update.op.next
    for _ in range(MAX_DELAY):
        if op is None or op.next is None or not _is_movable(op, models):
            break
        if any(value.op is update.op for value in op.inputs()):
            break
        for use in models.uses(op):
            view = strides.view_behind(use.value, models)
            if use.reads and (use.value is old or (view is not None and view.value is old)):
                last = op
        op = op.next
    return last
