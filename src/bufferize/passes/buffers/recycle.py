"""Saves allocations in a deallocated program, wherever that does not raise its peak.

A buffer that has been freed serves the next allocation of its type instead, and one that each
iteration of a sequential loop allocates and frees is made once, around the loop, at its largest.
"""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from functools import cached_property
from typing import TYPE_CHECKING

from bufferize.analysis.callgraph import CallGraph
from bufferize.cost.estimates import AllocationEstimates
from bufferize.cost.profile import Profile
from bufferize.cost.timeline import Buffer, Timeline, Timelines
from bufferize.ir.graph import Block, Op
from bufferize.ir.record import Record
from bufferize.ir.types import Attribute, is_dynamic, is_static
from bufferize.ops.control import Branching
from bufferize.ops.memref import HEAP, Allocation, Hoisting
from bufferize.ops.registry import Models
from bufferize.ops.state import State
from bufferize.passes.buffers.hoisting import (
    companions,
    is_our_allocation,
    leave_loop,
    may_leave_loop,
)
from bufferize.tuning import HOISTING_SLACK

if TYPE_CHECKING:
    from bufferize.passes.buffers.tiles import Tiles


def recycle_buffers(graph: CallGraph, models: Models, state: State) -> None:
    allocating = graph.names_of(Allocation)
    if any(_has_a_chance(function, graph, allocating) for function in graph.functions):
        for timeline in Timelines(graph, models, AllocationEstimates).of.values():
            if timeline.buffers:
                _Recycler(timeline, models, state).run()


def _has_a_chance(function: Op, graph: CallGraph, allocating: set[str]) -> bool:
    count = 0
    for op in graph.ops[function]:
        if op.name in allocating:
            count += 1
            if count > 1 or op.parent_op is not function:
                return True
    return False


class _Recycler:
    def __init__(self, timeline: Timeline, models: Models, state: State) -> None:
        self.timeline, self.models, self.state = timeline, models, state
        self.start, self.end = dict(timeline.numbering.start), timeline.numbering.end
        self.profile = Profile(list(timeline.live))
        self.made: dict[Op, Buffer] = {}
        self.freed: dict[Op, Buffer] = {}
        for buffer in timeline.buffers.values():
            if is_our_allocation(buffer.op, models):
                self.made[buffer.op] = buffer
                if len(buffer.frees) == 1 and not buffer.is_forwarded:
                    self.freed[buffer.frees[0]] = buffer
        # With dynamic sizes it is not known where the peak is.
        self.is_static = all(is_static(x.value.memref.shape) for x in self.made.values())

    def run(self) -> None:
        for block in self.timeline.function.blocks():
            self._block(block)

    def _block(self, block: Block) -> None:
        ops = block.ops
        if nests := [op for op in ops if op.regions]:
            for op in nests:
                for inner in op.blocks():
                    self._block(inner)
                    if self.timeline.aliases.is_loop_body(inner):
                        self._hoist(inner, op)
            ops = block.ops
        idle: dict[Hashable, list[Buffer]] = {}
        for op in filter(self.start.__contains__, ops):
            if op in self.freed:
                idle.setdefault(self._kind(self.freed[op]), []).append(self.freed[op])
            elif op in self.made and (spare := idle.get(self._kind(self.made[op]))):
                self._reuse(spare, self.made[op])

    def _reuse(self, spare: list[Buffer], new: Buffer) -> None:
        old, profile = spare[-1], self.profile
        gap = (old.last + 1, self.start[new.op] - 1)
        if gap[0] <= gap[1]:
            limit = self.timeline.peak
            if not self.is_static:
                limit = max(self.timeline.live[step] for step in (old.last, self.start[new.op]))
            if profile.peak_within(*gap) + old.size > limit:
                spare.clear()
                return
            profile.add(*gap, old.size)
        spare.pop()
        del self.freed[old.frees[0]]
        old.frees[0].erase()
        new.value.replace_with(old.value)
        del self.made[new.op]
        new.op.discard()
        old.frees, old.last = new.frees, new.last
        for free in new.frees:
            if free in self.freed:
                self.freed[free] = old

    def _hoist(self, body: Block, loop: Op) -> None:
        for free in self._ops_and_arms(body):
            buffer = self.freed.get(free)
            if buffer is None or buffer.op.parent is not free.parent:
                continue
            is_invariant = self._may_leave(buffer, body)
            if not is_invariant and not self._is_tile(buffer, body):
                continue
            gaps = ((self.start[loop], buffer.first - 1), (buffer.last + 1, self.end[loop]))
            peak = max(self.profile.peak_within(*gap) for gap in gaps) + buffer.size
            if peak > self.timeline.peak * HOISTING_SLACK or free.operands != [buffer.value]:
                continue
            if is_invariant or self._widen(buffer, free, loop):
                for gap in gaps:
                    self.profile.add(*gap, buffer.size)
                while buffer.op.parent is not loop.parent:
                    leave_loop(buffer.op, [free], self.models)
                buffer.first = self.start[buffer.op] = self.start[loop]
                buffer.last = self.end[loop]

    def _is_tile(self, buffer: Buffer, body: Block) -> bool:
        """Whether only its sizes keep it in the loop. A hook may treat other sizes otherwise."""
        type_ = buffer.value.memref
        is_plain = self.state.options.allocate is None and type_.layout is None
        return is_plain and buffer.op.parent is body and is_dynamic(type_)

    @cached_property
    def _tiles(self) -> Tiles:
        from bufferize.passes.buffers.tiles import Tiles

        return Tiles(self.timeline.estimates.sizes, self.state)

    def _widen(self, buffer: Buffer, free: Op, loop: Op) -> bool:
        shape = self._tiles.largest_shape(buffer.value, loop)
        if shape is None:
            return False
        del self.made[buffer.op]
        buffer.value = self._tiles.widen(buffer.value, shape, loop)
        assert buffer.value.op is not None
        buffer.op = buffer.value.op
        self.made[buffer.op] = buffer
        self.timeline.aliases.allocations[buffer.value] = HEAP
        free.set_operand(0, buffer.value)
        loop.block.insert(free, loop.next)
        return True

    def _ops_and_arms(self, body: Block) -> list[Op]:
        """The ops of a block, and those of the branches in it."""
        ops = body.ops
        for op in ops:
            if op.regions and isinstance(self.models.unrestricted(op), Branching):
                ops += [x for region in op.regions if len(region) == 1 for x in region[0].ops]
        return ops

    def _may_leave(self, buffer: Buffer, body: Block) -> bool:
        aliases = self.timeline.aliases
        if buffer.op.parent is body:
            return may_leave_loop(buffer.op, aliases)
        # A branch may guard a dynamic size.
        is_fixed = len(companions(buffer.op, self.models)) == len(buffer.op.operands)
        return is_fixed and aliases.allocations[buffer.value].may_hoist(Hoisting.LOOP)

    def _kind(self, buffer: Buffer) -> Hashable:
        """Equal for allocations that can stand in for each other."""
        op = buffer.op
        if not op.operands:
            return self._spelling(op), buffer.value.type
        made = companions(op, self.models)
        operands = [self._spelling(made[x]) if x in made else x for x in op.operands]
        return self._spelling(op), buffer.value.type, *operands

    def _spelling(self, op: Op) -> Hashable:
        return op.name, op.source.derived(op.attrs, _spell)


def _spell(attrs: Mapping[str, Attribute | None]) -> str:
    return " ".join([repr(x) if isinstance(x, Record) else str(x) for x in attrs.values()])
