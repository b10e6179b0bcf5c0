"""Holds a user's model to its contract, so that a mistake in it is an error at the op."""

from __future__ import annotations

import copy
import os
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from bufferize.ir.attributes import Ints
from bufferize.ir.errors import BufferizeError, Location, Message
from bufferize.ir.graph import Op, Value
from bufferize.ir.record import Record
from bufferize.ir.types import FunctionType, MemRef, Scalar, Strided, Tensor
from bufferize.ops.builders import ShapedBuilder
from bufferize.ops.control import Branching, Loop, RegionBranch
from bufferize.ops.kinds import has_shape_and_element, misfit
from bufferize.ops.model import OpModel, tensor_positions, touches_tensors
from bufferize.ops.options import is_disguised, undisguised
from bufferize.ops.reshape import Reshape
from bufferize.ops.rewriter import Rewriter
from bufferize.ops.segments import OPERANDS, RESULTS
from bufferize.ops.use import SAME, Use

_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep
_TYPES = (Scalar, Tensor, MemRef, FunctionType)


def failure_text(error: BaseException) -> str:
    if isinstance(error, BufferizeError):
        return f"an error: {error.messages[0].text}"
    return f"{type(error).__name__}: {error}".removesuffix(": ")


def place_of(error: BaseException) -> Location | None:
    """The innermost line of the traceback that is not ours."""
    place, step = None, error.__traceback__
    while step is not None:
        file = step.tb_frame.f_code.co_filename
        if not file.startswith((_PACKAGE, "<frozen")):
            place = Location(file, step.tb_lineno, 1)
        step = step.tb_next
    return place


def where_raised(error: BaseException) -> list[Message]:
    """A note on the user's line that raised, if there is one."""
    place = place_of(error)
    return [Message("note", place, "it was raised here")] if place else []


def checked(model: OpModel) -> OpModel:
    """A model of the same class, whose methods call those of `model` and check the outcome."""
    contract, twin = _Contract(model), copy.copy(model)
    methods = {
        name: getattr(model, name)
        for name in dir(type(model))
        if not name.startswith("_") and callable(getattr(type(model), name))
    }
    methods |= {"describe": contract.describe, "rewrite": contract.rewrite}
    methods |= {"expand": contract.expand, "resolve_conflict": contract.resolve_conflict}
    if isinstance(model, Loop):
        methods["trip_count"] = model.trip_count
    vars(twin).update({name: contract.guard(method) for name, method in methods.items()})
    return twin


class _Contract:
    def __init__(self, model: OpModel) -> None:
        self.model = model
        self.kind = type(model).__name__
        self._seen: set[Op] = set()

    def guard(self, method: Callable[..., Any]) -> Callable[..., Any]:
        def guarded(*args: Any, **keywords: Any) -> Any:
            op = next((arg for arg in args if type(arg) is Op), None)
            name = op and op.name
            try:
                if op is not None and isinstance(self.model, RegionBranch):
                    self._check_regions(op)
                return method(*args, **keywords)
            except BufferizeError:
                raise
            except Exception as error:
                whose = f"the model of '{name}'" if op else f"the model {self.kind}"
                text = f"{whose} raised {failure_text(error)}; correct the model"
                if op is None:
                    raise BufferizeError(text, place_of(error)) from error
                raise op.error(text, where_raised(error)) from error

        return guarded

    def _require(self, holds: object, op: Op, problem: str) -> None:
        if not holds:
            raise misfit(op, self.kind, problem)

    def describe(self, op: Op) -> Sequence[Use]:
        uses: Any = self.model.describe(op)
        is_list = isinstance(uses, Sequence) and all(type(use) is Use for use in uses)
        self._require(is_list, op, "`describe` should return a list of `Use`")
        given, wanted = [use.index for use in uses], tensor_positions(op.operands)
        problem = f"`describe` covers the operands {given}, but the tensors are at {wanted}"
        self._require(given == wanted, op, problem)
        for use in uses:
            for target in use.targets:
                is_tensor = type(target) is Value and type(target.type) is Tensor
                self._require(is_tensor, op, f"operand {use.index} is shared with no tensor value")
                if use.relation is SAME and not _may_have_one_shape(use.value, target):
                    problem = f"operand {use.index} is {use.value.type}, its result {target.type}"
                    raise misfit(op, self.kind, f"{problem}, but their relation is SAME")
        if isinstance(self.model, Reshape):
            self.model.check(op)
        return list(uses)

    def _check_regions(self, op: Op) -> None:
        if op in self._seen or not touches_tensors(op):
            return
        self._seen.add(op)
        has_code = op.regions and all(op.regions) and all(block.last for block in op.blocks())
        self._require(has_code, op, "it should have regions, each with a terminator")
        if isinstance(self.model, Loop):
            self._check_loop(op, self.model)
        elif isinstance(self.model, Branching):
            inputs = [*op.operands, *(arg for region in op.regions for arg in region[0].args)]
            problem = "it takes a tensor, which its regions can only use from outside"
            self._require(not tensor_positions(inputs), op, problem)
            for end in (block.terminator for block in op.blocks()):
                if not end.successors:
                    self._match(op, (f"'{end.name}' takes", end.operands), ("returns", op.results))

    def _check_loop(self, op: Op, model: Loop) -> None:
        carried, first = model.carried(op), max(model.first_init(op), 0)
        self._match(op, ("its last operands are", op.operands[first:]), ("carries", carried))
        problem = "it takes a tensor that it does not carry"
        self._require(not tensor_positions(op.operands[:first]), op, problem)
        for k, edge in enumerate(model.edges(op)):
            taken = (f"'{edge.terminator.name}' takes", edge.values)
            self._match(op, taken, ("carries", edge.args))
            if k == 0:
                self._match(op, taken, ("returns", edge.results))

    def _match(self, op: Op, *sides: tuple[str, Sequence[Value]]) -> None:
        one, other = (f"{verb} ({', '.join(str(x.type) for x in side)})" for verb, side in sides)
        same = [x.type for x in sides[0][1]] == [x.type for x in sides[1][1]]
        self._require(same, op, f"{one}, but it {other}")

    def rewrite(self, op: Op, rewriter: Rewriter) -> None:
        name = op.name
        tensors = {k: (op.results[k], op.results[k].tensor) for k in tensor_positions(op.results)}
        made = _watch(op)
        self.model.rewrite(op, rewriter)
        problems = [_binding_problem(k, *result, rewriter) for k, result in tensors.items()]
        if op.parent is not None and op not in rewriter.leftovers and tensor_positions(op.results):
            problems.append("`rewrite` left it on tensors; end with `rewriter.replace(op, ...)`")
        self._refuse(op, name, [*problems, *_spelling_problems(made())])

    def resolve_conflict(
        self, op: Op, use: Use, old: Value, builder: ShapedBuilder
    ) -> Value | None:
        new = self.model.resolve_conflict(op, use, old, builder)
        if new is not None:
            is_new = type(new) is Value and new is not old and type(new.type) is type(old.type)
            problem = f"`resolve_conflict` should return None, or a new value like {old.type}"
            self._require(is_new and has_shape_and_element(new.type, old.type), op, problem)
        return new

    def expand(self, op: Op) -> None:
        name, made = op.name, _watch(op)
        self.model.expand(op)
        self._refuse(op, name, list(_spelling_problems(made())))

    def _refuse(self, op: Op, name: str, problems: Sequence[str | None]) -> None:
        for problem in filter(None, problems):
            op.name = name
            raise misfit(op, self.kind, problem)


