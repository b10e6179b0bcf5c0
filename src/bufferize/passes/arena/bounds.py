"""Gives a buffer of dynamic size the storage of its largest size."""

from __future__ import annotations

from bufferize.ir.builder import Builder
from bufferize.ir.graph import Op
from bufferize.ir.types import static_bytes
from bufferize.ops.state import State
from bufferize.passes.arena.requests import round_up
from bufferize.passes.arena.storage import align, alignment_of, allocate_bytes, become_view

_ADDRESSABLE = 1 << 48


def reserve_largest(allocation: Op, bound: int, assumed_alignment: int, state: State) -> None:
    """A run in which a size exceeds the bound stops at an assertion."""
    type_, at = allocation.result.memref, Builder.ahead_of(allocation)
    sizes, limits = state.dynamic_sizes(allocation.result) or (), []
    for size in sizes:
        limits.append(bound if size.constant is None else max(size.constant, 0))
        if size.constant is None:
            fits = at.compare("ule", size, bound)
            at.op("cf.assert", (fits,), (), {"msg": f"a size exceeds the arena's bound of {bound}"})
    shape = tuple([limits.pop(0) if size is None else size for size in allocation.result.shape])
    largest = static_bytes(type_._replace(shape=shape)) or 0
    if largest > _ADDRESSABLE:
        raise allocation.error(
            f"with sizes up to {bound}, {type_} may take {largest:,} bytes; give a lower bound"
        )
    align(allocation, largest, assumed_alignment, state)
    alignment = alignment_of(allocation)
    storage = allocate_bytes(allocation, round_up(largest, alignment), alignment, type_.space)
    become_view(allocation, storage, 0, sizes)
