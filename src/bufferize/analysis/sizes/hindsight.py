"""Finds a size by looking back from its value, where no walk has come by."""

from __future__ import annotations

from collections.abc import Sequence

from bufferize.ir.builder import Extent
from bufferize.ir.graph import Op, Value
from bufferize.ir.symbolic.algebra import Algebra, Condition
from bufferize.ir.symbolic.polynomial import Polynomial
from bufferize.ir.types import Tensor, is_dynamic
from bufferize.limits import MAX_SIZE_STEPS
from bufferize.ops.registry import Models
from bufferize.ops.sizing import Sizing
from bufferize.ops.use import PART, SAME


class Hindsight(Sizing):
    """It learns nothing from an op having run, so what it finds holds wherever ops are moved."""

    def __init__(self, models: Models, algebra: Algebra | None = None) -> None:
        super().__init__(algebra or Algebra())
        self.models = models
        self.is_walking = False
        """Ops are then shown to it in the order in which they run, and it does learn from them."""
        self._seen: set[Op] = set()
        self._depth = 0

    def infer(self, op: Op) -> None:
        """What the op's uses say of its results, and then what its model adds."""
        for result in op.results:
            if type(result.type) is Tensor and is_dynamic(result.type):
                self._infer_from_uses(op)
                break
        self.models.unrestricted(op).infer_sizes(op, self)

    def _infer_from_uses(self, op: Op) -> None:
        for use in self.models.uses(op):
            for target in use.targets:
                if use.relation is SAME:
                    self.set_like(target, use.value)
                elif use.relation is PART and use.part is not None:
                    self.set_slice(target, use.value, use.part)

    def _look_behind(self, value: Value) -> None:
        maker = None if self.is_walking else value.op
        if maker and maker.parent and maker not in self._seen and self._depth < MAX_SIZE_STEPS:
            self._seen.add(maker)
            self._depth += 1
            self.infer(maker)
            self._depth -= 1

    def number(self, extent: Extent) -> Polynomial:
        if isinstance(extent, Value) and extent not in self.numbers:
            self._look_behind(extent)
        return super().number(extent)

    def shape(self, value: Value) -> Sequence[Polynomial]:
        if value not in self.shapes and None in value.shape:
            self._look_behind(value)
        return super().shape(value)

    def condition(self, value: Value) -> Condition:
        if value not in self.conditions:
            self._look_behind(value)
        return super().condition(value)

    def require(self, natural: Polynomial) -> None:
        if self.is_walking:
            super().require(natural)

    def require_equal(self, one: Polynomial, other: Polynomial) -> None:
        if self.is_walking:
            super().require_equal(one, other)

    def require_condition(self, condition: Value, outcome: bool = True) -> None:
        if self.is_walking:
            super().require_condition(condition, outcome)
