"""Ownership across functions: what returns do, and what callers learn from them."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from typing import NamedTuple

from bufferize.analysis.callgraph import CallGraph
from bufferize.ir import layouts
from bufferize.ir.graph import Op, Value
from bufferize.ir.types import I1, FunctionType, MemRef
from bufferize.ops.buffers import BufferBuilder
from bufferize.ops.control import OWNED, Call, Function
from bufferize.ops.flags import FlagBuilder
from bufferize.ops.memref import CLONE, HEAP, Address, Allocation, Free, Store
from bufferize.ops.reasons import Cause, Reason
from bufferize.ops.registry import Models
from bufferize.passes.buffers.lifetimes import Lifetimes, is_tracked
from bufferize.passes.dead_code import remove_unreachable_blocks
from bufferize.passes.deallocation.flow import Flow
from bufferize.passes.deallocation.joins import Join
from bufferize.passes.deallocation.scope import Handed

_OWN_BUFFER = Reason(Cause.RESULT)


@dataclass(frozen=True)
class Convention:
    """What a function promises about its memref results."""

    fresh: Collection[int] | None = None
    """The results that must be buffers of their own, which the caller frees. None means all."""
    returnable: Collection[int] = ()
    """Arguments that even those results may be, if they always are."""
    flags: Collection[int] | None = ()
    """The results that come with an `i1` that says whether the caller owns them. None means those
    that are owned only sometimes; without a flag, such a result is copied when it is not."""
    final: bool = False
    """Whether the program is to need no further pass: results that have no flag then say
    `bufferize.owned`, and a copy is spelled out instead of being a `bufferization.clone`."""


class Returned(NamedTuple):
    """What a caller knows of one result."""

    owned: bool | None
    """None if a flag says so."""
    kind: Allocation | None = None
    args: Collection[int] = ()
    siblings: Collection[int] = ()
    exactly: int | None = None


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
            conventions = {x: run.assume(x, convention) for x, convention in conventions.items()}
        for function, convention in conventions.items():
            run.function(function, convention)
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

    def assume(self, function: Op, convention: Convention) -> Convention:
        """Settle the convention of a recursive function before its body is seen."""
        positions = _memref_results(function)
        if convention.flags is not None and not convention.flags:
            return Convention(final=convention.final)
        args = range(len(function.body.args))
        self._returned[function] = {
            k: Returned(None, HEAP, args, [j for j in positions if j != k]) for k in positions
        }
        return Convention((), flags=positions, final=convention.final)

    def function(self, function: Op, convention: Convention) -> None:
        positions = _memref_results(function)
        if Function.is_declaration(function):
            self._sign(function, dict.fromkeys(positions, Returned(True)), convention)
            return
        if not positions and not any(map(self._matters, self.graph.ops[function])):
            return
        lifetimes = Lifetimes(function, self.models, self._freed_by)
        args = function.body.args
        if lifetimes.unmanaged:
            self._frees[function] = [k for k, arg in enumerate(args) if arg in lifetimes.unmanaged]
        if not lifetimes.makers and not positions:
            return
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
        flow.apply_deferred()
        returns = {end: exits[end] for end in Function.returns(function)} if positions else {}
        index = {arg: k for k, arg in enumerate(args)} if positions else {}
        returned = {k: self._settle(k, returns, index, convention, flow) for k in positions}
        self._returned[function] = returned
        self._sign(function, returned, convention)

    def _matters(self, op: Op) -> bool:
        """Whether the op may make a buffer, or take one out of our hands."""
        model = self.models.named(op.name)
        return isinstance(model, (Allocation, Free, Call, Address)) or (
            isinstance(model, Store) and is_tracked(op.operands[0])
        )

    def _freed_by(self, call: Op) -> Iterable[int]:
        callee = self.graph.callee.get(call)
        return self._frees.get(callee, ()) if callee else ()

    @staticmethod
    def _settle(
        position: int,
        returns: dict[Op, list[Handed]],
        index: dict[Value, int],
        convention: Convention,
        flow: Flow,
    ) -> Returned:
        join = Join()
        for end, handed in returns.items():
            join.absorb(handed[position], end)
        args = [index[base] for base in flow.ledger.closure(join.borrows, bool) if base in index]
        exactly = index.get(join.exactly) if join.exactly else None
        borrowed = Returned(False, join.kind, args, list(join.siblings), exactly)
        if join.is_dynamic if convention.flags is None else position in convention.flags:
            for end, handed in returns.items():
                end.set_operands([*end.operands, flow.before(end).flag(handed[position].flag)])
            return borrowed._replace(owned=None, exactly=None)
        is_fresh = convention.fresh is None or position in convention.fresh
        if not join.may_own and (not is_fresh or exactly in convention.returnable):
            return borrowed
        for end, handed in returns.items():
            buffer, at = end.operands[position], flow.before(end)
            kind = join.kind or HEAP
            # MLIR lowers a clone to a dense buffer, whatever layout its type has.
            is_dense = layouts.fits(buffer.memref._replace(layout=None), buffer.memref)
            cloner = CLONE if kind is HEAP and is_dense and not convention.final else kind
            end.set_operand(position, _owned(at, buffer, handed[position], cloner))
        return Returned(True, join.kind)

    @staticmethod
    def _sign(function: Op, returned: dict[int, Returned], convention: Convention) -> None:
        flags = (I1,) * sum(result.owned is None for result in returned.values())
        if not flags and not (returned and convention.final):
            return
        inputs, results = Function.signature(function)
        annotations = Function.annotations(function, "res_attrs", len(results) + len(flags))
        for position, result in returned.items():
            if convention.final and result.owned is not None:
                annotations[position][OWNED] = result.owned
        Function.annotate(function, "res_attrs", annotations)
        if flags:
            function.set_attr("function_type", FunctionType(inputs, results + flags))

    def _enter_call(self, flow: Flow, op: Op, model: Call) -> None:
        callee = self.graph.callee.get(op)
        known = self._returned.get(callee, {}) if callee else {}
        results, added = list(op.results), []
        bases = [flow.lifetimes.base(value) for value in op.operands[model.leading :]]
        for position, result in enumerate(results):
            unseen = (
                Returned(True)
                if type(result.type) is MemRef
                else Returned(False, None, range(len(bases)))
            )
            returned = known.get(position, unseen)
            if not is_tracked(result):
                continue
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


def _owned(at: FlagBuilder, buffer: Value, handed: Handed, kind: Allocation) -> Value:
    """The buffer if it is owned, and else a copy of it."""

    def clone(builder: BufferBuilder) -> list[Value]:
        return [kind.clone(builder, buffer, _OWN_BUFFER)]

    if isinstance(handed.flag, bool):
        return buffer if handed.flag else clone(at)[0]
    return at.branch(handed.flag, (buffer.type,), lambda _: [buffer], clone).result
