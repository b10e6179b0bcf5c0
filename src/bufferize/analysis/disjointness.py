"""Proofs that two accesses share no element, beyond what their subsets show at a glance.

They take time, so they are tried only where a copy or a buffer is at stake.
"""

from __future__ import annotations

from functools import cached_property
from typing import TYPE_CHECKING

from bufferize.analysis.exemptions import exposed
from bufferize.analysis.records import Access, Range
from bufferize.ir.slices import Subset, Subsets
from bufferize.ops.registry import Models
from bufferize.ops.vector import Transfer

if TYPE_CHECKING:
    from bufferize.analysis.sizes.overlap import OverlapProver


class Disjointness:
    def __init__(self, models: Models, subsets: Subsets) -> None:
        self.subsets = subsets
        self._models = models

    def spares(self, protected: Range, write: Access) -> bool:
        """Whether the write leaves alone all that the read sees."""
        read, seen = protected[2], exposed(protected)
        if seen is None:
            return False
        if not read.writes:
            seen = self._touched(read, seen)
        return self.are_disjoint(seen, self._touched(write, write.subset))

    def are_disjoint(self, one: Subset, other: Subset) -> bool:
        if not one.box or one.frame != other.frame:
            return one.avoids(other)
        return one.avoids(other) or any(
            self.prover.is_before(first, second) or self.prover.is_before(second, first)
            for first, second in zip(one.box, other.box)
            if first.terms != second.terms and any(x.op for x, _ in first.terms + second.terms)
        )

    @cached_property
    def prover(self) -> OverlapProver:
        from bufferize.analysis.sizes.overlap import OverlapProver  # Few programs need it.

        return OverlapProver(self._models)

    def _touched(self, access: Access, subset: Subset) -> Subset:
        model = self._models.of(access.op)
        if not isinstance(model, Transfer) or access.use.index != model.shaped:
            return subset
        part = model.footprint(access.op)
        return subset if part is None else self.subsets.sliced(subset, part, part.statics()[1])
