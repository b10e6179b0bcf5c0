"""Exporters start many accumulators from one fill. Filling each again beats copying that one."""

from __future__ import annotations

from bufferize.ir.graph import Op, Value
from bufferize.ops.control import Loop
from bufferize.ops.registry import Models
from bufferize.passes.tensors.builder import PassBuilder
from bufferize.passes.tensors.strides import is_only_read, is_updated


def rematerialize(ops: list[Op], models: Models) -> None:
    updated: dict[Op, set[int]] = {}
    for op in ops:
        if len(op.results) != 1:
            continue
        value, model = op.results[0], models.of(op)
        is_alone = len(value.uses) == 1 and next(iter(value.uses))[0].parent is op.parent
        if is_alone and not model.is_read_only(op):
            continue
        if not model.is_cheap(op) or not model.is_pure(op):
            continue
        heir = _puts_slices_back(value, models)
        for user, index in list(value.uses):
            if is_only_read(user, index, models):
                continue
            if user not in updated:
                updated[user] = _updated_operands(models, user)
            if index in updated[user] and user is not heir:
                again = model.recompute(op, PassBuilder(models, user, op))
                if user.sealed and (use := models.use_at(user, index)):
                    use.redirect(again)
                else:
                    user.set_operand(index, again)
        if not value.uses:
            op.erase()


def _puts_slices_back(value: Value, models: Models) -> Op | None:
    """An insertion into a value whose slices are updated. All of that can stay in one buffer."""
    others = [(user, index) for user, index in value.uses if user.sealed is None]
    uses = [use for user, index in others if (use := models.use_at(user, index)) and use.part]
    is_sliced = any(is_updated(x, models) for use in uses if not use.writes for x in use.targets)
    insertions = (use.op for use in uses if use.writes and use.op.parent is value.block)
    return next(insertions, None) if is_sliced else None


def _updated_operands(models: Models, user: Op) -> set[int]:
    model = models.of(user)
    if isinstance(model, Loop):
        pairs = enumerate(
            zip(model.edges(user)[-1].values, model.carried(user)), model.first_init(user)
        )
        return {index for index, (new, old) in pairs if new is not old}
    return {
        use.index
        for use in models.uses(user)
        if use.reads and use.writes and not use.must_be_in_place
    }
