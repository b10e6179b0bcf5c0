"""Runs the job with more and more effort, until its peak meets the goal.

The passes choose by estimates. What counts here is the peak of the finished program, with its
arenas as they are planned. So a limit is met exactly, and no change is kept that does not pay.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Generator
from typing import NamedTuple, TypeVar

from bufferize.cost.profile import live_bytes
from bufferize.cost.timeline import Timeline, Timelines
from bufferize.ir.errors import BufferizeError, Message
from bufferize.ir.graph import Op
from bufferize.ir.types import static_bytes
from bufferize.limits import MAX_TIGHTENINGS
from bufferize.ops.memref import Allocation
from bufferize.passes.guarantees import BrokenGuarantee
from bufferize.passes.job import ArenaOverflow, ArenaPlan, Job
from bufferize.passes.savings import Effort, Savings
from bufferize.tuning import TIGHTENING, WORK_SHARES

_MOST_LISTED = 20

T = TypeVar("T")


class _Outcome(NamedTuple):
    peak: int
    effort: Effort | None
    reached: int = 0
    """The peak that the passes expected."""
    is_changed: bool = False
    shortfall: BufferizeError | None = None
    """What to say if it is over a limit, and no other does better."""

    def beats(self, other: _Outcome) -> bool:
        return (self.shortfall is not None, self.peak) < (other.shortfall is not None, other.peak)


class _Rejected(Exception):
    """Ends an attempt before anything is written back."""


def meet_goal(
    minimize: bool, limit: int | None, attempt: Callable[[Effort | None, Callable[[Job], None]], T]
) -> T:
    """`attempt` runs the job with some effort, or with none, and has the outcome reviewed."""
    if limit is not None and (type(limit) is not int or limit < 0):
        raise BufferizeError(f"the memory limit is {limit!r}; give a number of bytes, 0 or more")
    efforts, peaks = _efforts(minimize, limit), []
    effort = next(efforts)

    def review(job: Job) -> None:
        nonlocal effort
        outcome = _measure(job, limit)
        peaks.append(outcome.peak)
        try:
            effort = efforts.send(outcome)
        except StopIteration:
            if limit is not None:
                _warn_of_sizes(job)
            if job.savings is not None:
                job.savings.whole_peak, job.savings.peak = peaks[0], outcome.peak
                _warn_of_work(job, job.savings)
        else:
            raise _Rejected

    while True:
        try:
            return attempt(effort, review)
        except _Rejected:
            pass
        except BrokenGuarantee as refusal:
            if effort is None:
                raise
            effort = efforts.send(_Outcome(sys.maxsize, effort, 0, True, refusal))
        except ArenaOverflow as overflow:
            peaks.append(overflow.size)
            effort = efforts.send(_Outcome(overflow.size, effort, 0, True, overflow))


def _efforts(minimize: bool, limit: int | None) -> Generator[Effort | None, _Outcome, None]:
    """Yields the effort for each attempt, and is told the outcome. The last attempt is kept."""
    best = latest = yield None
    for share in WORK_SHARES[: 1 if limit is None else None]:
        is_asked = minimize and share == WORK_SHARES[0]
        target = 0 if is_asked else limit or 0
        for tightenings in range(MAX_TIGHTENINGS + 1):
            if best.shortfall is None and not is_asked:
                break
            latest = yield Effort(target, share, is_thorough=tightenings > 0 or not target)
            best = latest if latest.beats(best) else best
            if not target:
                break
            if tightenings + 1 == MAX_TIGHTENINGS or (tightenings and latest.reached > target):
                target = 0  # The last resort is the same for every limit.
            elif latest.reached <= target:
                target = int(
                    latest.reached * min((limit or 0) / max(latest.peak, 1), 1) * TIGHTENING
                )
    if best.shortfall is not None:
        raise best.shortfall
    if latest is not best and (latest.is_changed or best.is_changed):
        yield best.effort


def _measure(job: Job, limit: int | None) -> _Outcome:
    """Of the entry function that takes the most."""
    plans: dict[str, list[ArenaPlan]] = {}
    for plan in job.plans:
        plans.setdefault(plan.function, []).append(plan)
    most, shortfall = 0, None
    for function, timeline in Timelines(job.graph, job.models).of.items():
        arenas = plans.get(function.attr("sym_name"), [])
        peak = timeline.peak + sum([arena.size for arena in arenas])
        if peak > most and not job.graph.is_internal(function):
            most = peak
            if limit is not None and peak > limit:
                shortfall = _shortfall(timeline, arenas, peak, limit)
    if job.savings is None:
        return _Outcome(most, None, shortfall=shortfall)
    savings = job.savings
    return _Outcome(most, savings.effort, savings.reached, bool(savings.changes), shortfall)


def _warn_of_sizes(job: Job) -> None:
    """An arena has a static size. What is left on the heap may not."""
    ops = (op for function in job.graph.functions for op in function.walk())
    for op in ops:
        if isinstance(job.models.of(op), Allocation) and static_bytes(op.result.memref) is None:
            text = (
                f"the memory limit may be passed at run time, since nothing bounds the size of this"
                f" {op.result.type}; give the largest arguments with --max-shapes"
            )
            job.state.warnings.append(Message("warning", op.location, text))
            return


def _warn_of_work(job: Job, savings: Savings) -> None:
    if savings.added_share > WORK_SHARES[0]:
        costliest = max(savings.changes, key=lambda change: change.work)
        text = (
            f"to meet the memory limit, the program does about {savings.added_share:.0%} more"
            " arithmetic; --explain says where, and a higher limit takes less"
        )
        job.state.warnings.append(Message("warning", costliest.ops[-1].location, text))


def _shortfall(
    timeline: Timeline, arenas: list[ArenaPlan], peak: int, limit: int
) -> BufferizeError:
    live = [*_live_on_heap(timeline), *(x for arena in arenas for x in _live_in(arena))]
    live.sort(key=lambda buffer: -buffer[0])
    notes = [
        Message("note", op.location, f"live at the peak: {size:,} bytes for {what}")
        for size, op, what in live[:_MOST_LISTED]
    ]
    if rest := [size for size, _, _ in live[_MOST_LISTED:]]:
        notes.append(Message("note", None, f"and {sum(rest):,} bytes in {len(rest)} more"))
    return timeline.function.error(
        f"the least peak that strips and recomputation reach for"
        f" @{timeline.function.attr('sym_name')} is {peak:,} bytes, but the memory limit is"
        f" {limit:,}; raise the limit, or make these buffers smaller or shorter-lived",
        notes,
    )


def _live_on_heap(timeline: Timeline) -> list[tuple[int, Op, object]]:
    step, live = timeline.live.index(timeline.peak), []
    for buffer in timeline.buffers.values():
        if buffer.first <= step <= buffer.last:
            live.append((buffer.size * buffer.instances, buffer.op, buffer.value.type))
    callees = [x for op, x, _ in timeline.calls if timeline.numbering.start[op] == step]
    return [*live, *(buffer for callee in callees for buffer in _live_on_heap(callee))]


def _live_in(arena: ArenaPlan) -> list[tuple[int, Op, object]]:
    spans = [(buffer.first, buffer.last, buffer.size) for buffer in arena.buffers]
    levels = live_bytes(max([last for _, last, _ in spans], default=0) + 1, spans)
    step = levels.index(max(levels))
    return [(x.size, x.op, x.op.result.type) for x in arena.buffers if x.first <= step <= x.last]
