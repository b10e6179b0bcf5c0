"""Finds, or makes, a place where a replacement for a `tensor.empty` can be built."""

from __future__ import annotations

from collections.abc import Sequence

from bufferize.ir import order
from bufferize.ir.graph import Block, Op, Value
from bufferize.ops.registry import Models

_MOST_MOVED = 64
"""Per use of an empty tensor, so that the whole stays linear."""


def insertion_point(empty: Op, user: Op, needed: Sequence[Value]) -> Op | None:
    """An op before which all of `needed` exist and whose place `user` can see, if there is one.

    That is the empty op if possible. The ops must have been analysed, or added since.
    """
    if not all(_sees(user, value.block, value.op) for value in needed):
        return None
    after = [value.op.next if value.op else value.block.first for value in needed]
    for point in filter(None, (empty, *after)):
        if all(_sees(point, value.block, value.op) for value in needed):
            return point
    return None


def bring_forward(user: Op, needed: Sequence[Value], models: Models) -> None:
    """Move the pure ops that make `needed` before `user`, if that is possible for all of them."""
    targets: dict[Op, Op] = {}
    pending = list(needed)
    for value in pending:
        maker = value.op
        if maker in targets or _sees(user, value.block, maker):
            continue
        target = _ancestor_in(value.block.region, user)
        if maker is None or target is None or target is maker or target.block is not maker.block:
            return
        if maker.regions or not models.is_pure(maker) or len(targets) == _MOST_MOVED:
            return
        targets[maker] = target
        pending += maker.inputs()
    for op in order.post_order(targets, lambda op: [x.op for x in op.inputs() if x.op in targets]):
        op.block.insert(op, targets[op])
        op.start = op.end = 0


def _ancestor_in(region: list[Block], op: Op) -> Op | None:
    while op.parent is not None and op.parent.region is not region:
        op = op.parent.owner
    return None if op.parent is None else op


def _sees(user: Op, block: Block, maker: Op | None) -> bool:
    """Whether `user` can use what `maker` defines, or else the arguments of `block`."""
    op = _ancestor_in(block.region, user)
    if op is None:
        return not block.region  # It comes from outside the root.
    if op.parent is not block:
        return block is block.region[0]
    if maker is None or maker is op or position(maker) != position(op):
        return maker is None or position(maker) < position(op)
    if op.end or maker.end:
        return bool(op.end)
    while maker is not None and maker is not op and not maker.end:
        maker = maker.next
    return maker is op


def position(op: Op) -> int:
    """The analysis has numbered the ops. A newer one has no `end`, and counts as the next."""
    newer = []
    while not op.start and op.next is not None:
        newer.append(op)
        op = op.next
    for other in newer:
        other.start = op.start
    return op.start
