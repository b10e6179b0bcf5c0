"""Lets a value that is loaded from a global be updated in that global, if it is stored there next.

    %old = ml_program.global_load @cache
    %new = tensor.insert_slice %row into %old[...]
    ml_program.global_store @cache = %new

While nothing else can look at the global, its contents are the loaded value's to overwrite. Such a
load and its store get each other as notes. The analysis takes a snapshot after all if the old value
is still needed, or if the buffer is written behind the store.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable

from bufferize.analysis.callgraph import CallGraph
from bufferize.analysis.memory import writes_unseen
from bufferize.ir.graph import Block, Op
from bufferize.ops.control import Call, Function
from bufferize.ops.ml_program import Global, GlobalLoad, GlobalStore
from bufferize.ops.model import UNKNOWN_OP, touches_tensors
from bufferize.ops.registry import Models

_ANY = object()
"""Stands for the name of every global."""


def update_globals(root: Op, functions: Iterable[Op], models: Models) -> None:
    modules = {function.parent for function in functions}
    if any(isinstance(models.of(op), Global) for block in modules if block for op in block.ops):
        _Pairing(CallGraph(root, models), models).run()


class _Pairing:
    def __init__(self, graph: CallGraph, models: Models) -> None:
        self._graph = graph
        self._models = models
        self._quiet: set[Op] = set()
        """The functions that look at no global."""

    def run(self) -> None:
        for group in self._graph.bottom_up():
            seen = [self._scan_regions(function, may_pair=True) for function in group]
            if not any(seen) and not any(map(Function.is_declaration, group)):
                self._quiet.update(group)

    def _scan_regions(self, op: Op, may_pair: bool) -> set[Hashable]:
        """Returns the names of the globals that the regions may look at."""
        may_pair = may_pair and not self._models.of(op).region_kind(op).overlaps
        return {name for block in op.blocks() for name in self._scan(block, may_pair)}

    def _scan(self, block: Block, may_pair: bool) -> set[Hashable]:
        seen: set[Hashable] = set()
        unobserved: dict[Hashable, Op] = {}
        for op in block.ops:
            model, names = self._models.of(op), self._looks_at(op)
            if op.regions:
                names |= self._scan_regions(op, may_pair)
            if _ANY in names:
                unobserved.clear()
            for name in names:
                load = unobserved.pop(name, None)
                if load is not None and isinstance(model, GlobalStore):
                    load.note, op.note = op, load
                elif may_pair and isinstance(model, GlobalLoad):
                    unobserved[name] = op
            seen |= names
        return seen

    def _looks_at(self, op: Op) -> set[Hashable]:
        model = self._models.of(op)
        if isinstance(model, GlobalLoad):
            return {model.loads(op)}
        if isinstance(model, GlobalStore):
            return set(model.changes(op))
        if isinstance(model, Call):
            return set() if self._graph.callee.get(op) in self._quiet else {_ANY}
        may_run_code = model.starts(op) or model.awaits(op)
        is_opaque = (model is UNKNOWN_OP and touches_tensors(op)) or writes_unseen(op, model)
        return {_ANY} if may_run_code or is_opaque or isinstance(model.loads(op), str) else set()
