"""Removes blocks that cannot run, and ops whose work nothing uses."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from itertools import chain, filterfalse
from operator import attrgetter

from bufferize.analysis.buffers.program import Program
from bufferize.analysis.callgraph import CallGraph
from bufferize.ir import order
from bufferize.ir.graph import Block, Op
from bufferize.ir.types import Tensor
from bufferize.ops.registry import Models


def unreachable_blocks(ops: Iterable[Op]) -> list[Block]:
    """In the regions of these ops."""
    found = []
    for region in chain.from_iterable(map(attrgetter("regions"), ops)):
        if len(region) > 1:
            live = set(order.reachable(region))
            found += [block for block in region if block not in live]
    return found


def remove_blocks(blocks: list[Block]) -> None:
    dead = set(blocks)
    for region in {id(block.region): block.region for block in blocks}.values():
        region[:] = [block for block in region if block not in dead]
    for op in [op for block in blocks for op in block.ops]:
        op.erase()


def remove_with_callees(blocks: list[Block], root: Op, models: Models) -> None:
    """Also the private functions that only they call, which would look like entry points now."""
    before = CallGraph(root, models)
    entries = [*before.modules, *filterfalse(before.is_internal, before.functions)]
    called = list(order.post_order(entries, before.callees))
    remove_blocks(blocks)
    after = CallGraph(root, models)
    kept = set(order.post_order(filter(after.calls.__contains__, entries), after.callees))
    for function in called:
        if function not in kept and function in after.callers:
            function.erase()


def live_program(root: Op, models: Models) -> Program:
    """The functions under a root, less their dead blocks."""
    graph = CallGraph(root, models)
    if dead := unreachable_blocks(chain(graph.ops, *graph.ops.values())):
        remove_blocks(dead)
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
