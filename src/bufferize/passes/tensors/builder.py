"""Builds tensor ops for a pass, which can ask the models where a size comes from."""

from __future__ import annotations

from bufferize.ir.builder import Extent
from bufferize.ir.graph import Op, Value
from bufferize.ops.builders import ShapedBuilder, TensorBuilder
from bufferize.ops.kinds import DestinationStyle
from bufferize.ops.registry import Models
from bufferize.ops.tensor import Empty


class PassBuilder(TensorBuilder):
    """Inserts as close before `user` as is allowed, with its location or that of `like`."""

    __slots__ = ("_models",)

    def __init__(self, models: Models, user: Op, like: Op | None = None) -> None:
        before = models.outside_closed(user)
        super().__init__(before.block, before, like or before)
        self._models = models

    def dim(self, shaped: Value, axis: int) -> Extent:
        """Asking a result for its size would keep its op alive, so ask what that starts from."""
        models, maker = self._models, shaped.op
        if maker and len(maker.results) == 1 and isinstance(models.of(maker), DestinationStyle):
            shaped = next(use.value for use in models.uses(maker) if use.targets)
        if shaped.shape[axis] is None and shaped.op and isinstance(models.of(shaped.op), Empty):
            return shaped.op.operands[shaped.shape[:axis].count(None)]
        return ShapedBuilder.dim(self, shaped, axis)
