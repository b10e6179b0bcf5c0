"""Ownership along the edges between the blocks of one region."""

from __future__ import annotations

from typing import TYPE_CHECKING

from bufferize.ir import order
from bufferize.ir.graph import Block, Op, Value
from bufferize.ops.control import Jump
from bufferize.ops.flags import FlagBuilder
from bufferize.passes.buffers.lifetimes import is_tracked
from bufferize.passes.deallocation.scope import Handed, Scope

if TYPE_CHECKING:
    from bufferize.passes.deallocation.flow import Flow, Leave


class GraphWalk:
    def __init__(self, flow: Flow) -> None:
        self.flow = flow
        self.lifetimes, self.ledger, self.joins = flow.lifetimes, flow.ledger, flow.joins

    def walk(self, region: list[Block], owned: list[Value], leave: Leave) -> None:
        blocks, given = order.reachable(region), set(owned)

        def is_local(base: Value) -> bool:
            is_entry_arg = base.owner is region[0]
            return base in given or (base.block.region is region and not is_entry_arg)

        live_in = self.lifetimes.live_in(blocks, is_local)
        mark, changed = self.flow.mark(), True
        while changed:
            self.flow.undo(mark)
            changed = False
            entered: set[Block] = set()
            for block in blocks:
                bases = owned
                if block is not region[0]:
                    needed = self.ledger.closure(live_in[block], is_local)
                    for join in map(self.joins.of, filter(is_tracked, block.args)):
                        join.borrows = {
                            x: None for x in join.borrows if x in needed or not is_local(x)
                        }
                    self.flow.enter_args(block, block.args)
                    bases = [*needed, *filter(is_tracked, block.args)]
                entered.add(block)
                end = block.terminator
                live_out = {base for target in end.successors for base in live_in[target]}
                scope = self.flow.block(block, bases, live_out)
                if not end.successors:
                    leave(end, scope.holders)
                    continue
                kept = [self.ledger.closure(live_in[x], is_local) for x in end.successors]
                changed |= not entered.isdisjoint(self._jump(end, scope, kept))

    def _jump(self, end: Op, scope: Scope, kept: list[dict[Value, None]]) -> list[Block]:
        """Returns the successors of whose arguments something new was learnt."""
        model = self.lifetimes.models.unrestricted(end)
        if not isinstance(model, Jump):
            if any(self.ledger.flags[base] is not False for base in scope.holders):
                raise end.error(f"cannot free buffers across '{end.name}'; give it a Jump model")
            return []
        changed, routes = [], []
        for (target, first), staying in zip(model.edges(end), kept):
            at = self.flow.before(end)
            if len(end.successors) > 1:
                at = FlagBuilder(Block(), None, end, self.flow.journal)
            values = end.operands[first : first + len(target.args)]
            leaving = {base: None for base in scope.holders if base not in staying}
            handed = self.ledger.hand_over(leaving, self.flow.passed(values), at)
            if self.joins.absorb(target.args, handed, end):
                changed.append(target)
            routes.append((at, values, handed, list(target.args)))
        leading = model.edges(end)[0].first
        self.flow.deferred.append(lambda: self._reroute(end, model, leading, routes))
        return changed

    def _reroute(
        self,
        end: Op,
        model: Jump,
        leading: int,
        routes: list[tuple[FlagBuilder, list[Value], list[Handed], list[Value]]],
    ) -> None:
        """Pass the flags, and give each edge that has work to do a block for it."""
        arguments = []
        for position, (at, values, handed, args) in enumerate(routes):
            passed = values + self.joins.flag_operands(args, handed, self.flow.before(end))
            if at.block is not end.block and at.block.first is not None:
                at.op("cf.br", passed).successors = [end.successors[position]]
                at.block.owner, at.block.region = end.block.owner, end.block.region
                end.block.region.append(at.block)
                end.set_successor(position, at.block)
                passed = []
            arguments.append(passed)
        if end.handle is None or leading + sum(map(len, arguments)) != len(end.operands):
            model.set_arguments(end, leading, arguments)
