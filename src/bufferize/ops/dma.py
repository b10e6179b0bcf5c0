"""The transfers of `memref` and `affine`, which signal their end through an element of a tag."""

from __future__ import annotations

from collections.abc import Sequence

from bufferize.ir.graph import Op, Value
from bufferize.ir.types import MemRef
from bufferize.ops.asynchrony import Start, Wait
from bufferize.ops.model import Event, OpModel, Tag


def _tag(op: Op) -> Tag:
    """It is the last memref. Its indices follow it, or the operands of a map that gives those."""
    position = max(k for k, value in enumerate(op.operands) if type(value.type) is MemRef)
    tag, *rest = op.operands[position:]
    index_map = op.attr("tag_map")
    if index_map is not None:  # With a stride, a start and its wait seem to differ, which is safe.
        return Tag(tag, (index_map, *map(_folded, rest[:-1])))
    return Tag(tag, tuple(map(_folded, rest[: len(tag.shape)])))


def _folded(index: Value) -> Value | int:
    return index if index.constant is None else index.constant


class DmaStart(Start):
    def starts(self, op: Op) -> Sequence[Event]:
        return [_tag(op)]


class DmaWait(Wait):
    def awaits(self, op: Op) -> Sequence[Event]:
        return [_tag(op)]


MODELS: dict[str, OpModel] = {
    **dict.fromkeys(("memref.dma_start", "affine.dma_start"), DmaStart()),
    **dict.fromkeys(("memref.dma_wait", "affine.dma_wait"), DmaWait()),
}
