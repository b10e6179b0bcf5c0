"""`memref`, as far as the buffer passes need it: what allocates, frees, or gives a view."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from enum import Flag, auto
from typing import TYPE_CHECKING

from bufferize.ir.attributes import Integer
from bufferize.ir.graph import Op, Value
from bufferize.ir.types import INDEX, MemRef
from bufferize.ops import buffer_shapes
from bufferize.ops.buffers import BufferBuilder
from bufferize.ops.model import OpModel, takes_memrefs
from bufferize.ops.reasons import Reason
from bufferize.ops.use import RESHAPED, SAME, UNKNOWN, Relation

if TYPE_CHECKING:
    from bufferize.ops.sizing import Sizing


class BufferOp(OpModel):
    """An op on memrefs that writes none."""

    pure = True

    def changes(self, op: Op) -> Sequence[Hashable]:
        return ()

    def derives(self, op: Op) -> Sequence[Value]:
        return ()


class BufferView(BufferOp):
    """Its memref results lie in the allocation of its first operand.

    relation: SAME for a cast, which changes only what the type tells; RESHAPED for a reshape.
    sizes: tells the analysis of sizes those of the results. A cast needs none.
    """

    relation = UNKNOWN
    _sizes: Callable[[Op, Sizing], None] | None = None

    def __init__(
        self, relation: Relation | None = None, sizes: Callable[[Op, Sizing], None] | None = None
    ) -> None:
        self.relation = relation or self.relation
        self._sizes = sizes

    def infer_sizes(self, op: Op, sizing: Sizing) -> None:
        if self._sizes is not None:
            self._sizes(op, sizing)
        elif self.relation is SAME:
            buffer_shapes.same(op, sizing)

    def shifts(self, op: Op) -> bool:
        """Whether the result may have another base address than the operand."""
        return False

    def is_placement(self, op: Op) -> bool:
        """Whether it stands for an allocation, which the arena has placed in the operand."""
        return False


class ByteView(BufferView):
    def shifts(self, op: Op) -> bool:
        return not self.is_placement(op) and op.operands[1].constant != 0

    def is_placement(self, op: Op) -> bool:
        return not op.inherits

    def infer_sizes(self, op: Op, sizing: Sizing) -> None:
        sizing.set_dynamic_sizes(op.result, op.operands[2:])
        if self.is_placement(op):
            buffer_shapes.follow_contents(op.result, sizing)


class AlignedView(BufferView):
    def assumed_alignment(self, op: Op) -> int:
        return stated_alignment(op)


def stated_alignment(op: Op) -> int:
    stated = op.attr("alignment")
    return stated.value if isinstance(stated, Integer) else 1


class BufferAccess(OpModel):
    """It may read and write its buffers, and is done with them when it is over."""

    def assumed_alignment(self, op: Op) -> int:
        return stated_alignment(op)


class Load(BufferOp, BufferAccess):
    """Its results were stored in its first operand."""

    def is_pure(self, op: Op) -> bool:
        """Passes keep the order of the ops on memrefs, but would move one on a pointer."""
        return takes_memrefs(op)

    def infer_sizes(self, op: Op, sizing: Sizing) -> None:
        if op.results and op.operands:
            sizing.set_element(op.result, op.operands[0], op.operands[1:])


class Cell(BufferOp):
    """Its result is new memory that is no memref, and that needs no free."""

    pure = False


class Dim(BufferOp):
    """Gives the size of its first operand along the axis that is its second."""

    def infer_sizes(self, op: Op, sizing: Sizing) -> None:
        sizing.set_dimension(op.result, *op.operands)


class Rank(BufferOp):
    """Gives the rank of its operand."""


class Hoisting(Flag):
    """The ways in which an allocation may move up."""

    LOOP = auto()
    """Out of a loop, so that one buffer serves all iterations."""
    BLOCK = auto()
    """Out of a branch, so that it runs on more paths."""


class Allocation(BufferOp):
    """Its result is a new buffer. Subclass it to say how such buffers are handled."""

    on_heap = True
    """False if the buffer needs no free."""
    hoistable: bool | Hoisting = True
    """It may move up in these ways, and be used again. Its contents must be arbitrary for that."""
    in_arena = True
    """Any memory of its memory space will do, so that it may become a view of an arena."""

    def may_hoist(self, ways: Hoisting) -> bool:
        hoistable = self.hoistable
        return ways in hoistable if isinstance(hoistable, Hoisting) else bool(hoistable)

    def sizes(self, op: Op) -> Sequence[Value] | None:
        """The dynamic sizes, or None. By default they are its first operands of type `index`."""
        count = (op.result.memref.shape or ()).count(None)
        indices = [value for value in op.operands if value.type == INDEX]
        return indices[:count] if len(indices) >= count else None

    def infer_sizes(self, op: Op, sizing: Sizing) -> None:
        sizing.set_dynamic_sizes(op.result, self.sizes(op) or ())
        buffer_shapes.follow_contents(op.result, sizing)

    def is_manual(self, op: Op) -> bool:
        """Whether the program has taken the free upon itself."""
        return op.inherits and op.attr("bufferization.manual_deallocation") is not None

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
        return False


class HeapAllocation(Allocation):
    def to_stack(self, op: Op) -> bool:
        op.become("memref.alloca")
        return True


class StackAllocation(Allocation):
    on_heap = False


class Clone(Allocation):
    hoistable = False

    def infer_sizes(self, op: Op, sizing: Sizing) -> None:
        buffer_shapes.same(op, sizing)

    def clone(self, builder: BufferBuilder, buffer: Value, reason: Reason) -> Value:
        op = builder.op("bufferization.clone", (buffer,), (buffer.type,))
        op.note = reason
        return op.result


class Free(OpModel):
    """Ends the life of its memref operands."""


class Reallocation(Free):
    """Frees its first operand, and returns a new buffer."""


class Store(BufferAccess):
    """Puts its first operand into its second."""

    def infer_sizes(self, op: Op, sizing: Sizing) -> None:
        buffer_shapes.stored(op, sizing)

    def changes(self, op: Op) -> Sequence[Hashable]:
        return op.operands[1:2]


class Copy(OpModel):
    """Puts the contents of its first operand into its second."""

    def changes(self, op: Op) -> Sequence[Hashable]:
        return op.operands[1:2]


class Address(BufferOp):
    """Turns a buffer into a number, through which it may be used."""

    def derives(self, op: Op) -> Sequence[Value]:
        return op.results if _exposes(op) else ()


def copied_buffers(copy: Op) -> tuple[Value, Value]:
    """The source and the target. The op of a hook may have other operands too."""
    buffers = [value for value in copy.operands if type(value.type) is MemRef]
    return buffers[0], buffers[-1]


def is_freed_alike(one: Allocation, other: Allocation) -> bool:
    return type(one).free is type(other).free


def same_kind(one: Allocation | None, other: Allocation | None, at: Op) -> Allocation | None:
    """The model that frees a value which may be a buffer of either. An error if they differ."""
    if one is not None and other is not None and not is_freed_alike(one, other):
        raise at.error(
            "buffers that are freed in different ways meet here; copy one into a buffer of the"
            " other kind"
        )
    return one or other


def uncast(buffer: Value, model_of: Callable[[Op], OpModel | None] | None = None) -> Value:
    """The buffer before any casts. With no `model_of`, only MLIR's own cast is seen through."""
    while buffer.op is not None:
        model = model_of(buffer.op) if model_of else MODELS.get(buffer.op.name)
        if not isinstance(model, BufferView) or model.relation is not SAME:
            break
        buffer = buffer.op.operands[0]
    return buffer


