"""Reads and prints MLIR text and bytecode, for the commands."""

from __future__ import annotations

import codecs
import io
import os
import re
from itertools import accumulate
from typing import Any

from bufferize.hosts.mlir import bindings
from bufferize.ir.errors import BufferizeError, Location

MAX_BRACKETS = 2000
"""MLIR's parser recurses once for each open bracket."""

UNNAMED = "-"
"""What MLIR calls a source that is not a file."""

_BYTECODE = b"ML\xefR"
_NOT_SYNTAX = re.compile(rb'"[^"\\\n]*+(?:\\.[^"\\\n]*+)*+"|//[^\n]*+')
_OPEN, _CLOSE = b"([{<", b")]}>"
_STEPS = bytes.maketrans(_OPEN + _CLOSE, b"\x01" * 4 + b"\xff" * 4)
_OTHERS = bytes(set(range(256)) - set(_OPEN + _CLOSE))


def new_context(package: str, allow_unregistered: bool) -> Any:
    ir = bindings.load(package)
    context = ir.Context(load_on_create_dialects=[])
    context.enable_multithreading(False)
    context.allow_unregistered_dialects = allow_unregistered
    return context


def is_bytecode(data: bytes) -> bool:
    return data.startswith(_BYTECODE)


def parse(data: bytes, name: str, context: Any, path: str | None = None) -> Any:
    """A verified module. `path` is a file that holds exactly `data`, if there is one."""
    ir = bindings.load(bindings.package_of(context))
    remedy = "write the file again with this version of MLIR, or pass it as text"
    if not is_bytecode(data):
        remedy = "correct the input, which is not valid MLIR"
        _check_text(data, name)
        if data.startswith(codecs.BOM_UTF8):
            data, path = data.removeprefix(codecs.BOM_UTF8), None
    try:
        # Only a file gives its name to the locations.
        if path is not None and os.path.isfile(path):
            return ir.Module.parseFile(os.fsencode(path).decode(errors="replace"), context)
        return ir.Module.parse(data, context)
    except ir.MLIRError as failure:
        if "unregistered" in str(failure.error_diagnostics[:1] and failure.error_diagnostics[0]):
            remedy = "ops of your own need the generic form"
        raise bindings.as_error(failure, remedy, Location(name)).renamed(UNNAMED, name) from None


def _check_text(data: bytes, name: str) -> None:
    try:
        is_text = b"\0" not in data and (data.isascii() or bool(data.decode()))
    except UnicodeDecodeError:
        is_text = False
    if not is_text:
        text = "the input is neither UTF-8 text nor MLIR bytecode; save it as UTF-8"
        raise BufferizeError(text, Location(name))
    syntax = _NOT_SYNTAX.sub(b"", data).replace(b"->", b"").replace(b">=", b"").replace(b"<=", b"")
    steps = memoryview(syntax.translate(_STEPS, _OTHERS)).cast("b")
    if any(map(MAX_BRACKETS.__lt__, accumulate(steps))):
        text = f"brackets are nested more than {MAX_BRACKETS} deep; flatten the program"
        raise BufferizeError(text, Location(name))


def is_empty(module: Any) -> bool:
    ir = bindings.load(bindings.package_of(module))
    seen = []

    def visit(op: Any) -> Any:
        seen.append(op)
        return ir.WalkResult.INTERRUPT if len(seen) > 1 else ir.WalkResult.ADVANCE

    module.operation.walk(visit, ir.WalkOrder.PRE_ORDER)
    return len(seen) == 1


def serialise(module: Any, *, bytecode: bool = False, **print_flags: Any) -> bytes:
    """The module has to be valid. `print_flags` are those of the bindings' `get_asm`."""
    if bytecode:
        stream = io.BytesIO()
        module.operation.write_bytecode(stream)
        return stream.getvalue()
    text: bytes = module.operation.get_asm(binary=True, assume_verified=True, **print_flags)
    return text
