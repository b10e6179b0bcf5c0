"""Lets a private function compute its results in memory that its callers choose.

    %y = call @project(%x)                   %y = call @project(%x, %empty)
    %r = tensor.insert_slice %y into %out    %r = tensor.insert_slice %y into %out

A result that a caller inserts somewhere gets an argument to be computed in, unless it starts from
one already. To the caller's passes, the call is then an op with a destination. An argument that
turns out to serve nobody is taken back.

An argument that dies at every call is donated, so that the callee may reuse its buffer.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from bufferize.analysis.callgraph import CallGraph
from bufferize.ir import layouts
from bufferize.ir.graph import Block, Op, Value
from bufferize.ir.types import INDEX, MemRef, Tensor, is_static
from bufferize.limits import MAX_CHAIN_LENGTH
from bufferize.ops.builders import TensorBuilder
from bufferize.ops.control import Branching, Call, Function, Loop, Return
from bufferize.ops.model import tensor_positions
from bufferize.ops.options import Args
from bufferize.ops.registry import Models
from bufferize.ops.reshape import Reshape
from bufferize.ops.tensor import Empty
from bufferize.ops.use import Use
from bufferize.passes.buffers.interfaces import add_arguments, drop_arguments, pass_arguments
from bufferize.passes.dead_code import has_tensor_result, remove_unused
from bufferize.passes.job import Job
from bufferize.passes.tensors import TensorFunction, strides, tensor_makers
from bufferize.passes.tensors.updates import first_destination

_ANY_LAYOUT = layouts.with_any_layout(MemRef((None,), INDEX))


class _Callee(NamedTuple):
    """A function that has no effects."""

    destinations: dict[int, int]
    """For the position of an argument, that of the result which is computed in it."""
    updated: set[int]
    takes_strides: bool


class _KnownCall(Call):
    """A call as the tensor passes of its caller see it. They only guess by it."""

    def __init__(self, model: Call, callees: dict[Op, _Callee]) -> None:
        super().__init__(model.leading, model.attribute)
        self._callees = callees
        """For each call."""

    def describe(self, op: Op) -> Sequence[Use]:
        uses, callee = super().describe(op), self._callees.get(op)
        if callee is None:
            return uses
        for use in uses:
            position = use.index - self.leading
            if position in callee.destinations:
                use.targets = (op.results[callee.destinations[position]],)
            else:
                use.writes = position in callee.updated
        return uses

    def has_effects(self, op: Op) -> bool:
        return op not in self._callees

    def needs_dense(self, op: Op) -> bool:
        return op not in self._callees or not self._callees[op].takes_strides


def pass_destinations(job: Job) -> None:
    if not job.tensor_functions[0].residence.spaces:
        _Calls(job).run()


class _Calls:
    def __init__(self, job: Job) -> None:
        self._job, self._models = job, job.models
        self._chosen = {each.function: each for each in job.tensor_functions}
        self._residence = job.tensor_functions[0].residence
        self._graph = graph = CallGraph(job.root, job.models)
        self._callees = [
            group[0]
            for group in graph.bottom_up()
            if graph.is_internal(group[0]) and not graph.is_recursive(group)
        ]
        self._caller = {call: scope for scope, calls in graph.calls.items() for call in calls}
        self._has_effects: dict[Op, bool] = {}
        self._wanted: set[tuple[Op, int]] = set()
        """Functions, each with the position of a result that has a place to go to."""
        self._known: dict[Op, _Callee] = {}

    def run(self) -> None:
        graph = self._graph
        for function in reversed(self._callees):
            self._donate(function)
            for call in graph.callers[function]:
                results = (k for k, result in enumerate(call.results) if self._has_a_place(result))
                self._wanted.update((function, position) for position in results)
        if not self._wanted:
            return
        known = {x: _KnownCall(model, self._known) for x, model in self._call_models().items()}
        self._models = self._models.extended(known)
        for function in self._callees:
            self._has_effects[function] = any(map(self._is_effect, graph.ops[function]))
            if not self._has_effects[function]:
                self._give_destinations(function)

    def _choose(self, function: Op) -> TensorFunction:
        """It has a choice now, if it had none."""
        if function not in self._chosen:
            job, ops = self._job, tensor_makers(function)
            chosen = TensorFunction(function, ops, job.models, job.options, self._residence)
            job.tensor_functions.append(self._chosen.setdefault(function, chosen))
        return self._chosen[function]

    def _call_models(self) -> dict[str, Call]:
        return {call.name: self._graph.call_model(call) for call in self._caller}

    # Donation.

    def _donate(self, function: Op) -> None:
        chosen, results = self._chosen.get(function), Function.signature(function).results
        if chosen is None or function.attr("arg_attrs"):
            return
        passed = [self._graph.arguments(call) for call in self._graph.callers[function]]
        for position in tensor_positions(function.body.args):
            is_of_use = function.body.args[position].type in results
            if is_of_use and all(self._is_spare(arguments[position]) for arguments in passed):
                chosen.modes[position] = Args.DONATE
                chosen.reconsider()

    def _is_spare(self, value: Value) -> bool:
        """Whether its one user runs once for it, and may do as it likes with its buffer."""
        if len(value.uses) > 1 or next(iter(value.uses))[0].parent is not value.block:
            return False
        if value in self._residence.visible:
            return False
        start = first_destination(value, self._models)
        if start.op is not None:
            return isinstance(self._models.of(start.op), Empty) or self._is_new_result(start)
        owner = start.block.owner
        chosen = self._chosen.get(owner)
        if chosen is not None and start.block is owner.body:
            return chosen.modes[start.position] is Args.DONATE
        return isinstance(self._models.of(owner), Loop)

    def _is_new_result(self, value: Value) -> bool:
        callee = self._graph.callee.get(value.op) if value.op else None
        ends = self._models.returns(callee) if callee else []
        starts = [first_destination(end.operands[value.position], self._models) for end in ends]
        return bool(ends) and all(x.op and isinstance(self._models.of(x.op), Empty) for x in starts)

    # Destinations.

    def _has_a_place(self, value: Value) -> bool:
        """Whether it is inserted somewhere, once it has been updated, reshaped or handed on."""
        for _ in range(MAX_CHAIN_LENGTH):
            if type(value.type) is not Tensor or len(value.uses) != 1:
                break
            ((user, index),) = value.uses
            model, owner, uses = self._models.of(user), user.block.owner, self._models.uses(user)
            if isinstance(model, Return):
                return (owner, index) in self._wanted
            if any(use.source == index for use in uses):
                return True
            use = self._models.use_at(user, index)
            if use and use.targets and ((use.reads and use.writes) or isinstance(model, Reshape)):
                value = use.targets[0]
            elif _leaves_branch(user, self._models):
                value = owner.results[index]
            else:
                break
        return False

    def _is_effect(self, op: Op) -> bool:
        """It may be a check, which the write to a caller's destination must not pass."""
        if op in self._caller:
            return self._has_effects.get(self._graph.callee.get(op, op), True)
        return op.next is not None and self._models.of(op).has_effects(op)

    def _give_destinations(self, function: Op) -> None:
        graph, models, args = self._graph, self._models, function.body.args
        ends, added = models.returns(function), {}
        destinations: dict[int, int] = {}
        for position, value in enumerate(ends[0].operands if len(ends) == 1 else ()):
            if (function, position) not in self._wanted:
                continue
            start = first_destination(value, models)
            if start.owner is function.body:
                destinations.setdefault(start.position, position)
            elif is_static(value.tensor.shape):
                added[position] = Value(value.type, Block())
        if not destinations and not added:
            return
        takes_strides = not destinations or all(map(self._takes_strides, graph.ops[function]))
        updated = {k for k in tensor_positions(args) if strides.is_updated(args[k], models)}
        destinations.update(enumerate(added, len(args)))
        if added:
            add_arguments(function, [(place, {}) for place in added.values()])
            chosen = self._choose(function)
            chosen.result_places = added
            chosen.modes |= {place.position: Args.UPDATE for place in added.values()}
            chosen.reconsider()
        for call in graph.callers[function]:
            builder = TensorBuilder.ahead_of(models.outside_closed(call))
            pass_arguments(call, [builder.empty(place.tensor) for place in added.values()])
            self._known[call], call.memo = _Callee(destinations, updated, takes_strides), None
            if graph.is_function(self._caller[call]):
                self._choose(self._caller[call]).reconsider(models)

    def _takes_strides(self, op: Op) -> bool:
        return self._models.of(op).accepts_layout(op, _ANY_LAYOUT)


def _leaves_branch(op: Op, models: Models) -> bool:
    model = models.of(op.block.owner)
    return op.next is None and isinstance(model, Branching) and op in model.exits(op.block.owner)


def take_back_offers(job: Job) -> None:
    """Drop the new arguments that their function does not use, or for which no call has a place."""
    graph = CallGraph(job.root, job.models)
    offers = {each.function: each.result_places for each in job.tensor_functions}
    for function, *_ in reversed(graph.bottom_up()):
        calls, places, idle = graph.callers[function], offers.get(function, {}).values(), set()
        if not places:
            continue
        for offset, place in enumerate(places, -len(places)):
            makers = [call.operands[offset].op for call in calls]
            is_new = all(
                op and isinstance(job.models.of(op), Empty) and len(op.result.uses) == 1
                for op in makers
            )
            if is_new and len(place.uses) == 1:
                ((user, index),) = place.uses
                builder = TensorBuilder.ahead_of(job.models.outside_closed(user))
                user.set_operand(index, builder.empty(place.tensor))
            if not place.uses:
                idle.add(place.position)
        given = [x.op for call in calls for x in call.operands[-len(places) :] if x.op]
        drop_arguments(function, graph, idle)
        remove_unused(given, job.models, has_tensor_result)
