"""`llvm` and `ptr`, and casts between types: the ways from a buffer to a pointer, and back."""

from __future__ import annotations

from collections.abc import Sequence

from bufferize.ir.graph import Op, Value
from bufferize.ops import cf
from bufferize.ops.arith import REMAINDER, SCALAR, Mask
from bufferize.ops.memref import ACCESS, LOAD, STORE, BufferOp, Cell
from bufferize.ops.model import OpModel


class Derivation(BufferOp):
    """Takes a pointer or a descriptor from another. A number that it takes from one is a size."""

    def derives(self, op: Op) -> Sequence[Value]:
        return OpModel.derives(self, op)


class Conversion(BufferOp):
    """Its results stand for its operands, whatever their types."""

    def derives(self, op: Op) -> Sequence[Value]:
        return op.results


_DERIVATIONS = (
    *("llvm.addrspacecast", "llvm.extractvalue", "llvm.getelementptr", "llvm.insertvalue"),
    *("ptr.from_ptr", "ptr.get_metadata", "ptr.ptr_add", "ptr.ptr_diff", "ptr.to_ptr"),
)
_CONVERSIONS = ("builtin.unrealized_conversion_cast", "llvm.bitcast")
_ARITHMETIC = (
    *("add", "sub", "mul", "or", "xor", "shl", "lshr", "ashr", "udiv", "sdiv"),
    *("sext", "zext", "trunc", "select", "icmp", "inttoptr", "ptrtoint"),
)
_CONSTANTS = ("addressof", "constant", "poison", "undef", "zero")

MODELS: dict[str, OpModel] = {
    **dict.fromkeys(_DERIVATIONS, Derivation()),
    **dict.fromkeys(_CONVERSIONS, Conversion()),
    **{f"llvm.{name}": SCALAR for name in _ARITHMETIC},
    **{f"llvm.mlir.{name}": SCALAR for name in _CONSTANTS},
    **dict.fromkeys(("llvm.urem", "llvm.srem"), REMAINDER),
    "llvm.and": Mask(),
    "llvm.alloca": Cell(),
    **dict.fromkeys(("llvm.load", "ptr.load", "ptr.masked_load", "ptr.gather"), LOAD),
    **dict.fromkeys(("llvm.store", "ptr.store", "ptr.masked_store", "ptr.scatter"), STORE),
    **{f"llvm.intr.{name}": ACCESS for name in ("memset", "prefetch")},
    **{f"llvm.{name}": cf.MODELS[f"cf.{name}"] for name in ("br", "cond_br", "switch")},
}
