"""Edits to what a function takes and returns, and to its calls."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence

from bufferize.analysis.callgraph import CallGraph
from bufferize.ir.attributes import Attribute, Symbol
from bufferize.ir.builder import Builder
from bufferize.ir.graph import Op, Value
from bufferize.ir.types import FunctionType
from bufferize.ops.control import Function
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
        call.set_operands([*call.operands, *values])
        if given := call.attr("arg_attrs"):
            call.set_attr("arg_attrs", (*given, *({} for _ in values)))


def drop_results(function: Op, calls: Sequence[Op], dropped: Collection[int]) -> None:
    """From the signature, the returns and the calls, whose results must have lost their users."""
    inputs, results = Function.signature(function)
    kept = [k for k in range(len(results)) if k not in dropped]
    for end in Function.returns(function):
        end.set_operands([end.operands[k] for k in kept])
    for call in calls:
        call.set_results([call.results[k] for k in kept])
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
    constants: dict[Op | None, list[Op]] = {}
    for op in job.root.walk() if graph.address_taken else ():
        if op.name == "func.constant":
            constants.setdefault(job.state.symbols.lookup(op, op.attr("value").name), []).append(op)
    for function in entries:
        if graph.callers[function] or function in constants:
            symbol = _outline(function, job)
            for call in graph.callers[function]:
                call.set_attr("callee", symbol)
            for constant in constants.get(function, ()):
                constant.set_attr("value", symbol)
    return entries


def _outline(function: Op, job: Job) -> Symbol:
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
    call = inside.op("func.call", inside.block.args, results, {"callee": symbol})
    inside.op("func.return", call.results)
    return symbol
