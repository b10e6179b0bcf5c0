"""Whether the slices that the trips of a loop nest pick overlap, and whether they leave a gap."""

from __future__ import annotations

from enum import Enum, auto

from bufferize.analysis.sizes.function import Sizes
from bufferize.ir.graph import Op, Value
from bufferize.ir.slices import Slice
from bufferize.ir.symbolic.algebra import Algebra
from bufferize.ir.symbolic.polynomial import ZERO, Polynomial
from bufferize.ops.registry import Models


class Tiling(Enum):
    UNKNOWN = auto()
    DISJOINT = auto()
    EXACT = auto()
    """Each element lies in the slice of exactly one trip."""


def counters_only(function: Op, loops: list[Op], at: Op, models: Models) -> Sizes:
    """What holds at an op in these loops by their constant bounds alone. It walks nothing."""
    sizes = Sizes(function, models, Algebra())
    for loop in loops:
        models.of(loop).infer_on_entry(loop, loop.body, sizes)
    sizes.times[at] = sizes.algebra.now
    return sizes


def tiling(sizes: Sizes, loops: list[Op], tile: Slice, whole: Value, at: Op) -> Tiling:
    """Each induction variable has to walk along an axis of its own. `at` is in all the loops."""
    counters = [[arg for arg in loop.body.args if arg in sizes.steps] for loop in loops]
    if not all(counters) or tile.steps() or not all(map(_has_only, loops, counters)):
        return Tiling.UNKNOWN
    offsets, lengths = (list(map(sizes.number, extents)) for extents in tile[:2])
    with sizes.algebra.at(sizes.times[at]):
        # What the tiles reach along each axis, from the first element to behind the last.
        spans: list[tuple[Polynomial, Polynomial] | None] = [
            (offset, offset + length) for offset, length in zip(offsets, lengths)
        ]
        for counter in (counter for of_loop in counters for counter in of_loop):
            for axis, (offset, length) in enumerate(zip(offsets, lengths)):
                pitch = _pitch(sizes, counter, offset)
                if pitch is not None and sizes.algebra.proves(pitch - length):
                    spans[axis] = _span(sizes, counter, offset, pitch) if pitch == length else None
                    break
            else:
                return Tiling.UNKNOWN
    is_exact = spans == [(ZERO, extent) for extent in sizes.shape(whole)]
    return Tiling.EXACT if is_exact else Tiling.DISJOINT


def _has_only(loop: Op, counters: list[Value]) -> bool:
    """Whether those are all its induction variables."""
    return len(counters) == len(loop.body.args) - len(loop.results)


def _factor(sizes: Sizes, counter: Value, offset: Polynomial) -> int:
    """The `a` of an offset that is `a * counter + b` with constants for both, or else 0."""
    variable = sizes.number(counter)
    factor = offset.terms.get(tuple(variable.atoms()), 0)
    return 0 if (offset - variable * factor).constant is None else factor


def _pitch(sizes: Sizes, counter: Value, offset: Polynomial) -> Polynomial | None:
    """How far the offset moves from one trip to the next."""
    factor, step = _factor(sizes, counter, offset), sizes.steps[counter]
    return step * abs(factor) if factor and step.constant else None


def _span(
    sizes: Sizes, counter: Value, offset: Polynomial, pitch: Polynomial
) -> tuple[Polynomial, Polynomial] | None:
    variable, factor = sizes.number(counter), _factor(sizes, counter, offset)
    first, last = sizes.algebra.definitions[variable.atoms()[0]].operands
    if sizes.steps[counter].constant != 1 and (last - first).constant is None:
        return None  # Then `last` is only a bound.
    low, high = (offset + (end - variable) * factor for end in (first, last))
    return (low, high + pitch) if factor > 0 else (high, low + pitch)
