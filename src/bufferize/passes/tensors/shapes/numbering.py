"""Value numbering of sizes: each is replaced by the earliest value that is known to equal it."""

from __future__ import annotations

from bufferize.analysis.sizes.function import Sizes
from bufferize.ir.builder import Builder
from bufferize.ir.graph import CAPTURED, Op, Value
from bufferize.ir.types import INDEX, is_dynamic
from bufferize.ops.arith import Affine, Scalar
from bufferize.ops.model import touches_tensors
from bufferize.ops.tensor import Dim
from bufferize.passes.size_values import SizeValues


def number_sizes(sizes: Sizes, values: SizeValues) -> list[Op]:
    """Returns the ops whose results may have lost all their users."""
    candidates: dict[Op, Value] = {}
    for op in sizes.function.walk():
        if isinstance(sizes.models.of(op), Dim):
            candidates[op] = op.result
        elif op.results and is_dynamic(op.results[0].type) and not op.regions:
            candidates.update({x.op: x for x in op.operands if x.op and x.type == INDEX})
    equals = {value: _equal(value, op, sizes, values) for op, value in candidates.items()}
    for value in candidates.values():
        equal = equals[value]
        while equal is not None and (earlier := equals.get(equal)) is not None:
            equal = earlier
        if equal is not None:
            _replace(value, equal, sizes)
    return [op for op, value in candidates.items() if equals[value] is not None]


def _equal(value: Value, maker: Op, sizes: Sizes, values: SizeValues) -> Value | None:
    size = sizes.numbers.get(value)
    if size is None or value.constant is not None:
        return None
    found = values.find(size, maker)
    if found is not None and found.type == INDEX:
        return found
    # Asking a tensor for its size keeps its op alive, and makes the answer as late as that.
    is_late = isinstance(sizes.models.of(maker), Dim) and not _is_argument(maker.operands[0], sizes)
    if (is_late or size.constant is not None) and values.can_build(size, maker):
        return Builder.ahead_of(maker).index(values.build(size, maker))
    return None


def _is_argument(value: Value, sizes: Sizes) -> bool:
    return value.owner is sizes.function.body


def _replace(value: Value, equal: Value, sizes: Sizes) -> None:
    """`affine` takes only some values as symbols, among them all at the top of a function."""
    is_symbol = equal.constant is not None or equal.block.owner is sizes.function
    for user, position in list(value.uses):
        model = sizes.models.of(user)
        is_plain = isinstance(model, Scalar) and not isinstance(model, Affine)
        if position == CAPTURED:
            user.recapture(value, equal)
        elif is_symbol or is_plain or (not user.regions and touches_tensors(user)):
            user.set_operand(position, equal)
