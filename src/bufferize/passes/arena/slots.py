"""The stretches of time for which a function needs storage."""

from __future__ import annotations

from dataclasses import dataclass

from bufferize.analysis.buffers.program import Buffers
from bufferize.ir.graph import Op, Value
from bufferize.ir.numbering import Numbering
from bufferize.ir.types import Attribute
from bufferize.ops.control import Branching
from bufferize.passes.arena.requests import Request
from bufferize.passes.arena.storage import alignment_of, size_of


@dataclass(eq=False)
class Slot:
    """Storage for one allocation, or for several of which only one runs."""

    allocations: list[Op]
    request: Request

    @staticmethod
    def of(allocation: Op, first: int, last: int) -> Slot:
        request = Request(first, last, size_of(allocation), alignment_of(allocation))
        return Slot([allocation], request)

    @property
    def space(self) -> Attribute | None:
        return self.allocations[0].result.memref.space

    def absorb(self, other: Slot) -> None:
        self.allocations += other.allocations
        first, last, size, alignment = zip(self.request, other.request)
        self.request = Request(min(first), max(last), max(size), max(alignment))
        other.allocations = []


def slots_of(buffers: list[Value], analysis: Buffers, numbering: Numbering) -> list[Slot]:
    """None of the buffers may outlive an iteration that makes it."""
    ranges = analysis.liveness().ranges(numbering)
    slots = {x: Slot.of(x.op, *ranges[x]) for x in buffers if x.op}
    found = list(slots.values())
    for op in reversed(analysis.ops):
        if op.regions and isinstance(model := analysis.models.unrestricted(op), Branching):
            _share_between_arms(op, model, slots, analysis)
    return [slot for slot in found if slot.allocations]


def _share_between_arms(
    op: Op, model: Branching, slots: dict[Value, Slot], analysis: Buffers
) -> None:
    """What the arms make for one result takes one slot."""
    exits = [end for end in model.exits(op) if len(end.block.region) == 1]
    taken: set[Slot] = set()
    for position, result in enumerate(op.results):
        for end in exits:
            base = analysis.base(end.operands[position])
            while base.op and base not in slots and len(analysis.sources.get(base, ())) == 1:
                base = analysis.sources[base][0]  # As from the result of a call to its storage.
            slot = slots.get(base)
            if slot and slot.allocations and slot not in taken and base.block is end.block:
                shared = slots.setdefault(result, slot)
                taken.add(slot)
                if shared is not slot and shared.space == slot.space:
                    shared.absorb(slot)
