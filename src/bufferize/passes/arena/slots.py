"""The stretches of time for which a function needs storage.

Each op is a step. The regions of a branch follow each other, and a loop body stands once: what is
made before a loop and used in it lasts to its end.
"""

from __future__ import annotations

from dataclasses import dataclass

from bufferize.ir import order
from bufferize.ir.attributes import Attribute
from bufferize.ir.graph import Block, Op, Value
from bufferize.ops.control import Branching
from bufferize.passes.arena.requests import Request
from bufferize.passes.arena.storage import alignment_of, size_of
from bufferize.passes.buffers.reach import Reach


@dataclass(eq=False)
class Slot:
    """Storage for one allocation, or for several of which only one runs."""

    allocations: list[Op]
    request: Request

    @staticmethod
    def of(allocation: Op, first: int, last: int) -> Slot:
        size = size_of(allocation)
        return Slot([allocation], Request(first, last, size, alignment_of(allocation, size)))

    @property
    def space(self) -> Attribute | None:
        return self.allocations[0].result.memref.space

    def absorb(self, other: Slot) -> None:
        self.allocations += other.allocations
        first, last, size, alignment = zip(self.request, other.request)
        self.request = Request(min(first), max(last), max(size), max(alignment))
        other.allocations = []


def slots_of(buffers: list[Value], reach: Reach, clock: Clock) -> list[Slot]:
    """None of the buffers may outlive an iteration that makes it."""
    # An argument of a block counts, since a jump to it may lead back in time.
    values = [*reach.allocations, *(x for x in reach.sources if len(x.block.region) > 1)]
    births = {x: (x.op or x.block.first or x.block.owner).start for x in values}
    first, last = reach.lowest(births), reach.highest(clock.deaths)
    slots = {x: Slot.of(x.op, first[x], max(last.get(x, 0), x.op.start)) for x in buffers if x.op}
    found = list(slots.values())
    for op in reversed(reach.ops):
        if op.regions and isinstance(model := reach.models.unrestricted(op), Branching):
            _share_between_arms(op, model, slots, reach)
    return [slot for slot in found if slot.allocations]


def _share_between_arms(op: Op, model: Branching, slots: dict[Value, Slot], reach: Reach) -> None:
    """What the arms make for one result takes one slot."""
    exits = [end for end in model.exits(op) if len(end.block.region) == 1]
    taken: set[Slot] = set()
    for position, result in enumerate(op.results):
        for end in exits:
            base = reach.base(end.operands[position])
            while base.op and base not in slots and len(reach.sources.get(base, ())) == 1:
                base = reach.sources[base][0]  # As from the result of a call to its storage.
            slot = slots.get(base)
            if slot and slot.allocations and slot not in taken and base.block is end.block:
                shared = slots.setdefault(result, slot)
                taken.add(slot)
                if shared is not slot and shared.space == slot.space:
                    shared.absorb(slot)


class Clock:
    """Sets `start` and `end` of a function's ops."""

    def __init__(self, reach: Reach) -> None:
        self._now = 0
        self._cycle_ends: dict[Block, int] = {}
        self._number(reach.function)
        self.deaths = self._deaths(reach)
        """For each base that is used, the last step at which it or a view of it is live."""

    def _number(self, owner: Op) -> None:
        for region in owner.regions:
            blocks = order.reachable(region)
            cyclic = order.in_cycles(blocks) if len(blocks) > 1 else set()
            for group in _in_order(blocks):
                for op in [op for block in group for op in block.ops]:
                    op.start = self._now
                    self._now += 1
                    if op.regions:
                        self._number(op)
                    op.end = self._now - 1
                self._cycle_ends.update({x: self._now - 1 for x in group if x in cyclic})

    def _deaths(self, reach: Reach) -> dict[Value, int]:
        found: dict[Value, int] = {}
        for block, last_use in reach.lifetimes.last_use.items():
            cycle_end = self._cycle_ends.get(block)
            for base, op in last_use.items():
                if cycle_end is not None and base.block is not block:
                    step = cycle_end
                elif op.regions and isinstance(reach.models.unrestricted(op), Branching):
                    step = op.start  # The blocks in it tell the rest.
                else:
                    step = op.end
                found[base] = max(step, found.get(base, 0))
        return found


def _in_order(blocks: list[Block]) -> list[list[Block]]:
    """Groups of blocks that form a cycle, each before those that it leads to."""
    if len(blocks) <= 1:
        return [blocks]
    rank = {block: k for k, block in enumerate(blocks)}
    groups = order.components(blocks, order.successors)[::-1]
    return [sorted(group, key=rank.__getitem__) for group in groups]
