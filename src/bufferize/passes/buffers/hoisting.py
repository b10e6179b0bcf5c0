"""Moves allocations up: to where all their aliases are in sight, or out of sequential loops.

Nothing moves out of a parallel or unknown region, and no buffer that escapes moves at all.
"""

from __future__ import annotations

from bisect import bisect_left

from bufferize.analysis.buffers.aliases import Aliases
from bufferize.analysis.buffers.program import Buffers
from bufferize.ir.graph import Block, Op, Value
from bufferize.ir.types import is_static
from bufferize.ops.control import OWNED
from bufferize.ops.memref import Allocation, Free, Hoisting
from bufferize.ops.registry import Models
from bufferize.passes.dead_code import live_program, remove_unused


def hoist_buffers(root: Op, models: Models) -> None:
    """Move each allocation to the block that dominates all its aliases, but out of no loop."""
    for analysis in live_program(root, models).functions():
        if analysis.sources and analysis.allocations:
            _hoist_to_dominators(analysis)


def hoist_from_loops(root: Op, models: Models) -> None:
    """Make one buffer serve all iterations, where none can see the buffer of another."""
    for analysis in live_program(root, models).functions():
        for buffer, model in analysis.allocations.items():
            if model.hoistable and not analysis.escapes.has_escaped(buffer):
                _hoist_from_loops(buffer, analysis)


def is_our_allocation(op: Op, models: Models) -> bool:
    """Whether we have made it, on the heap, and any other buffer of its type would do as well."""
    model = models.unrestricted(op)
    is_plain = isinstance(model, Allocation) and model.on_heap and bool(model.hoistable)
    return is_plain and not op.inherits


def companions(allocation: Op, models: Models) -> dict[Value, Op]:
    """The operands that a hook has made for it out of nothing, such as a constant or a handle."""
    if allocation.inherits or not allocation.operands or not is_static(allocation.result.shape):
        return {}
    makers = {value: value.op for value in allocation.operands if value.op is not None}
    return {
        value: op
        for value, op in makers.items()
        if not (op.inherits or op.operands or op.regions) and models.is_pure(op)
    }


def is_invariant(allocation: Op, models: Models) -> bool:
    """Whether its operands are known before the op that holds it, or can be made there."""
    portable, owner = companions(allocation, models), allocation.block.owner
    return all(x in portable or x.block.owner is not owner for x in allocation.operands)


def move_out(allocation: Op, models: Models) -> None:
    """Put an invariant allocation ahead of the op that holds it."""
    owner, portable = allocation.block.owner, companions(allocation, models)
    for position, value in enumerate(allocation.operands):
        if value in portable:
            owner.block.insert(twin := portable[value].clone(), owner)
            allocation.set_operand(position, twin.results[value.position])
    owner.block.insert(allocation, owner)
    remove_unused(list(portable.values()), models, lambda op: True)


def may_leave_loop(allocation: Op, aliases: Aliases) -> bool:
    """For one that no iteration hands to another."""
    may_move = aliases.allocations[allocation.result].may_hoist(Hoisting.LOOP)
    return (
        may_move
        and aliases.is_loop_body(allocation.block)
        and is_invariant(allocation, aliases.models)
    )


def leave_loop(allocation: Op, frees: list[Op], models: Models) -> None:
    loop = allocation.block.owner
    move_out(allocation, models)
    for free in frees:
        free.set_operand(0, allocation.result)
        loop.block.insert(free, loop.next)


def _hoist_from_loops(buffer: Value, analysis: Buffers) -> None:
    op, block = buffer.op, buffer.block
    frees = analysis.frees.get(buffer, [])
    if op is None or not analysis.is_loop_body(block) or any(x.block is not block for x in frees):
        return
    if analysis.outermost[buffer] < analysis.tree.nesting[block]:
        return
    while may_leave_loop(op, analysis):
        leave_loop(op, frees, analysis.models)


def _hoist_to_dominators(analysis: Buffers) -> None:
    tree = analysis.tree
    homes = {base: tree.number[base.block] for base in (*analysis.sources, *analysis.allocations)}
    first, last = analysis.lowest(homes), analysis.highest(homes)
    movable: dict[Block, list[Value]] = {}
    # Once frees are placed, nothing would free a result on the paths that do not return it.
    must_not_return = _has_its_frees(analysis)
    for buffer in filter(analysis.is_ours, analysis.allocations):
        may_move = analysis.allocations[buffer].may_hoist(Hoisting.BLOCK)
        if may_move and (not must_not_return or analysis.outermost[buffer] >= 0):
            movable.setdefault(buffer.block, []).append(buffer)
    path: list[Block] = []
    depths: dict[Block, int] = {}
    ceilings: dict[Block, int] = {}
    for block in tree.blocks:
        parent = tree.parent.get(block)
        depths[block] = depth = 0 if parent is None else depths[parent] + 1
        ceilings[block] = ceilings[parent] if parent and _may_leave(block, analysis) else depth
        path[depth:] = [block]
        for buffer in movable.get(block, ()):
            op, aliases = buffer.op, (tree.blocks[first[buffer]], tree.blocks[last[buffer]])
            assert op is not None
            too_low = bisect_left(
                path, True, key=lambda x: not all(tree.dominates(x, y) for y in aliases)
            )
            level = max(too_low - 1, ceilings[block], *(depths[x.block] for x in op.operands))
            if level < depth:
                target, below = path[level], path[level + 1]
                target.insert(op, target.last if below.region is target.region else below.owner)


def _has_its_frees(analysis: Buffers) -> bool:
    is_marked = any(OWNED in attrs for attrs in analysis.function.attr("res_attrs") or ())
    return is_marked or any(
        isinstance(analysis.models.unrestricted(op), Free) for op in analysis.ops
    )


def _may_leave(block: Block, analysis: Buffers) -> bool:
    """Whether the block runs at most once for each run of its dominator, which is no hotter."""
    parent, cyclic = analysis.tree.parent[block], analysis.tree.cyclic
    if parent.region is block.region:
        return block not in cyclic and parent not in cyclic
    return not analysis.kind_of(block).repeats