def _watch(op: Op) -> Callable[[], Iterator[Op]]:
    """Returns a function that gives the ops which stand in the place of `op` by then."""
    block, previous, following = op.block, op.previous, op.next

    def in_its_place() -> Iterator[Op]:
        current = previous.next if previous else block.first
        while current is not None and current is not following:
            yield current
            yield from current.walk()
            current = current.next

    return in_its_place


def _may_have_one_shape(one: Value, other: Value) -> bool:
    left, right = one.tensor.shape, other.tensor.shape
    if left is None or right is None:
        return True
    return len(left) == len(right) and all(None in (a, b) or a == b for a, b in zip(left, right))


def _binding_problem(k: int, result: Value, tensor: Tensor, rewriter: Rewriter) -> str | None:
    buffer = rewriter.buffers.get(result)
    if type(buffer) is not Value:
        return f"`rewrite` gave result {k} no buffer"
    wanted = rewriter.dense_type(tensor) if is_disguised(tensor) else tensor
    if type(buffer.type) is not MemRef or not has_shape_and_element(buffer.type, wanted):
        return f"result {k} is {tensor}, but `rewrite` gave it {buffer.type}"
    return None


def _spelling_problems(ops: Iterator[Op]) -> Iterator[str]:
    """What the host could not write back."""
    for op in ops:
        yield from _type_problems(op)
        yield from _attribute_problems(op)


def _type_problems(op: Op) -> Iterator[str]:
    for result in op.results:
        if not isinstance(result.type, _TYPES):
            yield f"it gives '{op.name}' the result type {result.type!r}; write Scalar('f32')"
        elif not op.inherits and not op.source.can_encode(undisguised(result.type), op.origin):
            yield f"it gives '{op.name}' the result type {result.type}, which is not valid"


def _attribute_problems(op: Op) -> Iterator[str]:
    for name, what, values in (
        (OPERANDS, "operands", op.operands),
        (RESULTS, "results", op.results),
    ):
        counts = op.attr(name)
        if isinstance(counts, Ints) and sum(counts.values) != len(values):
            yield (
                f"it gives '{op.name}' {len(values)} {what}, but {name} is still"
                f" {list(counts.values)}; set that to `segments(...)` in a rewrite"
            )
    for name, value in op.attrs.items():
        if value is None:
            continue
        if not is_attribute(value):
            hint = "write a number as Integer(3) or Spelled('0.5 : f32'), and a list as a tuple"
            yield f"it sets '{name}' to {value!r}, which is no attribute; {hint}"
        elif not op.source.can_encode(value, op.origin):
            yield f"it sets '{name}' to {value}, which is not valid"


def is_attribute(value: object) -> bool:
    if isinstance(value, (bool, str, Record, Strided, *_TYPES)):
        return True
    if isinstance(value, dict):
        return all(map(is_attribute, value.values()))
    return isinstance(value, tuple) and all(map(is_attribute, value))
