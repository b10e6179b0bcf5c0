"""Tensors that are views of memory which other ops can change: globals, and the user's memrefs.

Such a load is treated as a view of a stand-in value, and each op that may change that memory as a
write to the stand-in. If they conflict, the load takes a snapshot.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterable
from functools import cached_property
from typing import TYPE_CHECKING

from bufferize.analysis.facts import Facts
from bufferize.analysis.records import Access, AliasClass, Node
from bufferize.ir.attributes import UNIT
from bufferize.ir.graph import Block, Op, Value
from bufferize.ir.slices import Subset
from bufferize.ir.types import MemRef, is_reference
from bufferize.ops.control import Call, FunctionAddress, Routing
from bufferize.ops.model import UNKNOWN_OP, OpModel
from bufferize.ops.use import Use

if TYPE_CHECKING:
    from bufferize.analysis.overlap import Group, Overlap
    from bufferize.analysis.overlaps import Overlaps

# Beside the groups of memrefs and the names of globals, these are abstract locations.
_OUTSIDE = object()
"""Memref arguments and memref globals, any of which may overlap."""
_EXPOSED = object()
"""All that a wild memref may be."""
_WILD, _ALL_GLOBALS = object(), object()
"""No load is from these. They hold the writes that may go to anything exposed, or any global."""


def runs_unseen(op: Op, model: OpModel) -> bool:
    """Whether an op that is no call may run a function: by its name, or through a pointer."""
    if model.is_pure(op) or isinstance(model, FunctionAddress):
        return False
    takes_pointers = model is UNKNOWN_OP and any(is_reference(x.type) for x in op.operands)
    return takes_pointers or bool(model.references(op))


def writes_unseen(op: Op, model: OpModel) -> bool:
    """Whether an op that is no call may write memory for which it is given no memref."""
    if runs_unseen(op, model):
        return True
    if model.is_pure(op) or isinstance(model, Routing):
        return False
    if type(model).changes is OpModel.changes and not (model.starts(op) or model.awaits(op)):
        return any(is_reference(x.type) for x in op.operands)
    return any(isinstance(x, Value) and type(x.type) is not MemRef for x in model.changes(op))


class Memory:
    def __init__(self, facts: Facts, overlaps: Overlaps) -> None:
        self.facts = facts
        self.loads: dict[Op, Access] = {}
        self.rivals: dict[Op, list[AliasClass]] = {}
        """For a load, the writes to its memory that are not in the class of its stand-in."""
        self.writers: set[Op] = set()
        self.stack_loads: set[Op] = set()
        self.mutable_views: dict[Block, list[Node]] = defaultdict(list)
        """For the entry of a region, the loaded values whose memory may change or end after it."""
        self._stand_ins: dict[Hashable, Node] = {}
        self._overlap: Overlap | None = None
        self._collect(overlaps)

    def _collect(self, overlaps: Overlaps) -> None:
        facts, sources = self.facts, {}
        for op in facts.accesses:
            source = facts.models.of(op).loads(op)
            if source is not None:
                facts.nodes[op.result].external = True
                if facts.policy.distrusts_hints or op.attr("restrict") != UNIT:
                    sources[op] = source
        groups: dict[Op, Group] = {}
        if buffers := {op: x for op, x in sources.items() if isinstance(x, Value)}:
            self._overlap = overlaps.of(facts.scope)
            groups = {op: self._overlap.group(buffer) for op, buffer in buffers.items()}
        # Tensors that may be one memory need one stand-in, since they may be written themselves.
        has_wild_load = any(group.is_wild for group in groups.values())
        is_called = bool(overlaps.graph.callers.get(facts.scope))
        for op, source in sources.items():
            if op in groups:
                self._load_memref(op, groups[op], has_wild_load, is_called)
            else:
                self._add_load(op, source, _ALL_GLOBALS, facts.scope.body)
        for op in facts.points.start if sources else ():
            if op is not facts.scope:
                self._add_writes(op)

    def _load_memref(self, op: Op, group: Group, has_wild_load: bool, is_called: bool) -> None:
        """`restrict` on an argument is taken to say that no other way leads to its memory."""
        is_restricted = op.attr("restrict") == UNIT
        is_outside = group.has_global or (group.has_argument and not is_restricted)
        is_exposed = is_outside or group.is_exposed or group.is_wild
        location = _OUTSIDE if is_outside else group
        if group.is_wild or (is_exposed and has_wild_load):
            location = _EXPOSED
        lasts_for = self._stack_frame(op, group)
        if lasts_for is not None:
            self.stack_loads.add(op)
        others_reach_it = is_exposed or group.has_argument
        if is_called and group.is_passed_on and self._overlap is not None:
            others_reach_it |= group in self._overlap.leaving
        if lasts_for is None and others_reach_it and (is_called or not is_restricted):
            lasts_for = self.facts.scope.body
        self._add_load(op, location, _WILD if is_exposed else None, lasts_for)

    def _stack_frame(self, op: Op, group: Group) -> Block | None:
        """The entry of the first region around the load whose end frees memory of the group."""
        if not group.stack_frames:
            return None
        while op.block.region[0] not in group.stack_frames and op.parent_op is not self.facts.scope:
            op = op.block.owner
        return op.block.region[0]

    def _add_load(
        self, op: Op, location: Hashable, rival: Hashable, lasts_for: Block | None
    ) -> None:
        node = self.facts.nodes[op.result]
        if lasts_for is not None:
            self.mutable_views[lasts_for].append(node)
        access = self.loads[op] = self._access(op, self._stand_in(location, node), False)
        access.targets, access.reads = [node], True
        self.rivals[op] = [] if rival is None else [self._stand_in(rival, node).aliases]

    def _stand_in(self, location: Hashable, loaded: Node) -> Node:
        if location not in self._stand_ins:
            subset = Subset(location, 0)
            self._stand_ins[location] = Node(loaded.value, loaded.block, loaded.point, subset, None)
        return self._stand_ins[location]

    def _add_writes(self, op: Op) -> None:
        model, locations = self.facts.models.of(op), self._written_by([op])
        if self._overlap is not None and op in self._overlap.finished_at:
            locations |= self._written_by(_with_nested(self._overlap.finished_at[op]))
        if self._written_late and (model.awaits(op) or isinstance(model, Call)):
            locations |= self._written_late
        if locations:
            self.writers.add(op)
        for location in locations if op not in self.loads else ():
            if stand_in := self._stand_ins.get(location):
                write = self._access(op, stand_in, True)
                self._note_write_back(write, list(model.changes(op)))
                stand_in.aliases.add_write(write)

    @cached_property
    def _written_late(self) -> set[Hashable]:
        unfinished = () if self._overlap is None else self._overlap.unfinished
        return self._written_by(_with_nested(unfinished)) & self._stand_ins.keys()

    def _written_by(self, ops: Iterable[Op]) -> set[Hashable]:
        locations: set[Hashable] = set()
        for op in ops:
            model = self.facts.models.of(op)
            if isinstance(model, Call):
                summary = self.facts.summary_of(op)
                if summary is not None and not summary.changes_memory:
                    continue
                locations |= {_WILD, _ALL_GLOBALS}
            elif runs_unseen(op, model):
                locations |= {_WILD, _ALL_GLOBALS}
            elif self._overlap is not None and writes_unseen(op, model):
                locations.add(_WILD)
            for changed in model.changes(op):
                locations.update(self._locations_of(changed))
        return locations

    def _locations_of(self, changed: Hashable) -> list[Hashable]:
        if not isinstance(changed, Value):
            return [changed]
        if self._overlap is None or type(changed.type) is not MemRef:
            return []
        group = self._overlap.group(changed)
        is_outside = group.has_argument or group.has_global
        reached = {
            _OUTSIDE: is_outside,
            _EXPOSED: is_outside or group.is_exposed,
            _WILD: group.is_wild,
        }
        return [group, *(location for location, is_reached in reached.items() if is_reached)]

    def _note_write_back(self, write: Access, changed: list[Hashable]) -> None:
        """Storing a tensor to the memory that it is already in changes nothing."""
        accesses = self.facts.accesses.get(write.op, ())
        if len(accesses) == len(changed) == 1 and accesses[0].use.elementwise:
            source = accesses[0].node
            root = source.subset.key
            load = root.op if isinstance(root, Value) else None
            if load is not None and self.facts.models.of(load).loads(load) == changed[0]:
                write.source, write.inserted = source, source.subset

    def _access(self, op: Op, stand_in: Node, writes: bool) -> Access:
        use = Use.implicit(op, stand_in.value, writes)
        return Access(use, stand_in, self.facts.points.start[op], 0)


def _with_nested(ops: Iterable[Op]) -> list[Op]:
    return [inner for op in ops for inner in (op, *op.walk())]
