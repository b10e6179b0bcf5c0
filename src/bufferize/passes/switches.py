"""Keeps a `cf.switch` readable: MLIR prints `default: ^next(%0#1 : i1)`, and then refuses that."""

from __future__ import annotations

from bufferize.analysis.callgraph import CallGraph
from bufferize.ir.builder import Builder
from bufferize.ir.graph import Block, Op
from bufferize.ops.cf import Switch, split_edge
from bufferize.ops.registry import Models


def reroute_defaults(graph: CallGraph, models: Models) -> None:
    """Where a default passes one of an op's several results, a block of its own does so."""
    names = graph.names_of(Switch)
    for op in [op for ops in graph.ops.values() for op in ops if op.name in names] if names else ():
        model = models.unrestricted(op)
        if op.parent is not None and isinstance(model, Switch):
            _reroute(op, model)


def _reroute(op: Op, model: Switch) -> None:
    default, *cases = [passed for passed, _ in model.flows(op)]
    if any(value.op is not None and len(value.op.results) > 1 for value in default):
        split_edge(op, 0, Builder(Block(), None, op), default)
        model.set_arguments(op, 1, [[], *cases])
