"""Edits to what a function takes and returns, and to its calls."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence

from bufferize.analysis.callgraph import CallGraph
from bufferize.ir.attributes import Symbol
from bufferize.ir.builder import Builder
from bufferize.ir.graph import Op, Value
from bufferize.ir.types import Attribute, FunctionType
from bufferize.ops import segments
from bufferize.ops.control import Call, Function, FunctionAddress
from bufferize.ops.registry import Models
from bufferize.passes.job import Job


def add_arguments(function: Op, added: Sequence[tuple[Value, dict[str, Attribute]]]) -> None:
    """Append values that have no owner yet, each with its attributes."""
    if added:
        inputs, results = Function.signature(function)
        annotations = Function.annotations(function, "arg_attrs", len(inputs))
        inputs += tuple([function.body.add_arg(value).type for value, _ in added])
        Function.annotate(function, "arg_attrs", annotations + [attrs for _, attrs in added])
        function.set_attr("function_type", FunctionType(inputs, results))


def pass_arguments(call: Op, values: Sequence[Value]) -> None:
    if values:
        segments.append_operands(call, values)
        if given := call.attr("arg_attrs"):
            call.set_attr("arg_attrs", (*given, *({} for _ in values)))


def drop_arguments(function: Op, graph: CallGraph, dropped: Collection[int]) -> None:
    """From the signature and the calls. They must have no users."""
    if not dropped:
        return
    (inputs, results), body = Function.signature(function), function.body
    kept = [k for k in range(len(inputs)) if k not in dropped]
    body.drop_args({body.args[k] for k in dropped})
    for call in graph.callers[function]:
        segments.drop_operands(call, {graph.leading(call) + k for k in dropped})
    for op in (function, *graph.callers[function]):
        annotations = Function.annotations(op, "arg_attrs", len(inputs))
        Function.annotate(op, "arg_attrs", [annotations[k] for k in kept])
    function.set_attr("function_type", FunctionType(tuple([inputs[k] for k in kept]), results))


def drop_results(
    function: Op, calls: Sequence[Op], dropped: Collection[int], models: Models
) -> None:
    """From the signature, the returns and the calls, whose results must have lost their users."""
    inputs, results = Function.signature(function)
    kept = [k for k in range(len(results)) if k not in dropped]
    for end in models.returns(function):
        segments.drop_operands(end, dropped)
    for call in calls:
        segments.drop_results(call, dropped)
    for op in (function, *calls):
        annotations = Function.annotations(op, "res_attrs", len(results))
        Function.annotate(op, "res_attrs", [annotations[k] for k in kept])
    function.set_attr("function_type", FunctionType(inputs, tuple([results[k] for k in kept])))


def entry_points(job: Job, is_wanted: Callable[[Op], bool]) -> list[Op]:
    """The wanted public functions, made so that nothing in the program refers to them.

    One that is called or has its address taken hands its body to a private function.
    """
    graph = CallGraph(job.root, job.models)
    public = (x for x in graph.functions if Function.is_public(x) and is_wanted(x))
    entries = [function for function in public if not Function.is_declaration(function)]
    for function in entries:
        if users := [*graph.callers[function], *graph.addresses.get(function, ())]:
            symbol = _outline(function, graph, job)
            for op in users:
                model = job.models.unrestricted(op)
                assert isinstance(model, (Call, FunctionAddress))
                op.set_attr(model.attribute, symbol)
    return entries


def _calling_op(function: Op, graph: CallGraph, models: Models) -> tuple[str, str]:
    """The name of an op that can call the function, and of its attribute for the callee."""
    model = models.unrestricted(function)
    if isinstance(model, Function) and model.call:
        call = models.named(model.call)
        return model.call, call.attribute if isinstance(call, Call) else "callee"
    for op in graph.callers[function]:
        if not graph.leading(op):
            return op.name, graph.call_model(op).attribute
    raise function.error(
        f"@{function.attr('sym_name')} is public and is called too, so it needs a wrapper; name an"
        " op that can call it, as in Function(call='dialect.call')"
    )


def _outline(function: Op, graph: CallGraph, job: Job) -> Symbol:
    call_name, attribute = _calling_op(function, graph, job.models)
    exits = job.models.returns(function)
    table = job.state.symbols.around(function)
    if table is None:
        raise function.error("this function calls itself; bufferize the module around it")
    naming = {"sym_name": f"{function.attr('sym_name')}_body", "sym_visibility": "private"}
    inner = Op(function.name, [], function.source, function.origin, {**function.attrs, **naming})
    inner.inherits = function.inherits
    inner.add_region(function.regions[0])
    job.tensor_results[inner] = list(job.tensor_results.get(function, ()))
    symbol, (inputs, results) = Symbol(table.insert(inner)), Function.signature(function)
    function.regions, function.handle = (), None
    inside = Builder.ahead_of(function).region(function, inputs)
    call = inside.op(call_name, inside.block.args, results, {attribute: symbol})
    end = inside.op(exits[0].name if exits else "func.return", call.results)
    for op, samples in ((call, graph.callers[function]), (end, exits)):
        if sample := next((x for x in samples if x.name == op.name), None):
            segments.count_like(op, sample)
    return symbol
