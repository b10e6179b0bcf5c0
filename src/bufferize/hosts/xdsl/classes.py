"""Finds the Python class for an op's name, and stands in where xDSL has none that fits."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from functools import cache

from xdsl.context import Context
from xdsl.dialects import get_all_dialects
from xdsl.dialects.builtin import StringAttr, UnregisteredOp
from xdsl.ir import Operation
from xdsl.irdl import IRDLOperation

NAME_KEY = "op_name__"
"""The attribute in which an unregistered op has its name."""


@cache
def stock_context() -> Context:
    """All of xDSL's own dialects, each imported when it is first named."""
    context = Context(allow_unregistered=True)
    for name, load in get_all_dialects().items():
        context.register_dialect(name, load)
    return context


def name_of(op: Operation) -> str:
    name = op.name
    return op.op_name.data if name == UnregisteredOp.name else name  # type: ignore[attr-defined]


@cache
def _unregistered(name: str) -> type[Operation]:
    return UnregisteredOp.with_name(name)


class OpClasses:
    """Prefers a class that the program uses, then xDSL's own, then one that the user defined."""

    def __init__(self, used: Iterable[type[Operation]]) -> None:
        self._by_name = {cls.name: cls for cls in used}

    def __getitem__(self, name: str) -> type[Operation]:
        if name not in self._by_name:
            stock = stock_context().get_op(name)
            is_missing = issubclass(stock, UnregisteredOp)
            self._by_name[name] = (_defined(name) or stock) if is_missing else stock
        return self._by_name[name]


def _defined(name: str) -> type[Operation] | None:
    """A module knows no context, so the user's dialects are found through their base class."""
    found = None
    classes = IRDLOperation.__subclasses__()
    for cls in classes:
        classes += cls.__subclasses__()
        if "get_irdl_definition" in vars(cls) and cls.name == name:
            found = cls
    return found


@cache
def property_names(cls: type[Operation]) -> Collection[str]:
    return cls.get_irdl_definition().properties.keys() if issubclass(cls, IRDLOperation) else ()


def is_stock(cls: type[Operation]) -> bool:
    return cls.__module__.startswith("xdsl.")


def unregister_if_rejected(op: Operation) -> None:
    """Some of xDSL's classes take less than MLIR's op, such as a copy from `?` to a static size.

    Such an op becomes unregistered, so that the module verifies and prints in generic form. A
    class of the user's stays: its verifier is then the judge of the user's model.
    """
    if not is_stock(type(op)):
        return
    try:
        op.verify_()
    except Exception:  # Verifiers that expect tensors fail in any way on memrefs.
        name = op.name
        op.__class__ = _unregistered(name)
        op.attributes[NAME_KEY] = StringAttr(name)
