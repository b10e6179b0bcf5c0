"""What passes ask about the sizes in one function. Only a dynamic one sets off the analysis."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cached_property, lru_cache
from math import prod
from typing import TYPE_CHECKING

from bufferize.cost.profile import estimated_bytes
from bufferize.ir.graph import Op, Value
from bufferize.ir.types import MemRef, Tensor, Type, element_bytes, is_dynamic
from bufferize.ops.builders import element_of
from bufferize.ops.control import Function
from bufferize.ops.model import OpModel
from bufferize.ops.registry import Models

if TYPE_CHECKING:
    from bufferize.analysis.sizes.function import Sizes
    from bufferize.analysis.sizes.hindsight import Hindsight


@lru_cache(maxsize=1024)
def _fixed_bytes(type_: Type) -> int | None:
    return None if is_dynamic(type_) else estimated_bytes(type_)


class Estimates:
    """by_analysis: weigh dynamic values by the analysis of sizes, and not by their types alone."""

    def __init__(self, function: Op, models: Models, by_analysis: bool = False) -> None:
        self._by_analysis = by_analysis
        self._function = function
        self._models = models
        self.known: Mapping[Value, int] = {}
        """The most bytes of dynamic values that a pass has made, which spares the analysis."""

    @cached_property
    def sizes(self) -> Sizes:
        from bufferize.analysis.sizes.function import Sizes

        return Sizes.of(self._function, self._models)

    def bytes(self, value: Value) -> int:
        """Exact for a static shape. Else by the stated bounds, or failing those by a guess."""
        size = _fixed_bytes(value.type)
        return self.dynamic_bytes(value) if size is None else size

    def dynamic_bytes(self, value: Value) -> int:
        if value in self.known:
            return self.known[value]
        if not self._by_analysis:
            return estimated_bytes(value.type)
        return self.sizes.likely_elements(value) * (element_bytes(element_of(value)) or 1)

    def have_one_shape(self, one: Value, other: Value, at: Op) -> bool:
        """Of two values of one type, whether that is certain once the op has run."""
        if not is_dynamic(one.type):
            return isinstance(one.type, (Tensor, MemRef)) and one.type.shape is not None
        is_function = isinstance(self._models.unrestricted(self._function), Function)
        return is_function and self.sizes.have_one_shape(one, other, at)

    def runs(self, op: Op, model: OpModel) -> int | None:
        """How often one run of the op runs its regions, at most."""
        return model.runs(op)


class AllocationEstimates(Estimates):
    """Weighs a buffer by looking back from the sizes that it is made with, which takes no walk.

    By their types alone, a batch times a sequence would count as little as either.
    """

    @cached_property
    def _hindsight(self) -> Hindsight:
        from bufferize.analysis.sizes.hindsight import Hindsight

        return Hindsight(self._models)

    def dynamic_bytes(self, value: Value) -> int:
        known, shape = self._hindsight, value.shape
        sizes = [x for x, static in zip(known.shape(value), shape) if static is None]
        elements = prod(filter(None, shape)) * prod(max(known.algebra.guess(x), 1) for x in sizes)
        return elements * (element_bytes(element_of(value)) or 1)
