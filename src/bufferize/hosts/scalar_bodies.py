"""Which bodies a host may summarise instead of lifting them."""

from __future__ import annotations

from functools import cache

YIELD = "linalg.yield"
INDEX = "linalg.index"
ASSERT = "cf.assert"


def may_seal(op_name: str) -> bool:
    return op_name.startswith("linalg.")


@cache
def is_scalar_op(name: str) -> bool:
    """Whether an op has no regions, and touches no tensor or buffer that it is not given."""
    return name in (YIELD, INDEX, ASSERT) or name.startswith(("arith.", "math.", "complex."))
