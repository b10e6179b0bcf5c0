"""A loop that makes its next value in a new buffer gets two buffers, which take turns."""

from __future__ import annotations

from collections import Counter
from functools import cache, partial

from bufferize.analysis.buffers.program import Program
from bufferize.cost.estimates import Estimates
from bufferize.ir.graph import Op, Value
from bufferize.ir.types import MemRef
from bufferize.ops.control import Function, Loop
from bufferize.ops.memref import Allocation, Hoisting
from bufferize.ops.registry import Models
from bufferize.ops.segments import append_operands, append_results
from bufferize.passes.buffers.hoisting import is_invariant, is_our_allocation, move_out
from bufferize.passes.dead_code import live_program
from bufferize.passes.rewrite.control import CarriedAlone


def double_buffer_loops(root: Op, carried_alone: CarriedAlone, models: Models) -> None:
    """Runs before deallocation."""
    loops = [op for op, args in carried_alone.items() if args and op.parent is not None]
    if not loops:
        return
    held = _held(live_program(root, models))
    estimates = cache(partial(Estimates, models=models))
    for op in loops:
        if isinstance(model := models.of(op), Loop):
            free = carried_alone[op] - held
            _double_buffer(op, model, models, free, held, estimates(_scope_of(op, models)))


def _scope_of(op: Op, models: Models) -> Op:
    """The function around it, or else the root."""
    while op.parent is not None and not isinstance(models.of(op), Function):
        op = op.parent.owner
    return op


def _held(program: Program) -> set[Value]:
    """The bases that may be in use after their last iteration, or be one that is."""
    found: set[Value] = set()
    for analysis in program.functions() if program.has_holders else ():
        escapes = analysis.escapes
        found.update(analysis.origins([*escapes.lost, *escapes.deferred, *escapes.pinned]))
    return found


def _double_buffer(
    op: Op, model: Loop, models: Models, free: set[Value], held: set[Value], estimates: Estimates
) -> None:
    edges, carried, first = model.edges(op), list(model.carried(op)), model.first_init(op)
    end, yielded = edges[-1].terminator, edges[-1].values
    bases = list(map(models.viewed, yielded))
    # Anything else, such as the result of a branch, might be the old buffer in disguise.
    makers = (x.op for x in bases if type(x.type) is MemRef and x.op is not None)
    if not all(is_our_allocation(maker, models) for maker in makers):
        return
    # What the last region calls each buffer that the iteration began with.
    passed, received = (carried, carried) if len(edges) == 1 else (edges[0].values, edges[0].args)
    old, counts = dict(zip(passed, received)), Counter(bases)
    spares: list[tuple[int, Op, Value]] = []
    for position, (arg, new) in enumerate(zip(carried, bases)):
        is_free = arg in free and arg in old and old[arg] not in counts
        is_free &= counts[new] == 1 and new not in held
        maker = new.op
        is_alike = yielded[position].type == arg.type == new.type
        if not (is_free and is_alike) or maker is None or maker.parent is not end.block:
            continue
        # The old buffer has to fit the next value.
        if _may_leave(maker, models) and estimates.have_one_shape(new, arg, end):
            spares.append((position, maker, old[arg]))
    if spares:
        inits = op.operands[first:]
        _carry(op, model, [(maker, given) for _, maker, given in spares], models)
        trips = model.trip_count(op)
        if trips is not None:  # Then it is known whose turn is the last.
            for position, maker, _ in spares:
                op.results[position].replace_with(maker.result if trips % 2 else inits[position])


def _may_leave(op: Op, models: Models) -> bool:
    model = models.unrestricted(op)
    may_move = isinstance(model, Allocation) and model.may_hoist(Hoisting.LOOP)
    return may_move and is_invariant(op, models)


def _carry(op: Op, model: Loop, spares: list[tuple[Op, Value]], models: Models) -> None:
    """Make each allocation before the loop, and hand the next iteration the old buffer for it."""
    edges, first = model.edges(op), model.first_init(op)
    blocks = [edge.terminator.block for edge in edges]
    args = [[block.add_arg(Value(x.result.type, block)) for x, _ in spares] for block in blocks]
    for edge, given in zip(edges[:-1], args):
        append_operands(edge.terminator, given)
    for (maker, _), arg in zip(spares, args[-1]):
        maker.result.replace_with(arg)
        move_out(maker, models)
    end = edges[-1].terminator
    append_operands(end, [old for _, old in spares])
    model.set_inits(op, op.operands[first:] + [maker.result for maker, _ in spares], first)
    append_results(op, [Value(maker.result.type, op) for maker, _ in spares])
