"""Copies an op, with its scalar body, onto other operands."""

from __future__ import annotations

from collections.abc import Sequence

from bufferize.ir.builder import Builder, Extent
from bufferize.ir.graph import Block, Op, Value
from bufferize.ir.types import Type
from bufferize.ops import linalg_loops


def build_twin(
    op: Op,
    operands: list[Value],
    types: Sequence[Type],
    builder: Builder,
    shift: tuple[int, Extent] | None = None,
) -> Op:
    """`shift` names a loop of the op, and the index at which the twin's part of it starts."""
    twin = _twin(op, operands, types)
    if shift is not None and op.sealed is not None and op.sealed.indexed:
        op.source.open_body(twin)
        if not linalg_loops.shift_indices(twin.body, *shift):
            twin.erase()  # Later passes are quicker with a body that is sealed.
            twin = _twin(op, operands, types)
    elif shift is not None and op.regions:
        linalg_loops.shift_indices(twin.body, *shift)
    builder.block.insert(twin, builder.before)
    return twin


def _twin(op: Op, operands: list[Value], types: Sequence[Type]) -> Op:
    twin = Op(op.name, list(operands), op.source, op.origin, op.attrs)
    twin.inherits, twin.decoded = op.inherits, op.decoded
    twin.results = [Value(type_, twin) for type_ in types]
    if op.sealed is not None:
        op.sealed.is_shared = True
        twin.seal(op.sealed)
    elif op.regions:
        block = Block([arg.type for arg in op.body.args])
        values = dict(zip(op.body.args, block.args))
        for inner in op.body.ops:
            given = [values.get(value, value) for value in inner.operands]
            block.insert(_twin(inner, given, [result.type for result in inner.results]), None)
            values.update(zip(inner.results, block.terminator.results))
        twin.add_region([block])
    return twin
