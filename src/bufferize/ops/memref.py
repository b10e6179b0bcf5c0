"""`memref`, as far as the buffer passes need it: what allocates, frees, or gives a view."""

from __future__ import annotations

from collections.abc import Hashable, Sequence

from bufferize.ir.graph import Op, Value
from bufferize.ir.types import MemRef
from bufferize.ops.buffers import BufferBuilder
from bufferize.ops.model import OpModel
from bufferize.ops.reasons import Reason


class BufferOp(OpModel):
    """An op on memrefs that writes none."""

    pure = True

    def changes(self, op: Op) -> Sequence[Hashable]:
        return ()


class BufferView(BufferOp):
    """Its memref results lie in the allocation of its first operand."""


class Allocation(BufferOp):
    """Its result is a new buffer. Subclass it to say how such buffers are handled."""

    on_heap = True
    """False if the buffer needs no free."""
    hoistable = True
    """It may move up, and out of loops. Its contents must be arbitrary for that."""

    def free(self, builder: BufferBuilder, buffer: Value) -> None:
        """Free the allocation that `buffer` is a view of."""
        type_ = buffer.memref
        if type_.shape is not None and type_.layout is not None:
            buffer = builder.metadata(buffer).result
        builder.op("memref.dealloc", (buffer,))

    def clone(self, builder: BufferBuilder, buffer: Value, reason: Reason) -> Value:
        """A new buffer of the same type and contents, which `free` can free."""
        return builder.copy_as(buffer, buffer.memref, reason)

    def to_stack(self, op: Op) -> bool:
        """Turn the op into an allocation on the stack, if it has such a form."""
        if op.name == "memref.alloc":
            op.become("memref.alloca")
        return op.name == "memref.alloca"


class StackAllocation(Allocation):
    on_heap = False


class Clone(Allocation):
    hoistable = False

    def clone(self, builder: BufferBuilder, buffer: Value, reason: Reason) -> Value:
        op = builder.op("bufferization.clone", (buffer,), (buffer.type,))
        op.note = reason
        return op.result


class Free(OpModel):
    """Ends the life of its memref operands."""


class Reallocation(Free):
    """Frees its first operand, and returns a new buffer."""


class Store(OpModel):
    """Writes its second operand. If what it stores is a memref, that has escaped."""

    def changes(self, op: Op) -> Sequence[Hashable]:
        return [value for value in op.operands[1:2] if type(value.type) is MemRef]


class Address(BufferOp):
    """Turns a buffer into a number, through which it may be used unseen."""


def uncast(buffer: Value) -> Value:
    while buffer.op is not None and buffer.op.name == "memref.cast":
        buffer = buffer.op.operands[0]
    return buffer


def exposes(address: Op) -> bool:
    """Whether the address of a buffer, or its distance to another, is not only compared."""
    users = [user for user, _ in address.result.uses]
    distances = [user for user in users if user.name == "arith.subi"]
    users += [user for distance in distances for user, _ in distance.result.uses]
    return any(user.name != "arith.cmpi" and user not in distances for user in users)


HEAP = Allocation()
CLONE = Clone()
_VIEWS = (
    *("assume_alignment", "cast", "collapse_shape", "expand_shape", "extract_strided_metadata"),
    *("memory_space_cast", "reinterpret_cast", "reshape", "subview", "transpose", "view"),
)

MODELS: dict[str, OpModel] = {
    "memref.alloc": HEAP,
    "memref.alloca": StackAllocation(),
    "bufferization.clone": CLONE,
    "memref.dealloc": Free(),
    "bufferization.dealloc": Free(),
    "memref.realloc": Reallocation(),
    "memref.extract_aligned_pointer_as_index": Address(),
    "vector.type_cast": BufferView(),
    **{f"memref.{name}": BufferView() for name in _VIEWS},
    **{f"memref.{name}": BufferOp() for name in ("dim", "get_global", "load", "rank")},
    **dict.fromkeys(("affine.load", "vector.load", "vector.maskedload"), BufferOp()),
    **dict.fromkeys(("memref.store", "affine.store", "vector.store", "memref.copy"), Store()),
}
