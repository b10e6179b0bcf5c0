"""Adds up a timeline, and keeps track of why each sum may differ from what a run measures."""

from __future__ import annotations

from collections.abc import Iterable

from bufferize.cost.profile import estimated_bytes
from bufferize.cost.timeline import Buffer, Timeline, Timelines
from bufferize.ir.graph import Block, Op, Value
from bufferize.ir.types import MemRef, Type, is_dynamic, static_bytes
from bufferize.ops.memref import Allocation, Reallocation, copied_buffers
from bufferize.report.records import Caveat, Figure, Stats
from bufferize.report.sizes import ProgramSizes

Caveats = frozenset[Caveat]

_NONE: Caveats = frozenset()
_PATHS = frozenset([Caveat.PATHS])
_SIZES = frozenset([Caveat.SIZES])
_TRIPS = frozenset([Caveat.TRIPS])
_CALLS = frozenset([Caveat.CALLS])
_THREADS = frozenset([Caveat.THREADS])
_ZERO, _ONCE = Figure(), Figure(1)
_IDLE = Stats()
"""Of a function that neither allocates nor copies."""


def total(figures: Iterable[Figure]) -> Figure:
    value, caveats = 0, _NONE
    for figure in figures:
        value += figure.value
        if figure.caveats:
            caveats |= figure.caveats
    return Figure(value, caveats)


class Figures:
    def __init__(self, timelines: Timelines, dynamic: ProgramSizes) -> None:
        self._dynamic = dynamic
        self._timelines = timelines
        self._models = timelines.models
        self._sizes: dict[Type, Figure] = {}
        self._blocks: dict[Block, Caveats] = {}
        self.stats: dict[Op, Stats] = {}
        for function, timeline in timelines.of.items():
            self.stats[function] = self._add_up(timeline)

    def size(self, buffer: Value) -> Figure:
        type_ = buffer.type
        if type_ not in self._sizes:
            if is_dynamic(type_):
                return self._dynamic.figure(buffer)
            is_known = type(type_) is MemRef and static_bytes(type_) is not None
            self._sizes[type_] = Figure(estimated_bytes(type_), _NONE if is_known else _SIZES)
        return self._sizes[type_]

    def held(self, buffer: Buffer) -> Figure:
        return Figure(buffer.size * buffer.instances, self.size(buffer.value).caveats)

    def copied(self, copy: Op) -> Figure:
        """Either side may know the size."""
        source, target = map(self.size, copied_buffers(copy))
        is_worse = Caveat.SIZES in target.caveats and Caveat.SIZES not in source.caveats
        return source if source.exact or is_worse else target

    def runs(self, op: Op, runs: int | None) -> Figure:
        """How often one call of its function runs the op."""
        caveats = self._around(op.block)
        if runs == 1 and not caveats:
            return _ONCE
        caveats -= _THREADS
        return Figure(runs, caveats) if runs is not None else Figure(1, caveats | _TRIPS)

    def calls(self, entries: Iterable[Op]) -> dict[Op, Figure]:
        """How often each function runs, if each of the entries is called once."""
        counts = dict.fromkeys(self._timelines.of, _ZERO) | dict.fromkeys(entries, _ONCE)
        for function, timeline in reversed(self._timelines.of.items()):
            if not counts[function].value or self._has_unseen_calls(timeline, recursive=True):
                counts[function] = Figure(max(counts[function].value, 1), _CALLS)
            for call, callee, runs in timeline.calls:
                more = counts[function].times(self.runs(call, runs))
                earlier = counts[callee.function]
                counts[callee.function] = more if earlier is _ZERO else total((earlier, more))
        return counts

    def _around(self, block: Block) -> Caveats:
        """What the regions that hold a block do to the figures of its ops."""
        if block not in self._blocks:
            owner = block.owner
            caveats = _PATHS if len(block.region) > 1 else _NONE
            if owner not in self._timelines.of:
                model = self._models.unrestricted(owner)
                caveats |= self._around(owner.block)
                is_certain = model.runs(owner) and len(owner.regions) == 1
                caveats |= _NONE if is_certain else _PATHS
                if model.region_kind(owner).overlaps:
                    caveats |= _THREADS
            self._blocks[block] = caveats
        return self._blocks[block]

    def _has_unseen_calls(self, timeline: Timeline, recursive: bool = False) -> bool:
        graph = self._timelines.graph
        if len(timeline.calls) == len(graph.calls[timeline.function]):
            return False
        seen = {call for call, _, _ in timeline.calls}
        unseen = (call for call in graph.calls[timeline.function] if call not in seen)
        return any(not recursive or graph.callee.get(x) in self._timelines.of for x in unseen)

    def _add_up(self, timeline: Timeline) -> Stats:
        is_idle = not timeline.buffers and not timeline.copies
        if is_idle and not self._has_unseen_calls(timeline):
            for _, callee, _ in timeline.calls:
                is_idle &= self.stats[callee.function] is _IDLE
            if is_idle:
                return _IDLE
        terms: tuple[list[Figure], ...] = [], [], [], [], []
        peak, allocations, allocated, copies, copied = terms
        peak.append(Figure(timeline.peak, self._peak_caveats(timeline)))
        for buffer in filter(self._is_heap_allocation, timeline.buffers.values()):
            allocations.append(self.runs(buffer.op, buffer.runs))
            allocated.append(self.size(buffer.value).times(allocations[-1]))
        for op, runs in timeline.copies:
            copies.append(self.runs(op, runs))
            copied.append(self.copied(op).times(copies[-1]))
        for call, callee, runs in timeline.calls:
            inner = self.stats[callee.function]
            if inner is not _IDLE:
                count = self.runs(call, runs)
                for figures, theirs in zip(terms[1:], inner[1:]):
                    figures.append(theirs.times(count))
        for figures in terms if self._has_unseen_calls(timeline) else ():
            figures.append(Figure(0, _CALLS))
        return Stats(*[total(figures) if figures else _ZERO for figures in terms])

    def _is_heap_allocation(self, buffer: Buffer) -> bool:
        model = self._models.unrestricted(buffer.op)
        if isinstance(model, Allocation):
            return model.on_heap
        return self._timelines.graph.callee.get(buffer.op) not in self._timelines.of

    def _peak_caveats(self, timeline: Timeline) -> Caveats:
        caveats = _NONE
        for buffer in timeline.buffers.values():
            caveats |= self.size(buffer.value).caveats | self._around(buffer.op.block)
            if buffer.merges or len(buffer.frees) + buffer.is_forwarded > 1:
                caveats |= _PATHS
            for free in buffer.frees:
                caveats |= self._around(free.block)
                if isinstance(self._models.unrestricted(free), Reallocation):
                    caveats |= _SIZES
        for call, callee, _ in timeline.calls:
            inner = self.stats[callee.function].peak_bytes
            if inner != _ZERO:
                caveats |= inner.caveats | self._around(call.block)
        return caveats
