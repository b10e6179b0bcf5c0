"""Makes the `Report` of a deallocated graph. It asks the host, so it comes before write-back."""

from __future__ import annotations

from functools import cache

from bufferize.analysis.arguments import held_results
from bufferize.analysis.explanations import Explainer
from bufferize.cost.timeline import Timeline, Timelines
from bufferize.ir.graph import Op
from bufferize.ops.memref import copied_buffers
from bufferize.passes.buffers.equivalent_results import returned_arguments
from bufferize.passes.job import ArenaPlan, Job
from bufferize.report.buffers import Descriptions
from bufferize.report.figures import Figures, total
from bufferize.report.hints import convention_hint, may_have_hint
from bufferize.report.model import AliasedResult, Arena, Call, Copy, Figure, Function, Report
from bufferize.report.savings import describe_savings
from bufferize.report.sizes import ProgramSizes, Sizes


def capture(job: Job, figures: bool, sizes: Sizes = None) -> Report:
    if figures or may_have_hint(job):
        return _Capture(job, ProgramSizes(job, sizes)).report()
    return Report(warnings=tuple(job.state.warnings))


class _Capture:
    def __init__(self, job: Job, sizes: ProgramSizes) -> None:
        self._timelines = Timelines(job.graph, job.models, sizes.estimator)
        self._plans: dict[str, list[ArenaPlan]] = {}
        for plan in job.plans:
            self._plans.setdefault(plan.function, []).append(plan)
        self._job = job
        self._figures = Figures(self._timelines, sizes)
        self._entries = {x for x in self._timelines.of if not job.graph.is_internal(x)}
        self._explainer = Explainer()
        self._positions = {function: k for k, function in enumerate(self._timelines.of)}
        self._spell = cache(str)
        self._buffers = Descriptions(job, self._explainer, self._spell)

    def report(self) -> Report:
        timelines = self._timelines.of
        has_copies = any(timeline.copies for timeline in timelines.values())
        calls = self._figures.calls(self._entries) if has_copies else {}
        copies = {
            op: self._copy(op, function, self._figures.runs(op, runs).times(calls[function]))
            for function, timeline in timelines.items()
            for op, runs in timeline.copies
        }
        return Report(
            functions=tuple([self._function(timeline) for timeline in timelines.values()]),
            copies=tuple(sorted(copies.values(), key=lambda x: -x.bytes.value * x.runs.value)),
            warnings=tuple(self._job.state.warnings),
            hint=convention_hint(self._job, self._timelines, copies, self._explainer),
            frames=tuple(self._buffers.frames),
            savings=describe_savings(self._job.savings, self._explainer),
        )

    def _copy(self, op: Op, function: Op, runs: Figure) -> Copy:
        reason, notes, remedy = self._explainer.explain(op.note)
        return Copy(
            function.attr("sym_name"),
            self._spell(copied_buffers(op)[0].memref._replace(layout=None)),
            self._figures.copied(op),
            runs,
            op.note.cause.value,
            reason,
            self._explainer.locations(op),
            notes,
            remedy,
        )

    def _function(self, timeline: Timeline) -> Function:
        function, figures = timeline.function, self._figures
        name, is_entry = function.attr("sym_name"), function in self._entries
        buffers, calls = [], []
        for x in timeline.buffers.values():
            buffers.append(self._buffers.describe(x.op, x.value, figures.held(x), x.first, x.last))
        for op, callee, _ in timeline.calls:
            step, locations = timeline.numbering.start[op], self._explainer.locations(op)
            calls.append(Call(self._positions[callee.function], step, locations))
        arenas = tuple(map(self._arena, self._plans.get(name, ()))) if is_entry else ()
        stats = figures.stats[function]
        if arenas:
            peak = total([stats.peak_bytes, *[Figure(arena.bytes) for arena in arenas]])
            stats = stats._replace(peak_bytes=peak)
        live = tuple(timeline.live)
        aliased = self._aliased_results(function) if function in self._job.argument_modes else ()
        return Function(name, is_entry, stats, tuple(buffers), tuple(calls), live, arenas, aliased)

    def _aliased_results(self, function: Op) -> tuple[AliasedResult, ...]:
        job = self._job
        if job.alias_results:
            homes = held_results(function)
        else:  # Results that have become out-parameters are in no other argument.
            homes = {} if job.out_params else returned_arguments(function, job.models)
        return tuple([AliasedResult(*pair) for pair in sorted(homes.items())])

    def _arena(self, plan: ArenaPlan) -> Arena:
        buffers = self._buffers.placed(plan.buffers)
        return Arena(plan.space, plan.size, plan.lower_bound, plan.alignment, buffers)
