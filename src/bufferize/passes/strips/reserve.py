"""Gives each strip that may be short the start of a buffer of the full thickness.

Its storage is then static, as the arena needs it, and so are its strides. This comes after the
passes that choose destinations, so only the strips that need a buffer of their own are left.
"""

from __future__ import annotations

from bufferize.ir.graph import Value
from bufferize.ir.slices import Slice, statics
from bufferize.ops.builders import TensorBuilder
from bufferize.ops.registry import Models
from bufferize.ops.tensor import Empty


def reserve(strip: Value, axis: int, most: int, models: Models) -> None:
    assert strip.op is not None
    if strip.op.parent is None:
        return
    blank = next(use.value for use in models.uses(strip.op) if strip in use.targets)
    if blank.op is None or not isinstance(models.of(blank.op), Empty):
        return
    builder = TensorBuilder.ahead_of(blank.op)
    sizes = builder.sizes(blank)
    full = [*sizes[:axis], most, *sizes[axis + 1 :]]
    storage = builder.empty_of(blank.tensor._replace(shape=statics(full)), full)
    blank.replace_with(builder.extract(storage, Slice.dense([0] * len(sizes), sizes), blank.tensor))
    blank.op.erase()
