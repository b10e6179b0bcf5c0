"""Executes the ops that make, view, use, store and free buffers."""

from __future__ import annotations

from bufferize.check.static import control, tasks
from bufferize.check.static.conditions import ALWAYS, NEVER
from bufferize.check.static.machine import NOWHERE, Machine, can_point, pointing_at, without_work
from bufferize.check.static.meanings import Role
from bufferize.check.static.memory import Kind, Pointer, Target
from bufferize.ir.graph import Op
from bufferize.ir.types import I1, MemRef

MANUAL = "bufferization.manual_deallocation"
_ATOMICS = ("memref.atomic_rmw", "memref.generic_atomic_rmw", "llvm.atomicrmw")


def inspect(machine: Machine, op: Op) -> None:
    machine.bind_unknown(op.results, op)


def access(machine: Machine, op: Op) -> None:
    machine.use(filter(can_point, op.operands), op)
    if machine.memory.cells:
        lose_contents(machine, op)
    if op.regions:
        control.repeat_regions(machine, op)
    if op.results:
        held = machine.somewhere_in(op.operands) if any(map(can_point, op.results)) else NOWHERE
        machine.bind_unknown(op.results, op, held)


def unknown(machine: Machine, op: Op) -> None:
    """It uses what it is given, and whatever it returns may hold that."""
    if any(machine.pointers(op.operands)):
        text = f"`{op.name}` has no model, so it may keep, free or wait for what it is given"
        machine.findings.unchecked(op, text)
    if op.regions and any(type(x.type) is MemRef for inner in op.walk() for x in inner.operands):
        machine.findings.unchecked(op, f"`{op.name}` has no model that says when its regions run")
    for pointer in machine.pointers(op.operands):
        machine.memory.escape(pointer)
    tasks.lose_tags(machine, op)
    machine.use(op.operands, op)
    access(machine, op)


# Views.


def view(machine: Machine, op: Op) -> None:
    source = machine.pointer(op.operands[0])
    machine.use(op.operands[1:], op)
    for result in op.results:
        if source and can_point(result):
            machine.values[result] = source
        else:
            machine.bind_unknown([result], op)


def shift(machine: Machine, op: Op) -> None:
    offset, options = op.operands[1].constant, []
    for (buffer, before), when in machine.memory.targets(machine.pointer(op.operands[0])):
        target = Target(buffer, None if offset is None or before is None else before + offset)
        # The program's own view of an arena buffer is only a view, and makes no new buffer.
        is_own_view = buffer.parent is not None and machine.meanings.is_written(op)
        is_placed = buffer.in_arena and not is_own_view
        if is_placed and before == 0 and (part := machine.arenas.view(op, buffer, when)):
            target, part.is_cell = Target(part), _has_one_element(op)
        options.append((when, {target: ALWAYS}))
    machine.values[op.result] = options[0][1] if len(options) == 1 else machine.union(options)


def address(machine: Machine, op: Op) -> None:
    machine.values[op.result] = machine.pointer(op.operands[0])


def derive(machine: Machine, op: Op) -> None:
    held = machine.somewhere_in(op.operands)
    for result in op.results:
        if result.type == I1 or (type(result.type) is MemRef and not held):
            machine.bind_unknown([result], op)
        else:
            machine.values[result] = held


# Lives.


def allocate(machine: Machine, op: Op, kind: Kind = Kind.HEAP) -> None:
    machine.use(op.operands, op)
    buffer = machine.memory.make(kind, op)
    buffer.escaped = op.attr(MANUAL) is not None
    machine.values[op.result] = pointing_at(buffer)
    if any(map(tasks.is_token, op.results[1:])):
        tasks.begin(machine, op, op.results[1:])
    buffer.is_cell = _has_one_element(op)


def _has_one_element(op: Op) -> bool:
    type_ = op.result.type
    return isinstance(type_, MemRef) and type_.shape is not None and set(type_.shape) <= {1}


def allocate_on_stack(machine: Machine, op: Op) -> None:
    allocate(machine, op, Kind.STACK)


def get_global(machine: Machine, op: Op) -> None:
    machine.values[op.result] = pointing_at(machine.memory.globals)


def free(machine: Machine, op: Op) -> None:
    """With tokens, it happens after their work."""
    memory, outer = machine.memory, machine.memory.task
    if op.results or any(map(tasks.is_token, op.operands)):
        memory.task = tasks.begin(machine, op, op.results)
    for operand in op.operands:
        if type(operand.type) is not MemRef:
            continue
        for buffer, when in memory.without_foreign(machine.pointer(operand), op, "frees").items():
            memory.free(buffer, when, op)
            if buffer.escaped and buffer.origin.attr(MANUAL) and machine.meanings.is_added(op):
                text = f"`{op.name}` was added for {buffer}, which is marked `{MANUAL}`"
                machine.findings.problem(op, text)
    memory.task = outer


