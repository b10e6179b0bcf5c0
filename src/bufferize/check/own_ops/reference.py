"""The op in the reference: a function from values to new tensors, whatever its model says."""

from __future__ import annotations

from bufferize.check.own_ops import promises
from bufferize.check.own_ops.calls import Calls, indices
from bufferize.check.own_ops.sites import Site, format_of, shape_of
from bufferize.hosts.mlir.jit.kernels import Given, Reply
from bufferize.ir.attributes import UNIT
from bufferize.ir.graph import Op, Value
from bufferize.ir.types import MemRef, Tensor
from bufferize.ops.buffers import BufferBuilder
from bufferize.ops.registry import Models

_TRIALS = 8
"""How many runs of one op its promises are tried on. Each takes many runs of the meaning."""


def replace(op: Op, site: Site, calls: Calls) -> None:
    """`op` is the twin of the site's op. Outputs: operands, results, and the results' shapes."""
    builder = Models().new_state().ahead_of(op)
    calls.run(builder, _OnValues(site), [_readable(builder, value) for value in op.operands])
    for position, operand in enumerate(op.operands):
        if type(operand.type) is MemRef:
            calls.take(builder, position, operand)
    for output, result in enumerate(op.results, len(op.operands)):
        if type(result.type) is not Tensor:
            result.replace_with(calls.take_scalar(builder, output, result.type))
            continue
        sizes = calls.take_indices(builder, output + len(op.results), len(result.shape))
        dynamic = [size for size, static in zip(sizes, result.shape) if static is None]
        buffer = builder.allocate(MemRef(result.shape, result.type.element), dynamic)
        calls.take(builder, output, buffer)
        attrs = {"restrict": UNIT}
        result.replace_with(builder.value("bufferization.to_tensor", (buffer,), result.type, attrs))
    op.erase()


def _readable(builder: BufferBuilder, value: Value) -> Value:
    if type(value.type) is not Tensor:
        return value
    type_ = MemRef(value.type.shape, value.type.element)
    return builder.value("bufferization.to_buffer", (value,), type_, {"read_only": UNIT})


class _OnValues:
    def __init__(self, site: Site) -> None:
        self._site = site
        self._trials_left = _TRIALS
        self._broken: list[str] = []

    def __call__(self, given: list[Given]) -> Reply:
        site, op = self._site, self._site.op
        operands = [format_of(value).decode(x.stored) for value, x in zip(op.operands, given)]
        outcome = site.evaluate(operands)
        if self._trials_left and not self._broken:
            self._trials_left -= 1
            self._broken = list(map(site.says, promises.broken(site, operands, outcome)))
        outputs = {
            k: format_of(op.operands[k]).encode(outcome.operands[k]) for k in outcome.changed
        }
        for output, (result, array) in enumerate(zip(op.results, outcome.results), len(operands)):
            outputs[output] = format_of(result).encode(array)
            outputs[output + len(op.results)] = indices(shape_of(result, array))
        return Reply(outputs, outcome.emitted, self._broken)
