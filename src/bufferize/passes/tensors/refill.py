"""Exporters start many accumulators from one fill. Filling each again beats copying that one."""

from __future__ import annotations

from functools import cache, partial

from bufferize.ir.attributes import Elements
from bufferize.ir.graph import Op, Value
from bufferize.ir.types import Tensor, Type, is_static, signless
from bufferize.ops import linalg
from bufferize.ops.arith import Constant
from bufferize.ops.builders import TensorBuilder
from bufferize.ops.control import Loop
from bufferize.ops.registry import Models
from bufferize.passes.tensors.strides import is_updated


def refill(ops: list[Op], models: Models) -> list[Op]:
    """Returns the new ops."""
    made, updated = [], cache(partial(_updated_operands, models))
    for op in ops:
        if len(op.results) != 1 or not _is_cheap(op, models):
            continue
        value = op.result
        uses = list(value.uses)
        is_private = len(uses) == 1 and uses[0][0].parent is op.parent and bool(op.operands)
        heir = None if is_private else _puts_slices_back(value, models)
        for user, index in () if is_private else uses:
            if index in updated(user) and user is not heir:
                again = _again(op, user, models)
                user.set_operand(index, again)
                made += [again.op] if again.op and again is not value else []
        if not value.uses:
            op.erase()
    return made


def _is_cheap(op: Op, models: Models) -> bool:
    """Whether the op only repeats a scalar, or a smaller tensor."""
    type_ = op.result.type
    if type(type_) is not Tensor:
        return False
    model = models.of(op)
    if isinstance(model, Constant):
        contents = op.attr("value")
        is_splat = isinstance(contents, Elements) and contents.splat is not None
        return is_splat and is_static(type_.shape) and _is_arithmetic(type_.element)
    if model is not linalg.STRUCTURED or len(op.operands) != 2 or models.uses(op)[-1].reads:
        return False
    if op.name == "linalg.fill":
        return True
    source = op.operands[0].type
    is_smaller = not isinstance(source, Tensor) or len(source.shape or ()) < len(op.result.shape)
    return is_smaller and linalg.forwarded_input(op) == 0


def _is_arithmetic(element: Type) -> bool:
    """Whether `arith.constant` can make such a scalar."""
    return signless(element) == element and "<" not in str(element)


def _puts_slices_back(value: Value, models: Models) -> Op | None:
    """An insertion into a value whose slices are updated. All of that can stay in one buffer."""
    uses = [use for user, index in value.uses if (use := models.use_at(user, index)) and use.part]
    is_sliced = any(is_updated(x, models) for use in uses if not use.writes for x in use.targets)
    insertions = (use.op for use in uses if use.writes and use.op.parent is value.block)
    return next(insertions, None) if is_sliced else None


def _updated_operands(models: Models, user: Op) -> set[int]:
    model = models.of(user)
    if isinstance(model, Loop):
        pairs = enumerate(
            zip(model.hops(user)[-1].values, model.carried(user)), model.first_init(user)
        )
        return {index for index, (new, old) in pairs if new is not old}
    return {use.index for use in models.uses(user) if use.reads and use.writes and not use.pinned}


def _again(op: Op, user: Op, models: Models) -> Value:
    outer = models.outside_closed(user)
    builder = TensorBuilder(outer.block, outer, op)
    type_ = op.result.tensor
    if not op.operands:
        scalar = builder.value(op.name, (), type_.element, {"value": op.attr("value").splat})
        return builder.fill(scalar, builder.empty(type_))
    source, out = op.operands[0], builder.empty_like(op.operands[1])
    if source.type == type_.element and op.name == "linalg.fill":
        return builder.fill(source, out)
    maps = linalg.indexing_maps(op)
    if maps and linalg.is_permutation(maps[1]) and linalg.forwarded_input(op) == 0:
        return builder.generic([source], out, maps, lambda _, elements: elements[0])
    if op.regions:
        return op.result
    twin = op.clone()
    twin.set_operand(1, out)
    builder.block.insert(twin, builder.before)
    return twin.result
