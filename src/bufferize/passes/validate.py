"""Refuses what cannot be bufferized, before anything is changed."""

from __future__ import annotations

from collections.abc import Iterable

from bufferize.ir.graph import Op, Value
from bufferize.ir.types import Tensor
from bufferize.ops.model import UNKNOWN_OP, touches_tensors
from bufferize.ops.options import Options
from bufferize.ops.registry import Models

_LOWER_FIRST = {
    "tosa": "lower it with --tosa-to-linalg-named, --tosa-to-linalg and --tosa-to-tensor",
    "stablehlo": "lower it with --stablehlo-legalize-to-linalg",
    "torch": "export with output_type='linalg-on-tensors'",
}


def refuse_sparse(op: Op, values: Iterable[Value]) -> None:
    for value in values:
        type_ = value.type
        if type(type_) is Tensor and type_.encoding is not None:
            refuse_sparse_type(op, type_)


def refuse_sparse_type(op: Op, type_: Tensor) -> None:
    if str(type_.encoding).startswith("#sparse"):
        raise op.error(
            "sparse tensors are not supported; lower them first with MLIR's sparsifier"
            " (mlir-opt --sparsifier, or --sparsification-and-bufferization)"
        )


def validate(ops: Iterable[Op], models: Models, options: Options) -> None:
    for op in ops:
        refuse_sparse(op, op.results)
        for block in op.blocks() if op.regions else ():
            refuse_sparse(op, block.args)
        is_unknown = models.unrestricted(op) is UNKNOWN_OP and models.of(op) is UNKNOWN_OP
        if is_unknown and not options.allow_unknown_ops and _is_meant(op, models):
            raise op.error(f"op was not bufferized: {_why_unknown(op, options)}")


def _is_meant(op: Op, models: Models) -> bool:
    """Whether the op has tensors and no filter keeps it, or the op that it ends, on them."""
    parent = op.parent_op
    is_exit = op.next is None and parent is not None and not op.results
    if is_exit and parent is not None and not models.allows(parent):
        return False
    return touches_tensors(op) and models.allows(op)


def _why_unknown(op: Op, options: Options) -> str:
    teach = "describe it in a file for --models"
    remedy = _LOWER_FIRST.get(op.name.partition(".")[0], teach)
    flag = "--allow-unknown-ops" if options.whole_job else "allow-unknown-ops"
    return f"'{op.name}' has tensors and no model; {remedy}, or keep it on tensors with {flag}"
