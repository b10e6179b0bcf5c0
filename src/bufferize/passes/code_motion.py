"""What may move up, so that a value can be computed in the place where it is put later.

Two things have to: the pure ops that make that place, and the write to it. Any op with an effect
may be a check or look at memory, so neither passes one unless that cannot be observed.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING

from bufferize.analysis.effects import Effects
from bufferize.ir.graph import Block, Op, Value
from bufferize.ir.numbering import Numbering
from bufferize.ir.slices import Slice
from bufferize.limits import MAX_SIZE_STEPS
from bufferize.ops.registry import Models
from bufferize.ops.use import PART

if TYPE_CHECKING:
    from bufferize.analysis.sizes.slices import SliceProver


class CodeMotion(ABC):
    """The rules. A subclass keeps the order of the ops known while they move."""

    def __init__(self, points: Numbering, models: Models) -> None:
        self.points = points
        self.models = models
        self._effects = Effects(points, models)

    @abstractmethod
    def sees(self, user: Op, value: Value) -> bool:
        """Whether the value exists where `user` stands."""

    @abstractmethod
    def is_visible(self, place: Value) -> bool:
        """Whether a write to it may show in a memref of the program's."""

    def has_effects_between(self, first: Op, last: Op, inclusive: bool = False) -> bool:
        return self._effects.between(first, last, inclusive)

    def may_write_early(
        self, place: Value, part: Slice | None, like: Value, anchor: Op, writer: Op
    ) -> bool:
        """Whether `anchor` may put a tensor `like` where the program has `writer` put it."""
        if not self.has_effects_between(anchor, writer, inclusive=True):
            return True
        if self.is_visible(place):
            return False
        return not self.has_effects_between(anchor, writer) or self._fits(place, part, like)

    def _fits(self, whole: Value, part: Slice | None, like: Value) -> bool:
        """Whether a part of `whole`, or all of it, is in bounds and has the sizes of `like`."""
        if whole.tensor.shape is None or like.tensor.shape is None or self._may_stick_out(whole):
            return False
        if None not in whole.shape and None not in like.shape:
            return part is None or part.lies_in(whole.shape)
        return self._prover.holds(whole, part, like)

    @cached_property
    def _prover(self) -> SliceProver:
        from bufferize.analysis.sizes.slices import SliceProver

        return SliceProver(self.models)

    def _may_stick_out(self, tensor: Value) -> bool:
        """Whether it lies in a slice that may itself be out of bounds."""
        for _ in range(MAX_SIZE_STEPS):
            uses = self.models.uses(tensor.op) if tensor.op else ()
            use = next((use for use in uses[-2:] if tensor in use.targets), None)
            if use is None:
                return False
            if use.relation is PART and self.models.of(use.op).may_trap(use.op):
                return True
            tensor = use.value
        return False

    def may_move(self, op: Op, anchor: Op) -> bool:
        """Whether the op may go before `anchor`, which is further up, once its operands have."""
        model = self.models.of(op)
        if op is anchor or op.parent is not anchor.parent or not model.is_pure(op):
            return False
        if op.regions and not model.is_fill(op):
            return False
        has_effects = model.has_effects(op)
        is_bound = has_effects or model.may_trap(op)
        return not (is_bound and self.has_effects_between(anchor, op, has_effects))

    def moves_for(self, values: Sequence[Value], user: Op, limit: int) -> dict[Op, Op] | None:
        """The ops that have to move for `user` to see the values, each with its anchor.

        None if one of them may not, or if they are more than `limit`.
        """
        moves: dict[Op, Op] = {}
        pending = list(values)
        for value in pending:
            maker = value.op
            if maker in moves or self.sees(user, value):
                continue
            anchor = ancestor_in(value.block.region, user)
            if maker is None or anchor is None or len(moves) == limit:
                return None
            if not self.may_move(maker, anchor):
                return None
            moves[maker] = anchor
            pending += maker.inputs()
        return moves

    def move(self, op: Op, anchor: Op) -> None:
        anchor.block.insert(op, anchor)
        self.points.forget(op)


def ancestor_in(region: list[Block], op: Op) -> Op | None:
    """The op itself, or the one around it, that stands directly in the region."""
    while op.parent is not None and op.parent.region is not region:
        op = op.parent.owner
    return None if op.parent is None else op
