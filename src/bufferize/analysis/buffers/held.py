"""How long the holders of each buffer keep it in use.

A held buffer lives to the last use of its holders, if they all lie where it can be named. Else its
free is *deferred*: to an op of a block further out, to the callers, or to the last task to end.
"""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable, Iterable
from functools import cached_property
from typing import NamedTuple

from bufferize.analysis.buffers.aliases import Aliases, is_tracked
from bufferize.analysis.buffers.escapes import Deferral, Escapes
from bufferize.analysis.buffers.holders import Holders, Work
from bufferize.analysis.buffers.last_users import LastUsers
from bufferize.analysis.buffers.ports import Ports
from bufferize.analysis.buffers.summaries import BufferSummary
from bufferize.analysis.buffers.work import Completion
from bufferize.ir import order
from bufferize.ir.graph import Block, Op, Value
from bufferize.ir.numbering import Numbering

_CALLERS = -1
"""The number of the block above the function's entry."""


class _Extent(NamedTuple):
    """Of some holders: their first and last block in the dominator tree, and their last point."""

    first_block: int
    last_block: int
    last_point: int

    def joined(self, other: _Extent) -> _Extent:
        return _Extent(
            min(self.first_block, other.first_block),
            max(self.last_block, other.last_block),
            max(self.last_point, other.last_point),
        )


