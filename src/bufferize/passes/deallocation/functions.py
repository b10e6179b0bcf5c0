"""Ownership across functions: callees come first, and callers learn what they return."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator

from bufferize.analysis.buffers.aliases import is_tracked
from bufferize.analysis.buffers.escapes import Escapes
from bufferize.analysis.buffers.program import Buffers, Program
from bufferize.analysis.callgraph import CallGraph
from bufferize.ir.errors import Message
from bufferize.ir.graph import Block, Op, Value
from bufferize.ir.types import I1, MemRef
from bufferize.limits import WIDENING_LIMIT
from bufferize.ops.control import Call, Function, Loop
from bufferize.ops.memref import Allocation, Free
from bufferize.ops.registry import Models
from bufferize.ops.segments import append_results
from bufferize.ops.state import State, outlives_the_stack
from bufferize.passes.dead_code import live_program
from bufferize.passes.deallocation.adoption import adopt_allocations
from bufferize.passes.deallocation.deferral import build_lists
from bufferize.passes.deallocation.flow import Flow, Leave
from bufferize.passes.deallocation.loops import LoopWalk
from bufferize.passes.deallocation.returns import Convention, Exits, Returned, update_signature
from bufferize.passes.deallocation.scope import Handed

_FRESH = Returned(True)
_REMEDY = "wait for the work first, or use a buffer that comes from outside"
_HIDDEN = (
    "it may be stored or freed out of sight; use a buffer that comes from outside, or a"
    " memref.alloc that the program frees"
)


def deallocate(
    root: Op,
    models: Models,
    state: State | None = None,
    convention_of: Callable[[Op, CallGraph], Convention] = lambda function, graph: Convention(),
) -> CallGraph:
    """By default every result is fresh, as is assumed of callees that are not in sight."""
    program, state = live_program(root, models), state or models.new_state()
    if state.frees and state.options.allocate and adopt_allocations(program, state):
        program = live_program(root, models)
    if program.has_holders:
        from bufferize.passes.buffers.holding import settle_holders

        settle_holders(program, state)
    graph, run = program.graph, _Deallocation(program, state)
    for group in graph.bottom_up():
        if not any(map(run.has_work, group)):
            continue
        conventions = {function: convention_of(function, graph) for function in group}
        if graph.is_recursive(group):
            run.recursion(conventions)
        else:
            run.function(group[0], conventions[group[0]])
    for function in graph.foreign_functions:
        run.foreign_function(function)
    build_lists(run.deferring, graph, state)
    return graph


def _memref_results(function: Op) -> list[int]:
    return [
        k for k, type_ in enumerate(Function.signature(function).results) if type(type_) is MemRef
    ]


class _Flow(Flow):
    def walk_loop(self, op: Op, model: Loop, sole: list[Value]) -> list[Value]:
        return LoopWalk(self).walk(op, model, sole)

    def walk_graph(self, region: list[Block], owned: list[Value], leave: Leave) -> None:
        from bufferize.passes.deallocation.jumps import GraphWalk

        GraphWalk(self, region, owned).walk(leave)


class _Deallocation:
    def __init__(self, program: Program, state: State) -> None:
        self.program, self.graph, self.models = program, program.graph, program.models
        self.deferring: dict[Op, Escapes] = {}
        """The functions in which frees may be deferred."""
        self.state = state
        self._returned: dict[Op, dict[int, Returned]] = {}
        self._makers = self.graph.names_of((Allocation, Call))
        # Ownership follows its own summaries. Those of the analysis tell what is not ours to free.
        self._needs_summaries = program.has_holders or bool(self.graph.names_of(Free))

    def has_work(self, function: Op) -> bool:
        """False if it neither gets nor returns a buffer, and its callers need to learn nothing."""
        if self._needs_summaries or MemRef in map(type, Function.signature(function).results):
            return True
        for op in self.graph.ops[function]:
            if op.name in self._makers and any(map(is_tracked, op.results)):
                return True
        return False

    def function(self, function: Op, convention: Convention) -> None:
        buffers = self._analyse(function)
        if buffers and self._needs_summaries and self.graph.callers[function]:
            self.program.learn(buffers)
        self._finish(function, self._walk(buffers, convention), convention)

    def foreign_function(self, function: Op) -> None:
        """What it returns, and to whom, is not known."""
        if any(isinstance(self.models.of(op), Allocation | Call) for op in function.walk()):
            flow = _Flow(self._note(Buffers(function, self.program)), self.state, self._enter_call)
            flow.opaque(function)
            flow.apply_postponed()

    def recursion(self, conventions: dict[Op, Convention]) -> None:
        """Results have a flag or are fresh. What they borrow starts as nothing, and grows."""
        walks: dict[Op, Exits | None] = {}
        rounds = dict.fromkeys(conventions, 0)
        if self._needs_summaries:
            self.program.solve(list(conventions))
        analyses = {function: self._analyse(function) for function in conventions}
        made = [kind for buffers in analyses.values() if buffers for kind in self._kinds(buffers)]
        for function, convention in conventions.items():
            positions = _memref_results(function)
            has_flags = convention.flags is None or bool(convention.flags)
            if has_flags:
                conventions[function] = Convention((), flags=set(positions), final=convention.final)
            else:
                conventions[function] = Convention(final=convention.final)
            owned = None if has_flags else True
            self._returned[function] = {
                k: Returned(owned, self._assumed_kind(function, k, made)) for k in positions
            }

        def update(function: Op) -> bool:
            if earlier := walks.get(function):
                earlier.flow.undo((0, 0))
            buffers, results = analyses[function], self._returned[function]
            assumed = {} if any(result.owned for result in results.values()) else results
            walk = walks[function] = self._walk(buffers, conventions[function])
            if walk is None or rounds[function] == WIDENING_LIMIT or not walk.widen(assumed):
                return False
            rounds[function] += 1
            if rounds[function] == WIDENING_LIMIT:
                walk.assume_the_worst(assumed)
            return True

        self.graph.settle(list(conventions), update)
        for function, convention in conventions.items():
            self._finish(function, walks[function], convention)

    def _kinds(self, buffers: Buffers) -> Iterator[tuple[MemRef, Allocation]]:
        """Of the buffers that a function makes, or gets from a finished callee, and may return."""
        for base in buffers.origins(buffers.returned_bases()):
            kind = buffers.allocations.get(base)
            if base.op in self.graph.callee:
                known = self._returned.get(self.graph.callee[base.op], {})
                kind = known.get(base.position, _FRESH).kind
            if kind is not None and kind.on_heap:
                yield base.memref, kind

    def _assumed_kind(
        self, function: Op, position: int, made: list[tuple[MemRef, Allocation]]
    ) -> Allocation:
        """That of a result of a recursion. `_finish` refuses a guess that turns out wrong."""
        type_ = Function.signature(function).results[position]
        assert isinstance(type_, MemRef)
        alike = (kind for x, kind in made if (x.element, x.space) == (type_.element, type_.space))
        return next(alike, None) or self.state.kind_of(type_, function)

    def _analyse(self, function: Op) -> Buffers | None:
        """None if there is nothing to do in its body, and nothing to learn of it."""
        if Function.is_declaration(function) or not self.has_work(function):
            return None
        return self._note(Buffers(function, self.program))

    def _note(self, buffers: Buffers) -> Buffers:
        """Remember its deferred frees, and report the buffers that cannot be freed."""
        escapes = buffers.escapes
        if self.program.has_holders:
            self.deferring[buffers.function] = escapes
        returned = set(buffers.returned_bases())
        for base in buffers.origins(returned) if self.state.options.allocate else ():
            kind = buffers.allocations.get(base)
            if base.op and kind and not kind.on_heap and not base.op.inherits:
                raise base.op.error(outlives_the_stack(base.memref))
        reasons = {buffer: f"{why}; {_REMEDY}" for buffer, why in escapes.stranded.items()}
        for buffer, why in (reasons | dict.fromkeys(escapes.hidden, _HIDDEN)).items():
            is_the_users = buffer in buffers.allocations and buffer.op and buffer.op.inherits
            if buffer.op and not is_the_users and buffer not in returned:
                text = f"a buffer that is made here is never freed, because {why}"
                self.state.warnings.append(Message("warning", buffer.op.location, text))
        return buffers

    def _walk(self, buffers: Buffers | None, convention: Convention) -> Exits | None:
        if buffers is None:
            return None
        function, args = buffers.function, buffers.function.body.args
        positions = _memref_results(function)
        if not buffers.makers and not positions:
            return None
        flow = _Flow(buffers, self.state, self._enter_call)
        for arg in filter(is_tracked, args):
            flow.ownership.enter(arg, False)
        exits: dict[Op, list[Handed]] = {}
        # A copy keeps nothing alive for its siblings.
        may_relay = not self.graph.callers[function] or not convention.may_mix(positions)

        def leave(end: Op, leaving: Collection[Value]) -> None:
            passed = flow.passed(end.operands)
            exits[end] = flow.ownership.hand_over(leaving, passed, flow.before(end), may_relay)
            for (_, base), handed in zip(passed, exits[end]):
                model = buffers.allocations.get(base)
                if model and model.on_heap and buffers.escapes.is_unmanaged(base):
                    handed.flag, handed.borrows = True, {}

        flow.region(function.regions[0], [], leave)
        if not positions:
            return Exits(flow, {}, {})
        returns = {end: exits[end] for end in self.models.returns(function)}
        return Exits(flow, returns, {arg: k for k, arg in enumerate(args)})

    def _finish(self, function: Op, walk: Exits | None, convention: Convention) -> None:
        positions = _memref_results(function)
        if walk is None:
            returned = dict.fromkeys(positions, _FRESH)
        else:
            walk.flow.apply_postponed()
            expected = self._expected_kinds(function)
            returned = {k: walk.settle(k, convention, expected.get(k)) for k in positions}
            walk.return_flags([k for k, result in returned.items() if result.owned is None])
            self._returned[function] = returned
        update_signature(function, returned, convention)

    def _expected_kinds(self, function: Op) -> dict[int, Allocation | None]:
        """How callers that cannot wait for this function's walk are going to free its results."""
        if function in self.graph.address_taken:
            types = enumerate(Function.signature(function).results)
            return {k: self.state.kind_of(x, function) for k, x in types if type(x) is MemRef}
        return {k: result.kind for k, result in self._returned.get(function, {}).items()}

    def _enter_call(self, flow: Flow, op: Op, model: Call) -> None:
        callee = self.graph.callee.get(op)
        known = self._returned.get(callee, {}) if callee else {}
        results, added = list(op.results), []
        bases = [flow.buffers.base(value) for value in op.operands[model.leading :]]
        any_view = Returned(False, None, range(len(bases)))
        for position, result in enumerate(results):
            if not is_tracked(result):
                continue
            returned = known.get(position, _FRESH if type(result.type) is MemRef else any_view)
            flag = Value(I1, op) if returned.owned is None else returned.owned
            if isinstance(flag, Value):
                added.append(flag)
            borrows = [bases[k] for k in returned.args if bases[k] in flow.ownership.flags]
            borrows += [results[k] for k in returned.siblings]
            exactly = None if returned.exactly is None else bases[returned.exactly]
            kind = returned.kind
            if kind is None and flag is not False:
                kind = self.state.kind_of(result.memref, op)
            flow.ownership.enter(result, flow.own(result, flag), kind, borrows, exactly)

        def take_flags() -> None:
            append_results(op, added)
            op.set_attr("res_attrs", None)

        if added:
            flow.postponed.append(take_flags)
