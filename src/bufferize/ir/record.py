"""The base class of attributes, and the attribute that is not taken apart."""

from __future__ import annotations

from collections.abc import Callable
from operator import attrgetter
from typing import Any, ClassVar

from bufferize.ir.forms import NO_MNEMONIC, Mnemonic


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


class Opaque(Record):
    """The host's own attribute, passed through untouched."""

    __slots__ = ("handle", "mnemonic")

    def __init__(self, handle: Any, mnemonic: Mnemonic = NO_MNEMONIC) -> None:
        self.handle = handle
        self.mnemonic = mnemonic

    def __str__(self) -> str:
        return str(self.handle)