def _exposes(address: Op) -> bool:
    """Whether the address of a buffer, or its distance to another, is not only compared."""
    users = [user for user, _ in address.result.uses]
    distances = [user for user in users if user.name == "arith.subi"]
    users += [user for distance in distances for user, _ in distance.result.uses]
    return any(user.name != "arith.cmpi" and user not in distances for user in users)


HEAP = HeapAllocation()
CLONE = Clone()
LOAD = Load()
STORE = Store()
ACCESS = BufferAccess()
_LOADS = (
    *("memref.load", "affine.load", "affine.vector_load"),
    *("vector.load", "vector.maskedload", "vector.expandload"),
)
_STORES = ("memref.store", "affine.store", "affine.vector_store", "vector.store")
_ACCESSES = (
    *("memref.atomic_rmw", "memref.generic_atomic_rmw", "memref.distinct_objects"),
    *("memref.prefetch", "affine.prefetch", "vector.maskedstore", "vector.compressstore"),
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
    "memref.extract_strided_metadata": BufferView(sizes=buffer_shapes.described),
    "memref.memory_space_cast": BufferView(sizes=buffer_shapes.same),
    "memref.reinterpret_cast": BufferView(sizes=buffer_shapes.reinterpreted),
    "memref.subview": BufferView(sizes=buffer_shapes.sliced),
    "memref.transpose": BufferView(sizes=buffer_shapes.transposed),
    "memref.collapse_shape": BufferView(RESHAPED, buffer_shapes.collapsed),
    "memref.expand_shape": BufferView(RESHAPED, buffer_shapes.expanded),
    "memref.reshape": BufferView(RESHAPED, buffer_shapes.reshaped),
    "memref.cast": BufferView(SAME),
    "memref.view": ByteView(),
    "memref.assume_alignment": AlignedView(sizes=buffer_shapes.same),
    "memref.get_global": BufferOp(),
    "memref.dim": Dim(),
    "memref.rank": Rank(),
    "memref.copy": Copy(),
    **dict.fromkeys(_LOADS, LOAD),
    **dict.fromkeys(_STORES, STORE),
    **dict.fromkeys(_ACCESSES, ACCESS),
}