class HeldEscapes(Escapes):
    """The escapes of a function in a program that has holders.

    is_internal: the function's callers can free what it leaves in use.
    recurses: whether a call may lead back to the function.
    """

    def __init__(self, aliases: Aliases, is_internal: bool, recurses: Callable[[Op], bool]) -> None:
        super().__init__(aliases)
        self.aliases = aliases
        self.homes: dict[Value, Block] = {}
        """For a base that its holders outlive, the nearest block that they do not leave."""
        self._is_internal, self._recurses = is_internal, recurses
        self._numbering = Numbering(aliases.function)
        self._ops_of: dict[Block, list[Op]] = {}
        self._given_up: set[Value] = set()
        """The bases that are lost only for want of a place to free them."""
        self.holders = holders = Holders(aliases)
        self.completion = Completion(holders, self._numbering)
        self._ports = Ports(holders, self.completion)
        holders.finish()
        self._edges = {x: holders.kept_alive(x) for x in (*holders.holds, *aliases.sources)}
        self.shifted.update(holders.shifted)
        self.temporaries.update({call: node for node, call in holders.temporaries.items()})
        # To free a buffer that was found in memory is to free any that was stored there.
        found = [x for x in self._freed if x.op and x not in aliases.allocations]
        self._lost_nodes = holders.held_by(found + holders.lost)
        managed = self.lost.union(holders.held_by(found))
        self.hidden = [x for x in self._lost_nodes if x not in managed and self._needs_free(x)]
        self.lost.update(self._lost_nodes)
        self._pin()
        outgoing = [node for nodes in self._ports.outgoing.values() for node in nodes]
        self._leaving = holders.held_by(outgoing)
        last_users = LastUsers(holders, self.completion, outgoing, is_internal)
        self._counted, self.counted_tokens = last_users.buffers, last_users.tokens
        self._place(self._extents(self._edges, holders.guesses))
        if self.stranded and holders.weak:
            self._place_without_doubtful_holders()

    def homeless(self) -> set[Value]:
        """The buffers that are held beyond the function, and that no caller frees."""
        counted = (self._counted & self.deferred.keys()).intersection(self._leaving)
        return {*self.stranded, *filter(self._needs_free, counted)}

    def holding(self, works: list[Work], bases: Iterable[Value] | None = None) -> list[Work]:
        """Those that hold any of the bases, which by default are all that need a free."""
        if not works:
            return []
        bases = filter(self._needs_free, self._above) if bases is None else bases
        found = set(order.post_order(bases, lambda node: self._above.get(node, ())))
        return [work for work in works if work.node in found]

    @cached_property
    def _above(self) -> dict[Value, list[Value]]:
        """For each node, those that keep it alive."""
        return order.reverse(self._edges)

    def forgotten_on_buffers(self) -> list[Work]:
        """The forgotten tasks that use any buffer, be it one of a caller."""
        return self.holding(self.completion.forgotten, filter(is_tracked, self._leaving))

    def doubtful_work(self) -> list[Work]:
        """That which holds a buffer that needs a free, and which no caller is to wait for."""
        leaving = set(self._leaving)
        return self.holding([x for x in self.completion.doubtful if x.node not in leaving])

    def sole_holders(self) -> dict[Value, list[Work]]:
        """The homeless allocations that outlive their block only in work that it starts."""
        if not (homeless := self.homeless()):
            return {}
        holders, found = self.holders, dict[Value, list[Work]]()
        works = {work.node: work for work in holders.work}
        for node, work in works.items():
            for base in holders.holds.get(node, ()):
                found.setdefault(base, []).append(work)
        others = {x for node, held in self._edges.items() if node not in works for x in held}
        return {
            base: holding
            for base, holding in found.items()
            if base in homeless and base in self.aliases.allocations and base not in others
            if all(work.op.block is base.block for work in holding)
        }

    def summarise(self) -> BufferSummary:
        held = self._ports.summarise(self._lost_nodes, self._is_left, self._left_by_tasks())
        # A function that cannot leave frees to its callers still gives them what it returns.
        given_away = self._ports.holding_results(self.stranded) if self.stranded else set()
        return held._replace(freed=super().summarise().freed, holds=held.holds | given_away)

    def _left_by_tasks(self) -> set[Value]:
        """The buffers that a task puts on a list of the callers, and all their aliases.

        A task may hold only an alias of such a buffer, but needs the list for as long as it runs.
        """
        left = [x for x, deferral in self.deferred.items() if deferral.tasks and self._is_left(x)]
        return set(order.post_order(left, self.aliases.neighbours))

    def _is_left(self, node: Value) -> bool:
        """Whether its free is left to the callers."""
        deferral = self.deferred.get(node)
        return deferral is not None and deferral.home is None and self._needs_free(node)

    def _needs_free(self, node: Value) -> bool:
        return node in self.holders.temporaries or (
            is_tracked(node) and self.aliases.may_be_new(node) and node not in self.aliases.frees
        )

    def _pin(self) -> None:
        seen = order.post_order(self.holders.pinned, self.holders.kept_alive)
        aliases = order.post_order(seen, lambda base: self.aliases.targets.get(base, ()))
        self.pinned.update(filter(is_tracked, aliases))

    def _place_without_doubtful_holders(self) -> None:
        """That a number or plain memory could hold an address is no reason to give a buffer up."""
        doubtful = self.holders.weak - self.holders.likely
        edges = {x: [] if x in doubtful else held for x, held in self._edges.items()}
        extents = self._extents(edges, self.holders.likely)
        bases = order.post_order(list(self.stranded), self.aliases.neighbours)
        for base in bases:
            if base in self._given_up:
                self.lost.remove(base)
            self.stranded.pop(base, None)
            self.deferred.pop(base, None)
            self.homes.pop(base, None)
            self.outlasting.discard(base)
        self.pinned.update(filter(is_tracked, bases))
        self._place({base: extents[base] for base in bases if base in extents})

    def _extents(
        self, edges: dict[Value, list[Value]], guesses: set[Value]
    ) -> dict[Value, _Extent]:
        """For each base that is held, how far its holders reach.

        For callers in sight, what is held by the `guesses` that outlive the function does so too.
        """
        holders, tree, end = self.holders, self.aliases.tree, self._numbering.end
        placed = [node for node in edges if node.block in tree.number]
        homes = {node: tree.number[self._home(node)] for node in placed}
        points = dict.fromkeys(placed, 0)
        for op in self.aliases.ops:
            for node in filter(points.__contains__, holders.nodes(op.inputs())):
                points[node] = max(points[node], end[op])
        points.update({node: end[wait] for node, wait in self.completion.waits.items()})
        for node in filter(points.__contains__, (*holders.pinned, *holders.lasting)):
            points[node] = self._numbering.spans[self._last_block(node.block)][1]
        first, last = order.lowest(homes, edges), order.highest(homes, edges)
        latest = order.highest(points, edges)
        extents: dict[Value, _Extent] = {}
        for holder, held in holders.holds.items():
            for base in held if holder in first and edges[holder] else ():
                if is_tracked(base) or base in holders.temporaries:
                    extent = _Extent(first[holder], last[holder], latest[holder])
                    extents[base] = extent.joined(extents.get(base, extent))
        guessed = holders.guessed_in(filter(guesses.__contains__, self._leaving))
        for base in self._leaving + (guessed if self._is_internal else []):
            if is_tracked(base) or base in holders.temporaries:
                extents[base] = _Extent(_CALLERS, 0, 0)
        extents |= dict.fromkeys(self._counted & extents.keys(), _Extent(_CALLERS, 0, 0))
        for node in holders.temporaries:
            number = tree.number[node.block]
            extents.setdefault(node, _Extent(number, number, 0))
        return extents

    def _last_block(self, block: Block) -> Block:
        return block if len(block.region) == 1 else order.by_cycles(block.region)[-1]

    def _home(self, node: Value) -> Block:
        """An argument of a block is in use before the block is."""
        return node.block if node.op else self.aliases.tree.parent.get(node.block, node.block)

    def _place(self, extents: dict[Value, _Extent]) -> None:
        pending = list(extents)
        while pending:
            base = pending.pop()
            if not self._encloses(base, extents[base]):
                for alias in self.aliases.sharing_its_fate(base):
                    extent = extents[base].joined(extents.get(alias, extents[base]))
                    if extent != extents.get(alias):
                        extents[alias] = extent
                        pending.append(alias)
        for base, extent in extents.items():
            if base in self.lost or self._is_given(base):
                continue
            if base in self.holders.temporaries or not self._encloses(base, extent):
                self._defer(base, extent)
            elif (op := self._last_op(base, extent, base.block)) is None:
                self.pinned.add(base)
            else:
                self.held_until[base] = op

    def _is_given(self, base: Value) -> bool:
        return (
            base.owner is self.aliases.function.body or base.block not in self.aliases.tree.number
        )

    def _encloses(self, base: Value, extent: _Extent) -> bool:
        return self._is_given(base) or self._dominates(base.block, extent)

    def _dominates(self, block: Block, extent: _Extent) -> bool:
        tree = self.aliases.tree
        first, last = tree.number[block], tree.last_number[block]
        return first <= extent.first_block and extent.last_block <= last

    def _last_op(self, base: Value, extent: _Extent, block: Block) -> Op | None:
        """The last op of the block that makes the base or uses a holder. None if others do."""
        numbering = self._numbering
        birth = numbering.end[base.op] if base.op else numbering.spans[base.block][0]
        point = max(birth, extent.last_point)
        if point > numbering.spans[block][1]:
            return None
        ops = self._ops_of.get(block) or self._ops_of.setdefault(block, block.ops)
        return ops[bisect_left(ops, point, key=numbering.end.__getitem__)]

    def _defer(self, base: Value, extent: _Extent) -> None:
        aliases, crossed = self.aliases, list[Op]()
        block: Block | None = base.block
        while block is not None and not self._dominates(block, extent):
            parent = aliases.tree.parent.get(block)
            if parent and parent.region is not block.region and aliases.kind_of(block).overlaps:
                crossed.append(block.owner)
            block = parent
        tasks = tuple(crossed)
        if block is not None:
            self.homes[base] = block
        if any(aliases.models.unrestricted(op).runs(op) != 1 for op in tasks):
            self._strand(base, "it is still in use when the parallel region that makes it ends")
        elif block is None:
            self.outlasting.add(base)
            # Each task wraps its list in another, which a recursion would do without end.
            call = self.holders.temporaries.get(base)
            if base in self._counted:
                self.deferred[base] = Deferral(aliases.function.body, None, tasks, is_counted=True)
            elif self._is_internal and not (tasks and call and self._recurses(call)):
                self.deferred[base] = Deferral(None, None, tasks)
            else:
                self._strand(base, "it is still in use when the function returns")
        elif len(block.region) > 1:
            self.deferred[base] = Deferral(block.region[0], None, tasks)
        else:
            self.deferred[base] = Deferral(block, self._last_op(base, extent, block), tasks)

    def _strand(self, base: Value, why: str) -> None:
        self.lost.add(base)
        self._given_up.add(base)
        if self._needs_free(base):
            self.stranded[base] = why
