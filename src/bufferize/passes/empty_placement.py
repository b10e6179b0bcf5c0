"""Finds, or makes, a place where a replacement for a `tensor.empty` can be built."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cached_property

from bufferize.analysis.effects import Effects
from bufferize.analysis.residence import Residence
from bufferize.ir import order
from bufferize.ir.graph import Block, Op, Value
from bufferize.ir.numbering import Numbering
from bufferize.ops.registry import Models

_MOST_MOVED = 64
"""Per use of an empty tensor, so that the whole stays linear."""


def insertion_point(empty: Op, user: Op, needed: Sequence[Value]) -> Op | None:
    """An op before which all of `needed` exist and whose place `user` can see, if there is one.

    That is the empty op if possible.
    """
    return Placement.around(user, Models()).insertion_point(empty, user, needed)


class Placement:
    """The order of the ops under a root. It stays true while ops are added, or moved from here."""

    def __init__(self, root: Op, models: Models) -> None:
        self.root = root
        self.models = models
        self.points = Numbering(root)
        """An op that is newer than these has no `end`, and gets the `start` of the next."""
        self.effects = Effects(self.points, models)

    @cached_property
    def residence(self) -> Residence:
        return Residence(self.root, self.models)

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """A user's callback is given only ops. What it calls finds this, and numbers none again."""
        token = _IN_USE.set(self)
        try:
            yield
        finally:
            _IN_USE.reset(token)

    @staticmethod
    def around(op: Op, models: Models) -> Placement:
        if placement := _IN_USE.get():
            return placement
        while op.parent_op is not None:
            op = op.parent_op
        return Placement(op, models)

    def insertion_point(self, empty: Op, user: Op, needed: Sequence[Value]) -> Op | None:
        if not all(self._sees(user, value) for value in needed):
            return None
        after = [value.op.next if value.op else value.block.first for value in needed]
        for point in filter(None, (empty, *after)):
            if all(self._sees(point, value) for value in needed):
                return point
        return None

    def bring_forward(self, user: Op, needed: Sequence[Value]) -> None:
        """Move the pure ops that make `needed` before `user`, if that is possible for all."""
        targets: dict[Op, Op] = {}
        pending = list(needed)
        for value in pending:
            maker = value.op
            if maker in targets or self._sees(user, value):
                continue
            target = _ancestor_in(value.block.region, user)
            if maker is None or target is None or len(targets) == _MOST_MOVED:
                return
            if not self._may_move(maker, target):
                return
            targets[maker] = target
            pending += maker.inputs()
        for op in order.post_order(
            targets, lambda op: [x.op for x in op.inputs() if x.op in targets]
        ):
            op.block.insert(op, targets[op])
            self.points.forget(op)

    def has_effects_between(self, first: Op, last: Op, inclusive: bool = False) -> bool:
        self.position(last)
        is_new = first not in self.points.end
        self.position(first)
        return self.effects.between(first, last, inclusive or is_new)

    def position(self, op: Op) -> int:
        start, newer = self.points.start, []
        while op not in start and op.next is not None:
            newer.append(op)
            op = op.next
        start.update(dict.fromkeys(newer, start[op]))
        return start[op]

    def _may_move(self, op: Op, target: Op) -> bool:
        if op is target or op.block is not target.block or op.regions:
            return False
        model = self.models.of(op)
        if not model.is_pure(op):
            return False
        is_bound = model.has_effects(op) or model.may_trap(op)
        return not (is_bound and self.has_effects_between(target, op, model.has_effects(op)))

    def _sees(self, user: Op, value: Value) -> bool:
        block, maker, numbered = value.block, value.op, self.points.end
        op = _ancestor_in(block.region, user)
        if op is None:
            return not block.region  # It comes from outside the root.
        if op.parent is not block:
            return block is block.region[0]
        if maker is None or maker is op or self.position(maker) != self.position(op):
            return maker is None or self.position(maker) < self.position(op)
        if op in numbered or maker in numbered:
            return op in numbered
        while maker is not None and maker is not op and maker not in numbered:
            maker = maker.next
        return maker is op


_IN_USE: ContextVar[Placement | None] = ContextVar("placement", default=None)


def _ancestor_in(region: list[Block], op: Op) -> Op | None:
    while op.parent is not None and op.parent.region is not region:
        op = op.parent.owner
    return None if op.parent is None else op
