"""Types. Tensors and memrefs are taken apart; every other type is known by its spelling."""

from __future__ import annotations

import re
from functools import cache
from math import prod
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

if TYPE_CHECKING:
    from bufferize.ir.attributes import Attribute, Opaque

Shape: TypeAlias = tuple[int | None, ...]
"""None stands for a size that is known only at run time."""


class Scalar(NamedTuple):
    """Any type that is neither a tensor nor a memref, vectors included."""

    text: str

    def __str__(self) -> str:
        return self.text


class Strided(NamedTuple):
    strides: Shape
    offset: int | None

    def __str__(self) -> str:
        offset = "" if self.offset == 0 else f", offset: {_extent(self.offset)}"
        return f"strided<[{', '.join(map(_extent, self.strides))}]{offset}>"


class Tensor(NamedTuple):
    shape: Shape | None
    """None if unranked."""
    element: Type
    encoding: Attribute | None = None

    def __str__(self) -> str:
        return _spell("tensor", self.shape, self.element, self.encoding)


class MemRef(NamedTuple):
    shape: Shape | None
    """None if unranked."""
    element: Type
    layout: Strided | Opaque | None = None
    """None is the identity layout."""
    space: Attribute | None = None

    def __str__(self) -> str:
        return _spell("memref", self.shape, self.element, self.layout, self.space)


class FunctionType(NamedTuple):
    inputs: tuple[Type, ...]
    results: tuple[Type, ...]

    def __str__(self) -> str:
        return f"({', '.join(map(str, self.inputs))}) -> ({', '.join(map(str, self.results))})"


Type: TypeAlias = Scalar | Tensor | MemRef | FunctionType
Shaped: TypeAlias = Tensor | MemRef

INDEX = Scalar("index")
I1 = Scalar("i1")
I8 = Scalar("i8")
I64 = Scalar("i64")


def _extent(size: int | None) -> str:
    return "?" if size is None else str(size)


def _spell(kind: str, shape: Shape | None, element: Type, *extras: object) -> str:
    sizes = "*x" if shape is None else "".join(f"{_extent(size)}x" for size in shape)
    return f"{kind}<{sizes}{element}{''.join(f', {x}' for x in extras if x is not None)}>"


def is_static(shape: Shape | None) -> bool:
    return shape is not None and None not in shape


@cache
def is_reference(type_: Type) -> bool:
    """Whether it is a dialect's own type that may refer to memory, such as a pointer or a token."""
    text = type_.text if type(type_) is Scalar else ""
    return "ptr" in text if text.startswith("!llvm.") else "!" in text


@cache
def may_be_handle(type_: Type) -> bool:
    """Whether it is a reference, or an integer that is wide enough for an address or a ticket."""
    text = type_.text if type(type_) is Scalar else ""
    number = re.search(r"(?:^|[<x])(?:index|[su]?i(\d+))>?$", text)
    return is_reference(type_) or (number is not None and int(number[1] or 64) >= 32)


def vector_shape(type_: Type) -> Shape | None:
    """The shape of a vector type, with None for a scalable size. None for any other type."""
    match = re.match(r"vector<((?:\[?\d+\]?x)*)", str(type_))
    if match is None:
        return None
    return tuple(int(size) if size.isdigit() else None for size in match[1].split("x")[:-1])


def signless(element: Type) -> Type:
    """`i8` for `ui8` and `si8`. Any other type is its own."""
    integer = re.fullmatch(r"[su](i\d+)", str(element))
    return Scalar(integer[1]) if integer else element


@cache
def element_bytes(element: Type) -> int | None:
    """What one element takes in memory on a 64-bit target, or None if that is not known."""
    text = str(element)
    if text == "index":
        return 8
    if number := re.fullmatch(r"(?:[su]?i|[bt]?f)(\d+)\w*", text):
        return _power_of_two((int(number[1]) + 7) // 8)
    if pair := re.fullmatch(r"complex<(\w+)>", text):
        part = element_bytes(Scalar(pair[1]))
        return part and 2 * part
    if vector := re.fullmatch(r"vector<((?:\d+x)*)(\w+)>", text):
        *outer, lanes = map(int, vector[1].split("x")[:-1] or ["1"])
        lane = element_bytes(Scalar(vector[2]))
        return lane and prod(outer) * _power_of_two(lanes * lane)
    return None


def element_alignment(element: Type) -> int:
    """The most that a target may ask: the largest power of two that divides the element's size."""
    size = element_bytes(element) or 1
    return size & -size


def _power_of_two(at_least: int) -> int:
    return 1 << max(at_least - 1, 0).bit_length()


def static_bytes(type_: Shaped) -> int | None:
    size = element_bytes(type_.element)
    if size is None or type_.shape is None:
        return None
    for extent in type_.shape:
        if extent is None:
            return None
        size *= extent
    return size
