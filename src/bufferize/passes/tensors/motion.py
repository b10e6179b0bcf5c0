"""Moves cheap, pure ops up within their block, and keeps the survey's numbers in order."""

from __future__ import annotations

from collections.abc import Sequence

from bufferize.ir.graph import Op, Value
from bufferize.ir.types import MemRef
from bufferize.passes.tensors.survey import Kind, Survey

_MAX_MOVES = 12
_MAY_TRAP = ("div", "rem")


class Motion:
    def __init__(self, survey: Survey) -> None:
        self.survey = survey

    def hoist(self, values: Sequence[Value], anchor: Op) -> bool:
        """Make the values available before `anchor`, if that can be done."""
        moves = self.plan(values, anchor)
        if moves is not None:
            self.apply(moves, anchor)
        return moves is not None

    def plan(self, values: Sequence[Value], anchor: Op) -> list[Op] | None:
        """The ops that have to move for that. The values are visible further down in its block."""
        moves: dict[Op, None] = {}
        pending = list(values)
        while pending:
            op = pending.pop().op
            if op is None or op.parent is not anchor.parent or op.start < anchor.start:
                continue
            if op is anchor or len(moves) == _MAX_MOVES or not self._is_movable(op):
                return None
            if op not in moves:
                moves[op] = None
                pending += op.inputs()
        has_room = anchor.start - _number_above(anchor) > 64 * _MAX_MOVES
        return sorted(moves, key=lambda op: op.start) if has_room else None

    def _is_movable(self, op: Op) -> bool:
        survey = self.survey
        if op.name != "linalg.fill" and (op.regions or op.sealed):
            return False
        if not survey.models.is_pure(op) or any(word in op.name for word in _MAY_TRAP):
            return False
        if any(type(value.type) is MemRef for value in op.operands):
            return False
        return not any(
            use.reads or (use.writes and survey.content[use.value].kind is not Kind.EMPTY)
            for use in survey.models.uses(op)
        )

    def apply(self, moves: list[Op], anchor: Op) -> None:
        for op in moves:
            anchor.block.insert(op, anchor)
            op.start = 0
        self.number_new_ops(anchor)

    @staticmethod
    def number_new_ops(anchor: Op) -> None:
        """Number the ops right above `anchor` that have no number yet."""
        new = []
        op = anchor.previous
        while op is not None and op.start == 0:
            new.append(op)
            op = op.previous
        low = _number_above(new[-1] if new else anchor)
        gap = (anchor.start - low) // (len(new) + 1)
        for position, op in enumerate(reversed(new), 1):
            op.start = op.end = low + position * gap

    def pull_up(self, op: Op) -> None:
        """Move an op to right after the last of its operands."""
        makers = [x.op for x in op.operands if x.op is not None and x.op.parent is op.parent]
        last = max(makers, key=lambda maker: maker.start, default=None)
        anchor = last.next if last is not None else None
        if anchor is not None and anchor is not op and anchor.start - _number_above(anchor) > 1024:
            old = op.start
            self.apply([op], anchor)
            for use in self.survey.uses[op]:
                content = self.survey.content[use.value]
                if content.last == old and len(content.reads) == 2:
                    content.last = content.reads[1] = op.start


def _number_above(op: Op) -> int:
    above = op.previous
    while above is not None and above.start == 0:  # A constant that a builder has put at the top.
        above = above.previous
    return max(op.start - (1 << 24), 0 if above is None else above.end)
