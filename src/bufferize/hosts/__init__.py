"""The only code that imports a compiler framework: it lifts IR into the graph, and writes back."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from bufferize.hosts.lifting import Lifted


def _is_mlir(target: Any) -> bool:
    return any("._mlir_libs" in cls.__module__ for cls in type(target).__mro__)


@contextmanager
def scratch_copy(target: Any) -> Iterator[Any]:
    """A copy of a module or an op, which may be given ops that no dialect has registered."""
    if not _is_mlir(target):
        yield target.clone()
        return
    context, copy = target.context, target.operation.clone(False).operation
    allowed = context.allow_unregistered_dialects
    try:
        yield copy
    finally:
        copy.erase()
        context.allow_unregistered_dialects = allowed


def lift(target: Any, verified: bool = False) -> Lifted:
    """Lift a module or an op of any supported framework, which stays unchanged.

    MLIR's are verified first. xDSL's are not: its verifier rejects some valid programs.
    """
    packages = [cls.__module__ for cls in type(target).__mro__]
    if _is_mlir(target):
        from bufferize.hosts.mlir.host import MlirHost

        return MlirHost(target.operation, verified)
    if "xdsl.ir.core" in packages and hasattr(target, "regions"):
        from bufferize.hosts.xdsl.host import XdslHost

        return XdslHost(target)
    raise TypeError(f"expected a module or an op of MLIR or xDSL, not {type(target).__name__}")
