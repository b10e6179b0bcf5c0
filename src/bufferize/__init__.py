"""Turns MLIR programs on tensors into leak-free programs on memrefs."""

from __future__ import annotations

from importlib import import_module

TYPE_CHECKING = False  # Spares the import of `typing`.
if TYPE_CHECKING:
    from bufferize.api import run
    from bufferize.compiled import CallError, Compiled, compile
    from bufferize.hosts.mlir.lowering import lower_to_llvm
    from bufferize.ir.errors import BufferizeError
    from bufferize.ops.options import Hooks
    from bufferize.report.model import Report

__version__ = "0.1.0"
__all__ = [
    "BufferizeError",
    "CallError",
    "Compiled",
    "Hooks",
    "Report",
    "compile",
    "lower_to_llvm",
    "run",
]

_HOMES = {
    "BufferizeError": "ir.errors",
    "CallError": "compiled",
    "Compiled": "compiled",
    "compile": "compiled",
    "Hooks": "ops.options",
    "Report": "report.model",
    "run": "api",
    "lower_to_llvm": "hosts.mlir.lowering",
}


def __getattr__(name: str) -> object:
    # Importing the package loads nothing, so that a command is ready for Ctrl-C at once.
    if name not in _HOMES:
        raise AttributeError(f"module 'bufferize' has no attribute {name!r}")
    return getattr(import_module(f"bufferize.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
