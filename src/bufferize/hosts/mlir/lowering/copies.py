"""Keeps `memref.copy` from needing `memrefCopy`, a function of a library that users do not have.

MLIR turns a copy between dense buffers into a `memcpy`, and any other into a call of that function.
"""

from typing import Any

from bufferize.hosts.mlir import tree
from bufferize.hosts.mlir.bindings import ir_of
from bufferize.hosts.mlir.lowering import linking

# An unranked memref is a rank and a pointer to two pointers, an offset, the sizes and the strides.
_UNRANKED_COPY = """
!unranked = !llvm.struct<(i64, ptr)>
llvm.func internal @bufferize.word(%descriptor: !llvm.ptr, %position: i64) -> i64 {
  %place = llvm.getelementptr %descriptor[%position] : (!llvm.ptr, i64) -> !llvm.ptr, i64
  %word = llvm.load %place : !llvm.ptr -> i64
  llvm.return %word : i64
}
// The address of an element, given its number. The first axis counts fastest.
llvm.func internal @bufferize.element(%memref: !unranked, %number: i64, %bytes: i64) -> !llvm.ptr {
  %one = arith.constant 1 : i64
  %two = arith.constant 2 : i64
  %first = arith.constant 3 : i64
  %rank = llvm.extractvalue %memref[0] : !unranked
  %words = llvm.extractvalue %memref[1] : !unranked
  %end = arith.addi %first, %rank : i64
  %offset = llvm.call @bufferize.word(%words, %two) : (!llvm.ptr, i64) -> i64
  %found:2 = scf.for %i = %first to %end step %one iter_args(%at = %offset, %rest = %number)
      -> (i64, i64) : i64 {
    %j = arith.addi %i, %rank : i64
    %size = llvm.call @bufferize.word(%words, %i) : (!llvm.ptr, i64) -> i64
    %stride = llvm.call @bufferize.word(%words, %j) : (!llvm.ptr, i64) -> i64
    %index = arith.remui %rest, %size : i64
    %higher = arith.divui %rest, %size : i64
    %step = arith.muli %index, %stride : i64
    %next = arith.addi %at, %step : i64
    scf.yield %next, %higher : i64, i64
  }
  %base = llvm.call @bufferize.word(%words, %one) : (!llvm.ptr, i64) -> i64
  %distance = arith.muli %found#0, %bytes : i64
  %address = arith.addi %base, %distance : i64
  %pointer = llvm.inttoptr %address : i64 to !llvm.ptr
  llvm.return %pointer : !llvm.ptr
}
llvm.func internal @memrefCopy(%bytes: i64, %source_at: !llvm.ptr, %target_at: !llvm.ptr) {
  %zero = arith.constant 0 : i64
  %one = arith.constant 1 : i64
  %first = arith.constant 3 : i64
  %source = llvm.load %source_at : !llvm.ptr -> !unranked
  %target = llvm.load %target_at : !llvm.ptr -> !unranked
  %rank = llvm.extractvalue %source[0] : !unranked
  %words = llvm.extractvalue %source[1] : !unranked
  %end = arith.addi %first, %rank : i64
  %count = scf.for %i = %first to %end step %one iter_args(%product = %one) -> i64 : i64 {
    %size = llvm.call @bufferize.word(%words, %i) : (!llvm.ptr, i64) -> i64
    %next = arith.muli %product, %size : i64
    scf.yield %next : i64
  }
  scf.for %n = %zero to %count step %one : i64 {
    %from = llvm.call @bufferize.element(%source, %n, %bytes) : (!unranked, i64, i64) -> !llvm.ptr
    %to = llvm.call @bufferize.element(%target, %n, %bytes) : (!unranked, i64, i64) -> !llvm.ptr
    "llvm.intr.memmove"(%to, %from, %bytes) <{isVolatile = false}>
        : (!llvm.ptr, !llvm.ptr, i64) -> ()
  }
  llvm.return
}"""


def strided_to_linalg(module: Any) -> None:
    """Before the lowering, so that those copies become loops."""
    ir = ir_of(module)
    for op in tree.walk(module):
        if op.name != "memref.copy":
            continue
        types = [operand.type for operand in op.operands]
        if all(isinstance(x, ir.MemRefType) for x in types) and not all(
            map(has_identity_layout, types)
        ):
            module.context.get_dialect_descriptor("linalg")
            with op.context, op.location:
                _to_linalg(op)


def supply_unranked(module: Any) -> None:
    """After the lowering, for the copies whose rank is known only at run time."""
    if "memrefCopy" in linking.symbols(module):
        linking.add_lowered(module, _UNRANKED_COPY)


def has_identity_layout(buffer: Any) -> bool:
    ir = ir_of(buffer)
    identity = ir.AffineMap.get_identity(buffer.rank, buffer.context)
    return isinstance(buffer.layout, ir.AffineMapAttr) and buffer.layout.value == identity


def _to_linalg(copy: Any) -> None:
    ir, element = ir_of(copy), copy.operands[0].type.element_type
    attributes = {"operandSegmentSizes": ir.DenseI32ArrayAttr.get([1, 1])}
    place = ir.InsertionPoint(copy)
    new = ir.Operation.create(
        "linalg.copy", [], list(copy.operands), attributes, regions=1, ip=place
    )
    body = ir.Block.create_at_start(new.regions[0], [element, element])
    ir.Operation.create("linalg.yield", [], [body.arguments[0]], ip=ir.InsertionPoint(body))
    copy.erase()
