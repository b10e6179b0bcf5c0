"""When each buffer of a deallocated program is alive, and what the program copies.

Time is counted in steps: one for each allocation, free, call, and start and end of an op that has
regions. The regions of a branch follow each other, and a loop body stands once.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from functools import cached_property, partial
from itertools import chain, islice
from operator import itemgetter

from bufferize.analysis.buffers.aliases import Aliases
from bufferize.analysis.buffers.summaries import BufferSummary, Origins
from bufferize.analysis.callgraph import CallGraph
from bufferize.cost.estimates import Estimates
from bufferize.cost.profile import live_bytes
from bufferize.ir import order
from bufferize.ir.graph import Block, Op, Value
from bufferize.ir.numbering import Numbering
from bufferize.ir.partition import Partition
from bufferize.ir.types import MemRef
from bufferize.ops.control import OWNED, Call, Function, Loop, Return
from bufferize.ops.memref import Allocation, Free
from bufferize.ops.model import OpModel
from bufferize.ops.reasons import Reason
from bufferize.ops.registry import Models


class Buffer:
    """What one allocation, or one call, makes."""

    __slots__ = (
        *("op", "value", "size", "first", "last", "runs"),
        *("frees", "is_forwarded", "merges", "instances"),
    )

    def __init__(self, op: Op, value: Value, size: int, step: int, runs: int | None) -> None:
        self.op = op
        self.value = value
        self.size = size
        self.first = self.last = step
        self.runs = runs
        """How often a run of the function makes it, at most. None if that is not known."""
        self.frees: list[Op] = []
        """The ops that free it by name, or through views."""
        self.is_forwarded = False
        """Whether it is returned, or passed through a select, a yield or a branch."""
        self.merges = False
        """Whether it meets other buffers on such a way, so that its lifetime is only a bound."""
        self.instances = 1
        """More than one if an iteration may make it while those of earlier ones are alive."""


class Timeline:
    """Of one function."""

    def __init__(self, function: Op, timelines: Timelines) -> None:
        self.function = function
        self.estimates = timelines.estimator(function, timelines.models)
        self._models, self._graph = timelines.models, timelines.graph
        ops = function.walk()
        self.numbering = Numbering(function, timelines.steps_of(ops).get)
        self.steps = self.numbering.end[function]
        self.buffers: dict[Value, Buffer] = {}
        self.calls: list[tuple[Op, Timeline, int | None]] = []
        """Each call whose callee has been timed, with how often it runs."""
        self._ends: list[tuple[int, Value]] = []
        self._cycles: list[tuple[int, int, list[Value]]] = []
        self._runs: dict[Block, int | None] = {}
        self._enter(function, self._models.unrestricted(function), 1)
        endings = self._scan(timelines)
        self.copies = [(x, self._runs[x.block]) for x in ops if type(x.note) is Reason]
        """Each copy that carries a reason, with how often it runs."""
        self.result_bytes: dict[int, int] = {}
        """By position, the most that a result keeps allocated: it may be a view of more."""
        if self.buffers:
            self._sources = self.aliases.sources
            for op, is_freed in endings:
                self._end(op, is_freed)
            self._extend_forwarded()
            self.result_bytes = self._measure_results()
        start = self.numbering.start
        spans = []
        for buffer in self.buffers.values():
            spans.append((buffer.first, buffer.last, buffer.size * buffer.instances))
        for op, callee, _ in self.calls:
            spans.append((start[op], start[op], callee.peak))
        self.live = live_bytes(self.steps + 1, spans)
        """Bytes at each step, those inside callees included."""
        self.peak: int = max(self.live)

    @cached_property
    def aliases(self) -> Aliases:
        return Aliases(self.function, self._models, partial(_summary, self._graph))

    def _enter(self, op: Op, model: OpModel, runs: int | None) -> None:
        """Note how often each of its blocks runs, and the values that come round again."""
        spans = self.numbering.spans
        for region in op.regions:
            for block in region:
                self._runs[block] = runs
            for cycle in order.cycles(order.reachable(region)) if len(region) > 1 else ():
                self._runs.update(dict.fromkeys(cycle))
                first, last = min(spans[x][0] for x in cycle), max(spans[x][1] for x in cycle)
                self._cycles.append((first - 1, last + 1, [arg for x in cycle for arg in x.args]))
        if isinstance(model, Loop):
            self._cycles.append(
                (self.numbering.start[op], self.numbering.end[op], model.carried(op))
            )

    def _scan(self, timelines: Timelines) -> list[tuple[Op, bool]]:
        """Returns the frees and the returns, each with whether it is a free."""
        start, endings = self.numbering.start, []
        for op in islice(start, 1, None):
            model, runs = self._models.unrestricted(op), self._runs[op.block]
            if isinstance(model, Allocation):
                value = op.results[0]
                self.buffers[value] = Buffer(
                    op, value, self.estimates.bytes(value), start[op], runs
                )
                if not model.on_heap:
                    self._ends.append((self.steps, value))
            elif op.regions:
                inner = self.estimates.runs(op, model)
                self._enter(op, model, None if runs is None or inner is None else runs * inner)
            elif isinstance(model, Call):
                self._scan_call(op, runs, timelines)
            else:
                endings.append((op, isinstance(model, Free)))
        return endings

    def _end(self, op: Op, is_freed: bool) -> None:
        for base in map(self.aliases.base, op.operands):
            self._ends.append((self.numbering.start[op] if is_freed else self.steps, base))
            if base in self.buffers and is_freed:
                self.buffers[base].frees.append(op)
            elif base in self.buffers:
                self.buffers[base].is_forwarded = True

    def _scan_call(self, op: Op, runs: int | None, timelines: Timelines) -> None:
        step, callee = self.numbering.start[op], timelines.graph.callee.get(op)
        sizes = {}
        if callee in timelines.of:
            self.calls.append((op, timelines.of[callee], runs))
            sizes = timelines.of[callee].result_bytes
        for position, owned in _ownership(timelines.graph, op).items() if op.results else ():
            step += 1
            if owned is not False:
                result = op.results[position]
                size = sizes.get(position) or self.estimates.bytes(result)
                self.buffers[result] = Buffer(op, result, size, step, runs)

    def _extend_forwarded(self) -> None:
        """A buffer lives until the last point at which it may be freed or returned."""
        for sources in self._sources.values():
            for source in sources:
                if source in self.buffers:
                    self.buffers[source].is_forwarded = self.buffers[source].merges = True
        seen: dict[Value, Value] = {}
        for step, base in sorted(self._ends, key=itemgetter(0), reverse=True):
            for buffer in self._reaching(base, seen):
                buffer.last = max(step, buffer.first)
        for buffer in self.buffers.values():
            if buffer.value not in seen:
                buffer.last = self.steps
        for first, last, args in sorted(self._cycles, key=lambda cycle: (cycle[1], -cycle[0])):
            self._carry(first, last, [arg for arg in args if type(arg.type) is MemRef])

    def _measure_results(self) -> dict[int, int]:
        merged = max([x.size for x in self.buffers.values() if x.merges], default=0)
        sizes: dict[int, int] = {}
        returned = (enumerate(map(self.aliases.base, x.operands)) for x in self.aliases.returns)
        for position, base in chain.from_iterable(returned):
            size = self.buffers[base].size if base in self.buffers else 0
            sizes[position] = max(sizes.get(position, 0), size, merged * (base in self._sources))
        return sizes

    def _carry(self, first: int, last: int, args: list[Value]) -> None:
        """Each argument of a loop may hold one more instance of a buffer that the loop makes."""
        seen: dict[Value, Value] = {}
        groups: Partition[Value] = Partition()
        reached = {arg: self._reaching(arg, seen, first, groups) for arg in args}
        made: dict[Value, list[Buffer]] = {}
        for arg, buffers in reached.items():
            made.setdefault(groups.find(arg), []).extend(
                x for x in buffers if first < x.first < last
            )
        for group, holders in Counter(map(groups.find, args)).items():
            buffers = sorted(made[group], key=lambda buffer: -buffer.size)
            for buffer in buffers:
                buffer.instances += 1
                buffer.first, buffer.last = first + 1, max(buffer.last, last)
            for largest in buffers[:1]:
                largest.instances += max(holders - len(buffers), 0)

    def _reaching(
        self,
        target: Value,
        seen: dict[Value, Value],
        after: int = -1,
        groups: Partition[Value] | None = None,
    ) -> list[Buffer]:
        """The buffers that may flow to the target, but not through ops that end before `after`.

        `seen` holds the first target to reach each value. Targets whose ways meet join a group.
        """
        if target not in self._sources and target not in seen:
            seen[target] = target
            return [self.buffers[target]] if target in self.buffers else []
        found, pending = [], [target]
        while pending:
            value = pending.pop()
            owner, buffer = value.op or value.block.owner, self.buffers.get(value)
            is_earlier = owner.regions and self.numbering.end[owner] < after
            sources = () if is_earlier else self._sources.get(value, ())
            if value not in seen:
                seen[value] = target
                found += [buffer] if buffer else []
                pending += sources
            elif groups and (sources or (buffer and buffer.first > after)):
                groups.join(seen[value], target)
        return found


class Timelines:
    """Of every function that has a body. A recursive call counts as nothing."""

    def __init__(
        self,
        graph: CallGraph,
        models: Models,
        estimator: Callable[[Op, Models], Estimates] = Estimates,
    ) -> None:
        self.graph = graph
        self.estimator = estimator
        self.models = models
        self.of: dict[Op, Timeline] = {}
        """Callees come first."""
        self._timed: dict[str, bool] = {}
        """By an op's name, whether it takes a step even without regions."""
        for group in graph.bottom_up():
            for function in group:
                if not Function.is_declaration(function):
                    self.of[function] = Timeline(function, self)

    def steps_of(self, ops: list[Op]) -> dict[Op, int]:
        """For the ops that take any."""
        steps, timed, model_of = {}, self._timed, self.models.unrestricted
        for op in ops:
            is_timed = timed.get(op.name)
            if is_timed is None:
                is_timed = timed[op.name] = isinstance(
                    model_of(op), (Allocation, Free, Return, Call)
                )
            if is_timed or op.regions:
                steps[op] = 1
                if op.results and isinstance(model_of(op), Call):
                    steps[op] += sum([type(result.type) is MemRef for result in op.results])
        return steps


def _ownership(graph: CallGraph, call: Op) -> dict[int, object]:
    """For each memref result, whether the caller owns it. None if a flag says so."""
    callee, positions = graph.callee.get(call), enumerate(call.results)
    marks = Function.annotations(callee, "res_attrs", len(call.results)) if callee else []
    memrefs = (k for k, result in positions if type(result.type) is MemRef)
    return {k: marks[k].get(OWNED) if marks else True for k in memrefs}


def _summary(graph: CallGraph, call: Op) -> BufferSummary:
    """Deallocation has left its findings in the signatures."""
    return BufferSummary(
        origins={k: Origins() for k, x in _ownership(graph, call).items() if x is True}
    )
