"""Drops the results of private functions that are always one of their arguments."""

from __future__ import annotations

from bufferize.analysis.callgraph import CallGraph
from bufferize.ir.graph import Op
from bufferize.ops.control import Function
from bufferize.ops.memref import uncast
from bufferize.ops.registry import Models
from bufferize.ops.views import ViewBuilder
from bufferize.passes.buffers.interfaces import drop_results


def drop_equivalent_results(root: Op, models: Models) -> None:
    graph = CallGraph(root, models)
    for function in open_functions(root, graph):
        if not Function.is_public(function) and (equals := returned_arguments(function, models)):
            for call in graph.callers[function]:
                for position, argument in equals.items():
                    result, value = call.results[position], graph.arguments(call)[argument]
                    if result.type != value.type:
                        value = ViewBuilder.ahead_of(call).cast(value, result.memref)
                    result.replace_with(value)
            drop_results(function, graph.callers[function], equals, models)


def open_functions(root: Op, graph: CallGraph) -> list[Op]:
    """The functions right under the root that have a body, and no callers but direct ones."""
    return [
        function
        for function in graph.functions
        if function.parent_op is root
        and not Function.is_declaration(function)
        and function not in graph.address_taken
    ]


def returned_arguments(function: Op, models: Models) -> dict[int, int]:
    """For the position of each such result, that of its argument."""
    index = {arg: k for k, arg in enumerate(function.body.args)}
    columns = zip(*(end.operands for end in models.returns(function)))
    found = (
        {index.get(uncast(value, models.unrestricted)) for value in column} for column in columns
    )
    return {
        position: argument
        for position, (argument, *others) in enumerate(found)
        if argument is not None and not others
    }
