"""Ownership into, round and out of a sequential loop."""

from __future__ import annotations

from bufferize.analysis.buffers.aliases import is_tracked
from bufferize.ir.graph import Op, Value
from bufferize.ir.types import I1, INDEX, MemRef
from bufferize.limits import WIDENING_LIMIT
from bufferize.ops.control import Loop, RegionEdge
from bufferize.ops.segments import append_operands, append_results
from bufferize.passes.deallocation.flow import Flow
from bufferize.passes.deallocation.joins import Join
from bufferize.passes.deallocation.scope import Handed


class LoopWalk:
    def __init__(self, flow: Flow) -> None:
        self.flow = flow
        self.buffers, self.ownership, self.joins = flow.buffers, flow.ownership, flow.joins

    def walk(self, op: Op, model: Loop, sole: list[Value]) -> list[Value]:
        """Initial values that end at the loop move into it."""
        buffers, carried, edges = self.buffers, list(model.carried(op)), model.edges(op)
        first = model.first_init(op)
        inits = self.flow.passed(op.operands[first:])
        fixed = {buffers.views.get(result) for result in op.results}
        staying = fixed | self.flow.liveness.used_within(op) if sole else set()
        # Buffers that only take turns, and that nothing takes from the loop, stay where they are.
        replaces = any(is_tracked(x) and buffers.base(x).op for edge in edges for x in edge.values)
        takes = replaces or any(result.uses for result in filter(is_tracked, op.results))
        moved = {base: None for base in sole if takes and base not in staying}
        if op in self.flow.lenders:  # What an earlier walk borrowed may move in now.
            self.flow.lenders[op][1].clear()
        entry = self._borrow_together(
            op, self.ownership.hand_over(moved, inits, self.flow.before(op))
        )
        self.joins.absorb(carried, entry, op)
        exits = self._iterate(op, edges)
        leaving = next((edge for edge in edges if edge.results), edges[0])
        self._enter_loop_results(
            op, leaving, [exits[leaving.terminator]] + [entry] * model.may_skip(op)
        )

        def pass_flags() -> None:
            if flags := self.joins.flag_operands(carried, entry, self.flow.before(op)):
                model.set_inits(op, op.operands[first:] + flags, first)
            for edge, args in zip(edges, targets):
                end = edge.terminator
                if flags := self.joins.flag_operands(args, exits[end], self.flow.before(end)):
                    append_operands(end, flags)

        targets = [list(edge.args) for edge in edges]
        if any(is_tracked(arg) for args in targets for arg in args):
            self.flow.postponed.append(pass_flags)
        return list(moved)

    def _borrow_together(self, op: Op, handed: list[Handed]) -> list[Handed]:
        """Let one stand-in borrow for all of a loop's values, which keeps their sets small."""
        for one in handed:
            if one.borrows:
                stand_in, lenders = self.flow.lenders.setdefault(op, (Value(INDEX, op), {}))
                lenders.update(one.borrows)
                lenders.pop(stand_in, None)
                self.ownership.enter(stand_in, False, None, lenders)
                one.borrows, one.exactly = {stand_in: None}, None
        return handed

    def _iterate(self, op: Op, edges: list[RegionEdge]) -> dict[Op, list[Handed]]:
        exits: dict[Op, list[Handed]] = {}
        mark, rounds, changed = self.flow.mark(), 0, True
        while changed:
            self.flow.undo(mark)
            rounds, changed = rounds + 1, False
            if rounds == WIDENING_LIMIT:
                self._assume_the_worst(op, edges)
            for given, edge in zip([edges[-1], *edges], edges):
                end = edge.terminator
                self.flow.enter_args(end.block, list(given.args))
                scope = self.flow.block(end.block, list(filter(is_tracked, given.args)))
                handed = self.ownership.hand_over(
                    scope.members, self.flow.passed(edge.values), self.flow.before(end)
                )
                exits[end] = self._borrow_together(op, handed)
                changed |= self.joins.absorb(edge.args, exits[end], end) and edge is edges[-1]
        return exits

    def _assume_the_worst(self, op: Op, edges: list[RegionEdge]) -> None:
        for edge in edges:
            positions = [k for k, arg in enumerate(edge.args) if type(arg.type) is MemRef]
            joins = [self.joins.of(edge.args[k]) for k in positions]
            may_own = any(join.may_own for join in joins)
            may_not_own = any(join.may_not_own for join in joins)
            kind = next((join.kind for join in joins if join.kind), None)
            borrows = {lender: None for join in joins for lender in join.borrows}
            is_tangled = any(join.siblings for join in joins)
            for join, neighbour in zip(joins, positions[1:] + positions[:1]):
                join.may_own, join.may_not_own = may_own, may_not_own
                join.kind, join.borrows = join.kind or kind, dict(borrows)
                join.siblings.update({neighbour: None} if is_tangled else {})

    def _enter_loop_results(self, op: Op, edge: RegionEdge, incoming: list[list[Handed]]) -> None:
        results = list(edge.results)
        joins = [Join() if is_tracked(result) else None for result in results]
        for handed in incoming:
            for join, one in zip(joins, handed):
                if join is not None:
                    join.absorb(one, op)
        flags = self.joins.enter(results, joins)
        # The op returns a flag for each argument that has one, whether or not the result needs it.
        added = [
            flag if isinstance(flag, Value) else Value(I1, op)
            for flag, join in zip(flags, self.joins.of_each(edge.args))
            if join is not None and join.is_dynamic and results
        ]
        if added:
            self.flow.postponed.append(lambda: append_results(op, added))
