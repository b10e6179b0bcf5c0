"""Both hosts mark a dynamic size with one number, and the graph with None."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from bufferize.ir.attributes import DYNAMIC
from bufferize.ir.types import Shape


def shape_from(sizes: Sequence[int]) -> Shape:
    if DYNAMIC not in sizes:
        return tuple(sizes)
    return tuple([None if size == DYNAMIC else size for size in sizes])


def sizes_from(shape: Shape) -> list[int]:
    return [DYNAMIC if size is None else size for size in shape]


def lanes_from(sizes: Iterable[int], scalable: Iterable[bool]) -> Shape:
    return tuple([None if is_scalable else size for size, is_scalable in zip(sizes, scalable)])
