"""Tensor-like types of the user's own are dressed as tensors of rank 0 while the passes run."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from bufferize.ir.graph import Op
from bufferize.ir.types import FunctionType, Scalar, Tensor, Type
from bufferize.ops.memref import Address, BufferView, Free
from bufferize.ops.options import DISGUISED, TensorLike, is_disguised, undisguised
from bufferize.ops.state import State
from bufferize.ops.tensor_like import OWN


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
    model, at = state.model_of(op), state.ahead_of(op)
    if model is OWN:
        op.result.replace_with(like.allocate(at, op.result.memref))
        op.erase()
        return
    if op.inherits or not isinstance(model, (Free, BufferView, Address)):
        return
    buffer = op.operands[0]
    if not is_disguised(buffer.type):
        return
    if isinstance(model, Free):
        if like.free:
            like.free(at, buffer)
    elif isinstance(model, BufferView):
        op.result.replace_with(buffer)  # With rank 0, every view is the whole.
    elif like.address:
        op.result.replace_with(like.address(at, buffer))
    else:
        raise op.error(
            f"only a run can show who owns this {undisguised(buffer.type)}; give its TensorLike an"
            " `address`"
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
