"""A loop that accumulates into a padded copy of one tile carries that copy, not the whole tensor.

    for k iter_args(%all):                         %first = insert_slice(%all[tile]) into empty
      %padded = pad(%all[tile])                    for k iter_args(%padded = %first):
      %sum = matmul ... outs(%padded)                %sum = matmul ... outs(pad(%padded[inner]))
      yield insert_slice(%sum[inner]) into %all    insert_slice(%sum[inner]) into %all

The tile is then copied in and out once, not in each trip. Each trip still sets the border anew, so
every op sees the values that it saw before.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from bufferize.ir.graph import Op, Value
from bufferize.ir.slices import Slice
from bufferize.ir.types import Tensor, is_static
from bufferize.limits import MAX_OPS_MOVED
from bufferize.ops.builders import TensorBuilder
from bufferize.ops.control import Loop
from bufferize.ops.kinds import SubsetInsertion
from bufferize.ops.registry import Models
from bufferize.ops.tensor import Dim, PadInto
from bufferize.passes.tensors import strides


class _RoundTrip(NamedTuple):
    """How a tile leaves a carried tensor and comes back."""

    pad: Op
    put: Op
    tile: Slice
    inner: Slice
    """Where the tile lies in its padded copy."""


def carry_padded_tiles(ops: list[Op], models: Models) -> bool:
    """Returns whether there was any."""
    changed = False
    for loop in [op for op in ops if op.regions and op.parent]:
        model = models.of(loop)
        if not isinstance(model, Loop) or (model.trip_count(loop) or 0) < 2:
            continue
        edge, *others = model.edges(loop)
        trips = [_round_trip(*pair, models) for pair in zip(edge.args, edge.values)]
        # With no effects in a loop that runs, the slices are in bounds before it too.
        if others or not any(trips) or not models.is_pure(loop):
            continue
        for position, trip in enumerate(trips):
            if trip and _hoist([*trip.tile.operands(), *trip.inner.operands()], loop):
                _carry(loop, model, position, trip)
                changed = True
    return changed


def _round_trip(arg: Value, yielded: Value, models: Models) -> _RoundTrip | None:
    put = yielded.op
    if put is None or type(models.of(put)) is not SubsetInsertion or len(arg.uses) != 2:
        return None
    back, into = models.uses(put)[0].value, models.uses(put)[-1]
    cut = strides.view_behind(back, models)
    if into.value is not arg or len(yielded.uses) > 1 or cut is None or cut.value.op is None:
        return None
    sums = (x.value for x in models.uses(cut.value.op) if x.writes and cut.value in x.targets)
    pad = next(sums, arg).op
    if pad is None or pad.parent is not put.parent or not isinstance(models.of(pad), PadInto):
        return None
    tile, placed = pad.operands[0], models.uses(pad)[-1].part
    taken = strides.view_behind(tile, models)
    if not (taken and placed and cut.part and into.part) or taken.value is not arg:
        return None
    is_same_tile = taken.part == into.part and tile.type == back.type
    is_same_place = (cut.part.offsets, cut.part.strides) == (placed.offsets, placed.strides)
    is_only_padded = all(x is pad or isinstance(models.of(x), Dim) for x, _ in tile.uses)
    is_fixed = is_static(pad.result.shape) and len(back.shape) == len(pad.result.shape)
    if is_same_tile and is_same_place and is_only_padded and is_fixed:
        return _RoundTrip(pad, put, into.part, cut.part)
    return None


def _hoist(values: Sequence[Value], loop: Op) -> bool:
    """Move what computes these indices out of the loop, if they are the same in each trip."""
    moving: set[Op] = set()
    pending = list(values)
    for value in pending:
        op = value.op
        if value.block is loop.body and op not in moving:
            if (
                op is None
                or op.regions
                or type(value.type) is Tensor
                or len(moving) == MAX_OPS_MOVED
            ):
                return False
            moving.add(op)
            pending += op.inputs()
    for op in filter(moving.__contains__, loop.body.ops):
        loop.block.insert(op, loop)
    return True


def _carry(loop: Op, model: Loop, position: int, trip: _RoundTrip) -> None:
    pad, put, tile, inner = trip
    index, arg = model.first_init(loop) + position, model.carried(loop)[position]
    (old, _, border), whole, result = pad.operands[:3], loop.operands[index], loop.results[position]
    cut, type_, padded = put.operands[0].op, old.tensor, pad.result.tensor
    assert cut is not None and old.op is not None

    before = TensorBuilder(loop.block, loop, pad)
    first = before.insert(before.extract(whole, tile, type_), before.empty(padded), inner)
    loop.set_operand(index, first)
    arg.retype(padded)

    new = TensorBuilder.ahead_of(old.op).extract(arg, inner, type_)
    old.replace_with(new)
    pad.result.replace_with(TensorBuilder.ahead_of(pad).pad(new, border, arg, inner))
    put.result.replace_with(cut.operands[0])
    for op in (put, pad, old.op):
        op.erase()

    after = TensorBuilder(loop.block, loop.next, put)
    last = Value(padded, loop)
    result.replace_with(after.insert(after.extract(last, inner, type_), whole, tile))
    loop.set_results([last if x is result else x for x in loop.results])
