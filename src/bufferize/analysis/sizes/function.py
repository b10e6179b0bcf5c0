"""Questions about the sizes in one function. The answers hold until an op is moved up."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod
from typing import NamedTuple

from bufferize.analysis.sizes.walk import Walk, measures
from bufferize.ir.graph import Block, Op, Value
from bufferize.ir.symbolic.algebra import Algebra
from bufferize.ir.symbolic.polynomial import Polynomial
from bufferize.ops.control import Function
from bufferize.ops.registry import Models
from bufferize.ops.sizing import is_ranked
from bufferize.tuning import ASSUMED_SIZE


class Largest(NamedTuple):
    """Upper bounds of a ranked tensor or memref. Each is an integer, or infinite."""

    shape: tuple[float, ...]
    elements: float
    """It may be less than the product of the shape."""

    def join(self, other: Largest) -> Largest:
        return Largest(tuple(map(max, self.shape, other.shape)), max(self.elements, other.elements))


class Sizes(Walk):
    """A value that is made after the walk is looked at in hindsight."""

    def __init__(self, function: Op, models: Models, algebra: Algebra) -> None:
        super().__init__(function, models, algebra)
        self._likely: dict[tuple[Polynomial, ...], int] = {}
        """Equal shapes weigh the same, wherever they are."""

    @staticmethod
    def of(function: Op, models: Models) -> Sizes:
        """For any call that keeps to the function's stated bounds."""
        sizes = Sizes(function, models, Algebra())
        sizes.take_arguments()
        sizes.run()
        return sizes

    def take_arguments(self) -> None:
        stated = Function.max_shapes(self.function)
        for arg in self.function.body.args:
            for _, axis in measures(arg):
                limit = stated[arg][axis or 0] if arg in stated else None
                number = self.algebra.unknown(arg, axis, ASSUMED_SIZE if limit is None else limit)
                self.set((arg, axis), number)
                if limit is not None:
                    self.algebra.assume(-number + limit)

    def time_of(self, place: Op | Block) -> int:
        """For a new place, the start of the function, when only the stated bounds are known."""
        return self.times.get(place, self.times[self.function.body])

    def largest(self, value: Value) -> Largest:
        """By what is known where it is defined."""
        algebra, sizes = self.algebra, self.shape(value)
        with algebra.at(self.time_of(value.owner)):
            pairs = zip(value.shape, sizes)
            shape = tuple([max(algebra.largest(x), 0) if n is None else n for n, x in pairs])
            elements = 0 if 0 in shape else prod(shape)
            if value.shape.count(None) > 1:
                elements = min(elements, max(algebra.largest(self.elements(value)), 0))
        return Largest(shape, elements)

    def likely_elements(self, value: Value) -> int:
        """With the arguments at their stated bounds, and a guess for what has none."""
        shape = tuple(self.shape(value))
        if shape not in self._likely:
            guess = prod(max(self.algebra.guess(size), 1) for size in shape)
            self._likely[shape] = int(min(guess, self.largest(value).elements))
        return self._likely[shape]

    def are_equal(self, one: Sequence[Polynomial], other: Sequence[Polynomial], at: Op) -> bool:
        """Whether two lists of sizes are, once the op has run."""
        with self.algebra.at(self.time_of(at)):
            return len(one) == len(other) and all(map(self.algebra.proves_equal, one, other))

    def have_one_shape(self, one: Value, other: Value, at: Op) -> bool:
        is_known = is_ranked(one.type) and is_ranked(other.type)
        return is_known and self.are_equal(self.shape(one), self.shape(other), at)
