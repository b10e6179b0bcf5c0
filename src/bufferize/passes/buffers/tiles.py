"""A buffer whose size changes between the trips of a loop becomes a view of one for the largest.

The allocation of that one no longer depends on the trip, so it can leave the loop.
"""

from __future__ import annotations

from math import inf, prod

from bufferize.analysis.sizes.function import Sizes
from bufferize.ir.graph import Op, Value
from bufferize.ir.slices import dynamics, statics
from bufferize.ir.symbolic.algebra import Kind
from bufferize.ir.symbolic.polynomial import Polynomial, variable
from bufferize.ir.types import element_bytes
from bufferize.limits import MAX_ELIMINATIONS
from bufferize.ops.state import State
from bufferize.passes.size_values import SizeValues
from bufferize.tuning import UNASKED_RESERVE_BYTES


class Tiles:
    """In one function."""

    def __init__(self, sizes: Sizes, state: State) -> None:
        self._sizes = sizes
        self._state = state
        self._values = SizeValues(sizes)
        self._steps_left = 0

    def largest_shape(self, buffer: Value, loop: Op) -> list[Polynomial] | None:
        """In terms of what is known ahead of the loop."""
        shape, is_reached = [], True
        for size, limit in zip(self._sizes.shape(buffer), self._sizes.largest(buffer).shape):
            self._steps_left = MAX_ELIMINATIONS
            bound = self._peak(size, loop)
            if bound is None or not self._values.can_build(bound, loop):
                if limit == inf:
                    return None
                bound, is_reached = Polynomial.of(int(limit)), False
            shape.append(bound)
        # A bound that no trip need come near is worth only a small buffer.
        elements = prod(map(self._sizes.algebra.guess, shape))
        is_small = elements * (element_bytes(buffer.memref.element) or 1) <= UNASKED_RESERVE_BYTES
        return shape if is_reached or is_small else None

    def _peak(self, size: Polynomial, loop: Op) -> Polynomial | None:
        """Its most over all trips: each counter is replaced by one of its ends."""
        algebra = self._sizes.algebra
        self._steps_left -= 1
        if self._values.can_build(size, loop):
            return size
        atom = next(x for x in size.atoms() if not self._values.can_build(variable(x), loop))
        kind, operands, _, _ = algebra.definitions[atom]
        factor = size.terms.get((atom,), 0)
        rest = size - variable(atom) * factor
        if self._steps_left < 0 or atom in rest.atoms():
            return None
        if kind is Kind.COUNTER:
            return self._peak(rest + operands[factor > 0] * factor, loop)
        if kind is not Kind.MINIMUM:
            return None
        found = [self._peak(rest + operand * factor, loop) for operand in operands]
        peaks = [peak for peak in found if peak is not None]
        if len(peaks) < len(found):
            return None
        return algebra.minimum(peaks) if factor > 0 else algebra.maximum(peaks)

    def widen(self, buffer: Value, shape: list[Polynomial], loop: Op) -> Value:
        """Returns the new buffer, which is made ahead of the loop."""
        allocation, state = buffer.op, self._state
        assert allocation is not None
        outside, inside = state.ahead_of(loop), state.ahead_of(allocation)
        outside.anchor = allocation
        # A loop that does not run may have any bounds.
        extents = [self._values.build_natural(size, loop) for size in shape]
        whole = outside.allocate(buffer.memref._replace(shape=statics(extents)), dynamics(extents))
        self._sizes.shapes[whole] = shape
        buffer.replace_with(inside.dense_view(whole, inside.sizes(buffer)))
        allocation.erase()
        return whole
