"""Which of its memref arguments a function may write."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from bufferize.analysis.buffers.program import Buffers, Program
from bufferize.ir.graph import Op, Value
from bufferize.ops.control import Call, Exit, Routing
from bufferize.ops.memref import BufferView, Store


def written_arguments(program: Program) -> dict[Op, set[int]]:
    """Their positions, for each function. One that gets out of sight counts as written."""
    found: dict[Op, set[int]] = {}
    for buffers in program.functions():
        at_risk = [value for op in buffers.ops for value in _at_risk(op, buffers, program, found)]
        origins = buffers.origins(buffers.bases(at_risk) + buffers.yielded)
        entry = buffers.function.body
        found[buffers.function] = {base.position for base in origins if base.owner is entry}
    return found


def _at_risk(
    op: Op, buffers: Buffers, program: Program, known: Mapping[Op, set[int]]
) -> Sequence[Value]:
    model = buffers.models.unrestricted(op)
    if isinstance(model, BufferView | Routing | Exit):
        return ()
    if isinstance(model, Call):
        callee, passed = program.graph.callee.get(op), op.operands[model.leading :]
        return [passed[k] for k in known[callee]] if callee and callee in known else passed
    if isinstance(model, Store) or model.derives(op):
        return op.operands
    return [value for value in model.changes(op) if isinstance(value, Value)]
