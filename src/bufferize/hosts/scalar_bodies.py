"""Which bodies a host may summarise instead of lifting them."""

from __future__ import annotations

from functools import cache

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
