"""A quick test for whether a program has holders, which spares most programs their graph."""

from __future__ import annotations

from bufferize.analysis.buffers.aliases import is_tracked
from bufferize.analysis.callgraph import CallGraph
from bufferize.ir.graph import Op, Value
from bufferize.ir.types import MemRef, is_reference, may_be_handle
from bufferize.ops.arith import Scalar
from bufferize.ops.control import Call, Exit, Function, Routing
from bufferize.ops.memref import Allocation, BufferView, Copy, Load, Store
from bufferize.ops.registry import Models

_STAYS = BufferView.shifts
"""A kind of view that does not override it never has another base address."""


def has_holders(graph: CallGraph, models: Models) -> bool:
    """If not, only a buffer's aliases can reach it."""
    plain = (Routing, Exit, Call, Allocation, Load, Copy, Scalar)
    views = {x for x in graph.names if getattr(type(models.named(x)), "shifts", None) is _STAYS}
    suspects = graph.names - graph.names_of(plain) - views
    ops = [op for ops in graph.ops.values() for op in ops if op.name in suspects and not op.sealed]
    if any(_makes_holder(op, models) for op in ops if op.operands or op.regions):
        return True
    callees = ((x, graph.callee.get(x)) for calls in graph.calls.values() for x in calls)
    unseen = (x for x, callee in callees if callee is None or Function.is_declaration(callee))
    return any(_meets_holder([*graph.arguments(call), *call.results]) for call in unseen)


def _meets_holder(values: list[Value]) -> bool:
    """Whether a buffer is among them, and something that a callee could leave it in."""
    is_holder = any(holds_memrefs(value) or is_reference(value.type) for value in values)
    return is_holder and any(map(is_tracked, values))


def _makes_holder(op: Op, models: Models) -> bool:
    if not (op.regions or any(map(is_tracked, op.operands))):
        return makes_pointer(op)
    model = models.unrestricted(op)
    if isinstance(model, BufferView):
        return model.shifts(op)
    if isinstance(model, Store):
        return is_tracked(op.operands[0])
    if model.keeps(op):
        return not is_exit(op, models)
    return bool(model.starts(op)) or any(may_be_handle(x.type) for x in model.derives(op))


def makes_pointer(op: Op) -> bool:
    """From a number, which may then be an address that an external function has returned."""
    if len(op.operands) != 1 or len(op.results) != 1 or not is_reference(op.results[0].type):
        return False
    return not is_reference(op.operands[0].type)


def is_exit(op: Op, models: Models) -> bool:
    return op.next is None and isinstance(models.unrestricted(op.block.owner), Routing)


def holds_memrefs(value: Value) -> bool:
    return type(value.type) is MemRef and type(value.type.element) is MemRef
