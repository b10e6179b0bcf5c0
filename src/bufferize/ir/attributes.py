"""Attributes as Python values. A host decodes one only when it is asked for."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache
from operator import attrgetter
from typing import Any, ClassVar, Final, TypeAlias

from bufferize.ir.affine import Expression, Operator
from bufferize.ir.forms import NO_MNEMONIC, Mnemonic, read_mnemonic
from bufferize.ir.types import I64, Strided, Type


class Record:
    """Equal and hashable by class and slots. Much quicker to define than a dataclass."""

    __slots__: tuple[str, ...] = ()

    _key: ClassVar[Callable[[Any], Any]]

    def __init_subclass__(cls) -> None:
        if "_key" not in vars(cls):
            cls._key = attrgetter("__class__", *cls.__slots__)

    def __eq__(self, other: object) -> bool:
        kind = type(self)
        return type(other) is kind and bool(kind._key(self) == kind._key(other))

    def __hash__(self) -> int:
        return hash(type(self)._key(self))

    def __repr__(self) -> str:
        return f"{type(self).__name__}{tuple(getattr(self, name) for name in self.__slots__)}"


class Integer(Record):
    __slots__ = ("type", "value")

    def __init__(self, value: int, type_: Type = I64) -> None:
        self.value = value
        self.type = type_

    def __str__(self) -> str:
        return str(self.value)


class Ints(Record):
    """A dense array: `array<i64: 1, 2>`."""

    __slots__ = ("bits", "values")

    def __init__(self, values: tuple[int, ...], bits: int = 64) -> None:
        self.values = values
        self.bits = bits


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


class Opaque(Record):
    """The host's own attribute, passed through untouched."""

    __slots__ = ("handle", "mnemonic")

    def __init__(self, handle: Any, mnemonic: Mnemonic = NO_MNEMONIC) -> None:
        self.handle = handle
        self.mnemonic = mnemonic

    def __str__(self) -> str:
        return str(self.handle)


def mnemonic_of(attribute: Attribute | None) -> Mnemonic:
    """Which attribute of which dialect it is, be it the host's or a spelled one."""
    if isinstance(attribute, Spelled):
        return read_mnemonic(attribute.text)
    return attribute.mnemonic if isinstance(attribute, Opaque) else NO_MNEMONIC


class Elements(Record):
    """The contents of a constant tensor. `splat` is its one element, if all are equal."""

    __slots__ = ("handle", "splat")

    def __init__(self, handle: Any, splat: Attribute | None) -> None:
        self.handle = handle
        self.splat = splat


ZERO: Final = -1
"""A result of an affine map that is the constant 0."""
COMPUTED: Final = -2
"""A result of an affine map that is neither one dimension nor 0."""


class AffineMap(Record):
    """Each result is the position of a dimension, ZERO or COMPUTED."""

    __slots__ = ("_expressions", "dims", "handle", "results")

    def __init__(self, dims: int, results: tuple[int, ...], handle: Any = None) -> None:
        self.dims = dims
        self.results = results
        self.handle = handle
        """The host's attribute. Only a map with symbols or COMPUTED results needs it."""
        self._expressions: tuple[Expression, ...] = ()

    @staticmethod
    def decoded(dims: int, symbols: int, results: Sequence[Expression], host: Any) -> AffineMap:
        brief = tuple(
            x.number if x.operator is Operator.DIM else ZERO if x.constant == 0 else COMPUTED
            for x in results
        )
        map_ = AffineMap(dims, brief, host if symbols or COMPUTED in brief else None)
        map_._expressions = tuple(results)
        return map_

    @property
    def expressions(self) -> tuple[Expression, ...]:
        """The results in full."""
        return self._expressions or tuple(
            Expression(Operator.CONSTANT) if dim == ZERO else Expression(Operator.DIM, dim)
            for dim in self.results
        )

    @property
    def constant(self) -> int | None:
        """Its only result, if that is a number."""
        return self.expressions[0].constant if len(self.results) == 1 else None

    def __str__(self) -> str:
        if self.handle is not None:
            return str(self.handle)
        dims = ", ".join(f"d{dim}" for dim in range(self.dims))
        results = ", ".join("0" if dim == ZERO else f"d{dim}" for dim in self.results)
        return f"affine_map<({dims}) -> ({results})>"

    def _key(self) -> object:
        # The bindings' objects refuse to be compared with None.
        return self.dims, self.results, self.handle or ()

    def __hash__(self) -> int:
        return hash(self.results)

    @staticmethod
    @cache
    def identity(rank: int) -> AffineMap:
        return AffineMap(rank, tuple(range(rank)))


class Unit(Record):
    __slots__ = ()


UNIT: Final = Unit()
DYNAMIC: Final = -(1 << 63)
"""What MLIR puts in a static list where an operand gives the value."""

Attribute: TypeAlias = (
    "bool | str | Record | Type | Strided | tuple[Attribute, ...] | dict[str, Attribute]"
)


integer = cache(Integer)
"""`Integer`, for the few numbers that come again and again."""


@cache
def segments(*sizes: int) -> Ints:
    """The value of `operandSegmentSizes`."""
    return Ints(sizes, 32)
