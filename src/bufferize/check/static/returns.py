"""What must hold when a function returns, and what its callers learn from it."""

from __future__ import annotations

from bufferize.check.static.calls import Summary, owned_marks
from bufferize.check.static.conditions import NEVER, Condition
from bufferize.check.static.machine import Machine, can_point
from bufferize.check.static.memory import Buffer, Kind, Pointer
from bufferize.check.static.states import cases
from bufferize.ir.graph import Op


def is_public(function: Op) -> bool:
    return function.attr("sym_visibility") in (None, "public")


def check_return(machine: Machine, function: Op, end: Op) -> None:
    memory, findings = machine.memory, machine.findings
    pointers = [machine.pointer(value) for value in end.operands]
    marks = owned_marks(function, len(pointers))
    machine.use(filter(can_point, end.operands), end)
    for position, (value, pointer) in enumerate(zip(end.operands, pointers)):
        buffers = memory.buffers_of([pointer])
        is_sure = can_point(value) and all(x.kind is not Kind.FOREIGN for x in buffers)
        for buffer in buffers:
            if buffer.kind is Kind.STACK:
                report = findings.problem if is_sure else findings.unchecked
                report(end, f"result {position} points into {buffer}, which ends here")
    _check_owned(machine, end, {k: pointers[k] for k, mark in enumerate(marks) if mark})
    kept = [x for x, mark in zip(pointers, marks) if mark is not False or not is_public(function)]
    for cell, held in memory.cells.items():
        if held and (cell.escaped or cell in memory.buffers_of(pointers)):
            findings.unchecked(end, "memory that holds a buffer outlives this function")
            memory.escape(held)
    memory.check_leaks(0, kept, "on some path to a return")
    for buffer in memory.buffers:
        if buffer.kind is Kind.STACK and buffer.users:
            memory.end(buffer, memory.here, end)


def _check_owned(machine: Machine, end: Op, owned: dict[int, Pointer]) -> None:
    conditions = machine.conditions
    taken: dict[Buffer, Condition] = {}
    for position, pointer in owned.items():
        for buffer, when in machine.memory.without_foreign(pointer, end, "gives away").items():
            claim = f"result {position} is marked as owned, but may be {buffer}"
            if buffer.kind is not Kind.HEAP:
                machine.findings.problem(end, claim)
            elif conditions.both(when, taken.get(buffer, NEVER)):
                machine.findings.problem(end, f"{claim}, as an earlier owned result is")
            taken[buffer] = conditions.either(taken.get(buffer, NEVER), when)


def check_arguments_kept(machine: Machine, summary: Summary) -> None:
    """A public function frees no argument, unless it was written so."""
    for position, buffer in enumerate(summary.parameters):
        for _, op in buffer.enders if isinstance(buffer, Buffer) else ():
            if not machine.meanings.is_written(op):
                machine.findings.problem(op, f"`{op.name}` frees argument {position}")


def summarise(machine: Machine, end: Op, summary: Summary, first_variable: int) -> None:
    """Add the paths that return here."""
    memory, conditions = machine.memory, machine.conditions
    arguments = {k: x for k, x in enumerate(summary.parameters) if isinstance(x, Buffer)}
    freed = [position for position, buffer in arguments.items() if buffer.ended]
    values = [*machine.read(end.operands), *(arguments[position].ended for position in freed)]
    for state, when, _ in cases(memory, memory.here, values, len(arguments)):
        results, fates = state[: len(end.operands)], state[len(end.operands) :]
        outcome = results, tuple(position for position, fate in zip(freed, fates) if fate)
        known = summary.outcomes.get(outcome, NEVER)
        possible = conditions.forget(when, first_variable)
        summary.outcomes[outcome] = conditions.either(known, possible)
    returned = memory.buffers_of(machine.pointers(end.operands))
    for buffer in (*arguments.values(), *returned):
        if conditions.both(memory.here, conditions.any(memory.in_flight(buffer).values())):
            machine.findings.unchecked(end, "work is still in flight when this function returns")
    gives_new_token = any(x.kind is Kind.WORK and x.serial >= len(arguments) for x in returned)
    summary.hides_waits |= memory.hides_waits or gives_new_token
    for position, buffer in arguments.items():
        if buffer.enders:
            summary.frees[position] = buffer.enders[0][1]
        if buffer.escaped:
            summary.escaping.add(position)
        if buffer in machine.arenas.alignments:
            summary.frames[position] = machine.arenas.alignments[buffer]
