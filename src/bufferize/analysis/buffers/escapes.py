"""Which buffers of a function are out of our hands, and for how long the others are held.

A held buffer lives to the last use of its holders, if they all lie where it can be named. Else its
free is *deferred*: to an op of a block further out, or to the callers.
"""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import NamedTuple

from bufferize.analysis.buffers.aliases import Aliases, is_tracked
from bufferize.analysis.buffers.holders import Holders, Work
from bufferize.analysis.buffers.summaries import Port, Role, Summary
from bufferize.analysis.buffers.work import Completion
from bufferize.ir import order
from bufferize.ir.graph import Block, Op, Value
from bufferize.ir.numbering import Numbering

_CALLERS = -1
"""The number of the block above the function's entry."""


class Deferral(NamedTuple):
    home: Block | None
    """None stands for the callers."""
    until: Op | None
    """The op of `home` behind which the buffer is free. None is the end of the region."""


class _Extent(NamedTuple):
    """Of some holders: their first and last block in the dominator tree, and their last point."""

    first_block: int
    last_block: int
    last_point: int

    def joined(self, other: _Extent) -> _Extent:
        return _Extent(min(self[0], other[0]), max(self[1], other[1]), max(self[2], other[2]))


class Escapes:
    """In a program in which only a buffer's aliases can reach it."""

    def __init__(self, aliases: Aliases) -> None:
        self.aliases = aliases
        manual = [x for x, model in aliases.allocations.items() if x.op and model.is_manual(x.op)]
        self.lost = set(aliases.origins(aliases.freed + manual))
        """Bases that we must not free: the program may, or they are in use out of sight."""
        self.pinned: set[Value] = set()
        """Bases that live for as long as they can be named."""
        self.held_until: dict[Value, Op] = {}
        """For other bases, the last op of their block at which a holder is in use."""
        self.deferred: dict[Value, Deferral] = {}
        self.stranded: dict[Value, str] = {}
        """The lost buffers that nothing will free, each with the reason."""
        self.shifted: set[Value] = set()
        """Bases whose address does not tell their allocation."""
        self.temporaries: dict[Op, Value] = {}
        """For a call that leaves buffers of the callee in use, a stand-in, which is deferred."""

    def is_unmanaged(self, base: Value) -> bool:
        return base in self.lost or base in self.aliases.frees

    def is_held(self, base: Value) -> bool:
        return base in self.held_until or base in self.pinned or base in self.deferred

    @cached_property
    def escaped(self) -> set[Value]:
        """The bases that may be in use where neither they nor their aliases are."""
        return {*self.lost, *self.deferred, *self.aliases.origins(self.aliases.yielded)}

    def summarise(self) -> Summary:
        args = self.aliases.function.body.args
        freed = set(self.aliases.origins(self.aliases.freed))
        return Summary(frozenset(k for k, arg in enumerate(args) if arg in freed))


