"""Why a copy exists. Each copy that we make carries one as its op's `note`."""

from __future__ import annotations

from enum import Enum
from typing import NamedTuple

from bufferize.ir.graph import Op, Value


class Cause(Enum):
    CONFLICT = "conflict"
    """A value would be overwritten while it is still needed."""
    READ_ONLY = "read-only"
    """The buffer that would be written is a constant, a preserved argument or the like."""
    PARALLEL = "parallel"
    """Iterations that may run together would write one buffer."""
    CARRIED = "carried"
    """A loop hands the next iteration a buffer that is not the loop's alone."""
    LAYOUT = "layout"
    """The buffer has another layout or memory space than the op needs."""
    INSERTION = "insertion"
    """A value was not computed in the place where the program puts it."""
    LINE_BUFFER = "line-buffer"
    """A loop over strips keeps rows that a later strip needs too."""
    RESULT = "result"
    """The calling convention asks for a result that is a buffer of its own."""
    REQUESTED = "requested"
    """The program or an option asks for it."""


class Site(NamedTuple):
    """An op as the analysis saw it, and which of its operands or values is meant."""

    op: Op
    name: str
    position: int = -1
    value: Value | None = None

    @staticmethod
    def of(op: Op, position: int = -1) -> Site:
        return Site(op, op.name, position)

    @staticmethod
    def defining(value: Value) -> Site:
        op = value.op or value.block.owner
        return Site(op, op.name, -1, value)


class Reason(NamedTuple):
    cause: Cause
    detail: str = ""
    definition: Site | None = None
    write: Site | None = None
    read: Site | None = None

    @staticmethod
    def layout(detail: str) -> Reason:
        return Reason(Cause.LAYOUT, detail)
