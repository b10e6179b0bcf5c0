"""The analysis of one function, from its facts to what the rewrite needs."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping

from bufferize.analysis.in_flight import InFlight
from bufferize.analysis.inplace import Decider, accept, is_forced
from bufferize.analysis.memory import Memory
from bufferize.analysis.overlaps import Overlaps
from bufferize.analysis.promises import Promises
from bufferize.analysis.ranges import propagate_reads
from bufferize.analysis.read_only import settle_read_only
from bufferize.analysis.records import (
    Access,
    AliasClass,
    LoopSlot,
    Node,
    TensorSummary,
)
from bufferize.analysis.scan import Scan
from bufferize.analysis.snapshots import Snapshots
from bufferize.ir.graph import Op
from bufferize.ir.partition import Partition
from bufferize.ops.options import Options
from bufferize.ops.policy import UPSTREAM
from bufferize.ops.reasons import Cause, Reason, Site
from bufferize.ops.registry import Models

CopyRule = Callable[[Access], Reason | None]
"""Decides without looking for conflicts."""

_ON_REQUEST = Reason(Cause.REQUESTED, "the analysis is turned off")
_NOTHING: Mapping[Op, Access] = {}


def copy_before_write(access: Access) -> Reason | None:
    return _ON_REQUEST if access.writes and not access.use.must_be_in_place else None


class Decisions:
    def __init__(
        self,
        scope: Op,
        models: Models,
        options: Options,
        summary_of: Callable[[Op], TensorSummary | None],
        *,
        read_only_args: Collection[int],
        has_loads: bool,
        overlaps: Overlaps,
        copy_rule: CopyRule | None = None,
    ) -> None:
        policy = UPSTREAM if copy_rule else options.policy  # A rule has no use for precision.
        self.facts = facts = Scan(scope, models, summary_of, policy).run()
        self.models = facts.model
        self.copies_all = copy_rule not in (None, copy_before_write)
        """Whether a new buffer starts as a copy even where the models see no need."""
        for position in read_only_args:
            node = facts.nodes[scope.body.args[position]]
            node.read_only = node
        self.memory = memory = Memory(facts, overlaps) if has_loads else None
        self.loads = memory.loads if memory else _NOTHING
        """For each tensor that may be a view of the program's memory, the use that loads it."""
        propagate_reads(facts)
        self.copied_at_definition = settle_read_only(facts)
        """Read-only values that are copied where they are defined, and why."""
        self.in_flight = InFlight(facts, overlaps) if facts.launched or facts.lent else None
        # Only the analysis can tell whether a promise holds, or a load or a slice of a shared
        # output needs a snapshot.
        if copy_rule is None or (copy_rule is copy_before_write and self._has_fixed_writes(memory)):
            Decider(facts, memory, options).run()
        else:
            self._apply(copy_rule)
        self._exchanged = self._join_exchanged() if facts.exchanges else None
        if facts.slots:
            self._separate_iterations()
        if memory is not None:
            Snapshots(memory, self.in_flight, self.storage).take()
        self._find_homes()
        self.promises = Promises(facts, self.copied_at_definition) if facts.promises else None

    def storage(self, node: Node) -> AliasClass:
        """Equal for any two values that may share a buffer."""
        root = node.aliases.root()
        return root if self._exchanged is None else self._exchanged.find(root)

    def _join_exchanged(self) -> Partition[AliasClass]:
        """Joins the classes between which a loop exchanges buffers."""
        partition: Partition[AliasClass] = Partition()
        for inits, results in self.facts.exchanges:
            nodes = [init.node for init in inits if init.reason is None] + results
            for node in nodes[1:]:
                partition.join(nodes[0].aliases.root(), node.aliases.root())
        return partition

    def _has_fixed_writes(self, memory: Memory | None) -> bool:
        if memory and memory.loads and memory.writers:
            return True
        return any(
            access.use.must_be_in_place and access.writes and (access.targets or access.source)
            for access in self.facts.all_accesses()
        )

    def _apply(self, copy_rule: CopyRule) -> None:
        for access in (*self.facts.all_accesses(), *self.loads.values()):
            if not (access.writes and is_forced(access)):
                access.reason = copy_rule(access)
            if access.reason is None:
                first = access.node.aliases.root()
                accept(access, first, access.targets[0].aliases.root() if access.targets else first)

    def _separate_iterations(self) -> None:
        """Hand an iteration only buffers that are the loop's alone, and each only once."""
        nodes = self.facts.nodes.values()
        external = {self.storage(node): node for node in nodes if node.external}
        oldest: dict[AliasClass, Node] = {}
        for node in nodes if self.facts.exchanges else ():
            storage = self.storage(node)
            if node.point < oldest.get(storage, storage.oldest).point:
                oldest[storage] = node
        for op, edges in self.facts.edges.items():
            for edge in edges:
                taken: dict[AliasClass, Node] = {}
                for access in self.facts.accesses.get(edge.terminator, ()):
                    if access.targets or access.reason:
                        continue
                    storage = self.storage(access.node)
                    first = oldest.get(storage, storage.oldest)
                    outer = first if first.point < self.facts.points.start[op] else None
                    rival = outer or external.get(storage) or taken.get(storage)
                    if rival is None:
                        taken[storage] = access.node
                    else:
                        definition = Site.defining(rival.value)
                        access.reason = Reason(Cause.CARRIED, "", definition, access.site)

    def _find_homes(self) -> None:
        """Find the values that are certainly in one buffer, and the loop slots that stay in one."""
        for node in self.facts.nodes.values():
            if node.slot is not None:
                node.slot.stable = _stays(node.slot)
            if node.follows and (node.slot is None or node.slot.stable):
                inputs = node.inputs if node.slot is None else [node.slot.init]
                home = inputs[0].node.home
                for access in inputs:
                    if access.reason is not None or access.node.home is not home:
                        break
                else:
                    node.home = home
        for slots in self.facts.slots.values():
            for slot in slots:
                slot.stable = slot.stable or _stays(slot)


def _stays(slot: LoopSlot) -> bool:
    for _, _, access, given in slot.steps:
        if access.reason is not None or access.node.home is not given:
            return False
    return bool(slot.steps)
