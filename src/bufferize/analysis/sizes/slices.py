"""Proves that a slice needs no check of its bounds, so that a write to it may pass the checks."""

from __future__ import annotations

from collections.abc import Sequence

from bufferize.analysis.sizes.walk import infer
from bufferize.ir.builder import Extent
from bufferize.ir.graph import Op, Value
from bufferize.ir.slices import Slice
from bufferize.ir.symbolic.algebra import Algebra, Condition
from bufferize.ir.symbolic.polynomial import ONE, Polynomial
from bufferize.limits import MAX_SIZE_STEPS
from bufferize.ops.registry import Models
from bufferize.ops.sizing import Sizing


class SliceProver(Sizing):
    """It looks back from the values in question, and learns nothing from an op having run."""

    def __init__(self, models: Models) -> None:
        super().__init__(Algebra())
        self._models = models
        self._seen: set[Op] = set()
        self._depth = 0

    def holds(self, whole: Value, part: Slice | None, like: Value) -> bool:
        """Whether a part of `whole`, or all of it, is in bounds and has the sizes of `like`."""
        extents, proves = self.shape(whole), self.algebra.proves
        sizes = extents if part is None else list(map(self.number, part.sizes))
        if [x for x in sizes if x != ONE] != [x for x in self.shape(like) if x != ONE]:
            return False
        return part is None or all(
            step == 1 and proves(offset) and proves(extent - offset - size)
            for offset, size, step, extent in zip(
                map(self.number, part.offsets), sizes, part.strides, extents
            )
        )

    def number(self, extent: Extent) -> Polynomial:
        if isinstance(extent, Value):
            self._look_behind(extent)
        return super().number(extent)

    def shape(self, value: Value) -> Sequence[Polynomial]:
        if None in value.shape:
            self._look_behind(value)
        return super().shape(value)

    def condition(self, value: Value) -> Condition:
        self._look_behind(value)
        return super().condition(value)

    def _look_behind(self, value: Value) -> None:
        maker = value.op
        if maker is not None and maker not in self._seen and self._depth < MAX_SIZE_STEPS:
            self._seen.add(maker)
            self._depth += 1
            infer(maker, self._models, self)
            self._depth -= 1

    def require(self, natural: Polynomial) -> None:
        pass

    def require_equal(self, one: Polynomial, other: Polynomial) -> None:
        pass

    def require_condition(self, condition: Value, outcome: bool = True) -> None:
        pass
