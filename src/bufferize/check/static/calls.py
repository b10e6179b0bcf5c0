"""Summaries of functions, and their use at calls."""

from __future__ import annotations

from dataclasses import dataclass, field

from bufferize.check.static import effects, tasks
from bufferize.check.static.conditions import ALWAYS, NEVER, Condition
from bufferize.check.static.machine import Edge, Machine, can_point, pointing_at
from bufferize.check.static.memory import Buffer, Kind, Pointer, Target
from bufferize.check.static.states import Fresh, Name, State, Symbolic
from bufferize.ir.graph import Op, Value
from bufferize.ir.types import I64, INDEX, MemRef

OWNED = "bufferize.owned"


def owned_marks(function: Op, count: int) -> list[bool | None]:
    """Whether the caller frees each result, where the function says so."""
    attributes = function.attr("res_attrs") or ()
    return [attributes[k].get(OWNED) if k < len(attributes) else None for k in range(count)]


@dataclass
class Summary:
    """What a function does for any arguments. In a recursion, it starts empty and grows."""

    parameters: list[Buffer | Condition | None]
    """What stands for each argument below."""
    outcomes: dict[tuple[State, tuple[int, ...]], Condition] = field(default_factory=dict)
    """The results, and the arguments that are freed or waited for; and for which flags."""
    frees: dict[int, Op] = field(default_factory=dict)
    """An op that frees each argument that may be freed."""
    frames: dict[int, int] = field(default_factory=dict)
    """The alignment of each argument that it divides into arena buffers."""
    escaping: set[int] = field(default_factory=set)
    hides_waits: bool = False
    """Whether it may wait for its caller's work in a way that `outcomes` do not tell."""

    def snapshot(self) -> object:
        """To compare with a later one, until a recursion teaches nothing more."""
        return dict(self.outcomes), dict(self.frames), set(self.escaping), self.hides_waits


def call_external(machine: Machine, op: Op, declaration: Op | None) -> None:
    """By convention it keeps and frees no argument, and its results are new."""
    _pass_arguments(machine, op)
    marks = owned_marks(declaration, len(op.results)) if declaration else [None] * len(op.results)
    held = machine.somewhere_in(op.operands)
    for result, mark in zip(op.results, marks):
        if type(result.type) is MemRef and mark is not False:
            machine.values[result] = pointing_at(machine.memory.make(Kind.HEAP, op))
        else:
            machine.bind_unknown([result], op, held)


def call_unfollowed(machine: Machine, op: Op) -> None:
    machine.findings.unchecked(op, "the callee could not be followed")
    _pass_arguments(machine, op)
    for pointer in machine.pointers(op.operands):
        machine.memory.escape(pointer)
    machine.bind_unknown(op.results, op)


def _pass_arguments(machine: Machine, op: Op, hides_waits: bool = True) -> None:
    machine.use(op.operands, op)
    if machine.memory.cells:
        effects.lose_contents(machine, op)
    if hides_waits and tasks.lose_tags(machine, op):
        machine.findings.unchecked(op, "the callee is taken to wait for the work that it is given")


def call(machine: Machine, op: Op, summary: Summary) -> None:
    memory, conditions = machine.memory, machine.conditions
    operands = op.operands[len(op.operands) - len(summary.parameters) :]
    for position, alignment in summary.frames.items():
        for frame, when in memory.buffers_of([machine.pointer(operands[position])]).items():
            if frame.in_arena:
                machine.arenas.lend(op, frame, alignment, when)
    _pass_arguments(machine, op, summary.hides_waits)
    memory.hides_waits |= summary.hides_waits
    for position in summary.escaping:
        memory.escape(machine.pointer(operands[position]))
    flags, buffers = {}, {}
    for parameter, operand in zip(summary.parameters, operands):
        if isinstance(parameter, Buffer):
            buffers[parameter] = machine.pointer(operand)
        elif parameter is not None:
            flags[parameter] = machine.flag(operand)
        elif machine.pointer(operand) and any(map(_may_be_address, op.results)):
            text = "the callee is given an address as an integer, and may return it"
            machine.findings.unchecked(op, text)
    before, exits, pointers = memory.here, [], [machine.pointer(x) for x in operands]
    possible = [conditions.substitute(when, flags) for when in summary.outcomes.values()]
    for (state, ended), choice in zip(summary.outcomes, conditions.pick(possible)):
        memory.here = conditions.both(before, choice)
        if memory.here:
            for position in ended:
                memory.wait(pointers[position])
            for position in filter(summary.frees.__contains__, ended):
                _free_argument(machine, op, pointers, position, summary.frees[position])
            exits.append(Edge(memory.here, _Results(machine, op, buffers).of(state)))
    machine.bind(op.results, machine.join(exits))


def _may_be_address(value: Value) -> bool:
    return can_point(value) or value.type in (INDEX, I64)


def _free_argument(
    machine: Machine, op: Op, arguments: list[Pointer], position: int, free: Op
) -> None:
    memory = machine.memory
    others = memory.buffers_of(arguments[:position] + arguments[position + 1 :])
    for buffer, when in memory.without_foreign(arguments[position], op, "frees").items():
        if machine.conditions.both(when, others.get(buffer, NEVER)):
            machine.findings.unchecked(op, "the callee frees a buffer that it is given twice")
        memory.free(buffer, when, free)


class _Results:
    """Translates one outcome into the buffers of the caller."""

    def __init__(self, machine: Machine, op: Op, arguments: dict[Buffer, Pointer]) -> None:
        self._machine = machine
        self._op = op
        self._known: dict[Name, Pointer] = dict(arguments.items())

    def of(self, state: State) -> list[Symbolic]:
        return [
            (ALWAYS if value else NEVER)
            if isinstance(value, bool)
            else self._machine.union(x for name, shift in value for x in self._shifted(name, shift))
            for value in state
        ]

    def _shifted(self, name: Name, shift: int | None) -> list[tuple[Condition, Pointer]]:
        return [
            (when, {Target(buffer, None if shift is None or own is None else own + shift): ALWAYS})
            for (buffer, own), when in self._pointer(name).items()
        ]

    def _pointer(self, name: Name) -> Pointer:
        if name not in self._known:
            self._known[name] = self._make(name) if isinstance(name, Fresh) else pointing_at(name)
        return self._known[name]

    def _make(self, fresh: Fresh) -> Pointer:
        machine, memory = self._machine, self._machine.memory
        if fresh.parent is None:
            buffer = memory.make(fresh.kind, self._op)
            buffer.escaped = fresh.escaped
            return pointing_at(buffer)
        parts, parent = {}, self._pointer(fresh.parent)
        for whole, when in memory.buffers_of([parent]).items():
            if whole.in_arena:
                part = machine.arenas.add(self._op, whole, fresh.start, fresh.size or 0, when)
                parts[Target(part)] = when
        for (whole, shift), when in memory.targets(parent):
            if not whole.in_arena:  # The caller has taken the frame from the heap.
                parts[Target(whole, None if shift is None else shift + fresh.start)] = when
        return parts
