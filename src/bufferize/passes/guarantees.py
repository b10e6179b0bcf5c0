"""Checks what a user demands of a function: that it copies nothing, or allocates nothing."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from bufferize.analysis.callgraph import CallGraph
from bufferize.ir.errors import BufferizeError, Message
from bufferize.ir.graph import Op
from bufferize.ir.types import MemRef, Tensor
from bufferize.ops.control import Call, Function
from bufferize.ops.memref import Allocation, Reallocation
from bufferize.ops.reasons import Reason
from bufferize.ops.registry import Models
from bufferize.passes.job import Job

NO_COPIES = "bufferize.no_copies"
NO_ALLOCATIONS = "bufferize.no_allocations"

_REMEDY = (
    "compute the value into an argument, or pass --arena; for a result, --out-params is enough"
)


class BrokenGuarantee(BufferizeError):
    """A function copies or allocates, although it demands not to."""


def enforce(job: Job) -> None:
    """Raise if a function with one of the attributes, or one that it may call, breaks it."""
    graph = job.graph
    for demand, breaks in ((NO_COPIES, _copies), (NO_ALLOCATIONS, _allocates)):
        demanding = [x for x in graph.functions if x.attr(demand) not in (None, False)]
        if demanding:  # Deallocation has added clones and lists since it made its graph.
            graph = CallGraph(job.root, job.models)
        cleared: set[Op] = set()
        for function in demanding:
            if found := _find(function, graph, cleared, partial(breaks, graph, job.models)):
                text, notes = _refusal(function, demand, found, job.models)
                raise BrokenGuarantee(text, found[0].location, notes, found[0].origin)


def _copies(graph: CallGraph, models: Models, op: Op) -> bool:
    return type(op.note) is Reason


def _allocates(graph: CallGraph, models: Models, op: Op) -> bool:
    model = models.unrestricted(op)
    if isinstance(model, Call):
        callee = graph.callee.get(op)
        is_external = Function.is_declaration(callee) if callee else model.callee(op) is not None
        return is_external and any(isinstance(x.type, (MemRef, Tensor)) for x in op.results)
    return isinstance(model, Reallocation) or (isinstance(model, Allocation) and model.on_heap)


def _find(
    function: Op, graph: CallGraph, cleared: set[Op], breaks: Callable[[Op], bool]
) -> list[Op]:
    """An op that breaks the demand, then the calls that lead to it, innermost first."""
    entered_by: dict[Op, tuple[Op, Op]] = {}
    pending, has_indirect_call = [function], False
    cleared.add(function)
    for scope in pending:
        if culprit := next(filter(breaks, graph.ops[scope]), None):
            path = [culprit]
            while scope is not function:
                call, scope = entered_by[scope]
                path.append(call)
            return path
        for call in graph.calls[scope]:
            callees = [graph.callee[call]] if call in graph.callee else []
            if graph.callee_name(call) is None and not has_indirect_call:
                callees = [x for x in graph.functions if x in graph.address_taken]
                has_indirect_call = True
            for callee in callees:
                if callee not in cleared:
                    cleared.add(callee)
                    entered_by[callee] = call, scope
                    pending.append(callee)
    return []


def _refusal(
    function: Op, demand: str, path: list[Op], models: Models
) -> tuple[str, list[Message]]:
    from bufferize.analysis.explanations import describe

    culprit, *calls = path
    name = function.attr("sym_name")
    notes = [Message("note", call.location, "reached through this call") for call in calls]
    notes.append(Message("note", function.location, f"@{name} is marked `{demand}` here"))
    if demand == NO_COPIES:
        why, more = describe(culprit.note)
        return f"@{name} must not copy, but does so here because {why}", notes + more
    if isinstance(models.unrestricted(culprit), Call):
        text = f"@{name} must not allocate, but this external function returns a new buffer"
        return f"{text}; have it fill an argument instead", notes
    text = f"@{name} must not allocate, but makes a {culprit.result.type} here"
    users = [user for user, position in culprit.result.uses if position == 1]
    if copy := next((user for user in users if type(user.note) is Reason), None):
        why, more = describe(copy.note)
        return f"{text}, for a copy, because {why}", notes + more
    return text, [*notes, Message("note", None, f"to avoid that, {_REMEDY}")]
