"""Ownership along the edges between the blocks of one region."""

from __future__ import annotations

from collections.abc import Iterable
from functools import partial
from itertools import pairwise

from bufferize.analysis.buffers.aliases import is_tracked
from bufferize.analysis.buffers.blocks import BlockLiveness
from bufferize.ir.dominance import Tree
from bufferize.ir.graph import Block, Op, Value
from bufferize.ops.cf import split_edge
from bufferize.ops.control import Edge, Jump
from bufferize.ops.flags import FlagBuilder
from bufferize.passes.deallocation.flow import Flow, Leave
from bufferize.passes.deallocation.scope import Handed
from bufferize.passes.deallocation.undo_log import UndoableScope

_Route = tuple[FlagBuilder, list[Handed], list[Value]]
"""Of an edge: where its frees are, what goes with its values, and the arguments that take those."""


class GraphWalk:
    """One scope goes down the dominator tree, so a base costs nothing where it only passes."""

    def __init__(self, flow: Flow, region: list[Block], owned: list[Value]) -> None:
        self.flow = flow
        self.buffers, self.ownership, self.joins = flow.buffers, flow.ownership, flow.joins
        self._region, self._owned = region, dict.fromkeys(owned)
        self._tree = Tree.of(region)
        self._liveness = BlockLiveness(self._tree, flow.liveness, self._is_followed)
        self._marks: dict[Block, int] = {}
        """The state of the scope at the end of each block."""
        self._ended: dict[Block, list[Value]] = {}
        """The members whose use ends between a block's immediate dominator and the block."""
        self._lost: dict[Block, list[Value]] = {}
        """Those that leave the scope on that way."""

    def _is_local(self, base: Value) -> bool:
        is_entry_arg = base.owner is self._region[0]
        return base in self._owned or (base.block.region is self._region and not is_entry_arg)

    def _is_followed(self, base: Value) -> bool:
        """Whether a free may wait for it. Any other base ends at once, and on each edge again."""
        return base in self._owned or (base in self.buffers.of_new_buffers and self._is_local(base))

    def _leaving(self, target: Block, values: list[Value], scope: UndoableScope) -> list[Value]:
        """The bases that end on an edge which passes these values."""
        older = [base for base in self._lost[target] if base in scope.members]
        ending = dict.fromkeys(older + scope.since(self._marks[self._tree.parent[target]]))

        def ends(base: Value) -> bool:
            return base in ending or (self._is_local(base) and not self._is_followed(base))

        return [*ending, *self.ownership.closure(self.buffers.bases(values), ends)]

    def walk(self, leave: Leave) -> None:
        mark = self.flow.mark()
        while self._round(leave):
            self.flow.undo(mark)

    def _round(self, leave: Leave) -> bool:
        """Returns whether something new was learnt of a block that it had passed."""
        tree, scope, changed = self._tree, UndoableScope(self.ownership), False
        for block in tree.blocks:
            bases = self._enter(block, scope) if block in tree.parent else list(self._owned)
            passed = self.flow.carry(scope, block, bases, self._liveness.outliving.get(block, ()))
            end, self._marks[block] = block.terminator, len(scope.log)
            for child in tree.children.get(block, ()):
                self._look_ahead(child, passed, scope)
            if not end.successors:
                leave(end, dict.fromkeys(scope.since(0)))
            elif any(tree.number[x] <= tree.number[block] for x in self._jump(end, scope)):
                changed = True
        scope.log.clear()  # It refers to the scope.
        return changed

    def _look_ahead(self, block: Block, passed: list[Value], scope: UndoableScope) -> None:
        """From the end of its immediate dominator, whose terminator is the last use of `passed`."""
        unneeded, mark = (*passed, *self._liveness.ended.get(block, ())), len(scope.log)
        self._ended[block] = ended = [base for base in unneeded if base in scope.members]
        scope.retire(ended)
        self._lost[block] = scope.shed(ended)
        scope.rewind(mark)

    def _enter(self, block: Block, scope: UndoableScope) -> list[Value]:
        scope.rewind(self._marks[self._tree.parent[block]])
        if ended := self._ended.pop(block):
            scope.retire(ended)
            scope.shed(ended)
        args = list(filter(is_tracked, block.args))
        for join in map(self.joins.of, args):
            join.borrows = self._alive(join.borrows, scope)
        if args:
            self.flow.enter_args(block, block.args)
        return args

    def _alive(self, lenders: Iterable[Value], scope: UndoableScope) -> dict[Value, None]:
        """The values of a loop borrow together, so one may name a base that has ended."""
        return dict.fromkeys(x for x in lenders if x in scope.members or not self._is_local(x))

    def _jump(self, end: Op, scope: UndoableScope) -> list[Block]:
        """Returns the successors of whose arguments something new was learnt."""
        model = self.buffers.models.unrestricted(end)
        if not isinstance(model, Jump):
            if any(self.ownership.flags[base] is not False for base in scope.members):
                raise end.error(f"cannot free buffers across '{end.name}'; give it a Jump model")
            return []
        changed, routes, edges = [], {}, model.edges(end)
        for position, (target, first) in enumerate(edges):
            values = end.operands[first : first + len(target.args)]
            leaving = dict.fromkeys(self._leaving(target, values, scope))
            if not leaving and not any(map(is_tracked, target.args)):
                continue
            at = self.flow.before(end)
            if leaving and len(edges) > 1:
                at = FlagBuilder(Block(), None, end, self.flow.state, self.flow.journal)
            handed = self.ownership.hand_over(leaving, self.flow.passed(values), at)
            for one in handed:
                one.borrows = self._alive(one.borrows, scope)
            if self.joins.absorb(target.args, handed, end):
                changed.append(target)
            routes[position] = at, handed, list(target.args)
        if routes:
            self.flow.postponed.append(partial(self._reroute, end, model, edges, routes))
        return changed

    def _reroute(self, end: Op, model: Jump, edges: list[Edge], routes: dict[int, _Route]) -> None:
        """Pass the flags, and give each edge that has work to do a block for it."""
        bounds = [*(edge.first for edge in edges), len(end.operands)]
        arguments = [end.operands[start:stop] for start, stop in pairwise(bounds)]
        is_changed = False
        for position, (at, handed, args) in routes.items():
            if flags := self.joins.flag_operands(args, handed, self.flow.before(end)):
                arguments[position] += flags
                is_changed = True
            if at.block is not end.block and at.block.first is not None:
                split_edge(end, position, at, arguments[position])
                arguments[position], is_changed = [], True
        if is_changed:
            model.set_arguments(end, bounds[0], arguments)
