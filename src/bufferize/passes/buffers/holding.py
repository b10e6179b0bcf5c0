"""Brings buffers and their holders together, so that as few frees as possible have to be deferred.

An allocation moves up out of the branches that its holders leave. A function that callers out of
sight may call returns a copy of a memref that it has found among its own temporaries. Work that
outlasts all places where its buffers could be freed is followed by their frees, or else by a wait.
What remains needs a countdown, which deallocation builds.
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
from bufferize.ops import countdown
from bufferize.ops.asynchrony import Start
from bufferize.ops.memref import Hoisting
from bufferize.ops.reasons import Cause, Reason
from bufferize.ops.state import State

_OWN_RESULT = Reason(Cause.RESULT, "it lies in a temporary of the function")
_WAITS = "a wait for this work is added, since its buffers could not be freed otherwise"


def settle_holders(program: Program, state: State) -> None:
    visited: set[Op] = set()
    for function in program.bodies() if program.has_holders else ():
        escapes = _analyse(function, program)
        if _wait_for_abandoned(escapes, program, state, visited):
            escapes = _analyse(function, program)
        if _hoist(escapes):
            escapes = _analyse(function, program)
        if _copy_results(escapes, state):
            escapes = _analyse(function, program)
        if _free_afterwards(escapes, state):
            escapes = _analyse(function, program)
        _add_waits(escapes.holding(escapes.holders.work, escapes.homeless()), escapes, state)
        # These get no warning: where the program has waited already, they change nothing.
        for work in escapes.doubtful_work():
            for end in escapes.completion.open_exits(work):
                _wait(work, end, escapes)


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
    for buffer, works in escapes.sole_holders().items():
        end, tokens = buffer.block.terminator, [work.tokens_to_follow() for work in works]
        is_returned = buffer in escapes.aliases.bases(end.operands)
        if all(tokens) and not is_returned and len(buffer.block.region) == 1:
            later = countdown.follow(state.ahead_of(end), [first for first, *_ in tokens])
            escapes.aliases.allocations[buffer].free(later, buffer)
            changed = True
    return changed


def _wait_for_abandoned(
    escapes: HeldEscapes, program: Program, state: State, visited: set[Op]
) -> bool:
    """If it holds a buffer that needs a free. A callee waits for its own tasks, on one visit."""
    pending = [(escapes, escapes.holding(escapes.completion.abandoned))]
    changed = False
    for owner, works in pending:  # It grows.
        changed |= _add_waits(works, owner, state)
        for work in works:
            callee = program.graph.callee.get(work.op)
            if work.node in owner.holders.forgotten and callee and callee not in visited:
                visited.add(callee)
                inner = _analyse(callee, program)
                pending.append((inner, inner.forgotten_on_buffers()))
    for inner, _ in reversed(pending[1:]) if changed else ():
        if inner.aliases.function not in program.recursions:
            program.learn(Buffers(inner.aliases.function, program))
    return changed


def _add_waits(works: list[Work], escapes: HeldEscapes, state: State) -> bool:
    changed = False
    for work in works:
        if _wait(work, _last_chance(work, escapes).terminator, escapes):
            state.warnings.append(Message("warning", work.op.location, _WAITS))
            changed = True
    return changed


def _wait(work: Work, before: Op, escapes: HeldEscapes) -> bool:
    model = escapes.aliases.models.unrestricted(work.op)
    return isinstance(model, Start) and model.wait(work.op, Builder.ahead_of(before))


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
