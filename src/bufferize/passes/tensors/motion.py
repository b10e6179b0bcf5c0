"""Moves cheap, pure ops up within their block, and says whether a write may move up."""

from __future__ import annotations

from collections.abc import Sequence

from bufferize.analysis.effects import Effects
from bufferize.analysis.sizes import Sizes
from bufferize.ir.graph import Op, Value
from bufferize.ir.slices import Slice
from bufferize.ir.types import MemRef
from bufferize.ops.model import Use
from bufferize.passes.tensors.survey import Kind, Survey

_MAX_MOVES = 12
_ROOM = 1024
"""The free points that a move wants above its anchor, for the ops that come with it."""


class Motion:
    def __init__(self, survey: Survey) -> None:
        self.survey = survey
        self.points = survey.points
        self.effects = Effects(survey.points, survey.models)
        self.sizes = Sizes(survey.models)

    def may_write_early(
        self, place: Value, part: Slice | None, like: Value, anchor: Op, writer: Op
    ) -> bool:
        """Whether `anchor` may put a tensor `like` where the program has `writer` put it."""
        survey = self.survey
        if place in survey.residence.visible:
            return not self.effects.between(anchor, writer, inclusive=True)
        if not self.effects.between(anchor, writer):
            return True
        return self.sizes.holds(place, part, like)

    def hoist(self, values: Sequence[Value], anchor: Op) -> bool:
        """Make the values available before `anchor`, if that can be done."""
        moves = self.plan(values, anchor)
        if moves is not None:
            self.apply(moves, anchor)
        return moves is not None

    def plan(self, values: Sequence[Value], anchor: Op) -> list[Op] | None:
        """The ops that have to move for that. The values are visible further down in its block."""
        start = self.points.start
        moves: dict[Op, None] = {}
        pending = list(values)
        while pending:
            op = pending.pop().op
            if op is None or op.parent is not anchor.parent or start.get(op, 0) < start[anchor]:
                continue
            if op is anchor or len(moves) == _MAX_MOVES or not self._may_move(op, anchor):
                return None
            if op not in moves:
                moves[op] = None
                pending += op.inputs()
        has_room = self.points.room_above(anchor) > _ROOM
        return sorted(moves, key=start.__getitem__) if has_room else None

    def _may_move(self, op: Op, anchor: Op) -> bool:
        survey = self.survey
        if (op.regions or op.sealed) and not survey.models.of(op).is_fill(op):
            return False
        if not survey.models.is_pure(op) or any(type(x.type) is MemRef for x in op.operands):
            return False
        if survey.models.of(op).may_trap(op) and self.effects.between(anchor, op):
            return False
        return not any(
            use.reads or (use.writes and survey.content[use.value].kind is not Kind.EMPTY)
            for use in survey.models.uses(op)
        )

    def apply(self, moves: list[Op], anchor: Op) -> None:
        for op in moves:
            anchor.block.insert(op, anchor)
            self.points.forget(op)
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
            for use in self.survey.uses[op]:
                content = self.survey.content[use.value]
                if content.last == old and len(content.reads) == 2:
                    content.last = content.reads[1] = start[op]
