"""Executes the ops that start work and wait for it."""

from __future__ import annotations

from collections.abc import Sequence

from bufferize.check.static import control
from bufferize.check.static.conditions import ALWAYS, NEVER
from bufferize.check.static.machine import NOWHERE, Machine, can_point, pointing_at, without_work
from bufferize.check.static.memory import Buffer, Kind, Pointer, Target
from bufferize.check.static.states import Symbolic
from bufferize.ir.graph import Op, Value
from bufferize.ir.types import I1, MemRef, Scalar, element_bytes, static_bytes

_RUN_ONCE = ("omp.taskgroup", "omp.single")
_END_IN_A_BARRIER = ("omp.single", "omp.wsloop", "omp.sections")
"""They wait for earlier tasks too."""


def is_token(value: Value) -> bool:
    return type(value.type) is Scalar and can_point(value)


def begin(machine: Machine, op: Op, tokens: Sequence[Value]) -> Buffer:
    """New work, which follows that of the op's operands."""
    work = machine.memory.make(Kind.WORK, op)
    for pointer in machine.pointers(op.operands):
        machine.memory.order(pointer, work)
    for token in tokens:
        if token.type == I1 or type(token.type) is MemRef:
            machine.bind_unknown([token], op)
        else:
            machine.values[token] = pointing_at(work)
    return work


def start(machine: Machine, op: Op) -> None:
    memory, outer = machine.memory, machine.memory.task
    work = begin(machine, op, op.results)
    if outer:
        memory.order({Target(x): when for x, when in outer.after.items()}, work)
    for (queue, _), when in _queues(machine, op, is_wait=False).items():
        memory.order(pointing_at(work), queue, when)
    memory.task = work
    machine.use(op.operands, op)
    if op.name == "async.execute":
        _execute(machine, op, work)
    elif op.regions:
        control.parallel(machine, op, results=False)
    memory.task = outer


def _execute(machine: Machine, op: Op, work: Buffer) -> None:
    """An `!async.value` points to its work, and to what it will hold."""
    arguments = op.body.args
    for argument, operand in zip(arguments, op.operands[len(op.operands) - len(arguments) :]):
        _unwrap(machine, op, operand, argument)
    values: list[Symbolic] = machine.join(control.run_region(machine, op.regions[0]))
    for result, value in zip(op.results[1:], values):
        machine.values[result] = pointing_at(work) | (NOWHERE if isinstance(value, int) else value)


def _unwrap(machine: Machine, op: Op, future: Value, value: Value) -> None:
    held = without_work(machine.pointer(future))
    if held and value.type != I1:
        machine.values[value] = held
    else:
        machine.bind_unknown([value], op)


def launch(machine: Machine, op: Op) -> None:
    if any(map(is_token, op.results)):
        return start(machine, op)
    for pointer in machine.pointers(op.operands):
        machine.memory.wait(pointer)
    machine.use(op.operands, op)
    return control.parallel(machine, op)


def wait(machine: Machine, op: Op) -> None:
    machine.use([value for value in op.operands if type(value.type) is MemRef], op)
    queues = _queues(machine, op, is_wait=True)
    machine.memory.hides_waits |= bool(queues)
    if _may_leave_work(machine, op, queues):
        machine.findings.unchecked(op, f"`{op.name}` may leave some of its work in flight")
    for pointer in (*machine.pointers(op.operands), queues):
        machine.memory.wait(pointer)
    if op.name == "async.await" and op.results:
        _unwrap(machine, op, op.operands[0], op.result)
    else:
        machine.bind_unknown(op.results, op)


def _may_leave_work(machine: Machine, op: Op, queues: Pointer) -> bool:
    """If so, it is still taken to wait for all."""
    if op.name == "nvgpu.device_async_wait":
        return bool(op.attr("numGroups") and op.attr("numGroups").value)
    if op.name == "omp.taskwait":
        return bool(op.operands or op.attr("nowait"))
    if not any(type(value.type) is MemRef for value in op.operands):
        return False
    conditions, one = machine.conditions, NEVER  # A wait on a tag completes one piece of work.
    for (queue, _), waits in machine.memory.targets(queues):
        for work, when in queue.after.items():
            pending = conditions.both(waits, conditions.unless(when, work.ended))
            if conditions.both(one, pending):
                return True
            one = conditions.either(one, pending)
    return False


def join_group(machine: Machine, op: Op) -> None:
    token, group = map(machine.pointer, op.operands)
    for (work, _), when in machine.memory.targets(group):
        machine.memory.order(token, work, when)


def task_scope(machine: Machine, op: Op) -> None:
    memory, first = machine.memory, len(machine.memory.buffers)
    machine.use(op.operands, op)
    (control.branch if op.name in _RUN_ONCE else control.parallel)(machine, op)
    started = memory.queue(machine.meanings.of(op).on, op).after
    first = 0 if op.name in _END_IN_A_BARRIER else first
    if op.attr("nowait") is None:
        memory.wait({Target(x): when for x, when in started.items() if x.serial >= first})


def lose_tags(machine: Machine, op: Op) -> bool:
    """The op may wait for the work that its operands stand for. Returns whether there is any."""
    memory, found = machine.memory, False
    memory.hides_waits = True
    for buffer, when in memory.buffers_of(machine.pointers(op.operands)).items():
        for work in [buffer] if buffer.kind is Kind.WORK else memory.queues_on(buffer):
            memory.wait({Target(work): when})
            found = True
    return found


def _queues(machine: Machine, op: Op, is_wait: bool) -> Pointer:
    """Where a start puts its work, or what a wait waits for, beside tokens."""
    memory, on = machine.memory, machine.meanings.of(op).on
    if on is None or isinstance(on, str):
        return NOWHERE if on is None else pointing_at(memory.queue(on, op))
    position = on(op) if callable(on) else on
    tag, element = op.operands[position], _element(op, position)
    if is_wait and element is None:
        text = f"`{op.name}` is taken to wait for all elements of its tag"
        machine.findings.unchecked(op, text)
    found: Pointer = {}
    for buffer, when in memory.buffers_of([machine.pointer(tag)]).items():
        queues = [memory.queue((buffer, element), op)]
        if is_wait and element is None:
            queues += memory.queues_on(buffer)
        elif is_wait:  # Work on an unknown element may be on this one.
            queues.append(memory.queue((buffer, None), op))
        found.update({Target(queue): when for queue in queues})
    if not found:  # Known only as a value.
        found[Target(memory.queue(tag, op))] = ALWAYS
    return found


def _element(op: Op, position: int) -> tuple[int, ...] | None:
    """Which element of its tag an op means. None if that is not known."""
    type_ = op.operands[position].type
    if not isinstance(type_, MemRef) or static_bytes(type_) == element_bytes(type_.element):
        return ()
    given = op.operands[position + 1 : position + 1 + len(type_.shape or ())]
    indices = tuple(x for value in given if (x := value.constant) is not None)
    is_known = op.name.startswith("memref.") and len(indices) == len(given)
    return indices if is_known else None
