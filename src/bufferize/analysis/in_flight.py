"""Reads that may go on after the op that starts them, such as those in an asynchronous region.

Nothing that comes later may write such a buffer. That includes the later iterations of a loop
around the read, which therefore write no buffer that outlives one iteration.
"""

from __future__ import annotations

from bufferize.analysis.facts import Facts
from bufferize.analysis.records import FOREVER, HELD, Access
from bufferize.ir.graph import Block, Op


def protect_reads_in_flight(facts: Facts) -> list[Access]:
    """Returns those reads, and the initial values of loops that may hand a buffer to one."""
    held: list[Access] = []
    fences: dict[Block, int] = {}
    for read, launch in facts.launched:
        first = facts.points.start[launch]
        if read.reads and read.node.point < first:
            held.append(read)
            read.node.aliases.root().add_range((first, FOREVER, read, HELD))
            read.node.external = True
            _fence_repetitions(facts, read, launch, fences)
    for op, accesses in facts.accesses.items() if fences else ():
        fence = _innermost(op, fences, facts.scope)
        for access in accesses:
            access.fence = max(access.fence, fence)
    for loop in facts.overlapping:
        for init in (slot.init for slot in facts.slots.get(loop, ()) if slot.exclusive):
            init.span, init.node.external = (init.point, FOREVER, init, HELD), True
            held.append(init)
    return held


def _fence_repetitions(facts: Facts, read: Access, launch: Op, fences: dict[Block, int]) -> None:
    """A read of a value from outside a loop protects all of that loop anyway."""
    points, block = facts.points, launch.block
    while True:
        owner = block.owner
        if block in facts.cyclic and fences.get(block, 0) <= points.spans[block][0]:
            # The arguments of a block come from an earlier round, so the fence is behind them.
            fences.update({x: points.spans[x][0] + 1 for x in block.region if x in facts.cyclic})
        if owner is facts.scope or read.node.point <= points.start[owner]:
            return
        if facts.model[owner].region_kind(owner).repeats:
            facts.overlapping.add(owner)
            for inner in owner.blocks():
                fences.setdefault(inner, points.start[owner])
        block = owner.block


def _innermost(op: Op, fences: dict[Block, int], scope: Op) -> int:
    while op is not scope and op.block not in fences:
        op = op.block.owner
    return 0 if op is scope else fences[op.block]
