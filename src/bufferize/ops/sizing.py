"""What a model is given to say how the integers and the sizes of its op follow from others.

An integer is a polynomial that equals its signed value. Arithmetic on 64 bits is taken not to
overflow, unless a bound or a huge factor says that it may. On fewer bits, that has to be proved.
"""

from __future__ import annotations

from collections.abc import Sequence
from math import inf, prod

from bufferize.ir.affine import AffineMap, Expression, Operator
from bufferize.ir.builder import Extent
from bufferize.ir.graph import Value
from bufferize.ir.layouts import Groups, kept_dims
from bufferize.ir.slices import Slice, statics
from bufferize.ir.symbolic.algebra import FALSE, TRUE, Algebra, Condition
from bufferize.ir.symbolic.polynomial import ONE, ZERO, Polynomial
from bufferize.ir.types import MemRef, Tensor, Type, form_of, is_dynamic, is_integer
from bufferize.limits import MAX_DEGREE, MAX_TERMS

_HUGE_FACTOR = 1 << 32


def is_ranked(type_: Type) -> bool:
    return isinstance(type_, (Tensor, MemRef)) and type_.shape is not None


class Sizing:
    """Of one run of one function. What no model has told is an unknown."""

    def __init__(self, algebra: Algebra) -> None:
        self.algebra = algebra
        self.numbers: dict[Value, Polynomial] = {}
        self.shapes: dict[Value, Sequence[Polynomial]] = {}
        self.steps: dict[Value, Polynomial] = {}
        """Of the induction variables."""
        self.conditions: dict[Value, Condition] = {}
        self.contents: dict[Value, dict[int, Polynomial]] = {}
        """Known elements of rows of integers, such as the shape that a reshape takes."""

    # What is known.

    def number(self, extent: Extent) -> Polynomial:
        if isinstance(extent, int):
            return Polynomial.of(extent)
        if extent not in self.numbers:
            constant = extent.constant
            is_known = constant is not None and is_integer(extent.type)
            number = Polynomial.of(constant or 0) if is_known else self.algebra.unknown(extent)
            self.numbers[extent] = number
        return self.numbers[extent]

    def shape(self, value: Value) -> Sequence[Polynomial]:
        """Of a ranked tensor or memref."""
        if value not in self.shapes:
            self.shapes[value] = self._completed(value, [None] * len(value.shape))
        return self.shapes[value]

    def condition(self, value: Value) -> Condition:
        if (constant := value.constant) is not None:
            return TRUE if constant else FALSE
        return self.conditions.get(value, Condition())

    def extreme(
        self, map_: AffineMap, inputs: Sequence[Value], is_largest: bool
    ) -> Polynomial | None:
        """The largest or the smallest result of the map."""
        found = [self._affine(result, inputs, map_.dims) for result in map_.expressions]
        results = [result for result in found if result is not None]
        if not results or len(results) < len(found):
            return None
        return (self.algebra.maximum if is_largest else self.algebra.minimum)(results)

    def _affine(
        self, expression: Expression, inputs: Sequence[Value], dims: int
    ) -> Polynomial | None:
        operator, algebra = expression.operator, self.algebra
        if operator is Operator.CONSTANT:
            return Polynomial.of(expression.number)
        if not expression.operands:
            return self.number(inputs[expression.number + dims * (operator is Operator.SYMBOL)])
        found = [self._affine(operand, inputs, dims) for operand in expression.operands]
        sides = [side for side in found if side is not None]
        if len(sides) < len(found):
            return None
        if operator is Operator.ADD:
            return sum(sides, ZERO)
        left, right = sides
        if operator is Operator.MUL:
            return left * right
        if operator is Operator.CEIL_DIV:
            left += right - 1
        quotient = algebra.quotient(left, right) if algebra.proves(right) else None
        return quotient and (left - right * quotient if operator is Operator.MOD else quotient)

    # What an op computes.

    def set_number(self, value: Value, number: Polynomial | None) -> None:
        if number is not None and is_integer(value.type) and self._is_exact(number, value.type):
            self.numbers[value] = self.algebra.canonical(number)

    def _is_exact(self, number: Polynomial, type_: Type) -> bool:
        """Whether it is the value in that type too, and is small enough to keep."""
        bits = form_of(type_).bits
        if bits < 64 or number.constant is not None:
            low, high = self.algebra.range(number)
        elif any(abs(factor) >= _HUGE_FACTOR for factor in number.terms.values()):
            return False
        else:
            low, high = (0 if abs(end) == inf else end for end in self.algebra.interval(number))
        return -(1 << bits - 1) <= low and high < 1 << bits - 1 and _is_small(number)

    def set_shape(self, value: Value, sizes: Sequence[Polynomial | None]) -> None:
        if is_dynamic(value.type) and len(sizes) == len(value.shape):
            self.shapes[value] = self._completed(value, sizes)

    def _completed(self, value: Value, sizes: Sequence[Polynomial | None]) -> list[Polynomial]:
        found = []
        for axis, (static, size) in enumerate(zip(value.shape, sizes)):
            if static is not None:
                size = Polynomial.of(static)
            elif size is None or not _is_small(size):
                size = self.algebra.unknown(value, axis)
            else:
                self.require(size)
            found.append(size)
        return found

    def set_dynamic_sizes(self, value: Value, sizes: Sequence[Value]) -> None:
        """Given one for each `?`."""
        if sizes and is_ranked(value.type) and len(sizes) == value.shape.count(None):
            given = map(self.number, sizes)
            self.set_shape(value, [next(given) if x is None else None for x in value.shape])

    def set_like(self, value: Value, other: Value) -> None:
        if is_dynamic(value.type) and is_ranked(other.type):
            if value.shape == other.shape:
                self.shapes[value] = self.shape(other)
            else:
                self.set_shape(value, self.shape(other))

    def set_selected(self, value: Value, condition: Value, one: Value, other: Value) -> None:
        if is_ranked(value.type):
            pairs, holds = zip(self.shape(one), self.shape(other)), self.condition(condition)
            self.set_shape(value, [self.algebra.select(holds, *pair) for pair in pairs])

    def set_slice(self, value: Value, whole: Value, part: Slice) -> None:
        sizes = list(map(self.number, part.sizes))
        for size, step, extent in zip(sizes, part.strides, self.shape(whole)):
            if size.constant is None and self.number(step).constant:
                self.require(extent - size)
        self.set_shape(value, [sizes[dim] for dim in kept_dims(statics(part.sizes), value.shape)])

    def set_joined(self, value: Value, source: Value, groups: Groups) -> None:
        sizes = self.shape(source)
        self.set_shape(value, [prod((sizes[dim] for dim in x), start=ONE) for x in groups])

    def set_split(
        self, value: Value, source: Value, groups: Groups, sizes: Sequence[Extent]
    ) -> None:
        self.set_shape(value, list(map(self.number, sizes)))
        for group, whole in zip(groups, self.shape(source)):
            self.require_equal(prod((self.shape(value)[dim] for dim in group), start=ONE), whole)

    def set_reshaped(self, value: Value, source: Value, sizes: Value) -> None:
        """`sizes` is a tensor or a buffer that holds them."""
        if is_ranked(value.type):
            known = self.contents.get(sizes, {})
            self.set_shape(value, [known.get(axis) for axis in range(len(value.shape))])
            if is_ranked(source.type):
                self.require_equal(self.elements(value), self.elements(source))

    def elements(self, value: Value) -> Polynomial:
        return prod(self.shape(value), start=ONE)

    def set_dimension(self, number: Value, shaped: Value, axis: Value) -> None:
        if is_ranked(shaped.type) and axis.constant in range(len(shaped.shape)):
            self.set_number(number, self.shape(shaped)[axis.constant or 0])

    def set_element(self, number: Value, row: Value, indices: Sequence[Value]) -> None:
        if row in self.contents and len(indices) == 1 and indices[0].constant is not None:
            self.set_number(number, self.contents[row].get(indices[0].constant))

    def set_counter(
        self, value: Value, start: Polynomial, end: Polynomial, step: Polynomial
    ) -> None:
        """It rises from `start`, and stays below `end`."""
        span, stride, last = (end - start).constant, step.constant, end - 1
        if span is not None and stride:
            last -= (span - 1) % stride
        if stride is None or stride > 0:
            self.numbers[value] = self.algebra.counter(value, start, last)
            self.steps[value] = step

    # What holds behind an op, since it would fail or have no meaning otherwise.

    def require(self, natural: Polynomial) -> None:
        self.algebra.assume(natural)

    def require_equal(self, one: Polynomial, other: Polynomial) -> None:
        if one != other:
            self.algebra.assume_equal(one, other)

    def require_condition(self, condition: Value, outcome: bool = True) -> None:
        holds = self.condition(condition)
        self.algebra.assume_true(holds if outcome else holds.negated())


def _is_small(number: Polynomial) -> bool:
    return len(number.terms) <= MAX_TERMS and all(len(x) <= MAX_DEGREE for x in number.terms)
