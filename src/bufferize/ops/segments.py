"""Changes how many operands or results an op has, and keeps the sizes of their segments right."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Collection, Sequence
from itertools import accumulate

from bufferize.ir.attributes import segments
from bufferize.ir.graph import Op, Value

OPERANDS, RESULTS = "operandSegmentSizes", "resultSegmentSizes"


def drop_operands(op: Op, positions: Collection[int]) -> None:
    if _sizes(op, OPERANDS):
        _shrink(op, OPERANDS, positions)
    op.set_operands(without(op.operands, positions))


def drop_results(op: Op, positions: Collection[int]) -> None:
    if _sizes(op, RESULTS):
        _shrink(op, RESULTS, positions)
    op.set_results(without(op.results, positions))


def without(values: list[Value], positions: Collection[int]) -> list[Value]:
    if len(positions) == len(values):
        return []
    return [value for position, value in enumerate(values) if position not in positions]


def replace_operands(op: Op, first: int, values: Sequence[Value]) -> None:
    """Those from `first` on, which are one segment, or the end of one."""
    if sizes := list(_sizes(op, OPERANDS)):
        segment = min(bisect_right(list(accumulate(sizes)), first), len(sizes) - 1)
        sizes[segment:] = [
            first - sum(sizes[:segment]) + len(values),
            *(0 for _ in sizes[segment + 1 :]),
        ]
        op.set_attr(OPERANDS, segments(*sizes))
    op.set_operands([*op.operands[:first], *values])


def append_operands(op: Op, values: Sequence[Value]) -> None:
    """To the last segment."""
    replace_operands(op, len(op.operands), values)


def append_results(op: Op, values: Sequence[Value]) -> None:
    """To the last segment."""
    if sizes := _sizes(op, RESULTS):
        op.set_attr(RESULTS, segments(*sizes[:-1], sizes[-1] + len(values)))
    op.set_results([*op.results, *values])


def insert_segment(op: Op, position: int, values: Sequence[Value]) -> None:
    """The new operands fill an empty segment there, or join the one that they split."""
    if sizes := list(_sizes(op, OPERANDS)):
        starts = [0, *accumulate(sizes)]
        segment = bisect_left(starts, position)
        if starts[segment : segment + 1] != [position]:
            sizes[segment - 1] += len(values)
        else:
            is_empty = sizes[segment : segment + 1] == [0]
            sizes[segment : segment + is_empty] = [len(values)]
        op.set_attr(OPERANDS, segments(*sizes))
    op.set_operands([*op.operands[:position], *values, *op.operands[position:]])


def count_like(op: Op, sample: Op) -> None:
    """Give a new op the segments of a sample, with all its operands and results in the last."""
    for attribute, values in ((OPERANDS, op.operands), (RESULTS, op.results)):
        if sizes := sample.ints(attribute):
            op.set_attr(attribute, segments(*[0] * len(sizes[1:]), len(values)))


def _sizes(op: Op, attribute: str) -> tuple[int, ...]:
    """Few kinds of op have any, and asking the host takes time."""
    kind, unsegmented = (op.name, attribute), op.source.unsegmented
    if kind in unsegmented and attribute not in op.attrs:
        return ()
    sizes = op.ints(attribute)
    if not sizes and op.inherits:
        unsegmented.add(kind)
    return sizes


def _shrink(op: Op, attribute: str, positions: Collection[int]) -> None:
    sizes = list(op.ints(attribute))
    ends = list(accumulate(sizes))
    for position in positions:
        sizes[min(bisect_right(ends, position), len(sizes) - 1)] -= 1
    op.set_attr(attribute, segments(*sizes))
