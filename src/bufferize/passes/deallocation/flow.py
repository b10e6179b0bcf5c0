"""The walk over one function: frees each owner where it dies, and passes ownership along.

Loops and cycles of blocks are walked again, with the last try undone, until what is assumed of
their arguments holds. Changes to signatures of regions wait until the walk is over.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Sequence
from functools import partial
from itertools import pairwise

from bufferize.analysis.buffers.aliases import is_tracked
from bufferize.analysis.buffers.program import Buffers
from bufferize.ir import order
from bufferize.ir.graph import Block, Op, Value, dismantle
from bufferize.ir.types import MemRef
from bufferize.ops.arith import Select
from bufferize.ops.control import Branching, Call, Loop
from bufferize.ops.flags import Flag, FlagBuilder
from bufferize.ops.memref import HEAP, Allocation, Reallocation, same_kind
from bufferize.ops.model import OpModel
from bufferize.ops.segments import append_operands, append_results
from bufferize.ops.state import State
from bufferize.passes.deallocation.joins import Joins
from bufferize.passes.deallocation.scope import Handed, Ownership, Scope

Leave = Callable[[Op, Collection[Value]], None]
"""Given a terminator that leaves the region, and the bases that end there."""


class Flow(ABC):
    def __init__(
        self, buffers: Buffers, state: State, enter_call: Callable[[Flow, Op, Call], None]
    ) -> None:
        self.state = state
        self.buffers = buffers
        self.liveness = buffers.liveness()
        self.ownership = Ownership(buffers.escapes)
        self.journal: list[Op] = []
        """The ops that the walk has made, which `undo` erases."""
        self.postponed: list[Callable[[], object]] = []
        """The changes that could not be undone, and so wait for the end of the walk."""
        self._enter_call = enter_call
        self.joins = Joins(self.ownership)
        self.lenders: dict[Op, tuple[Value, dict[Value, None]]] = {}
        """For a loop, a stand-in that its values borrow, and all that the stand-in borrows."""

    @abstractmethod
    def walk_loop(self, op: Op, model: Loop, sole: list[Value]) -> list[Value]: ...

    @abstractmethod
    def walk_graph(self, region: list[Block], owned: list[Value], leave: Leave) -> None: ...

    def before(self, op: Op) -> FlagBuilder:
        return FlagBuilder(op.block, op, op, self.state, self.journal)

    def passed(self, values: Sequence[Value]) -> list[tuple[Value, Value]]:
        return [(value, self.buffers.base(value)) for value in values]

    def own(self, base: Value, flag: Flag) -> Flag:
        return False if self.buffers.escapes.is_unmanaged(base) else flag

    def apply_postponed(self) -> None:
        """Ends the walk."""
        for change in self.postponed:
            change()
        self.postponed.clear()

    def mark(self) -> tuple[int, int]:
        return len(self.journal), len(self.postponed)

    def undo(self, mark: tuple[int, int]) -> None:
        while len(self.journal) > mark[0]:
            (op := self.journal.pop()).erase()
            dismantle([op, *op.walk()] if op.regions else ())
        del self.postponed[mark[1] :]

    # Blocks.

    def region(self, region: list[Block], owned: list[Value], leave: Leave) -> None:
        """`owned` are the bases that the region starts out responsible for."""
        if len(region) == 1:
            scope = self.block(region[0], owned)
            leave(region[0].terminator, scope.members)
        elif region:
            self.walk_graph(region, owned, leave)

    def block(self, block: Block, owned: list[Value]) -> Scope:
        """For a block that hands over or frees all that it holds."""
        scope = Scope(self.ownership)
        self.carry(scope, block, owned, ())
        return scope

    def carry(
        self, scope: Scope, block: Block, owned: list[Value], live_out: Collection[Value]
    ) -> list[Value]:
        """Take a scope, with more `owned` bases, to the terminator. Returns what that uses last."""
        ops = block.ops
        last_use, makers = self.liveness.last_use[block], self.buffers.makers
        pinned = self.liveness.pinned
        dying: dict[Op | None, list[Value]] = {}

        def admit(bases: list[Value], born: Op | None) -> None:
            scope.add(bases)
            for base in bases:
                if base not in live_out and base not in pinned:
                    dying.setdefault(last_use.get(base, born), []).append(base)

        for base, user in last_use.items() if scope.members else ():
            if base in scope.members and base not in live_out and base not in pinned:
                dying.setdefault(user, []).append(base)
        admit(owned, None)
        scope.retire(dying.get(None, ()))
        scope.release(dying.get(None, ()), self.before(ops[0]))
        for op, following in pairwise(ops):
            candidates: list[Value] = []
            if op in makers:
                moved = self._make(op, makers[op], scope, dying.get(op, []))
                views, flags = self.buffers.views, self.ownership.flags
                made = [x for x in op.results if x in flags and x not in views]
                admit([*made, self.lenders[op][0]] if op in self.lenders else made, op)
                for base in moved:
                    candidates += scope.remove(base)
            if op in dying:
                ending = [base for base in dying[op] if base in scope.members]
                scope.retire(ending)
                at = FlagBuilder(block, following, op, self.state, self.journal)
                scope.release(ending + candidates, at)
        if ops[-1] in makers:
            self.opaque(ops[-1])
        return dying.get(ops[-1], [])

    def enter_args(self, block: Block, args: Sequence[Value]) -> None:
        flags = self.joins.enter(args, self.joins.of_each(args))
        for arg in filter(is_tracked, args):
            self.ownership.exactly[arg] = None  # Not all incoming values have been seen.
        self.postponed += [partial(block.add_arg, x) for x in flags if isinstance(x, Value)]

    # Ops that make bases. Each returns the members of the scope whose ownership it took.

    def _make(self, op: Op, model: OpModel, scope: Scope, dying: list[Value]) -> list[Value]:
        if isinstance(model, Allocation):
            if model.on_heap:
                self.ownership.enter(op.result, self.own(op.result, True), model)
            return []
        sole = [base for base in dying if scope.is_sole_owner(base)]
        if isinstance(model, Branching):
            return self._branching(op, model, sole)
        if isinstance(model, Loop):
            return self.walk_loop(op, model, sole)
        if isinstance(model, Select) and type(op.result.type) is MemRef:
            return self._select(op, sole)
        if isinstance(model, Call):
            self._enter_call(self, op, model)
        elif isinstance(model, Reallocation):
            self.ownership.enter(op.result, self.own(op.result, True), HEAP)
        else:
            self.opaque(op)
        return []

    def opaque(self, op: Op) -> None:
        """Its results may point into anything that it sees, and what its regions yield escapes."""

        def leave(end: Op, leaving: Collection[Value]) -> None:
            inner = list(self.liveness.used_within(end)) if end.regions else []
            escaping = self._escaping(self.buffers.bases(end.operands + inner)) if leaving else ()
            ending = [x for x in leaving if x not in escaping]
            self.ownership.hand_over(ending, [], self.before(end))

        for region in op.regions:
            self.region(region if all(block.first for block in region) else [], [], leave)
        results = list(filter(is_tracked, op.results))
        if results:
            inner = [x for x in self.liveness.used_within(op) if x.block.owner is not op]
            seen = [*map(self.buffers.base, op.operands), *inner]
            for result in results:
                self.ownership.enter(
                    result, False, None, [x for x in seen if x in self.ownership.flags]
                )

    def _escaping(self, yielded: list[Value]) -> set[Value]:
        """The owners of what a region yields, unless their frees are deferred.

        The values of a loop borrow together, so the aliases have to agree.
        """
        buffers = self.buffers
        made = filter(buffers.may_be_new, buffers.origins(yielded))
        aliases = order.post_order(made, lambda base: buffers.targets.get(base, ()))
        lenders, deferred = self.ownership.closure(yielded, bool), buffers.escapes.deferred
        return {base for base in aliases if base in lenders and base not in deferred}

    def _select(self, op: Op, sole: list[Value]) -> list[Value]:
        """Takes over the choices that end here, and frees the one that is not chosen."""
        ownership, (condition, first, second) = self.ownership, op.operands
        bases = [self.buffers.base(value) for value in (first, second)]
        taken = [base for base in bases if base in sole] if bases[0] is not bases[1] else []
        flags = [ownership.flags[base] if base in taken else False for base in bases]
        borrows = [
            x for base in bases for x in (ownership.borrows[base] if base in taken else [base])
        ]
        at, kind = FlagBuilder(op.block, op.next, op, self.state, self.journal), None
        for base in taken:
            kind = same_kind(kind, ownership.kinds[base], op)
        if kind is not None:
            rejected = at.value(op.name, (condition, second, first), op.result.type)
            at.free(rejected, at.choose(condition, flags[1], flags[0]), kind)
        flag = at.choose(condition, flags[0], flags[1])
        borrows = [base for base in borrows if base in ownership.flags]
        ownership.enter(op.result, flag, kind, borrows, bases[0] if bases[0] is bases[1] else None)
        return taken

    def _branching(self, op: Op, model: Branching, sole: list[Value]) -> list[Value]:
        """Owners that end within the op move into each region, to be freed or yielded there."""
        if model.closed:
            self.opaque(op)
            return []
        views = {self.buffers.views.get(result) for result in op.results}
        moved = [base for base in sole if base not in views] if all(op.regions) else []
        exits: dict[Op, list[Handed]] = {}

        def leave(end: Op, leaving: Collection[Value]) -> None:
            exits[end] = self.ownership.hand_over(
                leaving, self.passed(end.operands), self.before(end)
            )

        for region in op.regions:
            self.region(region, moved, leave)
        results = list(op.results)
        for result in filter(is_tracked, results):
            self.joins.restart(result)
        for end, handed in exits.items():
            self.joins.absorb(results, handed, end)
        flags = self.joins.enter(results, self.joins.of_each(results))
        added = [flag for flag in flags if isinstance(flag, Value)]

        def return_flags() -> None:
            for end, handed in exits.items():
                append_operands(end, self.joins.flag_operands(results, handed, self.before(end)))
            append_results(op, added)

        if added:
            self.postponed.append(return_flags)
        return moved
