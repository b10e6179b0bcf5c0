"""Dynamic sizes as sums of unknowns, to prove that a slice needs no check of its bounds."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable
from typing import TypeAlias

from bufferize.ir.builder import Extent
from bufferize.ir.graph import Value
from bufferize.ir.slices import Slice
from bufferize.limits import MAX_SIZE_STEPS
from bufferize.ops import arith
from bufferize.ops.registry import Models
from bufferize.ops.tensor import Dim, Empty
from bufferize.ops.use import PART, SAME

Sum: TypeAlias = Counter[Hashable]
"""The factor of each unknown, and that of 1."""


class Sizes:
    def __init__(self, models: Models) -> None:
        self._models = models
        self._natural: set[Hashable] = {1}
        """The unknowns that are sizes of tensors, and so not negative."""
        self._steps = 0

    def holds(self, whole: Value, part: Slice | None, like: Value) -> bool:
        """Whether a part of `whole`, or all of it, is in bounds and has the sizes of `like`."""
        if whole.tensor.shape is None or like.tensor.shape is None or self._may_stick_out(whole):
            return False
        if None not in whole.shape and None not in like.shape:
            return part is None or part.lies_in(whole.shape)
        extents = self._sizes(whole)
        sizes = extents if part is None else list(map(self._sum, part.sizes))
        one: Sum = Counter({1: 1})
        if [x for x in sizes if x != one] != [x for x in self._sizes(like) if x != one]:
            return False
        return part is None or all(
            step == 1 and self._fits(self._sum(offset), size, extent)
            for offset, size, step, extent in zip(part.offsets, sizes, part.strides, extents)
        )

    def _may_stick_out(self, tensor: Value) -> bool:
        """Whether it lies in a slice that may itself be out of bounds."""
        for _ in range(MAX_SIZE_STEPS):
            uses = self._models.uses(tensor.op) if tensor.op else ()
            use = next((use for use in uses[-2:] if tensor in use.targets), None)
            if use is None:
                return False
            if use.relation is PART and self._models.of(use.op).may_trap(use.op):
                return True
            tensor = use.value
        return False

    def _fits(self, offset: Sum, size: Sum, extent: Sum) -> bool:
        rest = extent.copy()
        rest.subtract(offset)
        rest.subtract(size)
        terms = (*offset.items(), *rest.items())
        return all(n == 0 or (n > 0 and unknown in self._natural) for unknown, n in terms)

    def _sizes(self, tensor: Value) -> list[Sum]:
        sizes = []
        for axis in range(len(tensor.shape)):
            self._steps = MAX_SIZE_STEPS
            sizes.append(self._size(tensor, axis))
        return sizes

    def _sum(self, extent: Extent) -> Sum:
        self._steps = MAX_SIZE_STEPS
        return self._terms(extent)

    def _size(self, tensor: Value, axis: int) -> Sum:
        size, maker = tensor.shape[axis], tensor.op
        if size is not None:
            return Counter({1: size})
        self._steps -= 1
        if maker is not None and self._steps > 0:
            if isinstance(self._models.of(maker), Empty):
                return self._terms(maker.operands[tensor.shape[:axis].count(None)])
            for use in self._models.uses(maker)[-1:]:
                if use.writes and use.relation is SAME and tensor in use.targets:
                    return self._size(use.value, axis)
        self._natural.add((tensor, axis))
        return Counter({(tensor, axis): 1})

    def _terms(self, extent: Extent) -> Sum:
        if isinstance(extent, int):
            return Counter({1: extent})
        maker = extent.op
        self._steps -= 1
        if extent.constant is not None:
            return Counter({1: extent.constant})
        if maker is not None and self._steps > 0:
            model = self._models.of(maker)
            if isinstance(model, arith.Sum):
                total = self._terms(maker.operands[0])
                total.update(self._terms(maker.operands[1]))
                return total
            if isinstance(model, Dim) and not model.may_trap(maker):
                return self._size(maker.operands[0], maker.operands[1].constant or 0)
        return Counter({extent: 1})
