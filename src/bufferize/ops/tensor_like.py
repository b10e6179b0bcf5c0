"""Our own ops for the buffers of a tensor-like type, until the user's callbacks replace them."""

from __future__ import annotations

from bufferize.ir.graph import Value
from bufferize.ops.buffers import BufferBuilder
from bufferize.ops.memref import Allocation, Free
from bufferize.ops.model import OpModel

ALLOCATE, FREE = "bufferize.own_allocate", "bufferize.own_free"


class OwnAllocation(Allocation):
    """Nothing is known of such a buffer, so it is never moved or used again."""

    hoistable = False

    def free(self, builder: BufferBuilder, buffer: Value) -> None:
        builder.op(FREE, (buffer,))


OWN = OwnAllocation()
MODELS: dict[str, OpModel] = {ALLOCATE: OWN, FREE: Free()}