class HeldEscapes(Escapes):
    """In any program. `is_internal` says that its callers can free what the function leaves."""

    def __init__(self, aliases: Aliases, is_internal: bool) -> None:
        super().__init__(aliases)
        self.holders = holders = Holders(aliases)
        self._numbering = Numbering(aliases.function)
        self.completion = Completion(holders, self._numbering)
        self._ports = dict(self._held_ports())
        self._exits = self._holding_ports()
        holders.finish()
        self._is_internal = is_internal
        self._ops_of: dict[Block, list[Op]] = {}
        self.homes: dict[Value, Block] = {}
        """For a base that its holders outlive, the nearest block that they do not leave."""
        self.shifted = set(holders.shifted)
        self.temporaries = {call: node for node, call in holders.temporaries.items()}
        # To free a buffer that was found in memory is to free any that was stored there.
        found = [x for x in aliases.origins(aliases.freed) if x.op and x not in aliases.allocations]
        self._lost_nodes = holders.held_by(found + holders.lost)
        self.lost.update(self._lost_nodes)
        self._pin()
        self._outliving = holders.held_by(x for nodes in self._exits.values() for x in nodes)
        self._place(self._extents())

    def unfinished_work(self) -> list[Work]:
        """The work that holds buffers for which no safe free can be found."""
        holders, completion = self.holders, self.completion
        edges = {node: holders.kept_alive(node) for node in (*holders.holds, *self.aliases.sources)}
        above = order.reverse(edges)

        def holding(bases: Iterable[Value]) -> set[Value]:
            return set(order.post_order(bases, lambda node: above.get(node, ())))

        holds_new = holding(filter(self._needs_free, above))
        holds_stranded = holding(self.stranded)
        abandoned = {work.node for work in completion.abandoned}
        return [
            work
            for work in holders.work
            if work.node in holds_stranded or (work.node in abandoned and work.node in holds_new)
        ]

    def summarise(self) -> Summary:
        holders, completion = self.holders, self.completion
        held = {port: holders.held_by(nodes) for port, nodes in self._exits.items()}
        held[Port(Role.LOST)] = self._lost_nodes
        held[Port(Role.PINNED)] = order.post_order(holders.pinned, holders.kept_alive)
        abandoned = [work.node for work in completion.abandoned]
        held[Port(Role.UNFINISHED)] = holders.held_by(abandoned)
        work = {work.node for work in holders.work}
        results = {
            k: self.aliases.origins(self._exits.get(Port(Role.RESULT, k), ()))
            for k in range(len(self.aliases.returns[0].operands) if self.aliases.returns else 0)
        }
        return Escapes.summarise(self)._replace(
            holds=frozenset(
                (holder, port)
                for holder, nodes in held.items()
                for node in nodes
                if (port := self._port_of(node, holder))
            ),
            awaited=completion.awaited_arguments(),
            tokens=frozenset(
                k for k in results if not work.isdisjoint(held.get(Port(Role.RESULT, k), ()))
            ),
            held_results=frozenset(k for k, x in results.items() if any(map(self._is_left, x))),
            shifted=frozenset(
                k
                for end in self.aliases.returns
                for k, value in enumerate(end.operands)
                if holders.is_shifted(value)
            ),
        )

    def _port_of(self, node: Value, holder: Port) -> Port | None:
        if holder in self._exits and self._is_left(node):
            return Port(Role.TEMPORARIES)
        return self._ports.get(node)

    def _is_left(self, node: Value) -> bool:
        """Whether its free is left to the callers."""
        deferral = self.deferred.get(node)
        return deferral is not None and deferral.home is None and self._needs_free(node)

    def _needs_free(self, node: Value) -> bool:
        return node in self.holders.temporaries or (
            is_tracked(node) and self.aliases.may_be_new(node) and node not in self.aliases.frees
        )

    def _held_ports(self) -> Iterator[tuple[Value, Port]]:
        for arg in self.holders.nodes(self.aliases.function.body.args):
            yield arg, Port(Role.ARGUMENT, arg.position)
            yield self.holders.contents(arg), Port(Role.ARGUMENT_CONTENTS, arg.position)

    def _holding_ports(self) -> dict[Port, list[Value]]:
        """The nodes that may be in use after the function has returned."""
        holders, function = self.holders, self.aliases.function
        ports: dict[Port, list[Value]] = {}
        for end in self.aliases.exits:
            for position, value in enumerate(end.operands):
                for node in holders.nodes([value]):
                    ports.setdefault(Port(Role.RESULT, position), []).append(node)
                    contents = Port(Role.RESULT_CONTENTS, position)
                    ports.setdefault(contents, []).append(holders.contents(node))
        for arg in holders.nodes(function.body.args):
            ports[Port(Role.STORED, arg.position)] = [holders.stored(arg)]
        for queue, works in self.completion.queued.items():
            ports[Port(Role.QUEUE, queue)] = [work.node for work in works]
        return ports

    def _pin(self) -> None:
        seen = order.post_order(self.holders.pinned, self.holders.kept_alive)
        aliases = order.post_order(seen, lambda base: self.aliases.targets.get(base, ()))
        self.pinned.update(filter(is_tracked, aliases))

    def _extents(self) -> dict[Value, _Extent]:
        """For each base that is held, how far its holders reach."""
        holders, tree, end = self.holders, self.aliases.tree, self._numbering.end
        edges = {node: holders.kept_alive(node) for node in (*holders.holds, *self.aliases.sources)}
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
            for base in held if holder in first else ():
                if is_tracked(base) or base in holders.temporaries:
                    extent = _Extent(first[holder], last[holder], latest[holder])
                    extents[base] = extent.joined(extents.get(base, extent))
        for base in self._outliving:
            if is_tracked(base) or base in holders.temporaries:
                extents[base] = _Extent(_CALLERS, 0, 0)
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
        aliases, pending = self.aliases, list(extents)
        while pending:
            base = pending.pop()
            if not self._encloses(base, extents[base]):
                # Any of its aliases may be the one that owns the buffer.
                for alias in (*aliases.sources.get(base, ()), *aliases.targets.get(base, ())):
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
        tree = self.aliases.tree
        block: Block | None = base.block
        would_race = False
        while block is not None and not self._dominates(block, extent):
            parent = tree.parent.get(block)
            leaves_region = parent is not None and parent.region is not block.region
            would_race |= leaves_region and self.aliases.kind_of(block).overlaps
            block = parent
        if block is not None:
            self.homes[base] = block
        if would_race:
            self._strand(base, "it is still in use when the parallel region that makes it ends")
        elif block is None:
            if self._is_internal:
                self.deferred[base] = Deferral(None, None)
            else:
                self._strand(base, "it is still in use when the function returns")
        elif len(block.region) > 1:
            self.deferred[base] = Deferral(block.region[0], None)
        else:
            self.deferred[base] = Deferral(block, self._last_op(base, extent, block))

    def _strand(self, base: Value, why: str) -> None:
        self.lost.add(base)
        if self._needs_free(base):
            self.stranded[base] = why
