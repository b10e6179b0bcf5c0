"""Gives a buffer of dynamic size the storage of its largest size, and guards what that rests on."""

from __future__ import annotations

from functools import cached_property, reduce
from math import inf, prod
from typing import TYPE_CHECKING

from bufferize.analysis.callgraph import CallGraph
from bufferize.ir.builder import Builder
from bufferize.ir.errors import BufferizeError, Message
from bufferize.ir.graph import Op, Value
from bufferize.ir.types import MemRef, element_bytes, is_static
from bufferize.ops.control import Function
from bufferize.passes.arena.requests import round_up
from bufferize.passes.arena.storage import align, alignment_of, allocate_bytes, become_view
from bufferize.passes.job import ArenaOptions, Job
from bufferize.tuning import UNASKED_RESERVE_BYTES

if TYPE_CHECKING:
    from bufferize.analysis.sizes.function import Largest
    from bufferize.analysis.sizes.program import Bounds

_ADDRESSABLE = 1 << 48


class Reservations:
    """For the buffers of dynamic size in one program."""

    def __init__(self, job: Job, options: ArenaOptions, graph: CallGraph) -> None:
        self._job = job
        self._graph = graph
        self._supposed = options.bound
        self.is_asked_for = options.has_bounds
        """Whether the user has given bounds."""
        self._originals: dict[Value, Value] = {}

    @cached_property
    def _bounds(self) -> Bounds:
        from bufferize.analysis.sizes.program import Bounds

        return Bounds(self._graph, self._job.models, self._supposed)

    def add_copy(self, copy: Value, original: Value) -> None:
        self._originals[copy] = original

    def _largest(self, buffer: Value) -> Largest:
        largest = self._bounds.largest(self._originals.get(buffer, buffer))
        if self._supposed is None or inf not in largest.shape:
            return largest
        shape = tuple([self._supposed if size == inf else size for size in largest.shape])
        return largest._replace(shape=shape, elements=min(largest.elements, prod(shape)))

    def _bytes(self, buffer: Value) -> float:
        return self._largest(buffer).elements * (element_bytes(buffer.memref.element) or 1)

    def covers(self, buffer: Value) -> bool:
        """Unasked, a bound counts only if it is small, since it may be far from the real size."""
        if is_static(buffer.shape) or self.is_asked_for:
            return True
        return self._bytes(buffer) <= UNASKED_RESERVE_BYTES

    def reserve(self, allocation: Op, assumed_alignment: int) -> None:
        """Make it a view of storage that is yet to be planned."""
        buffer, state = allocation.result, self._job.state
        sizes, size = state.dynamic_sizes(buffer) or (), self._bytes(buffer)
        if size == inf:
            raise self._unbounded(allocation)
        if size > _ADDRESSABLE:
            raise allocation.error(
                f"within its bounds, {buffer.type} may take {size:,} bytes; give a lower bound"
            )
        if self._supposed is not None:
            self._check_at_run_time(allocation)
        align(allocation, int(size), assumed_alignment, state)
        alignment = alignment_of(allocation)
        room = round_up(int(size), alignment)
        become_view(
            allocation, allocate_bytes(allocation, room, alignment, buffer.memref.space), 0, sizes
        )

    def _check_at_run_time(self, allocation: Op) -> None:
        """Nothing else checks what was only supposed."""
        at, largest = self._job.state.ahead_of(allocation), self._largest(allocation.result)
        message = f"a size exceeds the arena's bound of {self._supposed}"
        sizes = at.sizes(allocation.result)
        for size, limit in zip(sizes, largest.shape):
            if isinstance(size, Value) and size.constant is None:
                _require(at, at.compare("ule", size, int(limit)), message)
        if largest.elements < prod(largest.shape):
            elements = at.index(reduce(at.multiply, sizes))
            _require(at, at.compare("ule", elements, int(largest.elements)), message)

    def _unbounded(self, allocation: Op) -> BufferizeError:
        buffer = allocation.result
        cause = self._bounds.unbounded_cause(self._originals.get(buffer, buffer))
        assert cause.value is not None
        return allocation.error(
            f"the size of this {buffer.type} has no upper bound, so it cannot be in the arena",
            [_explain(cause.value, cause.axis, self._graph)],
        )


def _explain(value: Value, axis: int | None, graph: CallGraph) -> Message:
    block, place = value.block, value.op or value.block.owner
    remedy = "limit it with a cf.assert or an arith.minui, or suppose a limit with --arena-bound"
    if value.op is not None:
        origin = "a result of this op"
    elif block is not block.region[0]:
        origin, place = f"argument {value.position} of this block", block.ops[0]
    elif graph.is_function(place):
        origin = f"arg{value.position} of @{place.attr('sym_name')}"
        remedy = "add that argument to --max-shapes" if Function.is_public(place) else remedy
    else:
        origin = f"argument {value.position} of this op's region"
    what = "the value" if axis is None else f"dimension {axis}"
    return Message("note", place.location, f"it depends on {what} of {origin}; {remedy}")


def guard_max_shapes(function: Op, job: Job) -> None:
    """A call beyond them stops before all else."""
    at = job.state.ahead_of(function.body.ops[0])
    at.anchor = function
    for arg, limits in Function.max_shapes(function).items():
        name = f"arg{arg.position} of @{function.attr('sym_name')}"
        message = f"{name} exceeds its bound of {'x'.join(map(str, limits))}"
        if type(arg.type) is not MemRef:
            _require(at, at.compare("sle", arg, at.integer(limits[0], arg.type)), message)
            continue
        for size, limit in zip(at.sizes(arg), limits):
            if isinstance(size, Value):
                _require(at, at.compare("ule", size, limit), message)


def _require(at: Builder, condition: Value, message: str) -> None:
    at.op("cf.assert", (condition,), (), {"msg": message})
