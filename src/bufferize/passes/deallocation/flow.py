"""The walk over one function: frees each owner where it dies, and passes ownership along.

Loops and cycles of blocks are walked again, with the last try undone, until what is assumed of
their arguments holds. Changes to signatures of regions wait until the walk is over.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from functools import partial
from itertools import pairwise

from bufferize.ir import order
from bufferize.ir.graph import Block, Op, Value
from bufferize.ir.types import I1, INDEX, MemRef
from bufferize.ops.arith import Select
from bufferize.ops.control import Branching, Call, Hop, Jump, Loop
from bufferize.ops.flags import Flag, FlagBuilder
from bufferize.ops.memref import HEAP, Allocation, Reallocation
from bufferize.ops.model import OpModel
from bufferize.passes.buffers.lifetimes import Lifetimes, is_tracked
from bufferize.passes.deallocation.joins import Join
from bufferize.passes.deallocation.scope import Handed, Ledger, Scope, same_kind

Leave = Callable[[Op, Collection[Value]], None]
"""Given a terminator that leaves the region, and the bases that end there."""

_PATIENCE = 4
"""Rounds after which a loop is assumed to do the worst, lest facts creep one slot a round."""


class Flow:
    def __init__(self, lifetimes: Lifetimes, enter_call: Callable[[Flow, Op, Call], None]) -> None:
        self.lifetimes = lifetimes
        self.ledger = Ledger()
        self.journal: list[Op] = []
        self.deferred: list[Callable[[], object]] = []
        self._enter_call = enter_call
        self._joins: dict[Value, Join] = {}
        self._lenders: dict[Op, tuple[Value, dict[Value, None]]] = {}

    def before(self, op: Op) -> FlagBuilder:
        return FlagBuilder(op.block, op, op, self.journal)

    def passed(self, values: Sequence[Value]) -> list[tuple[Value, Value]]:
        return [(value, self.lifetimes.base(value)) for value in values]

    def own(self, base: Value, flag: Flag) -> Flag:
        return False if base in self.lifetimes.unmanaged else flag

    def apply_deferred(self) -> None:
        """Ends the walk."""
        for change in self.deferred:
            change()
        self.deferred.clear()

    def _mark(self) -> tuple[int, int]:
        return len(self.journal), len(self.deferred)

    def _undo(self, mark: tuple[int, int]) -> None:
        while len(self.journal) > mark[0]:
            self.journal.pop().erase()
        del self.deferred[mark[1] :]

    # Blocks.

    def region(self, region: list[Block], owned: list[Value], leave: Leave) -> None:
        """`owned` are the bases that the region starts out responsible for."""
        if len(region) == 1:
            scope = self._block(region[0], owned, ())
            leave(region[0].terminator, scope.holders)
        elif region:
            self._graph(region, owned, leave)

    def _block(self, block: Block, owned: list[Value], live_out: Collection[Value]) -> Scope:
        scope, ops = Scope(self.ledger), block.ops
        last_use, makers = self.lifetimes.last_use[block], self.lifetimes.makers
        dying: dict[Op | None, list[Value]] = {}

        def admit(bases: list[Value], born: Op | None) -> None:
            scope.add(bases)
            for base in bases:
                if base not in live_out:
                    dying.setdefault(last_use.get(base, born), []).append(base)

        admit(owned, None)
        scope.unused.update(dying.get(None, ()))
        scope.release(dying.get(None, ()), self.before(ops[0]))
        for op, following in pairwise(ops):
            candidates: list[Value] = []
            if op in makers:
                moved = self._make(op, makers[op], scope, dying.get(op, []))
                views, flags = self.lifetimes.views, self.ledger.flags
                made = [x for x in op.results if x in flags and x not in views]
                admit([*made, self._lenders[op][0]] if op in self._lenders else made, op)
                for base in moved:
                    candidates += scope.remove(base)
            if op in dying:
                ending = [base for base in dying[op] if base in scope.holders]
                scope.unused.update(ending)
                at = FlagBuilder(block, following, op, self.journal)
                scope.release(ending + candidates, at)
        if ops[-1] in makers:
            self._opaque(ops[-1])
        return scope

    def _graph(self, region: list[Block], owned: list[Value], leave: Leave) -> None:
        blocks, given = order.reachable(region), set(owned)

        def is_local(base: Value) -> bool:
            is_entry_arg = base.owner is region[0]
            return base in given or (base.block.region is region and not is_entry_arg)

        live_in = self.lifetimes.live_in(blocks, is_local)
        mark, changed = self._mark(), True
        while changed:
            self._undo(mark)
            changed = False
            entered: set[Block] = set()
            for block in blocks:
                bases = owned
                if block is not region[0]:
                    needed = self.ledger.closure(live_in[block], is_local)
                    for join in map(self._join, filter(is_tracked, block.args)):
                        join.borrows = {
                            x: None for x in join.borrows if x in needed or not is_local(x)
                        }
                    self._enter_args(block, block.args)
                    bases = [*needed, *filter(is_tracked, block.args)]
                entered.add(block)
                end = block.terminator
                live_out = {base for target in end.successors for base in live_in[target]}
                scope = self._block(block, bases, live_out)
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
            at = self.before(end)
            if len(end.successors) > 1:
                at = FlagBuilder(Block(), None, end, self.journal)
            values = end.operands[first : first + len(target.args)]
            leaving = {base: None for base in scope.holders if base not in staying}
            handed = self.ledger.hand_over(leaving, self.passed(values), at)
            if self._absorb(target.args, handed, end):
                changed.append(target)
            routes.append((at, values, handed, list(target.args)))
        leading = model.edges(end)[0].first
        self.deferred.append(lambda: self._reroute(end, model, leading, routes))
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
            passed = values + self._flag_operands(args, handed, self.before(end))
            if at.block is not end.block and at.block.first is not None:
                at.op("cf.br", passed).successors = [end.successors[position]]
                at.block.owner, at.block.region = end.block.owner, end.block.region
                end.block.region.append(at.block)
                end.set_successor(position, at.block)
                passed = []
            arguments.append(passed)
        if end.handle is None or leading + sum(map(len, arguments)) != len(end.operands):
            model.set_arguments(end, leading, arguments)

    # Values at which control flow merges.

    def _join(self, value: Value) -> Join:
        if value not in self._joins:
            self._joins[value] = Join()
        return self._joins[value]

    def _absorb(self, targets: Sequence[Value], handed: list[Handed], at: Op) -> bool:
        pairs = [pair for pair in zip(targets, handed) if is_tracked(pair[0])]
        return any([self._join(target).absorb(one, at) for target, one in pairs])  # noqa: C419

    def _enter(self, values: Sequence[Value], joins: Sequence[Join | None]) -> list[Flag]:
        """Put merged values in the ledger. Returns their flags."""
        flags: list[Flag] = []
        for value, join in zip(values, joins):
            flags.append(False if join is None else join.new_flag())
            if join is not None:
                borrows = [*join.borrows, *(values[k] for k in join.siblings)]
                self.ledger.enter(value, flags[-1], join.kind, borrows, join.exactly)
        return flags

    def _joins_of(self, values: Sequence[Value]) -> list[Join | None]:
        return [self._join(value) if is_tracked(value) else None for value in values]

    def _enter_args(self, block: Block, args: Sequence[Value]) -> None:
        flags = self._enter(args, self._joins_of(args))
        for arg in filter(is_tracked, args):
            self.ledger.exactly[arg] = None  # Not all incoming values have been seen.
        self.deferred += [partial(block.add_arg, x) for x in flags if isinstance(x, Value)]

    def _flag_operands(
        self, targets: Sequence[Value], handed: list[Handed], at: FlagBuilder
    ) -> list[Value]:
        joins = self._joins_of(targets)
        return [at.flag(one.flag) for join, one in zip(joins, handed) if join and join.is_dynamic]

    # Ops that make bases. Each returns the members of the scope whose ownership it took.

    def _make(self, op: Op, model: OpModel, scope: Scope, dying: list[Value]) -> list[Value]:
        if isinstance(model, Allocation):
            if model.on_heap:
                self.ledger.enter(op.result, self.own(op.result, True), model)
            return []
        sole = [base for base in dying if scope.is_sole_owner(base)]
        if isinstance(model, Branching):
            return self._branching(op, model, sole)
        if isinstance(model, Loop):
            return self._loop(op, model, sole)
        if isinstance(model, Select) and type(op.result.type) is MemRef:
            return self._select(op, sole)
        if isinstance(model, Call):
            self._enter_call(self, op, model)
        elif isinstance(model, Reallocation):
            self.ledger.enter(op.result, self.own(op.result, True), HEAP)
        else:
            self._opaque(op)
        return []

    def _opaque(self, op: Op) -> None:
        """Its results may point into anything that it sees, and what its regions yield escapes."""

        def leave(end: Op, leaving: Collection[Value]) -> None:
            inner = list(self.lifetimes.used_within(end)) if end.regions else []
            needed = self.ledger.closure(map(self.lifetimes.base, end.operands + inner), bool)
            self.ledger.hand_over([x for x in leaving if x not in needed], [], self.before(end))

        for region in op.regions:
            self.region(region if all(block.first for block in region) else [], [], leave)
        results = list(filter(is_tracked, op.results))
        if results:
            inner = [x for x in self.lifetimes.used_within(op) if x.block.owner is not op]
            seen = [*map(self.lifetimes.base, op.operands), *inner]
            for result in results:
                self.ledger.enter(result, False, None, [x for x in seen if x in self.ledger.flags])

    def _select(self, op: Op, sole: list[Value]) -> list[Value]:
        """Takes over the choices that end here, and frees the one that is not chosen."""
        ledger, (condition, first, second) = self.ledger, op.operands
        bases = [self.lifetimes.base(value) for value in (first, second)]
        taken = [base for base in bases if base in sole] if bases[0] is not bases[1] else []
        flags = [ledger.flags[base] if base in taken else False for base in bases]
        borrows = [x for base in bases for x in (ledger.borrows[base] if base in taken else [base])]
        at, kind = FlagBuilder(op.block, op.next, op, self.journal), None
        for base in taken:
            kind = same_kind(kind, ledger.kinds[base], op)
        if kind is not None:
            rejected = at.value(op.name, (condition, second, first), op.result.type)
            at.free(rejected, at.choose(condition, flags[1], flags[0]), kind)
        flag = at.choose(condition, flags[0], flags[1])
        borrows = [base for base in borrows if base in ledger.flags]
        ledger.enter(op.result, flag, kind, borrows, bases[0] if bases[0] is bases[1] else None)
        return taken

    def _branching(self, op: Op, model: Branching, sole: list[Value]) -> list[Value]:
        """Owners that end within the op move into each region, to be freed or yielded there."""
        if model.closed:
            self._opaque(op)
            return []
        views = {self.lifetimes.views.get(result) for result in op.results}
        moved = [base for base in sole if base not in views] if all(op.regions) else []
        exits: dict[Op, list[Handed]] = {}

        def leave(end: Op, leaving: Collection[Value]) -> None:
            exits[end] = self.ledger.hand_over(leaving, self.passed(end.operands), self.before(end))

        for region in op.regions:
            self.region(region, moved, leave)
        results = list(op.results)
        for result in filter(is_tracked, results):
            self._joins[result] = Join()
        for end, handed in exits.items():
            self._absorb(results, handed, end)
        added = [x for x in self._enter(results, self._joins_of(results)) if isinstance(x, Value)]

        def return_flags() -> None:
            for end, handed in exits.items():
                end.set_operands(
                    end.operands + self._flag_operands(results, handed, self.before(end))
                )
            op.set_results(results + added)

        if added:
            self.deferred.append(return_flags)
        return moved

    def _loop(self, op: Op, model: Loop, sole: list[Value]) -> list[Value]:
        """Initial values that end at the loop move into it."""
        lifetimes, carried, hops = self.lifetimes, list(model.carried(op)), model.hops(op)
        first = model.first_init(op)
        inits = self.passed(op.operands[first:])
        fixed = {lifetimes.views.get(result) for result in op.results}
        staying = fixed | lifetimes.used_within(op) if sole else set()
        # Buffers that only take turns, and that nothing takes from the loop, stay where they are.
        replaces = any(is_tracked(x) and lifetimes.base(x).op for hop in hops for x in hop.values)
        takes = replaces or any(result.uses for result in filter(is_tracked, op.results))
        moved = {base: None for base in sole if takes and base not in staying}
        if op in self._lenders:  # What an earlier walk borrowed may move in now.
            self._lenders[op][1].clear()
        entry = self._pool(op, self.ledger.hand_over(moved, inits, self.before(op)))
        self._absorb(carried, entry, op)
        exits = self._iterate(op, hops)
        leaving = next((hop for hop in hops if hop.results), hops[0])
        self._enter_loop_results(
            op, leaving, [exits[leaving.terminator]] + [entry] * model.may_skip(op)
        )

        def pass_flags() -> None:
            if flags := self._flag_operands(carried, entry, self.before(op)):
                model.set_inits(op, op.operands[first:] + flags, first)
            for hop, args in zip(hops, targets):
                end = hop.terminator
                if flags := self._flag_operands(args, exits[end], self.before(end)):
                    end.set_operands(end.operands + flags)

        targets = [list(hop.args) for hop in hops]
        if any(is_tracked(arg) for args in targets for arg in args):
            self.deferred.append(pass_flags)
        return list(moved)

    def _pool(self, op: Op, handed: list[Handed]) -> list[Handed]:
        """Let one stand-in borrow for all of a loop's values, which keeps their sets small."""
        for one in handed:
            if one.borrows:
                pool, lenders = self._lenders.setdefault(op, (Value(INDEX, op), {}))
                lenders.update(one.borrows)
                lenders.pop(pool, None)
                self.ledger.enter(pool, False, None, lenders)
                one.borrows, one.exactly = {pool: None}, None
        return handed

    def _iterate(self, op: Op, hops: list[Hop]) -> dict[Op, list[Handed]]:
        exits: dict[Op, list[Handed]] = {}
        mark, rounds, changed = self._mark(), 0, True
        while changed:
            self._undo(mark)
            rounds, changed = rounds + 1, False
            if rounds == _PATIENCE:
                self._assume_the_worst(op, hops)
            for given, hop in zip([hops[-1], *hops], hops):
                end = hop.terminator
                self._enter_args(end.block, list(given.args))
                scope = self._block(end.block, list(filter(is_tracked, given.args)), ())
                handed = self.ledger.hand_over(
                    scope.holders, self.passed(hop.values), self.before(end)
                )
                exits[end] = self._pool(op, handed)
                changed |= self._absorb(hop.args, exits[end], end) and hop is hops[-1]
        return exits

    def _assume_the_worst(self, op: Op, hops: list[Hop]) -> None:
        for hop in hops:
            positions = [k for k, arg in enumerate(hop.args) if type(arg.type) is MemRef]
            joins = [self._join(hop.args[k]) for k in positions]
            may_own = any(join.may_own for join in joins)
            may_not_own = any(join.may_not_own for join in joins)
            kind = next((join.kind for join in joins if join.kind), None)
            borrows = {lender: None for join in joins for lender in join.borrows}
            is_tangled = any(join.siblings for join in joins)
            for join, neighbour in zip(joins, positions[1:] + positions[:1]):
                join.may_own, join.may_not_own = may_own, may_not_own
                join.kind, join.borrows = join.kind or kind, dict(borrows)
                join.siblings.update({neighbour: None} if is_tangled else {})

    def _enter_loop_results(self, op: Op, hop: Hop, incoming: list[list[Handed]]) -> None:
        results = list(hop.results)
        joins = [Join() if is_tracked(result) else None for result in results]
        for handed in incoming:
            for join, one in zip(joins, handed):
                if join is not None:
                    join.absorb(one, op)
        flags = self._enter(results, joins)
        # The op returns a flag for each argument that has one, whether or not the result needs it.
        added = [
            flag if isinstance(flag, Value) else Value(I1, op)
            for flag, join in zip(flags, self._joins_of(hop.args))
            if join is not None and join.is_dynamic and results
        ]
        if added:
            self.deferred.append(lambda: op.set_results(results + added))
