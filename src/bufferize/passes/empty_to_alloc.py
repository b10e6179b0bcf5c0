"""Replaces `tensor.empty` by `bufferization.alloc_tensor`."""

from __future__ import annotations

from bufferize.ir.attributes import segments
from bufferize.ir.builder import Builder
from bufferize.ir.graph import Op, Value
from bufferize.ops.bufferization import AllocTensor
from bufferize.ops.memref import Clone
from bufferize.ops.registry import Models
from bufferize.ops.tensor import Empty
from bufferize.passes.copy_insertion import ALLOC_TENSOR
from bufferize.passes.dead_code import remove_unused


def allocate_instead(empty: Op) -> Value:
    """Hand the users of `empty` to a new allocation, and return that. The op stays, unused."""
    attrs = {"operandSegmentSizes": segments(len(empty.operands), 0, 0)}
    tensor = Builder.ahead_of(empty).value(ALLOC_TENSOR, empty.operands, empty.result.type, attrs)
    empty.result.replace_with(tensor)
    return tensor


def empty_to_alloc(root: Op, models: Models) -> None:
    """Tensors that nothing uses go first, so that none of them becomes an allocation."""
    remove_unused(
        root.walk(), models, lambda op: not isinstance(models.of(op), (AllocTensor, Clone))
    )
    for op in root.walk():
        if isinstance(models.unrestricted(op), Empty):
            allocate_instead(op)
            op.erase()
