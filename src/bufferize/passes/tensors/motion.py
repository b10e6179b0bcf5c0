"""Moves cheap ops up within their block, and keeps the liveness estimate true."""

from __future__ import annotations

from collections.abc import Sequence

from bufferize.ir.graph import Op, Value
from bufferize.ir.types import MemRef
from bufferize.limits import MAX_OPS_MOVED
from bufferize.ops.use import Use
from bufferize.passes.code_motion import CodeMotion
from bufferize.passes.tensors.liveness import EMPTY, LivenessEstimate

_ROOM = 1024
"""The free points that a move wants above its anchor, for the ops that come with it."""


class Motion(CodeMotion):
    def __init__(self, liveness: LivenessEstimate) -> None:
        super().__init__(liveness.points, liveness.models)
        self.liveness = liveness

    def sees(self, user: Op, value: Value) -> bool:
        """Of a value that is visible further down in the block of `user`."""
        op, start = value.op, self.points.start
        return op is None or op.parent is not user.parent or start.get(op, 0) < start[user]

    def is_visible(self, place: Value) -> bool:
        return place in self.liveness.residence.visible

    def may_move(self, op: Op, anchor: Op) -> bool:
        """Only what reads no contents, so that no last read changes."""
        if op.sealed and not self.models.of(op).is_fill(op):
            return False
        if any(type(x.type) is MemRef for x in op.operands) or not super().may_move(op, anchor):
            return False
        return not any(
            use.reads or (use.writes and self.liveness.content[use.value].kind is not EMPTY)
            for use in self.models.uses(op)
        )

    def hoist(self, values: Sequence[Value], anchor: Op) -> bool:
        """Make the values available before `anchor`, if that can be done."""
        moves = self.plan(values, anchor)
        if moves is not None:
            self.apply(moves, anchor)
        return moves is not None

    def plan(self, values: Sequence[Value], anchor: Op) -> list[Op] | None:
        """The ops that have to move for that, in order."""
        moves = self.moves_for(values, anchor, MAX_OPS_MOVED)
        if moves is None or self.points.room_above(anchor) <= _ROOM:
            return None
        return sorted(moves, key=self.points.start.__getitem__)

    def apply(self, moves: list[Op], anchor: Op) -> None:
        for op in moves:
            self.move(op, anchor)
        self.points.number_above(anchor)

    def pull_up(self, insertion: Use, source: Value) -> None:
        """Move an insertion to right after the last of its operands."""
        op, start = insertion.op, self.points.start
        makers = [x.op for x in op.operands if x.op is not None and x.op.parent is op.parent]
        last = max(makers, key=lambda maker: start.get(maker, 0), default=None)
        anchor = last.next if last is not None else None
        if anchor is None or anchor is op or last not in start or anchor not in start:
            return
        if self.points.room_above(anchor) <= _ROOM:
            return
        if self.may_write_early(insertion.value, insertion.part, source, last, op):
            old = start[op]
            self.apply([op], anchor)
            for use in self.liveness.uses[op]:
                content = self.liveness.content[use.value]
                if content.last == old and len(content.reads) == 2:
                    content.last = content.reads[1] = start[op]
