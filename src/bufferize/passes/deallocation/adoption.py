"""Has the hook `allocate` make those buffers of the program that may meet one of its own.

One op frees whatever a value may be, so all that it may be must be of one kind.
"""

from __future__ import annotations

from bufferize.analysis.buffers.program import Buffers, Program
from bufferize.ir.graph import Op
from bufferize.ops.memref import HEAP, is_freed_alike, stated_alignment
from bufferize.ops.state import State


def adopt_allocations(program: Program, state: State) -> bool:
    """Only plain ones that the program leaves for us to free. Returns whether there were any."""
    adopted = [op for analysis in program.functions() for op in _may_meet_ours(analysis)]
    for op in adopted:
        if not is_freed_alike(HEAP, state.kind_of(op.result.memref, op)):
            at = state.ahead_of(op)
            at.alignment = max(at.alignment, stated_alignment(op))
            op.result.replace_with(at.allocate(op.result.memref, op.operands))
            op.erase()
    return bool(adopted)


def _may_meet_ours(analysis: Buffers) -> list[Op]:
    escapes = analysis.escapes
    returned = set(analysis.returned_bases())
    return [
        buffer.op
        for buffer, model in analysis.allocations.items()
        if model is HEAP and buffer.op and buffer.op.inherits
        if buffer.op.operands == model.sizes(buffer.op) and not escapes.is_unmanaged(buffer)
        if buffer in analysis.targets or buffer in returned or buffer in escapes.deferred
    ]
