"""`omp`: tasks, and the constructs that run in parallel or wait for tasks."""

from __future__ import annotations

from collections.abc import Sequence

from bufferize.ir.attributes import UNIT
from bufferize.ir.builder import Builder
from bufferize.ir.graph import Op
from bufferize.ops.asynchrony import Start, Wait
from bufferize.ops.control import EXIT
from bufferize.ops.memref import ACCESS
from bufferize.ops.model import ONCE, PARALLEL, Event, OpModel, RegionKind

_TASKS = "omp.task"


class Task(Start):
    def runs(self, op: Op) -> int | None:
        return 1

    def wait(self, op: Op, builder: Builder) -> bool:
        builder.op("omp.taskwait")
        return True


class TaskWait(Wait):
    def awaits(self, op: Op) -> Sequence[Event]:
        """With dependencies it waits for some tasks only."""
        return () if op.operands or op.attr("nowait") == UNIT else [_TASKS]


class Construct(OpModel):
    """joins: it ends only when the tasks that were made in it are over, unless it has `nowait`."""

    def __init__(self, kind: RegionKind, joins: bool = False) -> None:
        self._kind = kind
        self._joins = joins

    def region_kind(self, op: Op) -> RegionKind:
        return self._kind

    def awaits(self, op: Op) -> Sequence[Event]:
        return [_TASKS] if self._joins and op.attr("nowait") != UNIT else ()


_ONCE = ("critical", "masked", "master", "ordered.region", "section")
_PARALLEL = ("distribute", "loop", "loop_nest", "simd")
_JOINING = ("parallel", "sections", "teams", "wsloop")
_ACCESSES = ("atomic.capture", "atomic.read", "atomic.update", "atomic.write", "flush")

MODELS: dict[str, OpModel] = {
    "omp.task": Task(on=_TASKS),
    "omp.taskwait": TaskWait(),
    "omp.barrier": TaskWait(),
    "omp.single": Construct(ONCE, joins=True),
    "omp.taskgroup": Construct(ONCE, joins=True),
    "omp.terminator": EXIT,
    "omp.yield": EXIT,
    **{f"omp.{name}": Construct(ONCE) for name in _ONCE},
    **{f"omp.{name}": Construct(PARALLEL) for name in _PARALLEL},
    **{f"omp.{name}": Construct(PARALLEL, joins=True) for name in _JOINING},
    **{f"omp.{name}": ACCESS for name in _ACCESSES},
}
