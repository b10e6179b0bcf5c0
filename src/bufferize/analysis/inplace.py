"""Decide which tensor operands can share a buffer with their results.

Values that may share a buffer form a class. Each read protects the program points between itself
and the op that produced the contents it expects.

    %b = tensor.insert %x into %a[%i]    // copies: %a is still needed
    %y = tensor.extract %a[%j]

No in-place write of a class does harm at a point protected by a read of that class. Whether a
pair conflicts does not depend on other decisions, so a merge compares only the pairs it creates.
The smaller class moves into the larger, and harmless pairs are looked at only up to a budget, so
n uses cost O(n log^2 n).
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

from bufferize.analysis.disjointness import Disjointness
from bufferize.analysis.exemptions import is_harmless
from bufferize.analysis.facts import Facts
from bufferize.analysis.memory import Memory
from bufferize.analysis.ranges import Ranges
from bufferize.analysis.records import FOREVER, Access, AliasClass, Entry, Range
from bufferize.analysis.time_index import TimeIndex
from bufferize.analysis.visiting import visiting_order
from bufferize.ir.graph import Op
from bufferize.limits import HARMLESS_PAIRS_PER_ENTRY, HARMLESS_PAIRS_PER_FUNCTION
from bufferize.ops.ml_program import GlobalLoad
from bufferize.ops.model import UNKNOWN_OP
from bufferize.ops.options import Options
from bufferize.ops.reasons import Cause, Reason, Site
from bufferize.tuning import PAIRS_BEFORE_INDEXING, SHORT_LIST

if TYPE_CHECKING:
    from bufferize.analysis.subset_index import SubsetIndex

Pairs = Iterator[tuple[Range, Access]]
Near = Callable[[Entry, AliasClass], Sequence[TimeIndex[Access]]]

_GAVE_UP = "assumed, since too many parts of the buffer are in use to compare them all"


class Decider:
    """Sets `reason` on every access that cannot work in place."""

    def __init__(self, facts: Facts, memory: Memory | None, options: Options) -> None:
        self.facts = facts
        self.memory = memory
        self.options = options
        self._refused: dict[tuple[AliasClass, AliasClass], Reason] = {}
        self._budget = HARMLESS_PAIRS_PER_FUNCTION
        self._near: Near = _all_of

    @cached_property
    def _disjointness(self) -> Disjointness:
        return Disjointness(self.facts.models, self.facts.subsets)

    def run(self) -> None:
        self._protect_reads()
        for access in visiting_order(self.facts, self.options):
            first = access.node.aliases.root()
            second = access.targets[0].aliases.root() if access.targets else first
            if not is_forced(access):
                access.reason = self._objection(access, first, second)
            if access.reason is None:
                accept(access, first, second)
        if self.memory is not None:
            self._decide_loads(self.memory)

    def _decide_loads(self, memory: Memory) -> None:
        for op, load in memory.loads.items():
            first, second = load.node.aliases.root(), load.targets[0].aliases.root()
            load.reason = self._written_too_late(op, second)
            for writer in (first, *(x for x in memory.rivals[op] if x.writes)):
                load.reason = load.reason or self._conflict(load, writer, second)
            if load.reason is None:
                accept(load, first, second)

    def _written_too_late(self, load: Op, loaded: AliasClass) -> Reason | None:
        """A global is ours to overwrite only from its load to the store that follows."""
        store = load.note if isinstance(self.facts.models.of(load), GlobalLoad) else None
        if store is None:
            return None
        start = self.facts.points.start
        for write in loaded.writes:
            # A write that holds the buffer for ever has passed it on, out of this class.
            is_passed_on = write.use.escapes or (write.span and write.span[1] == FOREVER)
            if is_passed_on or not start[load] < write.point <= start[store]:
                return Reason(Cause.READ_ONLY, "", Site.defining(load.result), write.site)
        return None

    def _protect_reads(self) -> None:
        facts, writers = self.facts, self.memory.writers if self.memory else ()
        # Upstream's annotations and the loads ask about writes that are no access of a tensor.
        ranges = Ranges(facts, only_contested=facts.policy.precise_conflicts and not writers)
        for op, accesses in facts.accesses.items():
            writes = 0
            for access in accesses:
                writes += access.writes
            for access in accesses:
                if access.reads:
                    aliases = access.node.aliases.root()
                    aliases.is_read = True
                    for entry in ranges.of(access, writes > access.writes or op in writers):
                        aliases.add_range(entry)
        if not facts.policy.precise_conflicts:
            for node in facts.nodes.values():
                maker = node.value.op or node.value.block.owner
                is_bridged = maker is not facts.scope and facts.models.of(maker) is UNKNOWN_OP
                if node.read_only is node and not is_bridged:
                    node.aliases.root().read_only = node

    def _objection(self, access: Access, first: AliasClass, second: AliasClass) -> Reason | None:
        if not (access.writes or first.writes or second.writes):
            return None
        reason = None
        if first.read_only or second.read_only or access.node.read_only:
            reason = self._read_only(access, first, second)
        if access.fence or first.fenced or second.fenced:
            write = access if access.writes else None
            reason = reason or self._shared_by_iterations(write, first, second)
        if reason is None and _may_overlap(access, first, second):
            return self._conflict(access, first, second)
        return reason

    def _read_only(self, access: Access, first: AliasClass, second: AliasClass) -> Reason | None:
        # Upstream blames whichever use would join a write to a read-only value, even a view.
        read_only = first.read_only or second.read_only
        if read_only is None and access.writes:
            read_only = access.node.read_only
            if (
                read_only is not None
                and not self.facts.policy.precise_conflicts
                and read_only.aliases.root().read_only
            ):
                return None
        if read_only is None:
            return None
        written = first if first.writes else second
        write = access if access.writes else next(written.writes_within(0, FOREVER))
        return Reason(Cause.READ_ONLY, "", Site.defining(read_only.value), write.site)

    def _shared_by_iterations(
        self, write: Access | None, first: AliasClass, second: AliasClass
    ) -> Reason | None:
        for fenced in (write, first.fenced, second.fenced):
            if fenced is None or not fenced.fence:
                continue
            oldest = min(first.oldest, second.oldest, key=lambda node: node.point)
            if oldest.point >= fenced.fence:
                continue
            is_exchange = not fenced.targets and fenced.op in self.facts.slots
            matters = self.facts.policy.distrusts_hints or first.is_read or second.is_read
            if is_exchange or (matters and self.options.check_parallel_regions):
                cause = Cause.CARRIED if is_exchange else Cause.PARALLEL
                return Reason(cause, "", Site.defining(oldest.value), fenced.site)
        return None

    def _conflict(self, access: Access, first: AliasClass, second: AliasClass) -> Reason | None:
        if self._refused and (first, second) in self._refused:
            return self._refused[first, second]
        precise = self.facts.policy.precise_conflicts
        # If the budget falls this far, the search starts again with the subset index.
        may_index = precise and self._near is _all_of
        index_at = self._budget - PAIRS_BEFORE_INDEXING if may_index else None
        self._budget += HARMLESS_PAIRS_PER_ENTRY * min(first.size, second.size)
        for protected, write in _new_pairs(access, first, second, self._near):
            is_harmful = not is_harmless(protected, write, precise)
            if is_harmful and precise:
                is_harmful = not self._disjointness.spares(protected, write)
            if not is_harmful and self._budget == index_at:
                self._near = self._subset_index().near
                return self._conflict(access, first, second)
            if not is_harmful and self._budget:
                self._budget -= 1
            else:
                _, _, read, _ = protected
                detail = "" if is_harmful else _GAVE_UP
                definition = Site.defining((read.node.definition or read.node).value)
                reason = Reason(Cause.CONFLICT, detail, definition, write.site, read.site)
                if write is not access and protected is not access.span:
                    self._refused[first, second] = reason
                return reason
        return None

    def _subset_index(self) -> SubsetIndex:
        from bufferize.analysis.subset_index import SubsetIndex

        accesses = list(self.facts.all_accesses())
        classes = dict.fromkeys(node.aliases.root() for node in self.facts.nodes.values())
        ranges = [protected for aliases in classes for protected in aliases.ranges]
        ranges += [access.span for access in accesses if access.span is not None]
        writes = (access for access in accesses if access.writes)
        return SubsetIndex(ranges, writes, self.facts.subsets.outlines())


def _may_overlap(access: Access, first: AliasClass, second: AliasClass) -> bool:
    """False for a step of a plain chain: all of one class is over before the other begins."""
    if access.span is None and not first.ranges and not second.ranges:
        return False
    until = access.point if access.span is None else access.span[1]
    return not first.until < access.point <= until < second.since


def _all_of(_: Entry, aliases: AliasClass) -> Sequence[TimeIndex[Access]]:
    return (aliases,)


def _new_pairs(access: Access, first: AliasClass, second: AliasClass, near: Near) -> Pairs:
    """The ranges and the writes within them that accepting `access` would bring into one class."""
    for aliases in (first,) if first is second else (first, second):
        if access.writes and aliases.ranges:
            yield from _around([access], aliases, near)
        if access.span is not None:
            yield from _within([access.span], aliases, near)
    for reader, writer in () if first is second else ((first, second), (second, first)):
        if len(reader.ranges) > 2 * len(writer.writes) + SHORT_LIST:
            yield from _around(writer.writes, reader, near)
        elif writer.writes:
            yield from _within(reader.ranges, writer, near)


def _around(writes: list[Access], reader: AliasClass, near: Near) -> Pairs:
    for write in writes:
        for index in near(write, reader):
            for protected in index.ranges_holding(write.point):
                yield protected, write


def _within(ranges: list[Range], writer: AliasClass, near: Near) -> Pairs:
    for protected in ranges:
        first, last, _, _ = protected
        if first <= writer.until and last >= writer.since:
            for index in near(protected, writer):
                for write in index.writes_within(first, last):
                    yield protected, write


def is_forced(access: Access) -> bool:
    """Whether an access has no way to work on a copy."""
    return access.use.must_be_in_place and not (access.writes and access.targets)


def accept(access: Access, first: AliasClass, second: AliasClass) -> None:
    """Let it work in place. The classes are those of its operand and of its results."""
    merged = first.merge(second)
    if access.writes:
        merged.add_write(access)
    if access.span is not None:
        merged.add_range(access.span)


def could_write(access: Access) -> bool:
    """Once all is decided: whether an op that only reads could also have written its operand."""
    if access.node.read_only or any(target.read_only for target in access.targets):
        return False
    holding = access.node.aliases.root().ranges_holding(access.point)
    return all(is_harmless(protected, access, precise=False) for protected in holding)
