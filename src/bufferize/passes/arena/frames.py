"""Lays slots out in one stretch of bytes, and makes their allocations views of it."""

from __future__ import annotations

from collections.abc import Iterable

from bufferize.ir.errors import Message
from bufferize.ir.graph import Block, Value
from bufferize.ir.layouts import is_addressable
from bufferize.ir.types import Attribute
from bufferize.limits import PLANNER_EFFORT
from bufferize.ops.views import too_large
from bufferize.passes.arena.planner import pack
from bufferize.passes.arena.requests import busiest
from bufferize.passes.arena.slots import Slot
from bufferize.passes.arena.storage import become_view, bytes_type, size_of
from bufferize.passes.job import PlacedBuffer

_MOST_LISTED = 20


class Frame:
    """The workspace of a function, or of one iteration of a parallel loop, in one memory space."""

    def __init__(
        self,
        slots: list[Slot],
        space: Attribute | None,
        limit: int | None = None,
        effort: int = PLANNER_EFFORT,
    ) -> None:
        requests = [slot.request for slot in slots]
        offsets, self.size, self.lower_bound = pack(requests, limit, effort)
        self.space = space
        self.alignment = max((request.alignment for request in requests), default=1)
        self.storage = Value(bytes_type(self.size, space), Block())
        """For the user of the frame to make an argument or a result."""
        if not is_addressable(self.storage.memref):
            raise slots[0].allocations[0].error(f"the arena {too_large(self.storage.memref)}")
        self.buffers = [
            PlacedBuffer(op, offset, size_of(op), slot.request.first, slot.request.last)
            for slot, offset in zip(slots, offsets)
            for op in slot.allocations
        ]
        self._slots = slots
        for buffer in self.buffers:
            become_view(buffer.op, self.storage, buffer.offset)

    def live_at_peak(self) -> list[Message]:
        """Notes on the largest buffers that are alive when the most bytes are."""
        _, step = busiest([slot.request for slot in self._slots])
        live = [slot for slot in self._slots if slot.request.first <= step <= slot.request.last]
        live.sort(key=lambda slot: -slot.request.size)
        notes = []
        for slot in live[:_MOST_LISTED]:
            op = max(slot.allocations, key=size_of)
            text = f"live at the peak: {slot.request.size:,} bytes for {op.result.type}"
            notes.append(Message("note", op.location, text))
        if rest := [slot.request.size for slot in live[_MOST_LISTED:]]:
            notes.append(Message("note", None, f"and {sum(rest):,} bytes in {len(rest)} more"))
        return notes


def by_space(slots: Iterable[Slot]) -> dict[Attribute | None, list[Slot]]:
    found: dict[Attribute | None, list[Slot]] = {}
    for slot in slots:
        found.setdefault(slot.space, []).append(slot)
    return found
