"""Types. Tensors and memrefs are taken apart; every other type has a spelling and a form."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import cache, cached_property
from math import prod
from typing import NamedTuple, TypeAlias

from bufferize.ir.affine import AffineMap
from bufferize.ir.forms import OTHER_FORM, Family, Form, read_form
from bufferize.ir.record import Opaque, Record

Shape: TypeAlias = tuple[int | None, ...]
"""None stands for a size that is known only at run time."""


class _Spelling(NamedTuple):
    text: str


class Scalar(_Spelling):
    """Any type that is neither a tensor nor a memref, vectors included.

    Equal spellings are one type, whether a host has decoded it or somebody has written it down.
    """

    @staticmethod
    def decoded(text: str, form: Form | None) -> Scalar:
        """For hosts. Without a form, the type is one that they cannot take apart."""
        type_ = Scalar(text)
        if form is not None:
            type_.form = form
        return type_

    @cached_property
    def form(self) -> Form:
        return read_form(self.text)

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
    layout: Strided | AffineMap | Opaque | None = None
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
Attribute: TypeAlias = (
    "bool | str | Record | Type | Strided | tuple[Attribute, ...] | dict[str, Attribute]"
)
"""Types hold attributes, and are attributes."""

INDEX = Scalar("index")
I1 = Scalar("i1")
I8 = Scalar("i8")
I64 = Scalar("i64")


def _extent(size: int | None) -> str:
    return "?" if size is None else str(size)


def _spell(kind: str, shape: Shape | None, element: Type, *extras: object) -> str:
    sizes = "*x" if shape is None else "".join(f"{_extent(size)}x" for size in shape)
    return f"{kind}<{sizes}{element}{''.join(f', {x}' for x in extras if x is not None)}>"


def element_type(type_: Type) -> Type:
    """Any type but a tensor or a memref is its own."""
    return type_.element if isinstance(type_, (Tensor, MemRef)) else type_


def is_static(shape: Shape | None) -> bool:
    return shape is not None and None not in shape


def is_dynamic(type_: Type) -> bool:
    """Whether it is a ranked tensor or memref with a `?`."""
    return (type(type_) is Tensor or type(type_) is MemRef) and None in (type_.shape or ())


def joined_shape(shape: Shape, groups: Iterable[Iterable[int]]) -> Shape:
    """With one dimension for each group of its own."""
    parts = ([shape[dim] for dim in group] for group in groups)
    return tuple([None if None in part else prod(size or 0 for size in part) for part in parts])


def is_inferable(sizes: Sequence[int | None]) -> bool:
    """Whether the dynamic ones among these sizes follow from the product of all."""
    return None not in sizes or (sizes.count(None) == 1 and 0 not in sizes)


def form_of(type_: Type) -> Form:
    return type_.form if type(type_) is Scalar else OTHER_FORM


@cache
def is_integer(type_: Type) -> bool:
    """Whether it is an index, or an integer that could be a size: signless, of 2 to 64 bits."""
    form = form_of(type_)
    is_whole = form.family in (Family.INDEX, Family.INTEGER)
    return is_whole and 1 < form.bits <= 64 and not form.has_sign


@cache
def is_reference(type_: Type) -> bool:
    """Whether it is a dialect's own type that may refer to memory, such as a pointer or a token."""
    return form_of(type_).innermost.family is Family.REFERENCE


@cache
def may_be_handle(type_: Type) -> bool:
    """Whether it is a reference, or an integer that is wide enough for an address or a ticket."""
    form = form_of(type_).innermost
    return is_reference(type_) or (form.family is not Family.FLOAT and form.bits >= 32)


def vector_shape(type_: Type) -> Shape | None:
    """The shape of a vector type, with None for a scalable size. None for any other type."""
    form = form_of(type_)
    return form.lanes if form.family is Family.VECTOR else None


def signless(element: Type) -> Type:
    """`i8` for `ui8` and `si8`. Any other type is its own."""
    form = form_of(element)
    return Scalar(f"i{form.bits}") if form.has_sign else element


@cache
def element_bytes(element: Type) -> int | None:
    """What one element takes in memory on a 64-bit target, or None if that is not known."""
    return _bytes(form_of(element))


def _bytes(form: Form) -> int | None:
    if form.family in (Family.REFERENCE, Family.OTHER) or None in form.lanes:
        return None
    if form.element is None:
        return _power_of_two((form.bits + 7) // 8)
    part = _bytes(form.element)
    if form.family is Family.COMPLEX:
        return part and 2 * part
    *outer, lanes = [size or 0 for size in form.lanes] or [1]
    return part and prod(outer) * _power_of_two(lanes * part)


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
