"""Tensor-like types of the user's own are dressed as tensors of rank 0 while the passes run."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from bufferize.ir.graph import Op
from bufferize.ir.types import FunctionType, MemRef, Scalar, Tensor, Type
from bufferize.ops.options import DISGUISED, TensorLike


@contextmanager
def as_tensors(root: Op, like: TensorLike | None) -> Iterator[None]:
    def dress(type_: Type) -> Type:
        is_like = like is not None and type(type_) is Scalar and like.buffer_type(type_.text)
        return Tensor((), type_, DISGUISED) if is_like else type_

    if like is not None:
        _retype(root, dress)
    yield
    if like is not None:
        _retype(root, _undress)
        for op in root.walk():
            if op.name == "memref.cast" and type(op.result.type) is Scalar:
                op.result.replace_with(op.operands[0])
                op.erase()


def _undress(type_: Type) -> Type:
    if isinstance(type_, (Tensor, MemRef)) and type_[-1] == DISGUISED:
        return type_.element
    return type_


def _retype(root: Op, change: Callable[[Type], Type]) -> None:
    for op in (root, *root.walk()):
        op.memo = None
        for value in (*op.results, *(arg for block in op.blocks() for arg in block.args)):
            if (new := change(value.type)) != value.type:
                value.retype(new)
        signature = op.attr("function_type") if op.regions else None
        if isinstance(signature, FunctionType):
            inputs, results = (tuple(map(change, types)) for types in signature)
            op.set_attr("function_type", FunctionType(inputs, results))
