"""Tries what a model promises against the op's meaning, on operands that the program gives it.

A false promise spoils a result only where a pass has made use of it, and `elementwise` only if the
real op then takes its elements in an unlucky order. So each is put to the meaning directly: change
what is promised not to matter, and see whether a result follows.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from bufferize.check.own_ops.sites import Evaluation, Site, shape_of
from bufferize.hosts.mlir.jit.elements import Array, differs
from bufferize.ir.errors import BufferizeError
from bufferize.ir.types import MemRef, Tensor
from bufferize.ops.use import SAME


def broken(site: Site, operands: Sequence[Array], outcome: Evaluation) -> Iterator[str]:
    """`outcome` is what the meaning has made of `operands`."""
    trial = _Trial(site, operands, outcome)
    if not trial.is_repeatable():
        if not site.is_pure:
            raise site.error("gives different results for the same operands")
        yield "gives different results for the same operands, but its model says that it is pure"
        return
    yield from trial.effects()
    yield from trial.writes()
    yield from trial.aliases()
    yield from trial.reads()
    yield from trial.elementwise()


class _Trial:
    def __init__(self, site: Site, operands: Sequence[Array], outcome: Evaluation) -> None:
        self._site = site
        self._operands = operands
        self._outcome = outcome
        self._random = np.random.default_rng(0)

    def is_repeatable(self) -> bool:
        return not self._follows({})

    def effects(self) -> Iterator[str]:
        if not self._site.is_pure:
            return
        if self._outcome.emitted:
            yield "emits values, but its model says that it is pure"
        for position in self._outcome.changed:
            if type(self._site.op.operands[position].type) is MemRef:
                yield f"writes to the memref at {position}, but its model says that it is pure"

    def writes(self) -> Iterator[str]:
        site, outcome = self._site, self._outcome
        for position in (k for k in outcome.changed if k in site.uses):
            use = site.uses[position]
            if not use.writes:
                yield f"writes to operand {position}, which is no destination in its model"
                continue
            for result, array in zip(site.op.results, outcome.results):
                is_there = np.may_share_memory(array, outcome.operands[position])
                if is_there and type(result.type) is Tensor and result not in use.targets:
                    yield (
                        f"leaves result {result.position} in operand {position}, but its model"
                        " looks for it elsewhere"
                    )

    def aliases(self) -> Iterator[str]:
        for position, use in self._site.uses.items():
            for result in use.targets if use.relation is SAME and not use.writes else ():
                if _unlike(self._outcome.results[result.position], self._operands[position]):
                    yield (
                        f"gives result {result.position} other values than operand {position}, but"
                        " its model says that they share a buffer which it does not write"
                    )

    def reads(self) -> Iterator[str]:
        for position, use in self._site.uses.items():
            is_view = use.targets and not use.writes
            if use.reads or is_view or not self._follows({position: self._others(position)}):
                continue
            promise = "overwrites it" if use.writes else "does not read it"
            yield f"depends on operand {position}, but its model says that it {promise}"

    def elementwise(self) -> Iterator[str]:
        elementwise = [use for use in self._site.uses.values() if use.elementwise]
        for result in (x for use in elementwise if use.writes for x in use.targets):
            shape = shape_of(result, self._outcome.results[result.position])
            for use in elementwise:
                # No operand of another shape can lie in the buffer of this result.
                is_alike = shape_of(use.value, self._operands[use.index]) == shape
                if is_alike and self._spreads(use.index, result.position, shape):
                    yield (
                        f"computes elements of result {result.position} from other elements of"
                        f" operand {use.index}, but its model says that it is elementwise"
                    )

    def _spreads(self, operand: int, result: int, shape: tuple[int, ...]) -> bool:
        """Any two positions differ in some bit, so one of these halves separates them."""
        values, others = self._operands[operand], self._others(operand)
        positions = np.arange(np.prod(shape, dtype=int)).reshape(shape)
        for bit in range(max(positions.size - 1, 0).bit_length()):
            for half in (positions >> bit & 1 == side for side in (0, 1)):
                mixed = values.copy()
                mixed[half] = others[half]
                again = self._again({operand: mixed})
                old = self._outcome.results[result]
                if again and _unlike(again.results[result], old, ~half):
                    return True
        return False

    def _others(self, position: int) -> Array:
        """Other values for an operand. Integers stay close, since they may be indices."""
        values = self._operands[position]
        if values.dtype.kind in "fc":
            return np.asarray(self._random.uniform(-2, 2, values.shape), values.dtype)
        return np.asarray(values ^ values.dtype.type(1))

    def _again(self, replaced: Mapping[int, Array]) -> Evaluation | None:
        try:
            return self._site.evaluate([replaced.get(k, x) for k, x in enumerate(self._operands)])
        except BufferizeError:  # The meaning need not take operands that the program never gives.
            return None

    def _follows(self, replaced: Mapping[int, Array]) -> bool:
        again, first = self._again(replaced), self._outcome
        return again is not None and (
            any(map(_unlike, again.results, first.results))
            or _unlike(np.array(again.emitted), np.array(first.emitted))
        )


def _unlike(first: Array, second: Array, where: Array | None = None) -> bool:
    if first.shape != second.shape:
        return True
    return bool(differs(first, second)[... if where is None else where].any())
