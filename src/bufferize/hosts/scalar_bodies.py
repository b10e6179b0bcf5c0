"""Which bodies a host may summarise instead of lifting them, and how they are put together."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache
from typing import TypeVar

from bufferize.ir.bodies import SealedBody, Splice

V = TypeVar("V")

YIELD = "linalg.yield"
INDEX = "linalg.index"
ASSERT = "cf.assert"


def may_seal(op_name: str) -> bool:
    return op_name.startswith("linalg.")


@cache
def _is_scalar_op(name: str) -> bool:
    """Whether an op has no regions, and touches no tensor or buffer that it is not given."""
    return name in (INDEX, ASSERT) or name.startswith(("arith.", "math.", "complex."))


def end_of_body(names: list[str], first: int) -> int | None:
    """The position of the yield, if only scalar ops lie between `first` and it."""
    for position in range(first, len(names)):
        if not _is_scalar_op(names[position]):
            return position if names[position] == YIELD else None
    return None


def assemble(
    body: SealedBody, arguments: Sequence[V], place: Callable[[SealedBody, Sequence[V]], list[V]]
) -> list[V]:
    """What the body yields. `place` appends the ops of a lifted body, and returns the same."""
    splice = body.origin
    if type(splice) is Splice:
        produced = assemble(splice.producer, [arguments[k] for k in splice.producer_args], place)
        choices = [*arguments, *produced]  # PRODUCED counts from the end.
        return assemble(splice.reader, [choices[k] for k in splice.reader_args], place)
    return [arguments[0]] if splice is None else place(body, arguments)
