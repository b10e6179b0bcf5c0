"""Integers that are known before the program runs: trip counts, sizes and offsets."""

from __future__ import annotations

from math import prod
from typing import NamedTuple

from bufferize.ir.attributes import DYNAMIC
from bufferize.ir.forms import Family
from bufferize.ir.graph import Op, Value
from bufferize.ir.types import Type, element_bytes, form_of, vector_shape

_DEEPEST_EXPRESSION = 12


def _range(start: int | None, stop: int | None, step: int | None) -> range | None:
    if start is None or stop is None or step is None or step <= 0:
        return None
    return range(start, stop, step)


def _count(indices: range | None) -> int | None:
    return None if indices is None else max(0, -((indices.start - indices.stop) // indices.step))


def scf_trips(loop: Op) -> int | None:
    bounds = [value.constant for value in loop.operands[:3]]
    if loop.attr("unsignedCmp") is not None and any((bound or 0) < 0 for bound in bounds):
        return None
    return _count(_range(*bounds))


def affine_trips(loop: Op) -> int | None:
    start, stop = loop.attr("lowerBoundMap").constant, loop.attr("upperBoundMap").constant
    return _count(_range(start, stop, loop.attr("step").value))


def axes(loop: Op) -> dict[Value, range] | None:
    """The values of each index of a parallel loop, if they are constants."""
    operands = (value.constant for value in loop.operands)
    if loop.name == "scf.forall":
        lists = map(loop.ints, ("staticLowerBound", "staticUpperBound", "staticStep"))
        bounds = [next(operands) if x == DYNAMIC else x for numbers in lists for x in numbers]
    elif loop.name == "scf.parallel":
        bounds = list(operands)[: 3 * len(loop.body.args)]
    else:
        return None
    rank, found = len(bounds) // 3, {}
    for axis, index in enumerate(loop.body.args[:rank]):
        if (indices := _range(*bounds[axis::rank])) is None:
            return None
        found[index] = indices
    return found


class Linear(NamedTuple):
    """`first`, plus a stride for each step that an index of a parallel loop has taken."""

    first: int
    strides: dict[Value, int]

    def times(self, factor: int) -> Linear:
        return Linear(self.first * factor, {k: x * factor for k, x in self.strides.items()})

    def plus(self, other: Linear) -> Linear:
        indices = {**self.strides, **other.strides}
        strides = {k: self.strides.get(k, 0) + other.strides.get(k, 0) for k in indices}
        return Linear(self.first + other.first, strides)

    def over(self, divisor: int) -> Linear | None:
        if divisor <= 0 or any(x < 0 or x % divisor for x in (self.first, *self.strides.values())):
            return None
        return Linear(self.first // divisor, {k: x // divisor for k, x in self.strides.items()})


def linear(value: Value, indices: dict[Value, range], depth: int = 0) -> Linear | None:
    if (constant := value.constant) is not None:
        return Linear(constant, {})
    if value in indices:
        return Linear(indices[value].start, {value: indices[value].step})
    op = value.op
    if op is None or len(op.operands) != 2 or depth > _DEEPEST_EXPRESSION:
        return None
    left, right = (linear(operand, indices, depth + 1) for operand in op.operands)
    if left is None or right is None:
        return None
    match op.name:
        case "arith.addi":
            return left.plus(right)
        case "arith.subi":
            return left.plus(right.times(-1))
        case "arith.muli" if not (left.strides and right.strides):
            return left.times(right.first) if left.strides else right.times(left.first)
        case "arith.divui" | "arith.divsi" if not right.strides:
            return left.over(right.first)
    return None


def view_bytes(view: Op) -> int | None:
    """The size of the result of a `memref.view`, if it is a constant."""
    dynamic = (value.constant for value in view.operands[2:])
    sizes = [next(dynamic) if size is None else size for size in view.result.shape]
    known = [x for x in (*sizes, element_bytes(view.result.memref.element)) if x is not None]
    return prod(known) if len(known) > len(sizes) else None


def natural_alignment(element: Type) -> int:
    """What a load or store of it assumes. A vector of several dimensions is an array of rows."""
    size = element_bytes(element) or 1
    if form_of(element).family is Family.COMPLEX:
        return max(size // 2, 1)
    return size // prod(rows or 1 for rows in (vector_shape(element) or ())[:-1]) or 1
