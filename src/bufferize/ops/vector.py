"""`vector`: transfers, gathers, scatters and masks."""

from __future__ import annotations

from bufferize.ir.affine import AffineMap
from bufferize.ir.graph import Op, Value
from bufferize.ir.layouts import is_contiguous, strided
from bufferize.ir.slices import Slice
from bufferize.ir.types import MemRef, vector_shape
from bufferize.ops.arith import SCALAR
from bufferize.ops.control import Branching
from bufferize.ops.kinds import DestinationStyle, Reader
from bufferize.ops.model import OpModel
from bufferize.ops.reasons import Reason
from bufferize.ops.rewriter import Rewriter
from bufferize.ops.tensor import Lookup

_NOT_CONTIGUOUS = Reason.layout("a gather or a scatter needs a contiguous buffer")


class Writer(DestinationStyle):
    def is_pure(self, op: Op) -> bool:
        return bool(op.results)


class Gather(Reader):
    """Its offsets count elements from one position on, so they need a contiguous buffer."""

    def accepts_layout(self, op: Op, type_: MemRef) -> bool:
        return is_contiguous(type_)

    def rewrite(self, op: Op, rewriter: Rewriter) -> None:
        op.set_operand(0, _contiguous(op.operands[0], rewriter))


class Scatter(Writer):
    def accepts_layout(self, op: Op, type_: MemRef) -> bool:
        return is_contiguous(type_)

    def rewrite(self, op: Op, rewriter: Rewriter) -> None:
        into = op.operands[0]
        super().rewrite(op, rewriter)
        op.set_operand(0, _contiguous(into, rewriter))
        rewriter.move_behind(op)
        rewriter.copy(op.operands[0], into, _NOT_CONTIGUOUS)


def _contiguous(buffer: Value, rewriter: Rewriter) -> Value:
    """Upstream leaves unknown strides to whoever lowers the op, and so does its stand-in."""
    is_unknown = None in strided(buffer.memref).strides
    if is_contiguous(buffer.memref) or (is_unknown and not rewriter.options.policy.settles_layouts):
        return buffer
    return rewriter.duplicate(buffer, _NOT_CONTIGUOUS)


def _has_rows(type_: MemRef) -> bool:
    return strided(type_).strides[-1:] == (1,)


class Transfer(OpModel):
    """Moves a vector from or to the operand `shaped`, at the indices that follow that."""

    shaped: int

    def footprint(self, op: Op) -> Slice | None:
        """A slice that holds all the elements that it may touch."""
        tensor = op.operands[self.shaped]
        vector = op.operands[0] if self.shaped else op.result
        lanes, dims = vector_shape(vector.type) or (), op.attr("permutation_map").results
        if None in lanes or vector_shape(tensor.tensor.element) is not None:
            return None
        rank, spanned = len(tensor.shape), dict(zip(dims, lanes))
        indices = op.operands[self.shaped + 1 : self.shaped + 1 + rank]
        return Slice.dense(indices, [spanned.get(dim) or 1 for dim in range(rank)])


class TransferRead(Transfer, Lookup):
    shaped = 0

    def accepts_layout(self, op: Op, type_: MemRef) -> bool:
        return _has_rows(type_)

    def ignores_layout(self, op: Op) -> bool:
        return False


class TransferWrite(Transfer, Writer):
    shaped = 1

    def accepts_layout(self, op: Op, type_: MemRef) -> bool:
        return _has_rows(type_)

    def reads_destination(self, op: Op) -> bool:
        """Unless the vector, with no mask, covers the whole tensor from its origin."""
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
    "vector.transfer_read": TransferRead(pure=True),
    "vector.gather": Gather(pure=True),
    "vector.transfer_write": TransferWrite(),
    "vector.scatter": Scatter(),
    "vector.mask": Branching(closed=True),
    **{f"vector.{name}": SCALAR for name in _ON_VECTORS},
    "ub.poison": SCALAR,
}
