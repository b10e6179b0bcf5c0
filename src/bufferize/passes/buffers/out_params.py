"""Turns results into arguments that the function fills."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import NamedTuple

from bufferize.analysis.buffers.program import Buffers, Program
from bufferize.ir import layouts
from bufferize.ir.attributes import UNIT
from bufferize.ir.builder import Extent
from bufferize.ir.graph import Block, Op, Value
from bufferize.ir.types import INDEX, Attribute, MemRef, is_static
from bufferize.ops.buffers import BufferBuilder
from bufferize.ops.control import Call, Function
from bufferize.ops.memref import Dim
from bufferize.ops.registry import Models
from bufferize.ops.state import State
from bufferize.passes.buffers.equivalent_results import open_functions
from bufferize.passes.buffers.interfaces import (
    add_arguments,
    drop_results,
    entry_points,
    pass_arguments,
)
from bufferize.passes.buffers.result_buffers import Claim, ResultBuffers
from bufferize.passes.dead_code import live_program
from bufferize.passes.job import Job

RESULT = "bufferize.result"

Size = Callable[[BufferBuilder, list[Value]], Extent]
"""Computes a size in a caller, from the arguments of the call."""


class _Out(NamedTuple):
    claim: Claim
    sizes: list[Size] | None
    """The dynamic sizes. None if a caller cannot make the buffer."""


def results_to_out_params(
    root: Op,
    models: Models,
    state: State | None = None,
    *,
    add_result_attr: bool = False,
    hoist_static_allocs: bool = False,
    hoist_dynamic_allocs: bool = False,
    modify_public_functions: bool = False,
) -> None:
    """For ranked memref results. One that a caller could not allocate stays a result."""
    program, state = live_program(root, models), state or models.new_state()
    functions = set(open_functions(root, program.graph))
    for function in program.bottom_up():
        if function not in functions or (
            Function.is_public(function) and not modify_public_functions
        ):
            continue
        buffers = ResultBuffers(Buffers(function, program), state, keeps_alignment=False)
        calls = program.graph.callers[function]
        outs = {}
        for position, type_ in enumerate(Function.signature(function).results):
            if isinstance(type_, MemRef) and type_.shape is not None:
                hoists = hoist_static_allocs if is_static(type_.shape) else hoist_dynamic_allocs
                sizes = _sizes_for_callers(buffers, position, type_)
                if sizes is not None or not calls:
                    outs[position] = _Out(buffers.claim(position) if hoists else Claim([]), sizes)
        _convert(buffers, outs, calls, {RESULT: UNIT} if add_result_attr else {})


def return_through_arguments(job: Job) -> None:
    """Give public functions an out-parameter for each tensor result.

    A private function gets one too where that lets it compute such a result in place.
    """
    entries = entry_points(job, lambda function: bool(job.tensor_results.get(function)))
    program = live_program(job.root, job.models)
    wanted = _pass_down({x: set(job.tensor_results[x]) for x in entries}, program, job.state)
    for function in filter(wanted.__contains__, program.bottom_up()):
        buffers = ResultBuffers(Buffers(function, program), job.state)
        calls = program.graph.callers[function]
        outs, types = {}, Function.signature(function).results
        for position in sorted(wanted[function]):
            type_ = types[position]
            assert isinstance(type_, MemRef)
            out = _Out(buffers.claim(position), _sizes_for_callers(buffers, position, type_))
            if not calls or (out.claim.is_complete and out.sizes is not None):
                outs[position] = out
        _convert(buffers, outs, calls, {} if calls else {RESULT: UNIT})
        job.forget_results(function, outs)


def _pass_down(wanted: dict[Op, set[int]], program: Program, state: State) -> dict[Op, set[int]]:
    """Add the results of internal functions that may become one of the wanted results."""
    graph = program.graph
    for group in reversed(graph.bottom_up()):
        function = group[0]
        if function in wanted and graph.calls[function] and not graph.is_recursive(group):
            buffers = ResultBuffers(Buffers(function, program), state)
            for leaf in [x for k in wanted[function] for x in buffers.leaves(k)]:
                call = leaf.op
                if call in graph.callee and graph.is_internal(callee := graph.callee[call]):
                    wanted.setdefault(callee, set()).add(leaf.position)
    return wanted


def _sizes_for_callers(buffers: ResultBuffers, position: int, type_: MemRef) -> list[Size] | None:
    analysis, state = buffers.analysis, buffers.state
    if type_.shape is None or not layouts.fits(type_._replace(layout=None), type_):
        return None
    if is_static(type_.shape):
        return []
    if len(analysis.returns) != 1:
        return None
    buffer = state.uncast(analysis.returns[0].operands[position])
    axes = [axis for axis, size in enumerate(type_.shape) if size is None]
    entry = analysis.function.body
    if buffer.owner is entry:
        return [_dimension(buffer.position, axis) for axis in axes]
    if not analysis.may_be_callers(buffer) or state.dynamic_sizes(buffer) is None:
        return None
    assert buffer.op is not None
    extents = state.ahead_of(buffer.op).sizes(buffer)
    return _all_known(_from_arguments(extents[axis], entry, state) for axis in axes)


def _all_known(sizes: Iterable[Size | None]) -> list[Size] | None:
    found = list(sizes)
    return None if None in found else list(filter(None, found))


def _dimension(argument: int, axis: int) -> Size:
    return lambda at, arguments: at.value(
        "memref.dim", (arguments[argument], at.integer(axis)), INDEX
    )


def _from_arguments(size: Extent, entry: Block, state: State) -> Size | None:
    if isinstance(size, int) or size.constant is not None:
        number = size if isinstance(size, int) else size.constant or 0
        return lambda at, arguments: number
    if size.owner is entry:
        position = size.position
        return lambda at, arguments: arguments[position]
    if size.op is not None and isinstance(state.model_of(size.op), Dim):
        buffer, axis = state.uncast(size.op.operands[0]), size.op.operands[1].constant
        if buffer.owner is entry and axis is not None:
            return _dimension(buffer.position, axis)
    return None


def _convert(
    buffers: ResultBuffers, outs: dict[int, _Out], calls: list[Op], marks: dict[str, Attribute]
) -> None:
    if not outs:
        return
    function = buffers.analysis.function
    types = Function.signature(function).results
    annotations = Function.annotations(function, "res_attrs", len(types))
    params = {position: Value(types[position], function.body) for position in outs}
    add_arguments(function, [(params[k], annotations[k] | marks) for k in outs])
    for position, out in outs.items():
        buffers.deliver(position, out.claim, params[position])
    for call in calls:
        provided = [_provide(call, k, out.sizes or [], buffers.state) for k, out in outs.items()]
        pass_arguments(call, provided)
    drop_results(function, calls, outs, buffers.analysis.models)


def _provide(call: Op, position: int, sizes: list[Size], state: State) -> Value:
    at, result, model = state.ahead_of(call), call.results[position], state.model_of(call)
    assert isinstance(model, Call)
    arguments = call.operands[model.leading :]
    dense = result.memref._replace(layout=None)
    buffer = at.cast(at.allocate(dense, [x(at, arguments) for x in sizes]), result.memref)
    result.replace_with(buffer)
    return buffer
