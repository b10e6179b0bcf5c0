"""What a buffer needs of an arena, and how it becomes a view of one."""

from __future__ import annotations

from bufferize.ir.attributes import Attribute, integer
from bufferize.ir.graph import Op, Value
from bufferize.ir.types import I8, MemRef, element_alignment, static_bytes
from bufferize.ops.buffers import ALIGNMENT, BufferBuilder

_LARGE = 64 * ALIGNMENT
"""From this size on, padding to a cache line costs next to nothing."""


def size_of(allocation: Op) -> int:
    return static_bytes(allocation.result.memref) or 0


def alignment_of(allocation: Op) -> int:
    """Of one that has been given to `align`, or that the arena has made."""
    alignment: int = allocation.attr("alignment").value
    return alignment


def align(allocation: Op, size: int, assumed: int) -> None:
    """As the program asks, or `assumed`. Our own default gives way on a small, odd size."""
    given, element = allocation.attr("alignment"), allocation.result.memref.element
    wanted: int = given.value if given else ALIGNMENT
    is_default = not given or (wanted == ALIGNMENT and not allocation.inherits)
    if is_default and size < _LARGE:
        wanted = min(wanted, size & -size)
    wanted = max(wanted, assumed, element_alignment(element))
    allocation.set_attr("alignment", integer(wanted))


def bytes_type(size: int, space: Attribute | None) -> MemRef:
    return MemRef((size,), I8, None, space)


def allocate_bytes(ahead_of: Op, size: int, alignment: int, space: Attribute | None) -> Value:
    return BufferBuilder.ahead_of(ahead_of).aligned(bytes_type(size, space), (), alignment)


def become_view(allocation: Op, storage: Value, offset: int) -> None:
    shift = BufferBuilder.ahead_of(allocation).integer(offset)
    allocation.become("memref.view", [storage, shift, *allocation.operands])
    allocation.attrs, allocation.inherits = {}, False
