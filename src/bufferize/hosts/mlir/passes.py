"""Runs MLIR's own passes, and puts Python functions among them."""

from __future__ import annotations

import re
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from bufferize.hosts.mlir import bindings, diagnostics
from bufferize.hosts.mlir.bindings import ir_of
from bufferize.ir.errors import BufferizeError, Message

_MADE_BY_US = ("arith", "bufferization", "cf", "func", "linalg", "memref", "scf", "tensor")


def _manager(pipeline: str, context: Any) -> Any:
    managers = bindings.load(bindings.package_of(context), "passmanager")
    return managers.PassManager.parse(pipeline, context)


def complaint(pipeline: str, context: Any) -> str | None:
    """Why MLIR would not take the pipeline, if it would not."""
    try:
        _manager(pipeline, context)
    except ValueError as error:
        return str(error)
    return None


def required_anchor(complaint: str) -> str | None:
    """The only op that the pass runs on, if that is what the complaint is about."""
    match = re.search(r"restricted to '([^']+)'", complaint)
    return match[1] if match else None


def option_names(name: str, context: Any) -> list[str]:
    return re.findall(r"[{ ]([\w-]+)=", str(_manager(f"any({name})", context)))


def run(pipeline: str, operation: Any, verify_each: bool = True) -> None:
    manager = _manager(pipeline, operation.context)
    manager.enable_verifier(verify_each)
    try:
        manager.run(operation)
    except ir_of(operation).MLIRError as failure:
        found = [x for y in failure.error_diagnostics for x in diagnostics.messages_of(y)]
        silent = [Message("error", None, f"MLIR failed to run {pipeline}, and gave no reason")]
        raise diagnostics.error_of(found or silent) from None


def load_dialects(context: Any) -> None:
    """Those of the ops that we make: none can be loaded while one of MLIR's passes runs."""
    for name in _MADE_BY_US:
        with suppress(ValueError):
            context.get_dialect_descriptor(name)


def allow_any_op(context: Any) -> None:
    """For the ops that a user's models and hooks make. This too cannot be set during a pass."""
    if not context.allow_unregistered_dialects:
        context.allow_unregistered_dialects = True


def current_context(manager: Any) -> Any:
    with suppress(ValueError):
        if (context := ir_of(manager).Context.current) is not None:
            return context
    raise BufferizeError("no MLIR context is entered; pass the manager's as `context`")


def anchor_of(manager: Any) -> str:
    return str(manager).partition("(")[0]


def add_function(manager: Any, name: str, function: Callable[[Any], None]) -> None:
    """An exception fails the pass, with its text as the error."""

    def run_as_pass(operation: Any, running: Any) -> None:
        try:
            function(operation.operation)
        except Exception as error:  # It cannot pass through MLIR's frames.
            is_ours = isinstance(error, BufferizeError)
            operation.location.emit_error(str(error) if is_ours else f"{name}: {error!r}")
            running.signal_pass_failure()

    manager.add(run_as_pass, name, name)
