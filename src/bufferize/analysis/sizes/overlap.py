"""Proves that slices with computed offsets have no element in common."""

from __future__ import annotations

from bufferize.analysis.sizes.hindsight import Hindsight
from bufferize.ir.graph import Op, Value
from bufferize.ir.slices import Slice, Span
from bufferize.ir.symbolic.polynomial import ZERO, Polynomial, variable
from bufferize.ops.registry import Models


class OverlapProver(Hindsight):
    def __init__(self, models: Models) -> None:
        super().__init__(models)
        self._steps: dict[Value, Polynomial] = {}

    def is_before(self, one: Span, other: Span) -> bool:
        """Whether all indices of one span are below those of another."""
        if not all(isinstance(span.step, int) and span.step > 0 for span in (one, other)):
            return False
        last = self._first(one) + (self.number(one.size) - 1) * self.number(one.step)
        return self.algebra.proves(self._first(other) - last - 1)

    def _first(self, span: Span) -> Polynomial:
        return sum((self.number(x) * n for x, n in span.terms), Polynomial.of(span.start))

    def differs_between_trips(self, part: Slice, loop: Op, counters: list[Value]) -> bool:
        """Whether no element is in the slice in two trips. `counters` tell the trips apart."""
        self.models.of(loop).infer_on_entry(loop, loop.body, self)
        axes = [axis for axis, step in enumerate(part.strides) if step == 1]
        return bool(counters) and all(
            counter in self._steps and any(self._strides_past(part, k, counter, loop) for k in axes)
            for counter in counters
        )

    def set_counter(
        self, value: Value, start: Polynomial, end: Polynomial, step: Polynomial
    ) -> None:
        self._steps[value] = step

    def _strides_past(self, part: Slice, axis: int, counter: Value, loop: Op) -> bool:
        """Whether the offset is linear in the counter alone, and grows by at least the size."""
        count, offset = self.number(counter), self.number(part.offsets[axis])
        following = offset.replaced({x: count + 1 for x in count.atoms() if variable(x) == count})
        slope = following - offset
        if slope == ZERO:
            return False
        for atom in self.algebra.leaves([slope, offset - slope * count]):
            value = self.algebra.definitions[atom].value
            if value is None or value.is_inside(loop):
                return False
        return self.algebra.proves(slope * self._steps[counter] - self.number(part.sizes[axis]))
