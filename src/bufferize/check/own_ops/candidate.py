"""The op in the candidate: it reads and writes the very buffers that it is given."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from bufferize.check.own_ops.calls import Calls, indices
from bufferize.check.own_ops.counterparts import Counterpart
from bufferize.check.own_ops.sites import Evaluation, format_of, shape_of
from bufferize.hosts.mlir.jit.elements import Array
from bufferize.hosts.mlir.jit.kernels import Given, Reply
from bufferize.hosts.mlir.jit.memref import Descriptor
from bufferize.ir.errors import BufferizeError
from bufferize.ir.graph import Op
from bufferize.ir.types import MemRef, Tensor
from bufferize.ops.views import ViewBuilder


def replace(op: Op, counterpart: Counterpart, calls: Calls) -> None:
    """Outputs: the operands of `op`, and its results. That of a view is its geometry."""
    builder = ViewBuilder.ahead_of(op)
    calls.run(builder, _OnBuffers(counterpart, len(op.operands)), op.operands)
    for position, operand in enumerate(op.operands):
        if type(operand.type) is MemRef:
            calls.take(builder, position, operand)
    for index, position in counterpart.returned.items():
        result, output = op.results[position], len(op.operands) + position
        if type(result.type) is not MemRef:
            result.replace_with(calls.take_scalar(builder, output, result.type))
            continue
        rank = len(result.shape)
        source = op.operands[counterpart.operands[_viewed(counterpart, index)]]
        offset, *rest = calls.take_indices(builder, output, 1 + 2 * rank)
        view = builder.reinterpret(source, offset, rest[:rank], rest[rank:])
        result.replace_with(builder.cast(view, result.memref))
    calls.erase(op)


def _viewed(counterpart: Counterpart, result: int) -> int:
    value = counterpart.site.op.results[result]
    return next(use.index for use in counterpart.site.uses.values() if value in use.targets)


class _Misfit(Exception):
    """The op cannot do its work in the buffers that it is given."""


class _OnBuffers:
    def __init__(self, counterpart: Counterpart, operand_count: int) -> None:
        self._counterpart = counterpart
        self._first_result = operand_count

    def __call__(self, given: list[Given]) -> Reply:
        site = self._counterpart.site
        operands = [
            format_of(value).decode(given[position].stored)
            for value, position in zip(site.op.operands, self._counterpart.operands)
        ]
        try:
            outcome = site.evaluate(operands)
            outputs = dict(self._outputs(given, outcome))
        except BufferizeError as error:  # The reference has shown that the meaning can do it.
            cause = error.messages[0].text.rpartition(";")[0]
            return Reply({}, (), [site.says(f"is given other operands than it should be: {cause}")])
        except _Misfit as misfit:
            return Reply({}, (), [site.says(str(misfit))])
        return Reply(outputs, outcome.emitted, list(map(site.says, self._overlaps(given))))

    def _outputs(self, given: list[Given], outcome: Evaluation) -> Iterator[tuple[int, Array]]:
        counterpart, op = self._counterpart, self._counterpart.site.op
        for index in outcome.changed:
            stored = format_of(op.operands[index]).encode(outcome.operands[index])
            yield counterpart.operands[index], stored
        for index, position in counterpart.destinations.items():
            stored = format_of(op.results[index]).encode(outcome.results[index])
            buffer = given[position].stored
            if stored.shape != buffer.shape:
                raise _Misfit(
                    f"has a buffer of shape {list(buffer.shape)} for result {index}, which has"
                    f" shape {list(stored.shape)}"
                )
            if stored.tobytes() != buffer.tobytes():  # It may be a constant that is passed on.
                yield position, stored
        for index, position in counterpart.returned.items():
            result = op.results[index]
            if type(result.type) is Tensor:
                output = self._geometry(index, given, outcome)
            else:
                output = format_of(result).encode(outcome.results[index])
            yield self._first_result + position, output

    def _geometry(self, index: int, given: list[Given], outcome: Evaluation) -> Array:
        """The meaning has made a view of a dense copy. This is the same view of the buffer."""
        source = _viewed(self._counterpart, index)
        view, copy = outcome.results[index], outcome.operands[source]
        shape = shape_of(self._counterpart.site.op.results[index], view)
        if not view.size:
            return indices([0, *shape, *[1] * len(shape)])
        if not np.may_share_memory(view, copy):
            raise _Misfit("computes a new array, but its model says that it returns a view")
        buffer = given[self._counterpart.operands[source]].buffer
        width = copy.nbytes // np.prod(buffer.shape, dtype=int)
        start = view.ctypes.data - copy.ctypes.data
        in_copy = _positions(Descriptor(0, 0, start, shape, view.strides[: len(shape)])) // width
        wanted = np.asarray(_positions(buffer).reshape(-1)[in_copy])
        offset = int(wanted.flat[0])
        strides = [
            int(np.take(wanted, [1], axis).flat[0]) - offset if size > 1 else 1
            for axis, size in enumerate(shape)
        ]
        if (_positions(Descriptor(0, 0, offset, shape, tuple(strides))) != wanted).any():
            raise _Misfit(f"has no view to return of a buffer with strides {list(buffer.strides)}")
        return indices([offset, *shape, *strides])

    def _overlaps(self, given: list[Given]) -> Iterator[str]:
        """The meaning reads all before it writes anything. The real op has promised less."""
        counterpart, uses = self._counterpart, self._counterpart.site.uses
        for index, position in counterpart.destinations.items():
            result = counterpart.site.op.results[index]
            own = next((use for use in uses.values() if result in use.targets), None)
            if own is not None and (own.part or not own.writes):
                continue
            for use in (use for use in uses.values() if use.reads and use is not own):
                read, written = _addresses(given[counterpart.operands[use.index]], given[position])
                is_elementwise = own and own.elementwise and use.elementwise
                if is_elementwise and np.array_equal(read, written):
                    continue
                if np.intersect1d(read, written).size:
                    yield f"writes result {index} over operand {use.index}, which it reads"


def _positions(buffer: Descriptor) -> Array:
    """Of each element, from the start of the allocation."""
    steps = zip(np.indices(buffer.shape, sparse=True), buffer.strides)
    return np.asarray(sum((axis * stride for axis, stride in steps), buffer.offset))


def _addresses(*buffers: Given) -> list[Array]:
    return [x.buffer.aligned + _positions(x.buffer) * x.stored.itemsize for x in buffers]
