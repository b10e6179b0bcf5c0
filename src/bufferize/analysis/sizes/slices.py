"""Proves that a slice needs no check of its bounds, so that a write to it may pass the checks."""

from __future__ import annotations

from bufferize.analysis.sizes.hindsight import Hindsight
from bufferize.ir.graph import Value
from bufferize.ir.slices import Slice
from bufferize.ir.symbolic.polynomial import ONE


class SliceProver(Hindsight):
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
