"""Gives each strip that may be short the start of a buffer of the full thickness.

Its storage is then static, as the arena needs it, and so are its strides. This comes after the
passes that choose destinations, so only the strips that need a buffer of their own are left.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from bufferize.ir.graph import Value
from bufferize.ir.slices import Slice, statics
from bufferize.ir.types import static_bytes
from bufferize.ops.builders import TensorBuilder
from bufferize.ops.registry import Models
from bufferize.ops.tensor import Empty


def largest_bytes(
    strips: Iterable[tuple[Value, int, int]], models: Models
) -> Iterator[tuple[Value, int]]:
    """Of the strips that have no other dynamic size, and of their destinations."""
    for strip, axis, most in strips:
        shape = (*strip.shape[:axis], most, *strip.shape[axis + 1 :])
        if (size := static_bytes(strip.tensor._replace(shape=shape))) is not None:
            yield from ((strip, size), (_destination(strip, models), size))


def _destination(strip: Value, models: Models) -> Value:
    """The strip itself, if its op has been erased."""
    if strip.op is None or strip.op.parent is None:
        return strip
    return next(use.value for use in models.uses(strip.op) if strip in use.targets)


def reserve(strip: Value, axis: int, most: int, models: Models) -> None:
    blank = _destination(strip, models)
    if blank.op is None or not isinstance(models.of(blank.op), Empty):
        return
    builder = TensorBuilder.ahead_of(blank.op)
    sizes = builder.sizes(blank)
    full = [*sizes[:axis], most, *sizes[axis + 1 :]]
    storage = builder.empty_of(blank.tensor._replace(shape=statics(full)), full)
    blank.replace_with(builder.extract(storage, Slice.dense([0] * len(sizes), sizes), blank.tensor))
    blank.op.erase()
