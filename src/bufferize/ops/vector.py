"""`vector`: transfers, gathers, scatters and masks."""

from __future__ import annotations

from bufferize.ir.attributes import AffineMap
from bufferize.ir.graph import Op
from bufferize.ir.types import vector_shape
from bufferize.ops.arith import SCALAR
from bufferize.ops.control import Branching
from bufferize.ops.kinds import DestinationStyle, Reader
from bufferize.ops.model import OpModel


class Writer(DestinationStyle):
    def is_pure(self, op: Op) -> bool:
        return bool(op.results)


class TransferWrite(Writer):
    def reads_destination(self, op: Op) -> bool:
        vector, into, *rest = op.operands
        parent = op.parent_op
        if len(rest) > len(into.shape) or (parent and parent.name == "vector.mask"):
            return True
        lanes = vector_shape(vector.type) or ()
        dims: AffineMap = op.attr("permutation_map")
        if vector_shape(into.tensor.element) is not None:
            return True
        spanned = dict(zip(dims.results, lanes))
        return not all(
            index.constant == 0 and size is not None and (spanned.get(dim, 1) or 0) >= size
            for dim, (index, size) in enumerate(zip(rest, into.shape))
        )


_ON_VECTORS = (
    *("broadcast", "constant_mask", "contract", "create_mask", "extract", "fma", "insert"),
    *("multi_reduction", "outerproduct", "reduction", "shape_cast", "step", "transpose"),
)

MODELS: dict[str, OpModel] = {
    "vector.transfer_read": Reader(pure=True),
    "vector.gather": Reader(pure=True),
    "vector.transfer_write": TransferWrite(),
    "vector.scatter": Writer(),
    "vector.mask": Branching(closed=True),
    **{f"vector.{name}": SCALAR for name in _ON_VECTORS},
    "ub.poison": SCALAR,
}
