"""Reads and prints MLIR text and bytecode, for the commands."""

from __future__ import annotations

import codecs
import io
import os
import re
from typing import Any, BinaryIO

from bufferize.hosts.mlir import bindings, contents, diagnostics, limits
from bufferize.hosts.mlir.bindings import ir_of
from bufferize.hosts.mlir.contents import Contents
from bufferize.ir.errors import UNNAMED, BufferizeError, Location
from bufferize.ir.front_ends import how_to_lower

_DESCRIPTORS = "/proc/self/fd"
_SHOWN_ELEMENTS = 1
_MISALIGNED = "expected section alignment"
"""MLIR refuses bytecode whose resources are aligned more strictly than the memory that holds it."""
_UNKNOWN_SYNTAX = ("unregistered", "not found for custom op")


def new_context(package: str, allow_unregistered: bool) -> Any:
    ir = bindings.load(package)
    context = ir.Context(load_on_create_dialects=[])
    context.enable_multithreading(False)
    context.allow_unregistered_dialects = allow_unregistered
    bindings.register_own_dialects(context)
    return context


def parse(data: Contents, name: str, context: Any, path: str | None = None) -> Any:
    """A verified module. `path` is a file that holds exactly `data`, if there is one."""
    if contents.is_bytecode(data):
        remedy = "write the file again with this version of MLIR, or pass it as text"
        return _parse(data, name, context, path, remedy)
    if not contents.is_text(data):
        problem = "the input is neither UTF-8 text nor MLIR bytecode; save it as UTF-8"
        raise BufferizeError(problem, Location(name))
    if data[: len(codecs.BOM_UTF8)] == codecs.BOM_UTF8:
        data, path = data[len(codecs.BOM_UTF8) :], None
    limits.check(contents.without_weights(data), name)
    return _parse(data, name, context, path, diagnostics.INVALID_INPUT)


def load(data: Contents, context: Any, path: str | None = None) -> Any:
    """As `parse`, with none of its checks. It raises MLIR's own errors."""
    ir = ir_of(context)
    try:
        # Only a file gives its name to the locations, and lends bytecode's weights without a copy.
        # The bindings take only Unicode names.
        if path and path != UNNAMED and path.isprintable() and os.path.isfile(path):
            contents.release(data)
            return ir.Module.parseFile(path, context)
        whole = bytes(data)
        contents.release(data)
        return ir.Module.parse(whole, context)
    except ir.MLIRError as failure:
        if not any(x.message.startswith(_MISALIGNED) for x in failure.error_diagnostics):
            raise
    from tempfile import NamedTemporaryFile

    with NamedTemporaryFile() as file:
        file.writelines(contents.padded_for_mapping(data))
        file.flush()
        return ir.Module.parseFile(file.name, context)


def _parse(data: Contents, name: str, context: Any, path: str | None, remedy: str) -> Any:
    try:
        return load(data, context, path)
    except ir_of(context).MLIRError as failure:
        raise _refusal(failure, name, remedy).renamed(UNNAMED, name) from None
    except (UnicodeDecodeError, RuntimeError):
        # The bindings fail on a message of MLIR's that quotes bytes which are not UTF-8.
        raise BufferizeError(f"the input is damaged; {remedy}", Location(name)) from None


def _refusal(failure: Any, name: str, remedy: str) -> BufferizeError:
    """Notes stay only if they point somewhere else."""
    first = failure.error_diagnostics[0] if failure.error_diagnostics else None
    if first and any(sign in first.message for sign in _UNKNOWN_SYNTAX):
        remedy = "write ops of other dialects in the generic form, or name their MLIR with --mlir"
    if dialect := first and re.search(r"[Dd]ialect [`'](\w+)'", first.message):
        remedy = how_to_lower(dialect[1]) or remedy
    for note in first.notes if first else ():
        if note.message.startswith("in bytecode version"):
            remedy = f"{remedy} ({note.message})"
    error, *notes = diagnostics.as_error(failure, remedy, Location(name)).messages
    elsewhere = [note for note in notes if note.location != error.location]
    return BufferizeError(error.text, error.location, elsewhere)


def check_limits(module: Any, name: str) -> None:
    """For a module from bytecode, which has the limits of the text that it stands for."""
    outline = serialise(
        module,
        print_generic_op_form=True,
        enable_debug_info=True,
        large_elements_limit=_SHOWN_ELEMENTS,
        large_resource_limit=0,  # With any other, MLIR spells each resource to learn its size.
    )
    try:
        limits.check(outline, name)
    except BufferizeError as error:
        raise BufferizeError(error.messages[0].text, Location(name)) from None


def is_empty(module: Any) -> bool:
    ir = ir_of(module)
    seen = []

    def visit(op: Any) -> Any:
        seen.append(op)
        return ir.WalkResult.INTERRUPT if len(seen) > 1 else ir.WalkResult.ADVANCE

    module.operation.walk(visit, ir.WalkOrder.PRE_ORDER)
    return len(seen) == 1


def write(module: Any, stream: BinaryIO, *, bytecode: bool = False, **print_flags: Any) -> None:
    """The module has to be valid. `print_flags` are those of the bindings' `get_asm`."""
    if bytecode:
        module.operation.write_bytecode(stream)
    else:
        module.operation.print(file=stream, binary=True, assume_verified=True, **print_flags)


def serialise(module: Any, *, bytecode: bool = False, **print_flags: Any) -> bytes:
    """What `write` writes."""
    if bytecode or not os.path.isdir(_DESCRIPTORS) or not hasattr(os, "memfd_create"):
        stream = io.BytesIO()
        write(module, stream, bytecode=bytecode, **print_flags)
        return stream.getvalue()
    # Given a path, MLIR prints twice as fast: it then does not call Python for every token.
    with open(os.memfd_create("program"), "rb") as file:
        path = f"{_DESCRIPTORS}/{file.fileno()}"
        module.operation.print(file=path, assume_verified=True, **print_flags)
        return file.read()
