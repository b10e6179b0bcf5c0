"""Lowers the peak below what whole tensors take, for `--minimize-memory` and `--memory-limit`.

The ops around a peak run in a loop over strips of one dimension, so that what they hand each other
exists one strip at a time. Each element still gets the same operations in the same order.

    attempts    runs the job until its measured peak meets the goal
    program     what is known of the whole program; `measure` keeps the flows of its blocks
    flow        the steps of a block, and the bytes that are live at each
    tiling      how a dimension passes through an op; `windows` are the rows that a turn needs
    cascade     the producers that can follow a root into a loop
    cut         what such a loop would take, in bytes and in work
    search      the cuts that pass through a step
    choosing    the best of those, with or without a cut within it
    planner     which steps get a cut, and how thick its strips are
    loop        builds a loop, with `turns`, `twins` and `sizes`; `replace` puts it in place
    recompute   drops tensors that `recipes` can make again
    reserve     static storage for strips that may be short
    changes     what the report says of all that
"""

from __future__ import annotations

from bufferize.ir.graph import Block
from bufferize.passes.job import Job
from bufferize.passes.savings import Savings
from bufferize.passes.strips import recompute
from bufferize.passes.strips.measure import Measures
from bufferize.passes.strips.planner import Planner
from bufferize.passes.strips.program import Program
from bufferize.passes.strips.reserve import largest_bytes, reserve
from bufferize.passes.tensors import with_a_choice


class Stages:
    """Of one job, with what each leaves for the next. Any but the last may be left out."""

    def __init__(self, job: Job, savings: Savings) -> None:
        self._job = job
        self._savings = savings
        self._program = Program(job, savings)
        self._measures = Measures(self._program)
        savings.work = self._measures.work
        savings.spare_work = int(savings.work * savings.effort.work_share)
        self._target = savings.effort.target
        self._blocks = list(self._program.peaks)
        self._entries = set(self._program.entries)
        self._changes_seen = 0
        savings.whole_peak = self._peak()

    def recompute_masks(self) -> None:
        for block in self._blocks:
            recompute.recompute_generated(self._measures, block, self._target_in(block))
        self._take_stock()

    def cut_strips(self) -> None:
        planner, peak = Planner(self._measures), self._measures.peak
        for block in sorted(self._entry_blocks(), key=peak, reverse=True):
            planner.shrink(block, self._target)
        self._take_stock()

    def recompute_activations(self) -> None:
        for block in self._entry_blocks():
            recompute.recompute_on_the_way_to_peak(self._measures, block, self._target)
        self._take_stock()

    def reserve_strips(self) -> None:
        for strip, axis, most in self._savings.short_strips:
            reserve(strip, axis, most, self._job.models)

    def _entry_blocks(self) -> list[Block]:
        return [block for function in self._program.entries for block in function.blocks()]

    def _target_in(self, block: Block) -> int:
        """What is live around an inner block is not known, so all of it may be too much."""
        return self._target if block.owner in self._entries else 0

    def _peak(self) -> int:
        return max(map(self._measures.peak, self._entry_blocks()), default=0)

    def _take_stock(self) -> None:
        job, savings = self._job, self._savings
        savings.reached = self._peak()
        if len(savings.changes) > self._changes_seen:  # What the tensor passes know is outdated.
            self._changes_seen = len(savings.changes)
            functions = list(job.tensor_results)
            job.tensor_functions = with_a_choice(job.root, functions, job.models, job.options)
            sizes = dict(largest_bytes(savings.short_strips, job.models))
            for function in job.tensor_functions:
                function.take_sizes(sizes)
