"""Finds the copies that only the default calling convention is to blame for."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from bufferize.analysis.buffers.escapes import Escapes
from bufferize.analysis.buffers.liveness import Liveness
from bufferize.analysis.explanations import Explainer
from bufferize.cost.profile import estimated_bytes
from bufferize.cost.timeline import Timeline, Timelines
from bufferize.ir.errors import Message
from bufferize.ir.graph import Op
from bufferize.ir.numbering import Numbering
from bufferize.ops.memref import copied_buffers
from bufferize.ops.reasons import Cause, Reason
from bufferize.report.figures import total
from bufferize.report.records import Copy

LARGE_BYTES = 64 << 10
"""A smaller saving is not worth a remark."""


def may_have_hint(root: Op) -> bool:
    """A quick test, which needs no timelines."""
    copies = (op for op in root.walk() if type(op.note) is Reason)
    blamed = (op for op in copies if op.note.cause in (Cause.READ_ONLY, Cause.RESULT))
    return sum(estimated_bytes(copied_buffers(op)[0].type) for op in blamed) >= LARGE_BYTES


def update_hint(
    timelines: Timelines, copies: Mapping[Op, Copy], explainer: Explainer
) -> Message | None:
    saved = [
        copies[op]
        for function, timeline in timelines.of.items()
        if not timelines.graph.is_internal(function)
        and function not in timelines.graph.address_taken
        for op in _saved_by_update(timeline, explainer)
    ]
    cost = total(copy.cost for copy in saved)
    if cost.value < LARGE_BYTES:
        return None
    largest = max(saved, key=lambda copy: copy.cost.value)
    text = f"--args=update would save copying {cost} bytes, by letting functions write and return"
    return Message("remark", next(iter(largest.locations), None), f"{text} their arguments")


def _saved_by_update(timeline: Timeline, explainer: Explainer) -> Iterator[Op]:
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
