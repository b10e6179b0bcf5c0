"""Tells whether an op reads a strided view as fast as it would read a dense buffer."""

from __future__ import annotations

from itertools import dropwhile
from math import prod

from bufferize.ir import layouts
from bufferize.ir.affine import COMPUTED, ZERO, AffineMap
from bufferize.ir.types import INDEX, MemRef, Shape
from bufferize.ops import linalg
from bufferize.ops.registry import Models
from bufferize.ops.use import Use
from bufferize.passes.tensors import strides
from bufferize.tuning import REREADS_WORTH_A_COPY, UNROLLED_STEPS


def is_no_slower(models: Models, is_cached: bool, use: Use, type_: MemRef) -> bool:
    """`is_cached`: the whole buffer stays in the cache, so that only vectorization matters."""
    op, model = use.op, models.of(use.op)
    if use.writes or model.ignores_layout(op):
        return not use.writes
    if not isinstance(model, linalg.Structured):
        return False
    steps = layouts.strided(type_).strides
    has_rows = all(step in (0, 1) for step in steps[-1:])
    if not has_rows and _is_tile(use, models):
        return False
    if _only_repeats(type_.shape or (), steps):
        return True
    maps = model.access_maps(op)
    if maps is None:
        return is_cached
    read = maps[use.index]
    if len(set(read.results) - {ZERO}) == read.dims:
        return True  # Storing it would read each element in the same way.
    if not has_rows and _vectorizes_rows(linalg.trip_counts(op, maps), read):
        return False
    return is_cached or _walks_along_memory(read, steps)


def _only_repeats(shape: Shape, steps: Shape) -> bool:
    """Whether it is one dense block again and again, so that a copy has the same order."""
    inner = list(dropwhile(lambda axis: axis[0] == 1 or axis[1] == 0, zip(shape, steps)))
    block = layouts.strided(MemRef(tuple([size for size, _ in inner]), INDEX)).strides
    pairs = zip(inner, block)
    return 0 in steps and None not in block and all(n == 1 or x == y for (n, x), y in pairs)


def _is_tile(use: Use, models: Models) -> bool:
    """A program is tiled so that the rows of its tiles can become vectors."""
    view = strides.view_behind(use.value, models)
    is_slice = view is not None and view.part is not None
    return is_slice and models.of(owner := use.op.block.owner).region_kind(owner).repeats


def _vectorizes_rows(trips: list[int | None], read: AffineMap) -> bool:
    """Whether only short loops lie inside the one along a row, and each row is read again."""
    along_row = read.results[-1]
    inner = trips[along_row + 1 :]
    others = [count for dim, count in enumerate(trips) if dim not in read.results]
    is_reread = prod(count or REREADS_WORTH_A_COPY for count in others) >= REREADS_WORTH_A_COPY
    is_short = None not in inner and prod(count or 0 for count in inner) <= UNROLLED_STEPS
    return along_row >= 0 and bool(inner) and is_short and is_reread


def _walks_along_memory(read: AffineMap, steps: Shape) -> bool:
    by_loop = dict(zip(read.results, steps))
    return COMPUTED not in by_loop and by_loop.get(read.dims - 1, 0) in (0, 1)
