"""What holds, in every iteration, of an integer or a dimension that a loop carries.

It is proved by induction: a guess is assumed for the body, and checked on what that hands back.
The first guess is that it never changes. Then come its range and that of its steps, and an end
that fails again is given up. Once all holds, the range that the body then yields is tried in its
place, since a condition of the loop may limit it. These are widening and narrowing.
"""

from __future__ import annotations

from math import inf
from typing import NamedTuple

from bufferize.ir.graph import Value
from bufferize.ir.symbolic.algebra import Algebra
from bufferize.ir.symbolic.facts import ANY, Range
from bufferize.ir.symbolic.polynomial import Polynomial


class Passed(NamedTuple):
    """A number that is handed to another block, and what is known of it on that edge."""

    number: Polynomial
    range: Range


class Induction:
    def __init__(self, value: Value, axis: int | None) -> None:
        self._value, self._axis = value, axis
        self._ranges: tuple[Range, Range] | None = None
        """Of its values and of its steps. None while it is taken not to change."""
        self._may_narrow = True

    @property
    def is_invariant(self) -> bool:
        return self._ranges is None

    def give_up(self) -> None:
        self._ranges, self._may_narrow = (ANY, ANY), False

    def enter(self, algebra: Algebra, start: Passed, trips: float) -> Polynomial:
        """What it is at the top of an iteration, by the guess."""
        self._start, self._current = start, start.number
        if self._ranges is not None:
            values, steps = self._ranges
            self._ranges = values.join(start.range), steps
            reach = start.range.plus(steps.times(Range(0, max(trips - 1, 0))))
            guess = algebra.guess(start.number)
            self._current = algebra.unknown(self._value, self._axis, guess)
            algebra.assume_within(self._current, self._ranges[0].meet(reach))
        return self._current

    def confirm(self, algebra: Algebra, following: Polynomial) -> bool:
        """Whether the guess holds of what the next iteration gets. If not, it is changed."""
        if self._ranges is None and algebra.proves_equal(following, self._current):
            return True
        values = algebra.range(following).join(self._start.range)
        old, steps = self._ranges, algebra.range(following - self._current)
        if old is None:
            self._ranges = values, steps
            return False
        self._ranges = _widened(old[0], values), _widened(old[1], steps)
        if self._ranges == old and self._may_narrow and _ends(values) > _ends(old[0]):
            self._ranges, self._may_narrow = (values, old[1]), False
        return self._ranges == old


def _ends(range_: Range) -> int:
    """How many of the two are finite."""
    return (range_.low > -inf) + (range_.high < inf)


def _widened(guess: Range, found: Range) -> Range:
    low, high = guess
    return Range(low if low <= found.low else -inf, high if found.high <= high else inf)
