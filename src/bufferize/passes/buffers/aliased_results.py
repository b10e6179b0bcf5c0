"""Takes a result that lies in an argument out of the signature. The argument says that it holds it.

    @f(%cache: tensor<8xf32>) -> tensor<8xf32>
    @f(%cache: memref<8xf32> {bufferize.holds_result = 0})

Where the program pairs the two, the result is copied there if it has to be, so that the signature
does not depend on what the analysis decides.
"""

from __future__ import annotations

from bufferize.analysis.arguments import ALIASING_OUTPUT, HOLDS_RESULT, paired_results
from bufferize.analysis.buffers.aliases import is_dense
from bufferize.analysis.buffers.program import Buffers
from bufferize.ir import order
from bufferize.ir.attributes import Integer
from bufferize.ir.errors import Message
from bufferize.ir.graph import Op, Value
from bufferize.ir.types import MemRef, is_static
from bufferize.ops.control import Function
from bufferize.ops.flags import FlagBuilder
from bufferize.ops.memref import BufferView
from bufferize.ops.options import Args
from bufferize.ops.reasons import Cause, Reason
from bufferize.passes.buffers.interfaces import drop_results, entry_points
from bufferize.passes.buffers.result_buffers import ResultBuffers, copy_unless_there
from bufferize.passes.dead_code import live_program, remove_unused
from bufferize.passes.job import Job

_NOT_BUILT_THERE = Reason(Cause.RESULT, "the result could not be computed in its argument")
_IN_THE_WAY = Reason(Cause.RESULT, "it may lie in an argument that is to hold another result")

Homes = dict[int, int]
"""For the position of a result, that of its argument."""


def alias_results(job: Job) -> None:
    modes = (mode for each in job.argument_modes.values() for mode in each.values())
    if all(mode is Args.PRESERVE for mode in modes):
        _warn(
            job,
            job.root,
            "no result can live in an argument: none may be written; pass"
            " --args=update, or mark one {bufferization.writable = true}",
        )
        return
    program = live_program(job.root, job.models)
    found: dict[Op, tuple[Homes, Homes]] = {}
    for function in program.bottom_up():
        if function in job.argument_modes and job.tensor_results[function]:
            in_place, to_copy = _choose(Buffers(function, program), job)
            if in_place or to_copy:
                found[function] = in_place, to_copy
    # Callers within the program know nothing of the copies, so those go into a wrapper.
    entries = entry_points(job, found.__contains__)
    program = live_program(job.root, job.models)
    for function in filter(set(entries).__contains__, program.bottom_up()):
        in_place, to_copy = found[function]
        if to_copy:
            _copy_home(Buffers(function, program), to_copy, job)
        _leave_signature(function, in_place | to_copy, job)


def _choose(buffers: Buffers, job: Job) -> tuple[Homes, Homes]:
    """The results that are in their arguments already, and those that have to be put there."""
    function = buffers.function
    modes, results = job.argument_modes[function], ResultBuffers(buffers, job.state)
    writable = {function.body.args[k] for k, mode in modes.items() if mode is not Args.PRESERVE}
    paired = {k: home for k, home in paired_results(function).items() if home in modes}
    in_place, to_copy, taken = Homes(), Homes(), set(paired.values())
    for position in sorted(paired.keys() - job.tensor_results[function]):
        _warn_of_pair(job, function, position, paired[position], "there is no such result")
    for position in job.tensor_results[function] if writable and buffers.returns else ():
        arg = _argument_returned(results, position)
        if position in paired and arg is not function.body.args[paired[position]]:
            if why := _obstacle(buffers, position, function.body.args[paired[position]]):
                _warn_of_pair(job, function, position, paired[position], why)
            else:
                to_copy[position] = paired[position]
        elif arg in writable and arg and (position in paired or arg.position not in taken):
            in_place[position] = arg.position
            taken.add(arg.position)
    return in_place, to_copy


def _warn(job: Job, op: Op, text: str) -> None:
    job.state.warnings.append(Message("warning", op.location, text))


def _warn_of_pair(job: Job, function: Op, result: int, argument: int, why: str) -> None:
    text = f"result {result} cannot live in argument {argument}, as {ALIASING_OUTPUT} asks: {why}"
    _warn(job, function, text)


def _argument_returned(results: ResultBuffers, position: int) -> Value | None:
    """The one base of which the result is all, on every path."""
    returned = [end.operands[position] for end in results.analysis.returns]
    # A dense view with the static shape of its base has no room to be anything but all of it.
    has_fixed_extent = is_dense(returned[0]) and is_static(returned[0].shape)
    sources = results.leaves(position) if has_fixed_extent else map(results.state.uncast, returned)
    first, *others = dict.fromkeys(sources)
    return first if not others and first.type == returned[0].type else None


def _obstacle(buffers: Buffers, position: int, arg: Value) -> str | None:
    type_ = Function.signature(buffers.function).results[position]
    if not isinstance(type_, MemRef) or type_ != arg.type or not is_dense(arg):
        return "their types differ"
    if not is_static(type_.shape):
        return "it is not computed there, and their dynamic sizes may differ"
    if buffers.escapes.is_held(arg) or buffers.escapes.has_escaped(arg):
        return "it is not computed there, and the argument may still be in use at the return"
    return None


def _copy_home(buffers: Buffers, homes: Homes, job: Job) -> None:
    """A parallel move: first, what lies in the argument of another result gets out of the way."""
    args = buffers.function.body.args
    owners = {args[home]: position for position, home in homes.items()}
    lowest, highest = (find(owners, buffers.targets) for find in (order.lowest, order.highest))
    for end in buffers.returns:
        at, may_be_home = FlagBuilder.at(job.state.ahead_of(end)), set()
        for position, value in enumerate(end.operands):
            base = buffers.base(value)
            if base not in lowest:
                continue
            if lowest[base] == highest[base] == position and is_dense(value):
                may_be_home.add(position)
            else:
                twin = at.duplicate(value, _IN_THE_WAY)
                end.set_operand(position, at.convert(twin, value.memref, _IN_THE_WAY))
        for position, home in homes.items():
            result, may_be_there = end.operands[position], position in may_be_home
            copy_unless_there(at, result, args[home], may_be_there, _NOT_BUILT_THERE)


def _leave_signature(function: Op, homes: Homes, job: Job) -> None:
    annotations = Function.annotations(function, "arg_attrs", len(function.body.args))
    for position, home in homes.items():
        annotations[home][HOLDS_RESULT] = Integer(position)
    Function.annotate(function, "arg_attrs", annotations)
    makers = [x for end in job.models.returns(function) for k in homes if (x := end.operands[k].op)]
    job.forget_results(function, homes)
    drop_results(function, (), homes, job.models)
    remove_unused(makers, job.models, lambda op: isinstance(job.models.of(op), BufferView))
