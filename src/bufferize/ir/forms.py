"""What is inside a scalar type or a dialect's attribute, as fields.

A host fills them in from its own objects. The two readers here are for what exists only as text:
what a user or a pass has spelled, and what belongs to a dialect, for which no host has accessors.
Nothing else outside the hosts looks into MLIR's syntax.
"""

from __future__ import annotations

import re
from enum import Enum, auto
from functools import lru_cache
from typing import NamedTuple


class Family(Enum):
    INDEX = auto()
    INTEGER = auto()
    FLOAT = auto()
    COMPLEX = auto()
    VECTOR = auto()
    REFERENCE = auto()
    """A dialect's own type that may refer to memory, such as a pointer or a token."""
    OTHER = auto()


class Form(NamedTuple):
    """Of a type that is neither a tensor nor a memref."""

    family: Family
    bits: int = 0
    """Of a number. An index has 64."""
    has_sign: bool = False
    """Whether an integer type says that it is signed or unsigned."""
    element: Form | None = None
    """Of a vector or a complex number."""
    lanes: tuple[int | None, ...] = ()
    """The shape of a vector, with None for a scalable size."""

    @property
    def innermost(self) -> Form:
        return self if self.element is None else self.element.innermost


INDEX_FORM = Form(Family.INDEX, 64)
OTHER_FORM = Form(Family.OTHER)


class Mnemonic(NamedTuple):
    """Of a dialect's attribute: `#gpu.address_space<private>` has these three parts."""

    dialect: str = ""
    name: str = ""
    keyword: str | None = None
    """Its parameter, if that is a single word."""


NO_MNEMONIC = Mnemonic()


@lru_cache(maxsize=256)
def read_form(text: str) -> Form:
    text = text.strip()
    if text == "index":
        return INDEX_FORM
    if integer := re.fullmatch(r"([su]?)i(\d+)", text):
        return Form(Family.INTEGER, int(integer[2]), has_sign=bool(integer[1]))
    if number := re.fullmatch(r"([bt]?)f(\d+)\w*", text):
        return Form(Family.FLOAT, 19 if number[1] == "t" else int(number[2]))
    if pair := re.fullmatch(r"complex<(.+)>", text):
        return Form(Family.COMPLEX, element=read_form(pair[1]))
    if vector := re.fullmatch(r"vector<((?:\s*\[?\d+\]?\s*x)*)(.+)>", text):
        sizes = map(str.strip, vector[1].split("x")[:-1])
        lanes = tuple(int(size) if size.isdigit() else None for size in sizes)
        return Form(Family.VECTOR, element=read_form(vector[2]), lanes=lanes)
    may_refer = "ptr" in text if text.startswith("!llvm.") else "!" in text
    return Form(Family.REFERENCE) if may_refer else OTHER_FORM


def read_mnemonic(text: str) -> Mnemonic:
    parts = re.match(r"\s*#(\w+)[.<]([\w.]+)(?:[< ]\s*(\w+)\s*>)?", text)
    return Mnemonic(*parts.groups()) if parts else NO_MNEMONIC
