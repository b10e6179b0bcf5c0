"""The analysis of each function of a program, with what its callers learn of it."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property
from typing import TYPE_CHECKING

from bufferize.analysis.buffers.aliases import Aliases
from bufferize.analysis.buffers.escapes import Escapes
from bufferize.analysis.buffers.holder_signs import has_holders
from bufferize.analysis.buffers.liveness import Liveness
from bufferize.analysis.buffers.summaries import BufferSummary, Origins
from bufferize.analysis.callgraph import CallGraph
from bufferize.ir.graph import Op, Value
from bufferize.ops.control import Function
from bufferize.ops.memref import Free
from bufferize.ops.registry import Models

if TYPE_CHECKING:
    from bufferize.analysis.buffers.indirect import IndirectCalls


class Buffers(Aliases):
    """All that is known of one function, as it is now. Ask before changing it."""

    def __init__(self, function: Op, program: Program) -> None:
        super().__init__(function, program.models, program.summary, program.has_holders)
        self.escapes = self._held_escapes(program) if program.has_holders else Escapes(self)

    def _held_escapes(self, program: Program) -> Escapes:
        from bufferize.analysis.buffers.held import HeldEscapes

        graph, recursion = program.graph, program.recursions.get(self.function, ())
        is_internal = graph.is_internal(self.function)
        return HeldEscapes(self, is_internal, lambda call: graph.callee.get(call) in recursion)

    def liveness(self) -> Liveness:
        return Liveness(self, self.escapes)

    def is_ours(self, buffer: Value) -> bool:
        """Whether it is a heap allocation that may move, and that nothing frees or hides."""
        return self._may_move(buffer) and not self.escapes.has_escaped(buffer)

    def may_be_callers(self, buffer: Value) -> bool:
        """Whether memory of the caller's can replace it. That outlasts the return too."""
        return self._may_move(buffer) if buffer in self.escapes.outlasting else self.is_ours(buffer)

    def _may_move(self, buffer: Value) -> bool:
        model = self.allocations.get(buffer)
        is_movable = model is not None and model.on_heap and bool(model.hoistable)
        return is_movable and buffer not in self.frees


class Program:
    def __init__(self, graph: CallGraph, models: Models) -> None:
        self.graph = graph
        self.models = models
        self.recursions: dict[Op, frozenset[Op]] = {}
        """For a recursive function, those that call it and that it calls."""
        self._summaries: dict[Op | None, BufferSummary] = {}
        self._indirect: IndirectCalls | None = None
        unresolved = [x for calls in graph.calls.values() for x in calls if x not in graph.callee]
        self.has_holders = any(map(self.summary, unresolved)) or has_holders(graph, models)
        if unresolved and graph.address_taken and (self.has_holders or graph.names_of(Free)):
            self._follow_indirect([x for x in unresolved if graph.callee_name(x) is None])

    def _follow_indirect(self, calls: list[Op]) -> None:
        """At once, since the order in which functions are edited knows only the direct calls."""
        from bufferize.analysis.buffers.indirect import IndirectCalls

        self.has_holders = True
        self._indirect = IndirectCalls(self.graph, calls)
        self._indirect.solve(self._summarise)
        self._summaries, self.recursions = {}, {}

    def _summarise(self, functions: list[Op]) -> list[BufferSummary]:
        if functions and self.graph.is_recursive(functions):
            self.solve(functions)
        elif functions:
            self.learn(Buffers(functions[0], self))
        return [self._summaries[function] for function in functions]

    @cached_property
    def assumed_alignment(self) -> int:
        """The most that any op takes for granted of a buffer that it is given."""
        ops = (op for ops in self.graph.ops.values() for op in ops if op.sealed is None)
        return max([self.models.unrestricted(op).assumed_alignment(op) for op in ops], default=1)

    def summary(self, call: Op) -> BufferSummary | None:
        """None if the callee follows the convention of a declaration."""
        callee = self.graph.callee.get(call)
        if callee is None and self.graph.callee_name(call) is not None:
            return BufferSummary(is_unseen=True)
        if callee is None:
            return self._indirect.summary(call) if self._indirect else None
        if Function.is_declaration(callee):
            return None
        return self._summaries.get(callee, BufferSummary())

    def bottom_up(self) -> Iterator[Op]:
        """The functions with a body. Each is summarised after the consumer has edited it."""
        for group in self.graph.bottom_up():
            if self.graph.is_recursive(group):
                self.solve(group)
                for function in group:
                    signature = Function.signature(function)
                    yield function
                    is_stale = self.has_holders and Function.signature(function) != signature
                    if is_stale or function is group[-1]:
                        self.solve(group)
            elif not Function.is_declaration(group[0]):
                yield group[0]
                if self.graph.callers[group[0]]:
                    self.learn(Buffers(group[0], self))

    def bodies(self) -> Iterator[Op]:
        """As `bottom_up`, and then the functions of other dialects, which have no summary."""
        yield from self.bottom_up()
        yield from self.graph.foreign_functions

    def functions(self) -> Iterator[Buffers]:
        return (Buffers(function, self) for function in self.bottom_up())

    def learn(self, buffers: Buffers) -> None:
        """Tell the callers of a function that is not recursive what it does."""
        summary = buffers.escapes.summarise()._replace(origins=buffers.result_origins())
        self._summaries[buffers.function] = summary

    def solve(self, group: list[Op]) -> None:
        """Summarise a recursion, which is not known to wait.

        Its results may be anything, unless there are holders: a false alias of a result would then
        keep all that it holds from being freed.
        """
        self.recursions.update(dict.fromkeys(group, frozenset(group)))
        for function in group:
            count = len(Function.signature(function).results) if self.has_holders else 0
            self._summaries[function] = BufferSummary(
                origins=dict.fromkeys(range(count), Origins())
            )
        self.graph.settle(group, self._widen)

    def _widen(self, function: Op) -> bool:
        buffers, old = Buffers(function, self), self._summaries[function]
        found = buffers.escapes.summarise()
        origins = buffers.result_origins() if old.origins else {}
        self._summaries[function] = new = BufferSummary(
            freed=old.freed | found.freed,
            origins={k: x.joined(origins.get(k, x)) for k, x in old.origins.items()},
            holds=old.holds | found.holds,
            tokens=old.tokens | found.tokens,
            held_results=old.held_results | found.held_results,
            shifted=old.shifted | found.shifted,
        )
        return new != old
