"""Lets buffers in a memory space be freed.

MLIR's lowering casts what `malloc` returns into the space, but calls `free` without casting back.
"""

from typing import Any

from bufferize.hosts.mlir import tree
from bufferize.hosts.mlir.bindings import ir_of


def free_in_default_space(module: Any) -> None:
    for op in tree.walk(module):
        if op.name == "memref.dealloc" and op.operands[0].type.memory_space is not None:
            with op.context, op.location:
                plain = [in_default_space(op.operands[0].type)]
                cast = tree.create_before(op, "memref.memory_space_cast", plain, [op.operands[0]])
                op.operands[0] = cast.result


def in_default_space(buffer: Any) -> Any:
    ir = ir_of(buffer)
    if isinstance(buffer, ir.MemRefType):
        return ir.MemRefType.get(buffer.shape, buffer.element_type, buffer.layout)
    return ir.Type.parse(f"memref<*x{buffer.element_type}>")
