"""The passes on buffers that need more of a run than its models."""

from __future__ import annotations

from bufferize.analysis.callgraph import CallGraph
from bufferize.ir.errors import Message
from bufferize.ir.graph import Op
from bufferize.ops.control import Function
from bufferize.opt.environment import Environment


def deallocation(
    root: Op, environment: Environment, private_function_dynamic_ownership: bool, **_: object
) -> None:
    from bufferize.passes.deallocation import Convention, deallocate

    def convention(function: Op, graph: CallGraph) -> Convention:
        is_ours = not Function.is_public(function) and not Function.is_declaration(function)
        if private_function_dynamic_ownership and is_ours and function not in graph.address_taken:
            return Convention((), flags=range(len(Function.signature(function).results)))
        return Convention()

    if (like := environment.options.tensor_like) and like.free:
        text = "this pass frees only memrefs; for a tensor-like type, use `bufferize.run`"
        environment.messages.append(Message("warning", root.location, text))
    deallocate(root, environment.models, environment.new_state(), convention)


def out_params(root: Op, environment: Environment, **settings: bool) -> None:
    from bufferize.passes.buffers.out_params import results_to_out_params

    results_to_out_params(root, environment.models, environment.new_state(), **settings)
