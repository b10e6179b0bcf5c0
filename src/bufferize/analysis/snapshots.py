"""Loads that have to copy although no write conflicts with them: they would be read too late."""

from __future__ import annotations

from collections.abc import Callable

from bufferize.analysis.in_flight import InFlight
from bufferize.analysis.memory import Memory
from bufferize.analysis.records import FOREVER, AliasClass, Node
from bufferize.ir.graph import Block
from bufferize.ops.reasons import Cause, Reason

_READ_LATE = Reason(Cause.CONFLICT, "it may be read after its memory has changed or gone")
_MAY_CHANGE = Reason(Cause.RESULT, "the result would be a view of memory that may change")


class Snapshots:
    """storage: equal for any two values that may share a buffer, now that all else is decided."""

    def __init__(
        self, memory: Memory, in_flight: InFlight | None, storage: Callable[[Node], AliasClass]
    ) -> None:
        self.facts = memory.facts
        self.memory = memory
        self.storage = storage
        self._in_flight = in_flight

    def take(self) -> None:
        in_flight = self._in_flight
        if in_flight and in_flight.outlasted:
            self._for_later_iterations(in_flight)
        for entry, loaded in self.memory.mutable_views.items():
            if in_flight:
                self._for_late_reads(in_flight, entry.region, loaded)
            self._detach_results(entry.region, loaded)

    def _for_later_iterations(self, in_flight: InFlight) -> None:
        """A read that outlasts its iteration must not see what the next one writes to memory."""
        points = self.facts.points
        spans: dict[AliasClass, tuple[int, int]] = {}
        for node, loop in in_flight.outlasted:
            first, last = spans.get(self.storage(node), (FOREVER, 0))
            spans[self.storage(node)] = min(first, points.start[loop]), max(last, points.end[loop])
        for op, load in self.memory.loads.items():
            span = spans.get(self.storage(load.targets[0]))
            writers = [x.root() for x in (load.node.aliases, *self.memory.rivals[op])]
            if span and any(any(x.writes_within(*span)) for x in writers):
                load.reason = load.reason or _READ_LATE

    def _for_late_reads(self, in_flight: InFlight, region: list[Block], loaded: list[Node]) -> None:
        """Neither work that outlasts the region, nor a memref that leaves it, sees these values."""
        end = self.facts.points.end[region[0].owner]
        late = {self.storage(read.node) for _, last, read, _ in in_flight.ranges if last > end}
        lent = set(map(self.storage, in_flight.unfinished))
        for node in loaded if late or lent else ():
            op, storage = node.value.op, self.storage(node)
            is_lent_out = storage in lent and (
                op in self.memory.stack_loads or in_flight.lends_to_callers
            )
            if op and (storage in late or is_lent_out):
                load = self.memory.loads[op]
                load.reason = load.reason or _READ_LATE

    def _detach_results(self, region: list[Block], loaded: list[Node]) -> None:
        """What leaves the region is no view of these values."""
        loads = self.memory.loads
        mutable_views = {
            self.storage(x) for x in loaded if x.value.op and not loads[x.value.op].reason
        }
        for end in (block.terminator for block in region if block.last):
            for access in () if end.successors or end.results else self.facts.accesses.get(end, ()):
                if self.storage(access.node) in mutable_views:
                    access.reason = _MAY_CHANGE
