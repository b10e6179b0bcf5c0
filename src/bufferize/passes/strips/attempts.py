"""Runs the job with more and more effort, until its peak meets the goal.

The passes choose by estimates. What counts here is the peak of the finished program, with its
arenas as they are planned. So a limit is met exactly, and no change is kept that does not pay.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from typing import Generic, NamedTuple, TypeAlias, TypeVar

from bufferize.cost.profile import live_bytes
from bufferize.cost.timeline import Timeline, Timelines
from bufferize.ir.errors import BufferizeError, Message
from bufferize.ir.graph import Op
from bufferize.ir.types import static_bytes
from bufferize.limits import MAX_TIGHTENINGS
from bufferize.ops.memref import Allocation
from bufferize.ops.options import Args
from bufferize.passes.guarantees import BrokenGuarantee
from bufferize.passes.job import ArenaOverflow, ArenaPlan, Job
from bufferize.passes.savings import Effort, Savings
from bufferize.tuning import PEAK_SLACK, SURE_GAIN, TIGHTENING, WORK_SHARES

_MOST_LISTED = 20

T = TypeVar("T")


class _Outcome(NamedTuple):
    peak: int
    reached: int = 0
    """The peak that the passes expected."""
    is_changed: bool = False
    shortfall: BufferizeError | None = None
    """Why it will not do. If no attempt does, the user is told this of the best."""
    is_sure: bool = False
    """Whether whole tensors cannot do better, so that they need not be tried."""

    @property
    def cost(self) -> tuple[bool, float]:
        is_short = self.shortfall is not None
        return is_short, self.peak * (PEAK_SLACK if self.is_changed and not is_short else 1)


class _Abandoned(Exception):
    """Ends an attempt before anything is written back."""


Attempt: TypeAlias = Callable[[Effort | None, Callable[[Job], None]], T]
"""Runs the job with some effort, or with none, and has it reviewed before it is written back."""


def meet_goal(minimize: bool, limit: int | None, attempt: Attempt[T]) -> T:
    if limit is not None and (type(limit) is not int or limit < 0):
        raise BufferizeError(f"the memory limit is {limit!r}; give a number of bytes, 0 or more")
    attempts = _Attempts(minimize, limit, attempt)
    attempts.run_the_rest()
    if attempts.best.shortfall is not None:
        raise attempts.best.shortfall
    return attempts.kept[0]


class _Attempts(Generic[T]):
    """The best job so far waits in its review while the later ones run. So none runs twice."""

    def __init__(self, minimize: bool, limit: int | None, attempt: Attempt[T]) -> None:
        self.kept: list[T] = []
        self.best = self._latest = _Outcome(sys.maxsize, shortfall=BufferizeError("no attempt"))
        self._limit = limit
        self._attempt = attempt
        self._whole_peak = 0
        self._efforts = self._to_try(minimize)

    def _to_try(self, minimize: bool) -> Iterator[Effort | None]:
        if minimize:
            yield Effort(0, WORK_SHARES[0], is_thorough=True)
        if not minimize or not self._latest.is_sure:
            yield None
        for share in WORK_SHARES[minimize:] if self._limit is not None else ():
            target = self._limit or 0
            for tightenings in range(MAX_TIGHTENINGS + 1):
                if self.best.shortfall is None:
                    return
                yield Effort(target, share, is_thorough=tightenings > 0 or not target)
                if not target:
                    break
                target = self._tightened(target, tightenings + 1)

    def _tightened(self, target: int, failures: int) -> int:
        """The last resort is 0, so that the least peak does not depend on the limit."""
        peak, reached, *_ = self._latest
        if failures == MAX_TIGHTENINGS or (failures > 1 and reached > target):
            return 0
        if reached > target:
            return target
        return int(reached * min((self._limit or 0) / max(peak, 1), 1) * TIGHTENING)

    def run_the_rest(self) -> None:
        for effort in self._efforts:
            try:
                self.kept.append(self._attempt(effort, self._review))
            except _Abandoned:
                pass
            except ArenaOverflow as overflow:
                self._note(effort, _Outcome(overflow.size, 0, True, overflow))
            except BrokenGuarantee as refusal:
                if effort is None:
                    raise
                self._note(effort, _Outcome(sys.maxsize - 1, 0, True, refusal))

    def _note(self, effort: Effort | None, outcome: _Outcome) -> None:
        self._latest = outcome
        self.best = min(self.best, outcome, key=lambda each: each.cost)
        if effort is None:
            self._whole_peak = outcome.peak

    def _review(self, job: Job) -> None:
        outcome = _measure(job, self._limit)
        self._note(job.savings.effort if job.savings else None, outcome)
        if outcome is self.best and outcome.shortfall is None:
            self.run_the_rest()
        if outcome is not self.best or outcome.shortfall is not None:
            raise _Abandoned
        if self._limit is not None:
            _warn_of_sizes(job)
        if job.savings is not None:
            job.savings.whole_peak = self._whole_peak or job.savings.whole_peak
            job.savings.peak = outcome.peak
            _warn_of_work(job, job.savings)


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
        return _Outcome(most, shortfall=shortfall)
    savings = job.savings
    # The estimate does not know that these conventions spare buffers.
    is_estimated = not (job.out_params or job.options.args is Args.DONATE)
    is_sure = not savings.changes or (is_estimated and most * SURE_GAIN < savings.whole_peak)
    return _Outcome(most, savings.reached, bool(savings.changes), shortfall, is_sure)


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
