"""Bytes live at each step, as polynomials of the dynamic sizes.

Where the peak lies depends on those sizes. But a step raises it for none of them if some other
step has at least as much of every term.
"""

from __future__ import annotations

from bufferize.cost.profile import Profile, live_bytes
from bufferize.cost.timeline import Buffer, Timeline
from bufferize.ir.symbolic.polynomial import Polynomial, Term
from bufferize.ir.types import element_bytes, is_dynamic
from bufferize.limits import MAX_TERMS


class SymbolicProfile:
    """With too many terms, and for what calls take, it goes by the likely sizes."""

    def __init__(self, timeline: Timeline) -> None:
        self._sizes = {x: _size(x, timeline).terms for x in timeline.buffers.values()}
        if len({term for terms in self._sizes.values() for term in terms}) > MAX_TERMS:
            self._sizes = {buffer: {(): buffer.size} for buffer in self._sizes}
        steps = [(timeline.numbering.start[op], callee.peak) for op, callee, _ in timeline.calls]
        spans: dict[Term, list[tuple[int, int, int]]] = {(): [(x, x, size) for x, size in steps]}
        for buffer, terms in self._sizes.items():
            for term, factor in terms.items():
                span = buffer.first, buffer.last, factor * buffer.instances
                spans.setdefault(term, []).append(span)
        self._live = {term: live_bytes(timeline.steps + 1, spans[term]) for term in spans}
        self._summits = {x.index(max(x)) for x in (timeline.live, *self._live.values())}
        """The steps at which some term is largest, or their likely sum."""
        self._profiles = {term: Profile(list(live)) for term, live in self._live.items()}

    def has_room(self, first: int, last: int, buffer: Buffer) -> bool:
        """Whether it may live through these steps too, with no higher peak at any sizes."""
        size, profiles = self._sizes[buffer], self._profiles.items()
        needs = {x: profile.peak_within(first, last) + size.get(x, 0) for x, profile in profiles}
        return any(
            all(need <= self._live[term][step] for term, need in needs.items())
            for step in (first - 1, last + 1, *self._summits)
        )

    def add(self, first: int, last: int, buffer: Buffer) -> None:
        for term, factor in self._sizes[buffer].items():
            self._profiles[term].add(first, last, factor)


def _size(buffer: Buffer, timeline: Timeline) -> Polynomial:
    value = buffer.value
    if not is_dynamic(value.type):
        return Polynomial.of(buffer.size)
    return timeline.estimates.sizes.elements(value) * (element_bytes(value.memref.element) or 1)
