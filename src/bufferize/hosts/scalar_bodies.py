"""Which bodies a host may summarise instead of lifting them, and how they are put together."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import NamedTuple, TypeVar

from bufferize.ir.bodies import SealedBody, Splice

V = TypeVar("V")

YIELD = "linalg.yield"
INDEX = "linalg.index"
ASSERT = "cf.assert"
_SCALAR_DIALECTS = ("arith.", "math.", "complex.")
"""Their ops have no regions, and touch no tensor or buffer that they are not given."""


class Outline(NamedTuple):
    """What the names of its ops tell of a body."""

    size: int
    """With the yield."""
    constants: tuple[int, ...]
    """Their positions. Unlike the other ops, they can make a tensor out of nothing."""
    pure: bool
    indexed: bool


def outline(owner: str, names: list[str], first: int) -> Outline | None:
    """Of the body that starts at `first`. None unless only scalar ops lead to a yield."""
    if not owner.startswith("linalg."):
        return None
    try:
        return _outline(*names[first : names.index(YIELD, first)])
    except ValueError:
        return None


@lru_cache(maxsize=256)
def _outline(*names: str) -> Outline | None:
    if not all(name in (INDEX, ASSERT) or name.startswith(_SCALAR_DIALECTS) for name in names):
        return None
    constants = tuple([k for k, name in enumerate(names) if name == "arith.constant"])
    return Outline(len(names) + 1, constants, ASSERT not in names, INDEX in names)


def assemble(
    body: SealedBody, arguments: Sequence[V], place: Callable[[SealedBody, Sequence[V]], list[V]]
) -> list[V]:
    """What the body yields. `place` appends the ops of a lifted body, and returns the same."""
    while type(splice := body.origin) is Splice:
        given = list(map(arguments.__getitem__, splice.producer_args))
        choices = [*arguments, *assemble(splice.producer, given, place)]  # PRODUCED is the last.
        body, arguments = splice.reader, list(map(choices.__getitem__, splice.reader_args))
    return [arguments[0]] if splice is None else place(body, arguments)
