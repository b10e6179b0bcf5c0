"""`bufferization`: explicit allocations, and the bridges between tensors and memrefs."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import TYPE_CHECKING

from bufferize.ir.attributes import UNIT, Integer
from bufferize.ir.builder import Builder
from bufferize.ir.graph import Op, Value
from bufferize.ir.layouts import overlaps_itself
from bufferize.ir.types import Attribute, MemRef, Tensor
from bufferize.ops.memref import uncast
from bufferize.ops.model import OpModel
from bufferize.ops.reasons import Cause, Reason
from bufferize.ops.rewriter import Rewriter
from bufferize.ops.use import Use

if TYPE_CHECKING:
    from bufferize.ops.sizing import Sizing


class AllocTensor(OpModel):
    pure = True

    def may_trap(self, op: Op) -> bool:
        return bool(op.operands)

    def memory_space(self, op: Op) -> Attribute | None:
        space: Attribute | None = op.attr("memory_space")
        return None if isinstance(space, Integer) and space.value == 0 else space

    def is_undefined(self, op: Op) -> bool:
        _, has_copy, _ = op.ints("operandSegmentSizes")
        return not has_copy

    def infer_sizes(self, op: Op, sizing: Sizing) -> None:
        sizes, has_copy, _ = op.ints("operandSegmentSizes")
        if has_copy:
            sizing.set_like(op.result, op.operands[sizes])
        else:
            sizing.set_dynamic_sizes(op.result, op.operands[:sizes])

    def rewrite(self, op: Op, rewriter: Rewriter) -> None:
        sizes, has_copy, _ = op.ints("operandSegmentSizes")
        tensor, space = op.result.tensor, op.attr("memory_space")
        if has_copy:
            source = op.operands[sizes]
            like = rewriter.dense_type(tensor, space or source.memref.space or Integer(0))
            reason = op.note or Reason(Cause.REQUESTED, "bufferization.alloc_tensor has a `copy`")
            laid_out = rewriter.laid_out_type(tensor, like.space or Integer(0))
            buffer = rewriter.copy_as(source, laid_out or like, reason)
        else:
            buffer = rewriter.empty(tensor, op.operands[:sizes], space)
        rewriter.replace(op, buffer)


class DeallocTensor(OpModel):
    def describe(self, op: Op) -> Sequence[Use]:
        return [Use(op, 0, writes=True, must_be_in_place=True, escapes=True)]

    def expand(self, op: Op) -> None:
        """Every buffer is freed after its last use anyway."""
        op.erase()

    def rewrite(self, op: Op, rewriter: Rewriter) -> None:
        if rewriter.options.allocate:
            rewriter.state.free(rewriter, op.operands[0])
            rewriter.replace(op)
        else:
            op.become("memref.dealloc")


class Materialize(OpModel):
    def is_copy(self, op: Op) -> bool:
        return True

    def has_effects(self, op: Op) -> bool:
        """`restrict` says that no other tensor lies in the memory that it writes."""
        return not op.results and op.attr("restrict") != UNIT

    def describe(self, op: Op) -> Sequence[Use]:
        source = Use(op, 0, reads=True, elementwise=True)
        if not op.results:
            return [source]
        destination = Use(
            op, 1, writes=True, result=op.result, source=0, elementwise=True, must_be_in_place=True
        )
        return [source, destination]

    def expand(self, op: Op) -> None:
        """An argument that only this op sees can be the destination of what leads up to it."""
        source, into = op.operands
        if op.results or not _is_unshared(into, op) or into.memref.layout is not None:
            return
        if into.memref.shape == source.tensor.shape:
            top = Builder(op.block, op.block.first, op)
            flags = {"restrict": UNIT, "writable": UNIT}
            tensor = top.value("bufferization.to_tensor", (into,), source.type, flags)
            op.set_operand(0, Builder.ahead_of(op).value(op.name, (source, tensor), source.type))

    def rewrite(self, op: Op, rewriter: Rewriter) -> None:
        source, into = op.operands
        rewriter.copy(source, into, Reason(Cause.INSERTION))
        rewriter.replace(op, into)


def _is_unshared(buffer: Value, op: Op) -> bool:
    """Whether it is an argument of the function, whose memory nothing but `op` can reach."""
    block = op.block
    if buffer.owner is not block or len(buffer.uses) > 1 or len(block.region) > 1:
        return False
    if block.owner.name != "func.func":
        return False
    if op.attr("restrict") == UNIT:
        return True
    # Any other memref might be the same memory.
    return sum(type(arg.type) is MemRef for arg in block.args) == 1 and not any(
        type(result.type) is MemRef for other in block.owner.walk() for result in other.results
    )


class ToTensor(OpModel):
    def has_effects(self, op: Op) -> bool:
        return bool(op.attr("restrict") != UNIT)

    def memory_space(self, op: Op) -> Attribute | None:
        type_ = op.operands[0].type
        return type_.space if type(type_) is MemRef else None

    def is_read_only(self, op: Op) -> bool:
        return op.attr("writable") != UNIT or _overlaps_itself(op.operands[0])

    def infer_sizes(self, op: Op, sizing: Sizing) -> None:
        sizing.set_like(op.result, op.operands[0])

    def loads(self, op: Op) -> Hashable | None:
        return op.operands[0]

    def changes(self, op: Op) -> Sequence[Hashable]:
        return () if self.is_read_only(op) else op.operands

    def rewrite(self, op: Op, rewriter: Rewriter) -> None:
        rewriter.bind(op.result, op.operands[0])
        rewriter.leftovers.append(op)


def _overlaps_itself(buffer: Value) -> bool:
    """A write to one element would then show in another. A cast may hide that from the type."""
    return any(type(x.type) is MemRef and overlaps_itself(x.type) for x in (buffer, uncast(buffer)))


class ToBuffer(OpModel):
    def infer_sizes(self, op: Op, sizing: Sizing) -> None:
        sizing.set_like(op.result, op.operands[0])

    def describe(self, op: Op) -> Sequence[Use]:
        if type(op.operands[0].type) is not Tensor:
            return ()
        return [Use(op, 0, reads=True, writes=op.attr("read_only") != UNIT, escapes=True)]

    def rewrite(self, op: Op, rewriter: Rewriter) -> None:
        reason = Reason.layout("bufferization.to_buffer asks for another layout")
        op.result.replace_with(rewriter.convert(op.operands[0], op.result.memref, reason))
        rewriter.replace(op)


MODELS: dict[str, OpModel] = {
    "bufferization.alloc_tensor": AllocTensor(),
    "bufferization.dealloc_tensor": DeallocTensor(),
    "bufferization.materialize_in_destination": Materialize(),
    "bufferization.to_tensor": ToTensor(),
    "bufferization.to_buffer": ToBuffer(),
}
