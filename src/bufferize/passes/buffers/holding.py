"""Brings buffers and their holders together, so that as few frees as possible have to be deferred.

An allocation moves up out of the branches that its holders leave. A function that callers out of
sight may call returns a copy of a memref that it has found among its own temporaries. Work that
outlasts all places where its buffers could be freed is followed by their frees, or else by a wait.
"""

from __future__ import annotations

from bufferize.analysis.buffers.aliases import Aliases
from bufferize.analysis.buffers.held import HeldEscapes
from bufferize.analysis.buffers.holders import Work
from bufferize.analysis.buffers.program import Buffers, Program
from bufferize.ir.builder import Builder
from bufferize.ir.errors import Message
from bufferize.ir.graph import Block, Op, Value
from bufferize.ir.types import MemRef
from bufferize.ops.asynchrony import Start
from bufferize.ops.memref import Hoisting
from bufferize.ops.reasons import Cause, Reason
from bufferize.ops.state import State

_OWN_RESULT = Reason(Cause.RESULT, "it lies in a temporary of the function")
_WAITS = "a wait for this work is added, since its buffers could not be freed otherwise"


def settle_holders(program: Program, state: State) -> None:
    for function in program.bodies() if program.has_holders else ():
        escapes = _analyse(function, program)
        if _hoist(escapes):
            escapes = _analyse(function, program)
        if _copy_results(escapes, state):
            escapes = _analyse(function, program)
        if _free_afterwards(escapes, state):
            escapes = _analyse(function, program)
        for work in escapes.unfinished_work():
            if _add_wait(work, escapes):
                state.warnings.append(Message("warning", work.op.location, _WAITS))


def _analyse(function: Op, program: Program) -> HeldEscapes:
    escapes = Buffers(function, program).escapes
    assert isinstance(escapes, HeldEscapes)
    return escapes


def _hoist(escapes: HeldEscapes) -> bool:
    buffers, changed = escapes.aliases, False
    for buffer, model in buffers.allocations.items():
        home = escapes.homes.get(buffer)
        may_move = model.on_heap and model.may_hoist(Hoisting.BLOCK) and buffer not in buffers.frees
        if buffer.op and home and may_move and (outer := _once_within(buffer.op, home, buffers)):
            home.insert(buffer.op, outer)
            changed = True
    return changed


def _once_within(op: Op, home: Block, buffers: Aliases) -> Op | None:
    """The op of `home` around this one, if it has the operands and runs it at most once."""
    sizes = {value.block for value in op.operands}
    while op.block is not home:
        owner = op.block.owner
        if op.block in sizes or len(op.block.region) > 1 or owner is buffers.function:
            return None
        if buffers.models.unrestricted(owner).runs(owner) != 1:
            return None
        op = owner
    return op


def _copy_results(escapes: HeldEscapes, state: State) -> bool:
    changed = False
    for end in escapes.aliases.returns if escapes.stranded else ():
        for position, result in enumerate(end.operands):
            if type(result.type) is MemRef and _lies_in_stranded(result, escapes):
                at = state.ahead_of(end)
                end.set_operand(position, at.copy_as(result, result.memref, _OWN_RESULT))
                changed = True
    return changed


def _lies_in_stranded(result: Value, escapes: HeldEscapes) -> bool:
    if type(result.memref.element) is MemRef:  # A copy would hold the same buffers.
        return False
    held = escapes.holders.held_by([escapes.aliases.base(result)])
    return any(base in escapes.stranded for base in held)


def _free_afterwards(escapes: HeldEscapes, state: State) -> bool:
    changed = False
    for buffer, works in escapes.sole_holders().items() if escapes.stranded else ():
        ops, at = [work.op for work in works], state.ahead_of(buffer.block.terminator)
        model, *others = {escapes.aliases.models.unrestricted(op) for op in ops}
        is_returned = buffer in escapes.aliases.bases(buffer.block.terminator.operands)
        if others or is_returned or len(buffer.block.region) > 1 or not isinstance(model, Start):
            continue
        if later := model.afterwards(ops, at):
            escapes.aliases.allocations[buffer].free(later, buffer)
            changed = True
    return changed


def _add_wait(work: Work, escapes: HeldEscapes) -> bool:
    model = escapes.aliases.models.unrestricted(work.op)
    at = Builder.ahead_of(_last_chance(work, escapes).terminator)
    return isinstance(model, Start) and model.wait(work.op, at)


def _last_chance(work: Work, escapes: HeldEscapes) -> Block:
    """The block at whose end the wait goes. A token cannot be named beyond its own."""
    block, aliases = work.op.block, escapes.aliases
    if not isinstance(work.events[0] if work.events else None, str):
        return block
    homes = {base.block for base in escapes.holders.held_by([work.node])}
    while block not in homes and len(block.region) == 1 and not aliases.kind_of(block).overlaps:
        if block.owner is aliases.function:
            break
        block = block.owner.block
    return block
