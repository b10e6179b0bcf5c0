"""Moves allocations up: to where all their aliases are in sight, or out of sequential loops.

Nothing moves out of a parallel or unknown region, and no buffer that escapes moves at all.
"""

from __future__ import annotations

from bisect import bisect_left

from bufferize.ir.graph import Block, Op, Value
from bufferize.ops.control import OWNED, Branching
from bufferize.ops.memref import Free
from bufferize.ops.registry import Models
from bufferize.passes.buffers.reach import Reach, reaches


def hoist_buffers(root: Op, models: Models) -> None:
    """Move each allocation to the block that dominates all its aliases, but out of no loop."""
    for reach in reaches(root, models):
        if reach.sources and reach.allocations:
            _hoist_to_dominators(reach)


def hoist_from_loops(root: Op, models: Models) -> None:
    """Make one buffer serve all iterations, where none can see the buffer of another."""
    for reach in reaches(root, models):
        for buffer, model in reach.allocations.items():
            if model.hoistable and buffer not in reach.escaped:
                _hoist_from_loops(buffer, reach)


def is_invariant(op: Op) -> bool:
    """Whether its operands are known before the op that holds it."""
    return all(value.block.owner is not op.block.owner for value in op.operands)


def _hoist_from_loops(buffer: Value, reach: Reach) -> None:
    op, block = buffer.op, buffer.block
    frees = reach.frees.get(buffer, [])
    if op is None or not reach.is_loop_body(block) or any(x.block is not block for x in frees):
        return
    if reach.outermost[buffer] < reach.tree.nesting[block]:
        return
    while reach.is_loop_body(op.block) and is_invariant(op):
        loop = op.block.owner
        loop.block.insert(op, loop)
        for free in frees:
            free.set_operand(0, buffer)
            loop.block.insert(free, loop.next)


def _hoist_to_dominators(reach: Reach) -> None:
    tree = reach.tree
    homes = {base: tree.number[base.block] for base in (*reach.sources, *reach.allocations)}
    first, last = reach.lowest(homes), reach.highest(homes)
    movable: dict[Block, list[Value]] = {}
    # Once frees are placed, nothing would free a result on the paths that do not return it.
    must_not_return = _has_its_frees(reach)
    for buffer in filter(reach.is_ours, reach.allocations):
        if not must_not_return or reach.outermost[buffer] >= 0:
            movable.setdefault(buffer.block, []).append(buffer)
    path: list[Block] = []
    depths: dict[Block, int] = {}
    ceilings: dict[Block, int] = {}
    for block in tree.blocks:
        parent = tree.parent.get(block)
        depths[block] = depth = 0 if parent is None else depths[parent] + 1
        ceilings[block] = ceilings[parent] if parent and _may_leave(block, reach) else depth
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


def _has_its_frees(reach: Reach) -> bool:
    is_marked = any(OWNED in attrs for attrs in reach.function.attr("res_attrs") or ())
    return is_marked or any(isinstance(reach.models.unrestricted(op), Free) for op in reach.ops)


def _may_leave(block: Block, reach: Reach) -> bool:
    """Whether the block runs at most once for each run of its dominator, which is no hotter."""
    parent, cyclic = reach.tree.parent[block], reach.tree.cyclic
    if parent.region is block.region:
        return block not in cyclic and parent not in cyclic
    return isinstance(reach.models.unrestricted(block.owner), Branching)
