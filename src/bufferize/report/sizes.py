"""Dynamic sizes in figures: at the sizes that the user gives, or at their bounds, or guessed."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from math import inf
from typing import TYPE_CHECKING, TypeAlias

from bufferize.cost.estimates import Estimates
from bufferize.cost.profile import estimated_bytes
from bufferize.ir.errors import UsageError
from bufferize.ir.graph import Op, Value
from bufferize.ir.types import is_dynamic, static_bytes
from bufferize.ops.control import Function
from bufferize.ops.model import OpModel
from bufferize.ops.registry import Models
from bufferize.passes.job import Job
from bufferize.report.records import Caveat, Figure

if TYPE_CHECKING:
    from bufferize.analysis.sizes.program import Bounds


Sizes: TypeAlias = int | Sequence[int] | None
"""One size for every `?` of a function's arguments, or one for each."""


class ProgramSizes:
    def __init__(self, job: Job, given: Sizes) -> None:
        self._job = job
        self._supposed = job.arena.bound if job.arena else None
        self._given = {} if given is None else _dimensions(job, given)
        self._figures: dict[Value, Figure] = {}
        self.is_asked_for = bool(self._given) or bool(job.arena and job.arena.has_bounds)

    @cached_property
    def bounds(self) -> Bounds:
        from bufferize.analysis.sizes.program import Bounds

        return Bounds(self._job.graph, self._job.models, self._supposed, self._given)

    def estimator(self, function: Op, models: Models) -> Estimates:
        return _Estimates(function, models, self)

    def figure(self, buffer: Value) -> Figure:
        """The bytes of a buffer of dynamic size."""
        if buffer not in self._figures:
            self._figures[buffer] = self._measure(buffer)
        return self._figures[buffer]

    def _measure(self, buffer: Value) -> Figure:
        if not self.is_asked_for:
            return Figure(estimated_bytes(buffer.type), frozenset([Caveat.SIZES]))
        element = buffer.memref._replace(shape=())
        size = self.bounds.largest(buffer).elements * estimated_bytes(element)
        if size == inf:
            size = self.bounds.likely_elements(buffer) * estimated_bytes(element)
            return Figure(size, frozenset([Caveat.SIZES]))
        if static_bytes(element) is None:
            return Figure(int(size), frozenset([Caveat.SIZES]))
        return Figure(int(size), frozenset([] if self.bounds.is_exact(buffer) else [Caveat.BOUNDS]))


class _Estimates(Estimates):
    def __init__(self, function: Op, models: Models, sizes: ProgramSizes) -> None:
        super().__init__(function, models)
        self._program = sizes

    def dynamic_bytes(self, value: Value) -> int:
        return self._program.figure(value).value

    def runs(self, op: Op, model: OpModel) -> int | None:
        runs = model.runs(op)
        if runs is None and self._program.is_asked_for:
            trips = self._program.bounds.most_trips(op)
            return None if trips == inf else int(trips)
        return runs


def _dimensions(job: Job, sizes: int | Sequence[int]) -> dict[tuple[Value, int | None], int]:
    """One size is for every `?` of the public functions. Several are for those with as many."""
    from bufferize.passes.buffers.out_params import RESULT

    each = [sizes] if isinstance(sizes, int) else list(sizes)
    found: dict[tuple[Value, int | None], int] = {}
    counts = set()
    for function in job.argument_modes:
        args = function.body.args
        marked = zip(args, Function.annotations(function, "arg_attrs", len(args)))
        dynamic = [arg for arg, attrs in marked if is_dynamic(arg.type) and RESULT not in attrs]
        axes = [(arg, k) for arg in dynamic for k, size in enumerate(arg.shape) if size is None]
        counts.add(len(axes))
        if len(each) in (1, len(axes)):
            found.update(zip(axes, each * len(axes)))
    if (any(counts) and not found) or min(each, default=0) < 0:
        count = " or ".join(map(str, sorted(counts - {0})))
        raise UsageError(
            f"--sizes: give one size, or one for each of the {count} '?', none below 0"
        )
    return found