def branch_that_may_free(machine: Machine, op: Op) -> None:
    """Who frees under reference counting is decided at run time, so that is not followed."""
    test = op.operands[0].op if op.name == "scf.if" else None
    compared = test.operands if test and test.name == "arith.cmpi" else ()
    inner = op.walk() if any(x.op and x.op.name in _ATOMICS for x in compared) else ()
    if not any(machine.meanings.of(one).role is Role.FREE for one in inner):
        return control.branch(machine, op)
    machine.findings.unchecked(op, "what this branch frees depends on an atomic count")
    memory, used = machine.memory, [value for one in inner for value in one.operands]
    pending = machine.pointers(used)
    for pointer in pending:
        # On all paths and from now on, since a task may run the branch after further stores.
        for buffer, _ in without_work(pointer):
            buffer.escaped, buffer.is_cell = True, False
            pending += [memory.cells.pop(buffer)] if buffer in memory.cells else ()
    return machine.bind_unknown(op.results, op, machine.somewhere_in(used))


def reallocate(machine: Machine, op: Op) -> None:
    memory = machine.memory
    lose_contents(machine, op)
    allocate(machine, op)
    source = machine.pointer(op.operands[0])
    for buffer, when in memory.without_foreign(source, op, "frees").items():
        memory.free(buffer, when, op)


def free_unless_retained(machine: Machine, op: Op) -> None:
    """`bufferization.dealloc`: each result says whether a retained value now owns its buffer."""
    memory, conditions = machine.memory, machine.conditions
    count = (len(op.operands) - len(op.results)) // 2
    pointers = map(machine.pointer, op.operands[:count])
    flags = map(machine.flag, op.operands[count : 2 * count])
    owned = memory.without_foreign(machine.union(zip(flags, pointers)), op, "frees")
    retained = [machine.pointer(value) for value in op.operands[2 * count :]]
    for result, pointer in zip(op.results, retained):
        buffers = memory.buffers_of([pointer]).items()
        owns = (conditions.both(when, owned.get(buffer, NEVER)) for buffer, when in buffers)
        machine.values[result] = conditions.any(owns)
    kept = memory.buffers_of(retained)
    for buffer, when in owned.items():
        if when := conditions.unless(when, kept.get(buffer, NEVER)):
            memory.free(buffer, when, op)


# Buffers in memory. Only the function's own buffers of one element are followed.


def store(machine: Machine, op: Op) -> None:
    memory, stored, place = machine.memory, machine.pointer(op.operands[0]), op.operands[1]
    machine.use([place], op)
    if not stored and not memory.cells:
        return
    for (buffer, _), when in memory.targets(machine.pointer(place)):
        if buffer.is_cell and (stored or buffer in memory.cells):
            old = (machine.conditions.negate(when), memory.cells.get(buffer, NOWHERE))
            memory.cells[buffer] = machine.union([(when, stored), old])
        elif stored:
            _lose(machine, op, stored, "stores a buffer in memory that is not followed")
    if stored and not machine.pointer(place):
        _lose(machine, op, stored, "stores a buffer in memory that is not followed")


def load(machine: Machine, op: Op) -> None:
    memory, conditions = machine.memory, machine.conditions
    machine.use(op.operands[:1], op)
    machine.bind_unknown(op.results, op)
    if memory.cells and op.result.type != I1:
        places = memory.buffers_of([machine.pointer(op.operands[0])]).items()
        held = machine.union(
            (when, memory.cells.get(x, NOWHERE)) for x, when in places if x.is_cell
        )
        elsewhere = conditions.negate(conditions.any(held.values()))
        unknown = machine.pointer(op.result) if can_point(op.result) else NOWHERE
        machine.values[op.result] = machine.union([(ALWAYS, held), (elsewhere, unknown)])


def lose_contents(machine: Machine, op: Op) -> None:
    """The op may use, copy or replace the buffers that its operands hold."""
    memory = machine.memory
    pending: list[Pointer] = machine.pointers(op.operands)
    for pointer in pending:
        for cell, when in memory.buffers_of([pointer]).items():
            if held := machine.union([(when, memory.cells.get(cell, NOWHERE))]):
                memory.use(held, op)
                _lose(machine, op, held, "is given memory that holds a buffer")
                rest = (machine.conditions.negate(when), memory.cells[cell])
                memory.cells[cell] = machine.union([rest])
                pending.append(held)


def _lose(machine: Machine, op: Op, pointer: Pointer, why: str) -> None:
    machine.findings.unchecked(op, f"`{op.name}` {why}")
    machine.memory.escape(pointer)
