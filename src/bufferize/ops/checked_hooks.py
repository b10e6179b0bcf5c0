"""Holds the user's hooks to their contracts, so that a mistake in one is an error with a place."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

from bufferize.ir.errors import BufferizeError, Message
from bufferize.ir.graph import Op, Value
from bufferize.ir.types import MemRef, Strided, Tensor
from bufferize.ops.buffers import BufferBuilder
from bufferize.ops.checked import failure_text, is_attribute, where_raised
from bufferize.ops.kinds import has_shape_and_element
from bufferize.ops.options import DECLINE, Hooks, Options, TensorLike


def _is_buffer(buffer: object, at: BufferBuilder, type_: MemRef, *_: object) -> bool:
    return type(buffer) is Value and buffer.type == type_


def _is_copy(op: object, *_: object) -> bool:
    return type(op) is Op and any(type(value.type) is MemRef for value in op.operands)


def _is_layout(layout: object, tensor: Tensor) -> bool:
    rank = len(tensor.shape or ())
    return layout is None or (isinstance(layout, Strided) and len(layout.strides) == rank)


def _is_type(type_: object, tensor: Tensor, *_: object) -> bool:
    is_alike = type(type_) is MemRef and has_shape_and_element(type_, tensor)
    layout = getattr(type_, "layout", None)
    return is_alike and (not isinstance(layout, Strided) or _is_layout(layout, tensor))


def _is_space(space: object, _: Tensor) -> bool:
    return space is None or space is DECLINE or is_attribute(space)


_CONTRACTS: dict[str, tuple[Callable[..., bool], str]] = {
    "allocate": (_is_buffer, "a value of the type that it is given"),
    "copy": (_is_copy, "the op that copies, with a buffer among its operands"),
    "memory_space": (_is_space, "an attribute such as Integer(1), or None, or DECLINE"),
    "layout": (_is_layout, "None, or a Strided with one stride for each dimension"),
    "unknown_type": (_is_type, "a MemRef with the tensor's shape and elements"),
    "argument_type": (_is_type, "a MemRef with the tensor's shape and elements"),
    "buffer_type": (lambda text, _: text is None or isinstance(text, str), "a string, or None"),
}


def combined(sources: Iterable[Hooks]) -> Hooks:
    """All of them in one, each guarded. No two may set the same hook."""
    given: dict[str, Any] = {}
    for hooks in sources:
        for name, hook in hooks.given().items():
            if given.setdefault(name, hook) != hook:
                text = f"the hook `{name}` is given twice; keep one, in `hooks=` or in one file"
                raise BufferizeError(text, None)
    return Hooks(**{name: _guarded(name, hook) for name, hook in given.items()})


def only_hooks(hooks: object) -> Hooks:
    """Refuses what would have no effect: `Options` has settings too, which only `analyse` takes."""
    if not isinstance(hooks, Hooks):
        raise TypeError(f"expected Hooks(...), not {type(hooks).__name__}")
    for name, default in Options._defaults.items() if isinstance(hooks, Options) else ():
        if name not in hooks.given() and getattr(hooks, name) != default:
            raise ValueError(
                f"`{name}` is a setting and no hook; give it as a keyword of `run`, or as an"
                " option of the pass, as in one-shot-bufferize{bufferize-function-boundaries}"
            )
    return hooks


def _guarded(name: str, hook: Any) -> Any:
    if isinstance(hook, TensorLike):
        return TensorLike(*map(_guarded, hook._fields, hook))
    if not callable(hook):
        return hook
    is_valid, wanted = _CONTRACTS.get(name, (lambda *_: True, ""))

    def guarded(*args: object) -> object:
        try:
            result = hook(*args)
        except BufferizeError:
            raise
        except Exception as error:
            text = f"the hook `{name}` raised {failure_text(error)}; correct it"
            raise _error(text, args, where_raised(error)) from error
        if not is_valid(result, *args):
            raise _error(f"the hook `{name}` returned {result!r}; return {wanted}", args, [])
        return result

    return guarded


def _error(text: str, args: Iterable[object], notes: list[Message]) -> BufferizeError:
    ops = (arg.anchor if isinstance(arg, BufferBuilder) else arg for arg in args)
    op = next((op for op in ops if isinstance(op, Op)), None)
    return op.error(text, notes) if op else BufferizeError(text, None, notes)
