"""Finds the copies that only the calling convention is to blame for."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from bufferize.analysis.arguments import stated_mode
from bufferize.analysis.buffers.escapes import Escapes
from bufferize.analysis.buffers.liveness import Liveness
from bufferize.analysis.explanations import Explainer
from bufferize.cost.profile import estimated_bytes
from bufferize.cost.timeline import Timeline, Timelines
from bufferize.ir.errors import Message
from bufferize.ir.graph import Op
from bufferize.ir.numbering import Numbering
from bufferize.ops.control import Function
from bufferize.ops.memref import copied_buffers
from bufferize.ops.options import Args
from bufferize.ops.reasons import Cause, Reason
from bufferize.passes.job import Job
from bufferize.report.figures import total
from bufferize.report.records import Copy

LARGE_BYTES = 64 << 10
"""A smaller saving is not worth a remark."""

_UPDATE, _ALIAS = "--args=update", "--alias-results"
_HOW = {
    _UPDATE: "letting functions write and return their arguments",
    _ALIAS: "leaving results in the arguments that they update",
}


def _has_options_left(job: Job) -> bool:
    return job.options.args is Args.PRESERVE or (job.out_params and not job.alias_results)


def may_have_hint(job: Job) -> bool:
    """A quick test, which needs no timelines."""
    if not _has_options_left(job):
        return False
    copies = (op for op in job.root.walk() if type(op.note) is Reason)
    blamed = (op for op in copies if op.note.cause in (Cause.READ_ONLY, Cause.RESULT))
    return sum(estimated_bytes(copied_buffers(op)[0].type) for op in blamed) >= LARGE_BYTES


def convention_hint(
    job: Job, timelines: Timelines, copies: Mapping[Op, Copy], explainer: Explainer
) -> Message | None:
    if not _has_options_left(job) or total(x.cost for x in copies.values()).value < LARGE_BYTES:
        return None
    saved: list[Copy] = []
    needed: set[str] = set()
    for function, timeline in timelines.of.items():
        if function in job.argument_modes and function not in timelines.graph.address_taken:
            for op, options in _savings(job, timeline, explainer):
                saved.append(copies[op])
                needed |= options
    cost = total(copy.cost for copy in saved)
    if cost.value < LARGE_BYTES:
        return None
    largest, named = max(saved, key=lambda copy: copy.cost.value), [x for x in _HOW if x in needed]
    text = f"{' '.join(named)} would save copying {cost} bytes, by {_HOW[named[-1]]}"
    return Message("remark", next(iter(largest.locations), None), text)


def _savings(job: Job, timeline: Timeline, explainer: Explainer) -> Iterator[tuple[Op, set[str]]]:
    """The copies of arguments that further options would save, each with those options."""
    function, base = timeline.function, timeline.aliases.base
    modes = job.argument_modes[function]
    annotations = Function.annotations(function, "arg_attrs", len(function.body.args))
    for op in _copies_of_arguments(timeline, explainer):
        source, target = map(base, copied_buffers(op))
        if source.position not in modes:
            continue
        options = {_UPDATE} if modes[source.position] is Args.PRESERVE else set()
        if job.out_params and (op.note.cause is Cause.RESULT or target.owner is function.body):
            if source.type != target.type:
                continue
            options |= set() if job.alias_results else {_ALIAS}
        if options and stated_mode(annotations[source.position]) is not Args.PRESERVE:
            yield op, options


def _copies_of_arguments(timeline: Timeline, explainer: Explainer) -> Iterator[Op]:
    """Those that are made to be returned, or to be written in place of a preserved argument."""
    body = timeline.function.body
    aliases, numbering, deaths = timeline.aliases, None, {}
    for op, runs in timeline.copies:
        source = aliases.base(copied_buffers(op)[0])
        if source.owner is not body:
            continue
        if op.note.cause is Cause.RESULT:
            yield op
        elif runs == 1 and len(body.region) == 1 and explainer.blames_convention(op.note):
            # An argument that is read later on would be copied all the same.
            if numbering is None:
                numbering = Numbering(timeline.function)
                deaths = Liveness(aliases, Escapes(aliases)).deaths(numbering)
            if deaths[source] == numbering.end[op]:
                yield op
