"""Reads that may go on after the op that starts them, as in a task or through a kept memref.

Nothing may write such a buffer until a wait for that work. If none is sure to come within one
iteration of a loop around the read, that loop writes no buffer that outlives an iteration.
"""

from __future__ import annotations

from functools import cached_property
from typing import TYPE_CHECKING

from bufferize.analysis.facts import Facts
from bufferize.analysis.records import FOREVER, HELD, Access, Node, Range
from bufferize.ir.graph import Block, Op
from bufferize.ops.model import ASYNCHRONOUS

if TYPE_CHECKING:
    from bufferize.analysis.overlap import Overlap
    from bufferize.analysis.overlaps import Overlaps


class InFlight:
    """Adds its ranges to the classes, and its fences to the accesses."""

    def __init__(self, facts: Facts, overlaps: Overlaps) -> None:
        self.ranges: list[Range] = []
        self.unfinished: list[Node] = []
        """The values that may still be read when the function has returned."""
        self.outlasted: list[tuple[Node, Op]] = []
        """Values that may still be read when code within an op repeats, each with that op."""
        self._facts = facts
        self._overlaps = overlaps
        self._fences: dict[Block, int] = {}
        for read, launch in facts.launched:
            # What an op overwrites, it may then go on reading or writing.
            is_in_use = read.reads or (read.writes and launch is read.op)
            for around in self._launches(read, launch) if is_in_use else ():
                self._hold(read, around)
        for access, memref in facts.lent if facts.policy.distrusts_hints else ():
            group = self._overlap.group(memref)
            if group.is_exposed or group.is_passed_on:
                self.unfinished.append(access.node)
                self._fence_repetitions(access, access.op.block, None)
        for op, accesses in facts.accesses.items() if self._fences else ():
            fence = self._fence_of(op)
            for access in accesses:
                access.fence = max(access.fence, fence)

    @cached_property
    def lends_to_callers(self) -> bool:
        """Whether a caller in sight may get at the buffer of a tensor through its memref."""
        facts = self._facts
        if not facts.lent or not self._overlaps.graph.callers.get(facts.scope):
            return False
        groups = [self._overlap.group(memref) for read, memref in facts.lent if not read.reason]
        return not self._overlap.leaving.isdisjoint(groups)

    def _launches(self, read: Access, op: Op) -> list[Op]:
        """The innermost launch and those around it, as far as the value comes from outside."""
        facts, found = self._facts, []
        while op is not facts.scope and read.node.point < facts.points.start[op]:
            if op is read.op or facts.model[op].region_kind(op) is ASYNCHRONOUS:
                found.append(op)
            op = op.block.owner
        return found

    def _hold(self, read: Access, launch: Op) -> None:
        points = self._facts.points
        wait = self._waits.get(launch) if self._facts.model[launch].starts(launch) else None
        last = FOREVER if wait is None else points.end[wait]  # A call may write, and then wait.
        self.ranges.append((points.start[launch], last, read, HELD))
        read.node.aliases.root().add_range(self.ranges[-1])
        if wait is None:
            self.unfinished.append(read.node)
        self._fence_repetitions(read, launch.block, wait)

    @cached_property
    def _overlap(self) -> Overlap:
        return self._overlaps.of(self._facts.scope)

    @cached_property
    def _waits(self) -> dict[Op, Op]:
        return {op: wait for wait, ops in self._overlap.finished_at.items() for op in ops}

    def _fence_repetitions(self, access: Access, block: Block, wait: Op | None) -> None:
        """A read of contents from outside a loop protects all of that loop anyway."""
        facts, spans, node = self._facts, self._facts.points.spans, access.node
        written_at = access.point if access.writes else node.point
        while wait is None or block is not wait.block:
            owner = block.owner
            self.outlasted += [(node, owner)] if block in facts.cyclic else []
            if block in facts.cyclic and self._fences.get(block, 0) <= spans[block][0]:
                # The arguments of a block come from an earlier round, so the fence is behind them.
                self._fences |= {x: spans[x][0] + 1 for x in block.region if x in facts.cyclic}
            if owner is facts.scope or written_at < facts.points.start[owner]:
                return
            if facts.model[owner].region_kind(owner).repeats:
                node.external = True
                self.outlasted.append((node, owner))
                self._overlap_iterations(owner)
            block = owner.block

    def _overlap_iterations(self, loop: Op) -> None:
        facts = self._facts
        if loop in facts.overlapping:
            return
        facts.overlapping[loop] = None
        for block in loop.blocks():
            self._fences.setdefault(block, facts.points.start[loop])
        # The first iteration may hand any of these to such a read.
        for init in (slot.init for slot in facts.slots.get(loop, ()) if slot.exclusive):
            init.span, init.node.external = (init.point, FOREVER, init, HELD), True
            self.unfinished.append(init.node)

    def _fence_of(self, op: Op) -> int:
        while op is not self._facts.scope and op.block not in self._fences:
            op = op.block.owner
        return 0 if op is self._facts.scope else self._fences[op.block]
