"""Finds, or makes, a place where a replacement for a `tensor.empty` can be built."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cached_property

from bufferize.analysis.residence import Residence
from bufferize.ir import order
from bufferize.ir.graph import Op, Value
from bufferize.ir.numbering import Numbering
from bufferize.ir.types import MemRef
from bufferize.limits import MAX_OPS_MOVED_FOR_EMPTY
from bufferize.ops.registry import Models
from bufferize.passes.code_motion import CodeMotion, ancestor_in


def insertion_point(empty: Op, user: Op, needed: Sequence[Value]) -> Op | None:
    """An op before which all of `needed` exist and whose place `user` can see, if there is one.

    That is the empty op if possible.
    """
    return Placement.around(user, Models()).insertion_point(empty, user, needed)


class Placement(CodeMotion):
    """The order of the ops under a root. It stays true while ops are added, or moved from here.

    An op that is newer than the numbering has no `end`, and gets the `start` of the next.
    """

    def __init__(self, root: Op, models: Models) -> None:
        super().__init__(Numbering(root), models)
        self.root = root

    @cached_property
    def _residence(self) -> Residence:
        return Residence(self.root, self.models)

    def is_visible(self, place: Value) -> bool:
        return type(place.type) is MemRef or place in self._residence.visible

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
        if not all(self.sees(user, value) for value in needed):
            return None
        after = [value.op.next if value.op else value.block.first for value in needed]
        for point in filter(None, (empty, *after)):
            if all(self.sees(point, value) for value in needed):
                return point
        return None

    def bring_forward(self, user: Op, needed: Sequence[Value]) -> None:
        """Move the pure ops that make `needed` before `user`, if that is possible for all."""
        moves = self.moves_for(needed, user, MAX_OPS_MOVED_FOR_EMPTY) or {}
        for op in order.post_order(moves, lambda op: [x.op for x in op.inputs() if x.op in moves]):
            self.move(op, moves[op])

    def has_effects_between(self, first: Op, last: Op, inclusive: bool = False) -> bool:
        self.position(last)
        is_new = first not in self.points.end
        self.position(first)
        return super().has_effects_between(first, last, inclusive or is_new)

    def position(self, op: Op) -> int:
        start, newer = self.points.start, []
        while op not in start and op.next is not None:
            newer.append(op)
            op = op.next
        start.update(dict.fromkeys(newer, start[op]))
        return start[op]

    def sees(self, user: Op, value: Value) -> bool:
        block, maker, numbered = value.block, value.op, self.points.end
        op = ancestor_in(block.region, user)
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
