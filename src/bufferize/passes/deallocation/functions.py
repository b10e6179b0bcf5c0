"""Ownership across functions: callees come first, and callers learn what they return."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable

from bufferize.analysis.callgraph import CallGraph
from bufferize.ir.graph import Op, Value
from bufferize.ir.types import I1, MemRef
from bufferize.ops.control import Call, Function
from bufferize.ops.memref import HEAP, Address, Allocation, Free, Store
from bufferize.ops.registry import Models
from bufferize.passes.buffers.lifetimes import Lifetimes, is_tracked
from bufferize.passes.dead_code import remove_unreachable_blocks
from bufferize.passes.deallocation.flow import Flow
from bufferize.passes.deallocation.joins import PATIENCE
from bufferize.passes.deallocation.returns import Convention, Exits, Returned, sign
from bufferize.passes.deallocation.scope import Handed

_FRESH = Returned(True)


def deallocate(
    root: Op,
    models: Models,
    convention_of: Callable[[Op, CallGraph], Convention] = lambda function, graph: Convention(),
) -> CallGraph:
    """By default every result is fresh, as is assumed of callees that are not in sight."""
    graph = CallGraph(root, models)
    if not graph.names.isdisjoint(("cf.br", "cf.cond_br", "cf.switch")) or any(
        len(function.regions[0]) > 1 for function in graph.functions
    ):
        remove_unreachable_blocks([root, *root.walk()])
        graph = CallGraph(root, models)
    run = _Deallocation(graph, models)
    for group in graph.bottom_up():
        conventions = {function: convention_of(function, graph) for function in group}
        if graph.is_recursive(group):
            run.recursion(conventions)
        else:
            run.finish(group[0], run.walk(group[0]), conventions[group[0]])
    return graph


def _memref_results(function: Op) -> list[int]:
    return [
        k for k, type_ in enumerate(Function.signature(function).results) if type(type_) is MemRef
    ]


class _Deallocation:
    def __init__(self, graph: CallGraph, models: Models) -> None:
        self.graph = graph
        self.models = models
        self._returned: dict[Op, dict[int, Returned]] = {}
        self._frees: dict[Op, list[int]] = {}

    def recursion(self, conventions: dict[Op, Convention]) -> None:
        """Results have a flag or are fresh. What they borrow starts as nothing, and grows."""
        walks: dict[Op, Exits | None] = {}
        rounds = dict.fromkeys(conventions, 0)
        for function, convention in conventions.items():
            if convention.flags is None or convention.flags:
                positions = _memref_results(function)
                conventions[function] = Convention((), flags=set(positions), final=convention.final)
                self._returned[function] = dict.fromkeys(positions, Returned(None, HEAP))
            else:
                conventions[function] = Convention(final=convention.final)

        def update(function: Op) -> bool:
            if earlier := walks.get(function):
                earlier.flow.undo((0, 0))
            freed, assumed = self._frees.get(function, []), self._returned.get(function, {})
            walk = walks[function] = self.walk(function)
            if walk is None or rounds[function] == PATIENCE or not walk.widen(assumed):
                return freed != self._frees.get(function, [])
            rounds[function] += 1
            if rounds[function] == PATIENCE:
                walk.assume_the_worst(assumed)
            return True

        self.graph.settle(list(conventions), update)
        for function, convention in conventions.items():
            self.finish(function, walks[function], convention)

    def walk(self, function: Op) -> Exits | None:
        """None if there is nothing to do in its body."""
        positions = _memref_results(function)
        if Function.is_declaration(function):
            return None
        if not positions and not any(map(self._matters, self.graph.ops[function])):
            return None
        lifetimes = Lifetimes(function, self.models, self._freed_by)
        args = function.body.args
        if lifetimes.unmanaged:
            self._frees[function] = [k for k, arg in enumerate(args) if arg in lifetimes.unmanaged]
        if not lifetimes.makers and not positions:
            return None
        flow = Flow(lifetimes, self._enter_call)
        for arg in filter(is_tracked, args):
            flow.ledger.enter(arg, False)
        exits: dict[Op, list[Handed]] = {}

        def leave(end: Op, leaving: Collection[Value]) -> None:
            passed = flow.passed(end.operands)
            exits[end] = flow.ledger.hand_over(leaving, passed, flow.before(end))
            for (_, base), handed in zip(passed, exits[end]):
                if (
                    base in lifetimes.unmanaged
                    and base.op
                    and isinstance(self.models.of(base.op), Allocation)
                ):
                    handed.flag, handed.borrows = True, {}

        flow.region(function.regions[0], [], leave)
        if not positions:
            return Exits(flow, {}, {})
        returns = {end: exits[end] for end in Function.returns(function)}
        return Exits(flow, returns, {arg: k for k, arg in enumerate(args)})

    def finish(self, function: Op, walk: Exits | None, convention: Convention) -> None:
        positions = _memref_results(function)
        if walk is None:
            returned = dict.fromkeys(positions, _FRESH)
        else:
            walk.flow.apply_deferred()
            returned = {k: walk.settle(k, convention) for k in positions}
            walk.return_flags([k for k, result in returned.items() if result.owned is None])
            self._returned[function] = returned
        sign(function, returned, convention)

    def _matters(self, op: Op) -> bool:
        """Whether the op may make a buffer, or take one out of our hands."""
        model = self.models.named(op.name)
        return isinstance(model, (Allocation, Free, Call, Address)) or (
            isinstance(model, Store) and is_tracked(op.operands[0])
        )

    def _freed_by(self, call: Op) -> Iterable[int]:
        callee = self.graph.callee.get(call)
        return self._frees.get(callee, ()) if callee else ()

    def _enter_call(self, flow: Flow, op: Op, model: Call) -> None:
        callee = self.graph.callee.get(op)
        known = self._returned.get(callee, {}) if callee else {}
        results, added = list(op.results), []
        bases = [flow.lifetimes.base(value) for value in op.operands[model.leading :]]
        any_view = Returned(False, None, range(len(bases)))
        for position, result in enumerate(results):
            if not is_tracked(result):
                continue
            returned = known.get(position, _FRESH if type(result.type) is MemRef else any_view)
            flag = Value(I1, op) if returned.owned is None else returned.owned
            if isinstance(flag, Value):
                added.append(flag)
            borrows = [bases[k] for k in returned.args if bases[k] in flow.ledger.flags]
            borrows += [results[k] for k in returned.siblings]
            exactly = None if returned.exactly is None else bases[returned.exactly]
            flow.ledger.enter(result, flow.own(result, flag), returned.kind, borrows, exactly)

        def take_flags() -> None:
            op.set_results(results + added)
            op.set_attr("res_attrs", None)

        if added:
            flow.deferred.append(take_flags)
