"""Tensor-like types of the user's own are dressed as tensors of rank 0 while the passes run."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from bufferize.ir.graph import Op
from bufferize.ir.types import FunctionType, Scalar, Tensor, Type
from bufferize.ops.memref import Address, BufferView
from bufferize.ops.model import SAME
from bufferize.ops.options import DISGUISED, TensorLike, is_disguised, undisguised
from bufferize.ops.state import State
from bufferize.ops.tensor_like import FREE, MODELS, OWN


@contextmanager
def as_tensors(root: Op, state: State) -> Iterator[None]:
    like = state.options.tensor_like
    if like is None:
        yield
        return

    def dress(type_: Type) -> Type:
        is_like = type(type_) is Scalar and like.buffer_type(type_.text)
        return Tensor((), type_, DISGUISED) if is_like else type_

    _retype(root, dress)
    yield
    for op in root.walk():
        _spell_out(op, like, state)
    _retype(root, undisguised)


def _spell_out(op: Op, like: TensorLike, state: State) -> None:
    """Replace one of our own ops on such a buffer, or one that only a memref can have."""
    model = state.model_of(op)
    if model is OWN:
        op.result.replace_with(like.allocate(state.ahead_of(op), op.result.memref))
    elif model is MODELS[FREE] and like.free:
        like.free(state.ahead_of(op), op.operands[0])
    elif (
        op.inherits
        or not isinstance(model, (BufferView, Address))
        or not is_disguised(op.operands[0].type)
    ):
        return
    elif isinstance(model, BufferView) and model.relation is SAME:
        op.result.replace_with(op.operands[0])
    else:
        raise op.error(
            f"who owns this {undisguised(op.operands[0].type)} is known only at run time, and it"
            " has no address to compare; have each branch or iteration yield a value of its own"
        )
    op.erase()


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
