"""The analysis of one function, from its facts to what the rewrite and its callers need."""

from __future__ import annotations

from collections.abc import Callable, Collection

from bufferize.analysis.in_flight import InFlight
from bufferize.analysis.inplace import Decider, accept, is_forced
from bufferize.analysis.memory import Memory
from bufferize.analysis.overlap import Overlaps
from bufferize.analysis.promises import Promises
from bufferize.analysis.ranges import propagate_reads
from bufferize.analysis.read_only import settle_read_only
from bufferize.analysis.records import (
    FOREVER,
    Access,
    AliasClass,
    LoopSlot,
    Node,
    Result,
    TensorSummary,
)
from bufferize.analysis.scan import Scan
from bufferize.ir.graph import Block, Op
from bufferize.ir.partition import Partition
from bufferize.ir.types import Tensor
from bufferize.ops.control import Function
from bufferize.ops.options import Options
from bufferize.ops.policy import UPSTREAM
from bufferize.ops.reasons import Cause, Reason, Site
from bufferize.ops.registry import Models

CopyRule = Callable[[Access], Reason | None]
"""Decides without looking for conflicts."""

_ON_REQUEST = Reason(Cause.REQUESTED, "the analysis is turned off")
_READ_LATE = Reason(Cause.CONFLICT, "it may be read after its memory has changed or gone")
_MAY_CHANGE = Reason(Cause.RESULT, "the result would be a view of memory that may change")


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
        self.memory = Memory(facts)
        if has_loads:
            self.memory.collect(overlaps)
        propagate_reads(facts)
        self.copied_at_definition = settle_read_only(facts)
        """Read-only values that are copied where they are defined, and why."""
        self.in_flight = InFlight(facts, overlaps)
        # Only the analysis can tell whether a promise holds, or a load or a slice of a shared
        # output needs a snapshot.
        if copy_rule is None or (copy_rule is copy_before_write and self._has_fixed_writes()):
            Decider(facts, self.memory, options).run()
        else:
            self._apply(copy_rule)
        self._storage: Partition[AliasClass] = Partition()
        """Joins the classes between which a loop exchanges buffers."""
        for inits, results in facts.exchanges:
            nodes = [init.node for init in inits if init.reason is None] + results
            for node in nodes[1:]:
                self._storage.join(nodes[0].aliases.root(), node.aliases.root())
        if facts.slots:
            self._separate_iterations()
        if self.memory.loads and self.in_flight.outlasted:
            self._snapshot_for_later_iterations()
        for entry, loaded in self.memory.mutable_views.items():
            self._snapshot_for_late_reads(entry.region, loaded)
            self._detach_results(entry.region, loaded)
        self._find_homes()
        self.promises = Promises(facts, self.copied_at_definition)

    def storage(self, node: Node) -> AliasClass:
        """Equal for any two values that may share a buffer."""
        root = node.aliases.root()
        return self._storage.find(root) if self.facts.exchanges else root

    def _has_fixed_writes(self) -> bool:
        if self.memory.loads and self.memory.writers:
            return True
        return any(
            access.use.must_be_in_place and access.writes and (access.targets or access.source)
            for access in self.facts.all_accesses()
        )

    def _apply(self, copy_rule: CopyRule) -> None:
        for access in (*self.facts.all_accesses(), *self.memory.loads.values()):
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

    def _snapshot_for_later_iterations(self) -> None:
        """A read that outlasts its iteration must not see what the next one writes to memory."""
        points = self.facts.points
        spans: dict[AliasClass, tuple[int, int]] = {}
        for node, loop in self.in_flight.outlasted:
            first, last = spans.get(self.storage(node), (FOREVER, 0))
            spans[self.storage(node)] = min(first, points.start[loop]), max(last, points.end[loop])
        for op, load in self.memory.loads.items():
            span = spans.get(self.storage(load.targets[0]))
            writers = [x.root() for x in (load.node.aliases, *self.memory.rivals[op])]
            if span and any(any(x.writes_within(*span)) for x in writers):
                load.reason = load.reason or _READ_LATE

    def _snapshot_for_late_reads(self, region: list[Block], loaded: list[Node]) -> None:
        """Neither work that outlasts the region, nor a memref that leaves it, sees these values."""
        end = self.facts.points.end[region[0].owner]
        late = {self.storage(read.node) for _, last, read, _ in self.in_flight.ranges if last > end}
        lent = set(map(self.storage, self.in_flight.unfinished))
        for node in loaded if late or lent else ():
            op, storage = node.value.op, self.storage(node)
            is_lent_out = storage in lent and (
                op in self.memory.stack_loads or self.in_flight.lends_to_callers
            )
            if op and (storage in late or is_lent_out):
                load = self.memory.loads[op]
                load.reason = load.reason or _READ_LATE

    def _detach_results(self, region: list[Block], loaded: list[Node]) -> None:
        """What leaves the region is no view of these values."""
        loads = self.memory.loads
        mutable_views = {
            self.storage(x) for x in loaded if x.value.op and not loads[x.value.op].reason
        }
        for end in (block.terminator for block in region if block.last):
            for access in () if end.successors or end.results else self.facts.accesses.get(end, ()):
                if self.storage(access.node) in mutable_views:
                    access.reason = _MAY_CHANGE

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

    def summary(self, changes_memory: bool) -> TensorSummary:
        """Only for a scope that is a function."""
        facts = self.facts
        args = {
            position: facts.nodes[arg]
            for position, arg in enumerate(facts.scope.body.args)
            if type(arg.type) is Tensor
        }
        reads, writes = [], []
        in_flight = set(map(self.storage, self.in_flight.unfinished))
        read_only = set(in_flight)
        arguments_in: dict[AliasClass, list[int]] = {}
        for node in facts.nodes.values():
            if node.read_only is node:
                read_only.add(self.storage(node))
        written = self._written(list(args.values()))
        for position, node in args.items():
            if node.is_read:
                reads.append(position)
            if node.value not in self.copied_at_definition:
                storage = self.storage(node)
                arguments_in.setdefault(storage, []).append(position)
                if node.read_only is None and storage in written:
                    writes.append(position)
        results = self._results(args, arguments_in, read_only)
        escapes = frozenset([k for storage in in_flight for k in arguments_in.get(storage, ())])
        promised = self.promises.made_to
        promises = tuple([(k, promised[node]) for k, node in args.items() if node in promised])
        return TensorSummary(
            frozenset(reads), frozenset(writes), results, changes_memory, escapes, promises
        )

    def _written(self, args: list[Node]) -> set[AliasClass]:
        """The storage in which an argument may be written, through any of its classes."""
        facts = self.facts
        if facts.exchanges or not facts.policy.precise_conflicts:
            nodes = facts.nodes.values() if facts.exchanges else args
            return {self.storage(node) for node in nodes if node.aliases.root().writes}
        classes = {node.aliases.root() for node in args}
        return {x for x in classes if not all(write.node.allocated for write in x.writes)}

    def _results(
        self,
        args: dict[int, Node],
        arguments_in: dict[AliasClass, list[int]],
        read_only: set[AliasClass],
    ) -> tuple[Result, ...]:
        scope = self.facts.scope
        position_of: dict[object, int] = {
            node: position
            for position, node in args.items()
            if node.value not in self.copied_at_definition
        }
        results: dict[int, Result] = {}
        for end in self.facts.models.returns(scope):
            first_in: dict[AliasClass, int] = {}
            for access in self.facts.accesses.get(end, ()):
                position, node, result = access.use.index, access.node, Result()
                if access.reason is None:
                    storage, equals = self.storage(node), position_of.get(node.home)
                    if equals is not None and not node.subset.same(args[equals].subset):
                        equals = None
                    result = Result(
                        frozenset(arguments_in.get(storage, ())),
                        frozenset({first_in.setdefault(storage, position)} - {position}),
                        storage in read_only,
                        equals,
                    )
                results[position] = join_results(results.get(position, result), result)
        count = len(Function.signature(scope).results)
        return tuple([results.get(position, Result()) for position in range(count)])


def _stays(slot: LoopSlot) -> bool:
    for _, _, access, given in slot.steps:
        if access.reason is not None or access.node.home is not given:
            return False
    return bool(slot.steps)


def join_results(one: Result, other: Result) -> Result:
    if one is other:
        return one
    return Result(
        one.aliases | other.aliases,
        one.siblings | other.siblings,
        one.read_only or other.read_only,
        one.equals if one.equals == other.equals else None,
    )
