"""Scalar replacement: a tensor of one element becomes that element, and needs no buffer.

Front ends keep counters, conditions and learning rates in tensors of rank 0. A tensor stays one if
any of its users needs it stored, and then so does all that it is made from: no value is ever put
into a new buffer. What stays is read where a scalar is wanted.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from math import prod

from bufferize.ir.builder import Builder
from bufferize.ir.graph import Op, Value
from bufferize.ir.types import Tensor, Type
from bufferize.ops import arith, linalg
from bufferize.ops.builders import element_of, read_element
from bufferize.ops.control import Branching, Loop
from bufferize.ops.model import OpModel
from bufferize.ops.op_index import OpIndex
from bufferize.ops.registry import Models
from bufferize.ops.reshape import Reshape
from bufferize.ops.tensor import Extract, FromElements, Insert
from bufferize.passes.dead_code import has_tensor_result, remove_unused

Operand = tuple[Op, int]
_SINGLE_SHAPES = frozenset((1,) * rank for rank in range(5))


def is_tiny(op: Op, model: OpModel) -> bool:
    """Whether it computes a tensor of one element, or makes one from a list of scalars."""
    if has_one_element(op.results[0].type):
        return bool(op.operands)
    return isinstance(model, FromElements)


def replace_by_scalars(ops: OpIndex, models: Models) -> bool:
    """Among the ops that give tensors. Returns whether anything changed."""
    tiny = [op for op in ops if is_tiny(op, models.of(op))]
    if not tiny:
        return False
    nests = [op for op in ops if op.regions]
    changed = _Replacement(list(dict.fromkeys(tiny + nests)), models).run()
    for op in tiny:
        if op.parent and isinstance(models.of(op), FromElements):
            changed |= _forward_elements(op, models)
    return changed


def has_one_element(type_: Type) -> bool:
    return type(type_) is Tensor and type_.shape in _SINGLE_SHAPES


def _is_exact(value: Value) -> bool:
    """A narrow float is rounded when it is stored, and perhaps no sooner."""
    return has_one_element(value.type) and arith.rounds_alone(None, value.tensor.element)


class _Replacement:
    def __init__(self, ops: list[Op], models: Models) -> None:
        self._models = models
        self._computing: dict[Op, None] = {}
        """The ops that can do their work on scalars."""
        self._receiver: dict[Operand, Value] = {}
        """For what is handed to a loop or out of a region, the value that it becomes."""
        self._sources: dict[Value, list[Value]] = {}
        """For each value that may become a scalar, those that are stored if it is."""
        for op in ops:
            model = models.of(op)
            if isinstance(model, (Loop, Branching)):
                if models.is_built_in(op.name) and not model.closed:
                    self._add_flows(op, model)
            elif self._works_on_scalars(op):
                self._computing[op] = None
                for result in op.results:
                    inputs = (x for k, x in enumerate(op.operands) if not self._takes_scalar(op, k))
                    self._sources[result] = [*op.results, *inputs]

    def run(self) -> bool:
        scalars = self._sources
        pending = [value for value in scalars if self._must_be_stored(value)]
        for value in pending:
            pending += scalars.pop(value, ())
        lookups = [
            user
            for value in scalars
            for user, _ in value.uses
            if isinstance(self._models.of(user), Extract)
        ]
        computing = [op for op in self._computing if op.result in scalars]
        handed = [operand for operand, value in self._receiver.items() if value in scalars]
        stored = [x for op in computing for x in op.operands] + [x.operands[k] for x, k in handed]
        for user, index in handed:
            user.set_operand(index, self._element(user.operands[index], user))
        for op in computing:
            for result, element in zip(op.results, self._compute(op)):
                result.replace_with(element)
            op.erase()
        for value in scalars:
            if value.uses or value.op not in self._computing:
                value.retype(element_of(value))
                for user, _ in value.uses:
                    user.memo = None
        for op in lookups:
            op.result.replace_with(op.operands[0])
            op.erase()
        remove_unused([x.op for x in stored if x.op], self._models, has_tensor_result)
        return bool(scalars)

    # What may become a scalar.

    def _add_flows(self, op: Op, model: Loop | Branching) -> None:
        for user, first, receivers in _handovers(op, model):
            for index, receiver in enumerate(receivers, first):
                if _is_exact(receiver):
                    self._receiver[user, index] = receiver
                    self._sources.setdefault(receiver, []).append(user.operands[index])
        for edge in model.edges(op) if isinstance(model, Loop) else ():
            for arg, result in zip(edge.args, edge.results):
                if arg in self._sources:
                    self._sources[arg].append(result)
                    self._sources[result] = [arg]

    def _works_on_scalars(self, op: Op) -> bool:
        tensors = [x for x in (*op.results, *op.operands) if type(x.type) is Tensor]
        if not all(map(_is_exact, tensors)):
            return False
        model = self._models.of(op)
        if isinstance(model, linalg.Structured):
            return model.is_pure(op) and self._has_plain_body(op)
        return isinstance(model, (FromElements, Insert, Reshape, arith.Select))

    def _has_plain_body(self, op: Op) -> bool:
        """Whether its ops mean the same outside it, and nothing of the user's would be lost."""
        names = op.source.attribute_names(op.origin) if op.inherits else ()
        if any(x == "library_call" or ("." in x and not x.startswith("linalg.")) for x in names):
            return False
        if op.sealed is not None:
            return not op.sealed.indexed and arith.all_round_alone(op.sealed, op.source)
        for inner in op.body.ops[:-1]:
            model = self._models.of(inner)
            is_scalar = isinstance(model, (arith.Scalar, Extract)) and inner.operands
            if not (is_scalar or isinstance(model, arith.Constant)):
                return False
            type_ = inner.result.type
            if type(type_) is Tensor or not arith.rounds_alone(inner.attr("fastmath"), type_):
                return False
        return True

    def _takes_scalar(self, op: Op, index: int) -> bool:
        """Whether an op that stays can have a scalar there. A broadcast is better off as a view."""
        model = self._models.of(op)
        if not isinstance(model, linalg.Generic) or index >= len(op.operands) - len(op.results):
            return False
        type_ = op.operands[index].type
        is_input = bool(op.results) and type(type_) is Tensor and type_.shape == ()
        return is_input and not model.rearranges(op) and op.attr("library_call") is None

    def _must_be_stored(self, value: Value) -> bool:
        op = value.op
        if op is not None and op in self._computing:
            given = [use.value for use in self._models.uses(op) if use.reads or not use.writes]
        else:
            given = self._sources[value]
        if any(x.op and self._models.of(x.op).is_undefined(x.op) for x in given):
            return True
        return not all(
            user in self._computing
            or (user, index) in self._receiver
            or isinstance(self._models.of(user), Extract)
            or self._takes_scalar(user, index)
            for user, index in value.uses
        )

    # The replacement.

    def _element(self, value: Value, user: Op) -> Value:
        """A tensor that is about to become a scalar stands for that."""
        if type(value.type) is not Tensor or value in self._sources:
            return value
        builder, maker = Builder.ahead_of(user), value.op
        model = maker and self._models.of(maker)
        if maker and isinstance(model, arith.Constant) and model.is_cheap(maker):
            return model.element(maker, builder)
        return read_element(builder, value, [builder.integer(0) for _ in value.shape])

    def _compute(self, op: Op) -> Sequence[Value]:
        model = self._models.of(op)
        if isinstance(model, arith.Select):
            operands = [self._element(value, op) for value in op.operands]
            return [Builder.ahead_of(op).value(op.name, operands, element_of(op.result))]
        if not isinstance(model, linalg.Structured):
            return [self._element(op.operands[0], op)]
        if op.sealed is not None:
            op.source.open_body(op)
        for arg, value in zip(op.body.args, op.operands):
            if arg.uses:
                arg.replace_with(self._element(value, op))
        for inner in op.body.ops[:-1]:
            op.block.insert(inner, op)
        return op.body.terminator.operands


def _handovers(op: Op, model: Loop | Branching) -> Iterator[tuple[Op, int, Sequence[Value]]]:
    """Ops whose operands, from a position on, become these values."""
    if isinstance(model, Branching):
        yield from ((end, 0, op.results) for end in model.exits(op))
    else:
        yield op, model.first_init(op), model.carried(op)
        yield from ((edge.terminator, edge.first, edge.args) for edge in model.edges(op))


def _forward_elements(op: Op, models: Models) -> bool:
    """A list of scalars that is only looked up, at constant positions, is never stored."""
    shape, found = [size or 0 for size in op.result.shape], {}
    for user, _ in op.result.uses:
        indices = [index.constant for index in user.operands[1:]]
        if not isinstance(models.of(user), Extract):
            return False
        if any(index not in range(size) for index, size in zip(indices, shape)):
            return False
        found[user] = sum((n or 0) * prod(shape[axis + 1 :]) for axis, n in enumerate(indices))
    if not arith.rounds_alone(None, op.result.tensor.element):
        return False
    for user, position in found.items():
        user.result.replace_with(op.operands[position])
        user.erase()
    op.erase()
    return True
