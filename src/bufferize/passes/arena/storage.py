"""What a buffer needs of an arena, and how it becomes a view of one."""

from __future__ import annotations

from collections.abc import Sequence

from bufferize.ir.attributes import UNIT, integer
from bufferize.ir.builder import Builder
from bufferize.ir.graph import Op, Value
from bufferize.ir.types import I8, Attribute, MemRef, element_alignment, static_bytes
from bufferize.ops.buffers import ALIGNMENT
from bufferize.ops.state import State
from bufferize.tuning import CACHE_ALIGNED_BYTES

_STORAGE = "bufferize.storage"


def size_of(allocation: Op) -> int:
    return static_bytes(allocation.result.memref) or 0


def alignment_of(allocation: Op) -> int:
    """Of one that has been given to `align`, or that the arena has made."""
    alignment: int = allocation.attr("alignment").value
    return alignment


def align(allocation: Op, size: int, assumed: int, state: State) -> None:
    """As the program or a hook asks, or `assumed`. Our default gives way on a small, odd size."""
    given, element = allocation.attr("alignment"), allocation.result.memref.element
    wanted: int = given.value if given else state.alignment or ALIGNMENT
    is_ours = not given or (wanted == ALIGNMENT and not allocation.inherits)
    is_default = is_ours and not state.options.alignment
    if is_default and size < CACHE_ALIGNED_BYTES:
        wanted = min(wanted, size & -size)
    wanted = max(wanted, assumed, element_alignment(element))
    allocation.set_attr("alignment", integer(wanted))


def bytes_type(size: int, space: Attribute | None) -> MemRef:
    return MemRef((size,), I8, None, space)


def allocate_bytes(ahead_of: Op, size: int, alignment: int, space: Attribute | None) -> Value:
    """Storage that is yet to be planned. `settle_on_heap` deals with what never is."""
    attrs: dict[str, Attribute] = {"alignment": integer(alignment), _STORAGE: UNIT}
    return Builder.ahead_of(ahead_of).value("memref.alloc", (), bytes_type(size, space), attrs)


def as_storage(allocation: Op) -> Op:
    """A detached twin of an allocation of static size, which needs none of its operands."""
    twin = allocation.clone()
    if twin.operands:
        twin.become("memref.alloc", [], {_STORAGE: UNIT})
    return twin


def settle_on_heap(root: Op, state: State) -> None:
    for op in root.walk():
        if _STORAGE in op.attrs:
            at = state.ahead_of(op)
            at.alignment = alignment_of(op)
            op.result.replace_with(at.allocate(op.result.memref))
            op.erase()


def become_view(allocation: Op, storage: Value, offset: int, sizes: Sequence[Value] = ()) -> None:
    shift = Builder.ahead_of(allocation).integer(offset)
    allocation.become("memref.view", [storage, shift, *sizes])
    allocation.attrs, allocation.inherits = {}, False
