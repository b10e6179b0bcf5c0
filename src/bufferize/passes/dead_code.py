"""Removes blocks that cannot run, and ops whose work nothing uses."""

from __future__ import annotations

from collections.abc import Callable, Iterable

from bufferize.analysis.buffers.program import Program
from bufferize.analysis.callgraph import CallGraph
from bufferize.ir import order
from bufferize.ir.graph import Op
from bufferize.ir.types import Tensor
from bufferize.ops.registry import Models


def remove_unreachable_blocks(ops: Iterable[Op]) -> None:
    """In the regions of these ops."""
    for owner in ops:
        for region in owner.regions:
            if len(region) > 1:
                live = set(order.reachable(region))
                for block in region:
                    for op in block.ops if block not in live else ():
                        op.erase()
                region[:] = [block for block in region if block in live]


def live_program(root: Op, models: Models) -> Program:
    """The functions under a root, less their dead blocks."""
    graph = CallGraph(root, models)
    owners = [*graph.ops, *(op for ops in graph.ops.values() for op in ops if op.regions)]
    if any(len(region) > 1 for op in owners for region in op.regions):
        remove_unreachable_blocks(owners)
        graph = CallGraph(root, models)
    return Program(graph, models)


def has_tensor_result(op: Op) -> bool:
    return any(type(result.type) is Tensor for result in op.results)


def remove_unused(ops: list[Op], models: Models, may_go: Callable[[Op], bool]) -> None:
    """Erase the pure ops with unused results among `ops`, and then what only they used."""
    pending = list(ops)
    while pending:
        op = pending.pop()
        if not op.results:
            continue
        for result in op.results:
            if result.uses:
                break
        else:
            if op.parent is not None and may_go(op) and models.is_pure(op):
                inner = [value for nested in op.walk() for value in nested.inputs()]
                pending += [value.op for value in (*op.inputs(), *inner) if value.op is not None]
                op.discard()
