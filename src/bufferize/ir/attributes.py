"""Attributes as Python values. A host decodes one only when it is asked for."""

from __future__ import annotations

from functools import cache
from typing import Any, Final

from bufferize.ir.forms import NO_MNEMONIC, Mnemonic, read_mnemonic
from bufferize.ir.record import Opaque, Record
from bufferize.ir.types import I64, Attribute, Type


class Integer(Record):
    __slots__ = ("type", "value")

    def __init__(self, value: int, type_: Type = I64) -> None:
        self.value = value
        self.type = type_

    def __hash__(self) -> int:
        return hash(self.value)

    def __str__(self) -> str:
        return str(self.value)


class Ints(Record):
    """A dense array: `array<i64: 1, 2>`."""

    __slots__ = ("bits", "values")

    def __init__(self, values: tuple[int, ...], bits: int = 64) -> None:
        self.values = values
        self.bits = bits

    def __hash__(self) -> int:
        return hash(self.values)


class Symbol(Record):
    """A reference to a symbol of the nearest symbol table: `@name`."""

    __slots__ = ("name",)

    def __init__(self, name: str) -> None:
        self.name = name


class Spelled(Record):
    """An attribute that a pass makes from its MLIR spelling, such as `0.0 : f32`."""

    __slots__ = ("text",)

    def __init__(self, text: str) -> None:
        self.text = text

    def __str__(self) -> str:
        return self.text


def mnemonic_of(attribute: Attribute | None) -> Mnemonic:
    """Which attribute of which dialect it is, be it the host's or a spelled one."""
    if isinstance(attribute, Opaque):
        return attribute.mnemonic
    return read_mnemonic(attribute.text) if isinstance(attribute, Spelled) else NO_MNEMONIC


class Elements(Record):
    """The contents of a constant tensor. `splat` is its one element, if all are equal."""

    __slots__ = ("handle", "splat")

    def __init__(self, handle: Any, splat: Attribute | None) -> None:
        self.handle = handle
        self.splat = splat


class Unit(Record):
    __slots__ = ()


UNIT: Final = Unit()
DYNAMIC: Final = -(1 << 63)
"""What MLIR puts in a static list where an operand gives the value."""

integer = cache(Integer)
"""`Integer`, for the few numbers that come again and again."""


@cache
def segments(*sizes: int) -> Ints:
    """The value of `operandSegmentSizes`."""
    return Ints(sizes, 32)
