"""When each buffer of a deallocated program is alive, and what the program copies.

Time is counted in steps: one for each allocation, free, call, and start and end of an op that has
regions. The regions of a branch follow each other, and a loop body stands once.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from bufferize.analysis.callgraph import CallGraph
from bufferize.cost.profile import estimated_bytes, live_bytes
from bufferize.ir import order
from bufferize.ir.graph import Block, Op, Value
from bufferize.ir.partition import Partition
from bufferize.ir.types import MemRef
from bufferize.ops.arith import Select
from bufferize.ops.control import OWNED, Call, Function, Jump, Loop, Return, Routing
from bufferize.ops.memref import Allocation, BufferView, Free
from bufferize.ops.model import OpModel
from bufferize.ops.reasons import Reason
from bufferize.ops.registry import Models


class Buffer:
    """What one allocation, or one call, makes."""

    __slots__ = (
        *("op", "value", "size", "first", "last", "runs"),
        *("frees", "wanders", "merges", "instances"),
    )

    def __init__(self, op: Op, value: Value, step: int, runs: int | None) -> None:
        self.op = op
        self.value = value
        self.size = estimated_bytes(value.type)
        self.first = self.last = step
        self.runs = runs
        """How often a run of the function makes it, at most. None if that is not known."""
        self.frees: list[Op] = []
        """The ops that free it by name, or through views."""
        self.wanders = False
        """Whether it is returned, or passed through a select, a yield or a branch."""
        self.merges = False
        """Whether it meets other buffers on such a way, so that its lifetime is only a bound."""
        self.instances = 1
        """More than one if an iteration may make it while those of earlier ones are alive."""


class Timeline:
    """Of one function. It sets `start` and `end` of the ops that are steps."""

    def __init__(self, function: Op, timelines: Timelines) -> None:
        self.function = function
        self.buffers: dict[Value, Buffer] = {}
        self.copies: list[tuple[Op, int | None]] = []
        """Each copy that carries a reason, with how often it runs."""
        self.calls: list[tuple[Op, Timeline, int | None]] = []
        """Each call whose callee has been timed, with how often it runs."""
        self.steps = 1
        self._timelines = timelines
        self._models = timelines.models
        self._views: dict[Value, Value] = {}
        self._sources: dict[Value, list[Value]] = {}
        self._ends: list[tuple[int, Value]] = []
        self._cycles: list[tuple[int, int, list[Value]]] = []
        self._returned: list[tuple[int, Value]] = []
        self._scan_regions(function, 1)
        del self._timelines  # It is going to refer to this one.
        self._extend_wanderers()
        self.result_bytes = self._measure_results()
        """By position, the most that a result keeps allocated: it may be a view of more."""
        spans = [(x.first, x.last, x.size * x.instances) for x in self.buffers.values()]
        spans += [(op.start, op.start, callee.peak) for op, callee, _ in self.calls]
        self.live = live_bytes(self.steps + 1, spans)
        """Bytes at each step, those inside callees included."""
        self.peak: int = max(self.live)

    def base(self, value: Value) -> Value:
        return self._views.get(value, value)

    def _step(self) -> int:
        self.steps += 1
        return self.steps - 1

    def _scan_regions(self, op: Op, runs: int | None) -> None:
        for region in op.regions:
            blocks = order.reachable(region)
            cyclic = order.in_cycles(blocks) if len(blocks) > 1 else set()
            first = self.steps
            for block in blocks:
                self._scan(block, None if block in cyclic else runs)
            if cyclic:
                args = [arg for block in blocks if block in cyclic for arg in block.args]
                self._cycles.append((first, self._step(), args))

    def _scan(self, block: Block, runs: int | None) -> None:
        model_of, views = self._models.unrestricted, self._views
        for op in block.ops:
            if op.sealed is not None:
                continue
            model = model_of(op)
            if isinstance(model, BufferView):
                views[op.results[0]] = views.get(op.operands[0], op.operands[0])
            elif isinstance(model, Allocation):
                op.start = self._step()
                self.buffers[op.result] = buffer = Buffer(op, op.result, op.start, runs)
                if not model.on_heap:
                    self._ends.append((-1, buffer.value))
            elif op.regions:
                self._scan_nest(op, model, runs)
            elif isinstance(model, (Free, Call, Return, Jump, Select)):
                self._scan_flow(op, model, runs)
            if type(op.note) is Reason:
                self.copies.append((op, runs))

    def _flow(self, sources: Sequence[Value], targets: Sequence[Value]) -> None:
        for source, target in zip(sources, targets):
            if type(target.type) is MemRef:
                self._sources.setdefault(target, []).append(self.base(source))

    def _scan_nest(self, op: Op, model: OpModel, runs: int | None) -> None:
        op.start, inner = self._step(), model.runs(op)
        self._scan_regions(op, None if runs is None or inner is None else runs * inner)
        op.end = self._step()
        for flow in model.flows(op) if isinstance(model, Routing) else ():
            self._flow(*flow)
        if isinstance(model, Loop):
            self._cycles.append((op.start, op.end, model.carried(op)))

    def _scan_flow(self, op: Op, model: OpModel, runs: int | None) -> None:
        if isinstance(model, Select):
            self._flow(op.operands[1:], op.results * 2)
        elif isinstance(model, Jump):
            for flow in model.flows(op):
                self._flow(*flow)
        elif isinstance(model, Call):
            self._scan_call(op, runs)
        else:
            op.start = self._step()
            if isinstance(model, Return):
                self._returned += enumerate(map(self.base, op.operands))
            for base in map(self.base, op.operands):
                self._ends.append((op.start if isinstance(model, Free) else -1, base))
                if base in self.buffers and isinstance(model, Free):
                    self.buffers[base].frees.append(op)
                elif base in self.buffers:
                    self.buffers[base].wanders = True

    def _scan_call(self, op: Op, runs: int | None) -> None:
        op.start, callee = self._step(), self._timelines.graph.callee.get(op)
        sizes = {}
        if callee in self._timelines.of:
            self.calls.append((op, self._timelines.of[callee], runs))
            sizes = self._timelines.of[callee].result_bytes
        marks = Function.annotations(callee, "res_attrs", len(op.results)) if callee else []
        lenders = list(op.operands)
        for position, result in enumerate(op.results):
            if type(result.type) is MemRef:
                owned = marks[position].get(OWNED) if marks else True
                if owned is not False:
                    self.buffers[result] = buffer = Buffer(op, result, self._step(), runs)
                    buffer.size = sizes.get(position) or buffer.size
                if owned is not True:
                    self._flow(lenders, [result] * len(lenders))
                    lenders = []  # This result stands for them from now on.
                lenders.append(result)

    def _extend_wanderers(self) -> None:
        """A buffer lives until the last point at which it may be freed or returned."""
        for sources in self._sources.values():
            for source in sources:
                if source in self.buffers:
                    self.buffers[source].wanders = self.buffers[source].merges = True
        seen: dict[Value, Value] = {}
        ends = [(self.steps if step < 0 else step, base) for step, base in self._ends]
        for step, base in sorted(ends, key=lambda end: -end[0]):
            for buffer in self._reaching(base, seen):
                buffer.last = max(step, buffer.first)
        for buffer in self.buffers.values():
            if buffer.value not in seen:
                buffer.last = self.steps
        for first, last, args in self._cycles:
            self._carry(first, last, [arg for arg in args if type(arg.type) is MemRef])

    def _measure_results(self) -> dict[int, int]:
        merged = max([x.size for x in self.buffers.values() if x.merges], default=0)
        sizes: dict[int, int] = {}
        for position, base in self._returned:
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
        found, pending = [], [target]
        while pending:
            value = pending.pop()
            owner, buffer = value.op or value.block.owner, self.buffers.get(value)
            is_earlier = owner.regions and owner is not self.function and owner.end < after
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

    def __init__(self, graph: CallGraph, models: Models) -> None:
        self.graph = graph
        self.models = models
        self.of: dict[Op, Timeline] = {}
        """Callees come first."""
        for group in graph.bottom_up():
            for function in group:
                if not Function.is_declaration(function):
                    self.of[function] = Timeline(function, self)
