"""Tensors that are views of memory which other ops can change: globals, and the user's memrefs.

Such a load is treated as a view of a stand-in value, and each op that may change that memory as a
write to the stand-in. If they conflict, the load takes a snapshot.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable

from bufferize.analysis.classes import AliasClass
from bufferize.analysis.facts import Facts
from bufferize.analysis.records import Access, Node, Summary
from bufferize.ir.attributes import UNIT
from bufferize.ir.graph import Op, Value
from bufferize.ir.slices import Place
from bufferize.ops.control import Call
from bufferize.ops.memref import Allocation
from bufferize.ops.model import Use
from bufferize.ops.registry import Models

_OUTSIDE = object()
"""Memref arguments and memref globals, any of which may overlap."""
_ANYWHERE = object()
_ALL_GLOBALS, _ALL = object(), object()
"""No load is from these. They hold the writes that may go to any global, or to any memory."""


def _origin(models: Models, buffer: Hashable) -> Hashable:
    return models.viewed(buffer) if isinstance(buffer, Value) else buffer


class Memory:
    def __init__(self, facts: Facts, summary_of: Callable[[Op], Summary | None]) -> None:
        self.facts = facts
        self.loads: dict[Op, Access] = {}
        self.rivals: dict[Op, list[AliasClass]] = {}
        """For a load, the writes to its memory that are not in the class of its stand-in."""
        self.writers: set[Op] = set()
        self.fleeting: list[Node] = []
        """Loaded values whose memory a caller may change after the function returns."""
        self._summary_of = summary_of
        self._stand_ins: dict[Hashable, Node] = {}

    def collect(self) -> None:
        facts = self.facts
        for op in facts.accesses:
            loaded = facts.models.of(op).loads(op)
            if loaded is not None:
                self._add_load(op, loaded)
        for block in facts.points.spans:
            for op in block.ops:
                self._add_writes(op)

    def _region(self, buffer: Hashable) -> Hashable:
        origin = _origin(self.facts.models, buffer)
        if not isinstance(origin, Value):
            return origin
        if origin.op is None:
            return _OUTSIDE if origin.block is self.facts.scope.body else _ANYWHERE
        if isinstance(self.facts.models.of(origin.op), Allocation):
            return origin
        return _ANYWHERE if origin.op.operands or origin.op.regions else _OUTSIDE

    def _add_load(self, op: Op, loaded: Hashable) -> None:
        node = self.facts.nodes[op.result]
        node.external = True
        region = self._region(loaded)
        if op.attr("restrict") == UNIT:
            if not self.facts.sharp:
                return
            region = _origin(self.facts.models, loaded)
        elif not isinstance(region, Value):
            self.fleeting.append(node)
        access = self.loads[op] = self._access(op, self._stand_in(region, node), False)
        access.targets, access.reads = [node], True
        shared = (_ALL, _ALL_GLOBALS) if isinstance(region, str) else (_ALL,)
        self.rivals[op] = [self._stand_in(key, node).aliases for key in shared]

    def _stand_in(self, region: Hashable, loaded: Node) -> Node:
        if region not in self._stand_ins:
            node = Node(loaded.value, loaded.point, Place(region, 0), None)
            self._stand_ins[region], node.aliases = node, AliasClass(node)
        return self._stand_ins[region]

    def _add_writes(self, op: Op) -> None:
        models = self.facts.models
        model, changed = models.of(op), list(models.of(op).changes(op))
        regions = {self._region(x) for x in changed} | {_origin(models, x) for x in changed}
        if isinstance(model, Call):
            summary = self._summary_of(op)
            if summary is not None and not summary.changes_memory:
                return
            regions |= {_OUTSIDE, _ALL_GLOBALS}
        if not regions:
            return
        self.writers.add(op)
        for region in (_ALL,) if _ANYWHERE in regions else {*regions, _ANYWHERE}:
            if region in self._stand_ins and op not in self.loads:
                stand_in = self._stand_ins[region]
                write = self._access(op, stand_in, True)
                self._note_write_back(write, changed)
                stand_in.aliases.add_write(write)

    def _note_write_back(self, write: Access, changed: list[Hashable]) -> None:
        """Storing a tensor to the memory that it is already in changes nothing."""
        accesses = self.facts.accesses.get(write.op, ())
        if len(accesses) == len(changed) == 1 and accesses[0].use.lockstep:
            source = accesses[0].node
            root = source.place.key
            load = root.op if isinstance(root, Value) else None
            if load is not None and self.facts.models.of(load).loads(load) == changed[0]:
                write.source, write.inserted = source, source.place

    def _access(self, op: Op, stand_in: Node, writes: bool) -> Access:
        use = Use.implicit(op, stand_in.value, writes)
        return Access(use, stand_in, self.facts.points.start[op], 0)
