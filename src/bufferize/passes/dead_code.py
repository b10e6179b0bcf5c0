"""Removes blocks that cannot run, and ops whose work nothing uses."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from itertools import chain
from operator import attrgetter

from bufferize.analysis.buffers.program import Program
from bufferize.analysis.callgraph import CallGraph
from bufferize.ir import order
from bufferize.ir.graph import Op
from bufferize.ir.types import Tensor
from bufferize.ops.registry import Models


def remove_unreachable_blocks(ops: Iterable[Op]) -> bool:
    """In the regions of these ops. Returns whether there were any."""
    found = False
    for region in chain.from_iterable(map(attrgetter("regions"), ops)):
        if len(region) > 1 and len(live := set(order.reachable(region))) < len(region):
            for block in region:
                for op in block.ops if block not in live else ():
                    op.erase()
            region[:], found = [block for block in region if block in live], True
    return found


def live_program(root: Op, models: Models) -> Program:
    """The functions under a root, less their dead blocks."""
    graph = CallGraph(root, models)
    if remove_unreachable_blocks(chain(graph.ops, *graph.ops.values())):
        graph = CallGraph(root, models)
    return Program(graph, models)


def has_tensor_result(op: Op) -> bool:
    return any(type(result.type) is Tensor for result in op.results)


def remove_unused(ops: Iterable[Op], models: Models, may_go: Callable[[Op], bool]) -> None:
    """Erase the pure ops with unused results among `ops`, and then what only they used."""
    pending = [op for op in ops if op.results and not op.results[0].uses]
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
