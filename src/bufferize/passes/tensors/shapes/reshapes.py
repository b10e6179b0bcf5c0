"""A reshape to sizes in a tensor becomes a join and a split of dimensions.

It then needs no buffer for those sizes, and views and destinations can be followed through it.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import product
from math import prod

from bufferize.analysis.sizes.function import Sizes
from bufferize.ir.graph import Op, Value
from bufferize.ir.symbolic.polynomial import ONE, Polynomial
from bufferize.ir.types import joined_shape
from bufferize.ops.builders import TensorBuilder
from bufferize.passes.size_values import SizeValues


def as_regrouping(op: Op, sizes: Sizes, values: SizeValues) -> Value | None:
    source, result = op.operands[0], op.result
    if not (source.tensor.shape and result.tensor.shape):
        return None
    if source.tensor.encoding is not None or result.tensor.encoding is not None:
        return None
    wanted = sizes.shape(result)
    if not all(values.can_build(size, op) for size in wanted):
        return None
    with sizes.algebra.at(sizes.times[op]):
        old, new = (list(map(sizes.algebra.canonical, sizes.shape(x))) for x in (source, result))
    joins, splits = _groups(old, new)
    at, value = TensorBuilder.ahead_of(op), source
    if len(joins) < len(old):
        value = at.collapse(value, joins, joined_shape(source.shape, joins))
    if value.shape != (between := joined_shape(result.shape, splits)):
        value = at.value("tensor.cast", (value,), value.tensor._replace(shape=between))
    if len(splits) < len(new):
        pairs = zip(result.shape, wanted)
        extents = [at.index(values.build(size, op)) if n is None else n for n, size in pairs]
        value = at.expand(value, splits, result.shape, extents)
    return value


def _groups(
    old: Sequence[Polynomial], new: Sequence[Polynomial]
) -> tuple[list[range], list[range]]:
    """The finest rows of dimensions of the two shapes that have as many elements as each other."""
    joins: list[range] = []
    splits: list[range] = []
    first, start = 0, 0
    while first < len(old):
        for last, stop in product(range(first + 1, len(old) + 1), range(start + 1, len(new) + 1)):
            is_balanced = (last == len(old)) == (stop == len(new))
            if is_balanced and prod(old[first:last], start=ONE) == prod(new[start:stop], start=ONE):
                break
        else:  # The reshape itself says that the wholes are equal.
            return [range(len(old))], [range(len(new))]
        joins.append(range(first, last))
        splits.append(range(start, stop))
        first, start = last, stop
    return joins, splits
