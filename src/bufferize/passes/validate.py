"""Refuses what cannot be bufferized, before anything is changed."""

from __future__ import annotations

from bufferize.ir.attributes import mnemonic_of
from bufferize.ir.errors import Message
from bufferize.ir.front_ends import has_own_tensors, how_to_lower
from bufferize.ir.graph import Op, Value
from bufferize.ir.layouts import is_addressable
from bufferize.ir.types import MemRef, Tensor, Type
from bufferize.ops.model import UNKNOWN_OP, touches_tensors
from bufferize.ops.op_index import OpIndex
from bufferize.ops.options import Options
from bufferize.ops.reasons import Cause, Reason
from bufferize.ops.registry import Models
from bufferize.ops.views import too_large


def refuse_unsupported(op: Op, type_: Type) -> None:
    if problem := _why_unsupported(type_):
        raise op.error(problem)


def _why_unsupported(type_: Type) -> str | None:
    if not isinstance(type_, (Tensor, MemRef)):
        return None
    if not is_addressable(type_):
        return too_large(type_)
    if type(type_) is Tensor and mnemonic_of(type_.encoding).dialect == "sparse_tensor":
        return (
            "sparse tensors are not supported; lower them first with MLIR's sparsifier"
            " (mlir-opt --sparsifier, or --sparsification-and-bufferization)"
        )
    return None


def validate(ops: OpIndex, models: Models, options: Options) -> None:
    """The first op is the root."""
    if any(map(_why_unsupported, ops.all[0].source.decoded_types())):
        for op in ops:
            for value in (*op.results, *_arguments(op)):
                refuse_unsupported(op, value.type)
    unknown: dict[str, Op] = {}
    for op in () if options.allow_unknown_ops else ops.where(lambda model: model is UNKNOWN_OP):
        is_unknown = models.unrestricted(op) is UNKNOWN_OP and models.of(op) is UNKNOWN_OP
        if is_unknown and _needs_a_model(op, models, options):
            unknown.setdefault(op.name, op)
    if unknown:
        first, *others = unknown.values()
        notes = [Message("note", op.location, f"'{op.name}' has none either") for op in others]
        raise first.error(f"op was not bufferized: {_why_unknown(first, options)}", notes)


def _arguments(op: Op) -> list[Value]:
    return [arg for block in op.blocks() for arg in block.args]


def broken_promise(op: Op, reason: Reason, options: Options) -> list[Message]:
    """An op cannot work in the buffer that it promises to. That is an error, or these warnings."""
    if reason.cause is Cause.READ_ONLY:
        why, site = "its destination is not writable", reason.definition
    else:
        why, site = "cannot avoid RaW conflict", reason.read or reason.definition
    role = "it comes from here" if site is reason.definition else "its old value is read here"
    notes = [Message("note", site.op.location, role)] if site else []
    if not options.policy.tolerates_broken_promises:
        raise op.error(
            f"'{op.name}' op not bufferizable under the given constraints: {why};"
            " give it a destination that is writable and has no later use",
            notes,
        )
    text = f"'{op.name}' writes a new buffer instead of its destination: {why}"
    return [Message("warning", op.location, text), *notes]


def _needs_a_model(op: Op, models: Models, options: Options) -> bool:
    """Whether the op has tensors and no filter keeps it, or the op that it ends, on them."""
    parent = op.parent_op
    is_exit = op.next is None and not op.results
    if is_exit and parent is not None and not models.allows(parent):
        return False
    has_others = options.policy.guards_unknown_ops and has_own_tensors(op.name.partition(".")[0])
    return (has_others or touches_tensors(op)) and models.allows(op)


def _why_unknown(op: Op, options: Options) -> str:
    remedy = how_to_lower(op.name.partition(".")[0]) or "describe it in a file for --models"
    flag = options.policy.unknown_ops_option
    return f"'{op.name}' has tensors and no model; {remedy}, or keep it on tensors with {flag}"
