"""What an indirect call may do: whatever any of the functions does that it may lead to.

Those are the functions of its type whose address is taken. One that comes from outside the program
follows the convention of a declaration, which `holders` adds at each call.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence

from bufferize.analysis.buffers.summaries import BufferSummary, Port, Role
from bufferize.analysis.callgraph import CallGraph
from bufferize.ir import order
from bufferize.ir.graph import Op
from bufferize.ir.types import FunctionType
from bufferize.ops.control import Function

Target = Op | FunctionType
"""The function that a call leads to, or else its type."""


class IndirectCalls:
    def __init__(self, graph: CallGraph, calls: Sequence[Op]) -> None:
        self._graph = graph
        named = {op: function for function, ops in graph.addresses.items() for op in ops}
        self._targets = {call: self._target_of(call, named) for call in calls}
        self._of_type: dict[FunctionType, list[Op]] = defaultdict(list)
        for function in filter(graph.address_taken.__contains__, graph.functions):
            self._of_type[Function.signature(function)].append(function)
        self._summaries: dict[Target, BufferSummary] = {}

    def summary(self, call: Op) -> BufferSummary | None:
        target = self._targets.get(call)
        return None if target is None else self._summaries.get(target)

    def solve(self, summarise: Callable[[list[Op]], list[BufferSummary]]) -> None:
        """`summarise` is given functions that call each other, after all others that they call."""
        reached = order.post_order(self._targets.values(), self._leads_to)
        for group in order.components(reached, self._leads_to):
            functions = [x for x in group if isinstance(x, Op) and not Function.is_declaration(x)]
            types = [x for x in group if isinstance(x, FunctionType)]
            is_cycle = len(group) > 1 or group[0] in self._leads_to(group[0])
            while True:
                grown = [self._widen(*pair) for pair in zip(functions, summarise(functions))]
                grown += [self._widen(type_, self._any_of(type_)) for type_ in types]
                if not (is_cycle and any(grown)):
                    break

    def _target_of(self, call: Op, named: dict[Op, Op]) -> Target:
        address = call.operands[0].op if call.operands else None
        if address in named:
            return named[address]
        inputs = tuple([value.type for value in self._graph.arguments(call)])
        return FunctionType(inputs, tuple([value.type for value in call.results]))

    def _leads_to(self, target: Target) -> Sequence[Target]:
        if isinstance(target, FunctionType):
            return self._of_type[target]
        indirect = [self._targets[x] for x in self._graph.calls[target] if x in self._targets]
        return [*self._graph.callees(target), *indirect]

    def _any_of(self, type_: FunctionType) -> BufferSummary:
        """An argument that only some of the functions free is lost."""
        summaries = [self._summaries.get(x, BufferSummary()) for x in self._of_type[type_]]
        freed = {k for x in summaries for k in x.freed}
        by_all = frozenset(k for k in freed if all(k in x.freed for x in summaries))
        lost = {(Port(Role.LOST), Port(Role.ARGUMENT, k)) for k in freed - by_all}
        return BufferSummary(
            freed=by_all,
            holds=frozenset(lost.union(*(x.holds for x in summaries))),
            tokens=frozenset(k for x in summaries for k in x.tokens),
        )

    def _widen(self, target: Target, found: BufferSummary) -> bool:
        """No wait in the callee is relied on, and its results may be anything."""
        old = self._summaries.get(target, BufferSummary())
        self._summaries[target] = new = BufferSummary(
            freed=old.freed | found.freed,
            holds=old.holds | found.holds,
            tokens=old.tokens | found.tokens,
        )
        return new != old
