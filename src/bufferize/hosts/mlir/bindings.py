"""Finds the right build of the bindings. Two builds may not fit in one process."""

from __future__ import annotations

import os
import re
import sys
from functools import cache
from importlib import import_module
from importlib.machinery import PathFinder
from typing import Any

from bufferize.ir.errors import BufferizeError, Location
from bufferize.limits import MAX_LOCATIONS

DEFAULT_PACKAGE = "mlir"
OLDEST_LLVM = 22
# The bindings do not tell their version, so we look for the youngest of the members that we use.
_NEWEST_NEEDED = (("OpAttributeMap", "keys"), ("OpAttributeMap", "get"), ("Operation", "block"))
_ESCAPE = re.compile(rb"\\(\\|..)")


def package_of(host_object: object) -> str:
    """The package, such as `iree.compiler`, that an op or a module came from."""
    kind: type = type(host_object)
    return _package_of_class(kind)


@cache
def _package_of_class(kind: type) -> str:
    modules = (cls.__module__ for cls in kind.__mro__)
    return next(name for name in modules if "._mlir_libs" in name).partition("._mlir_libs")[0]


@cache
def load(package: str, module: str = "ir") -> Any:
    try:
        loaded = import_module(f"{package}.{module}")
    except ImportError as error:
        raise BufferizeError(
            f"cannot import MLIR's bindings from '{package}' ({error}); install them, or name"
            " another package with --mlir"
        ) from None
    if module == "ir" and not all(hasattr(getattr(loaded, x, None), y) for x, y in _NEWEST_NEEDED):
        raise BufferizeError(
            f"the MLIR bindings in '{package}' are too old: bufferize needs those of LLVM"
            f" {OLDEST_LLVM} or later; upgrade them, or run the command from an environment of its"
            " own, where pip installs the default ones"
        )
    return loaded


def preload(package: str) -> None:
    """Has a thread load the libraries of a top-level package, for `load` to find them ready.

    An import holds the interpreter's lock while it loads them, whereas a foreign call does not.
    """
    import ctypes
    import threading

    found = PathFinder.find_spec(package)
    folders = (found.submodule_search_locations if found else None) or ()
    core = PathFinder.find_spec("_mlir", [os.path.join(x, "_mlir_libs") for x in folders])
    if core and core.origin:
        arguments = os.fsencode(core.origin), sys.getdlopenflags()
        threading.Thread(target=ctypes.CDLL(None).dlopen, args=arguments).start()


def ir_of(host_object: object) -> Any:
    """The module `ir` of the build that an object came from."""
    return load(package_of(host_object))


def spare_dialect_modules(package: str) -> None:
    """The bindings import a dialect's Python classes when they first meet it. We use none."""
    load(package)
    load(package, "_mlir_libs._mlir").globals.dialect_search_modules = []


def register_own_dialects(context: Any) -> None:
    """Other builds give each new context all their dialects. torch-mlir has to be asked."""
    package = package_of(context)
    if package == "torch_mlir":
        load(package, "_mlir_libs._torchMlir").register_dialect(context)
        # Only a pass that depends on `tm_tensor` loads it, so run one on nothing.
        pipeline = "builtin.module(func.func(convert-torch-to-tmtensor))"
        empty = load(package).Module.parse("", context)
        load(package, "passmanager").PassManager.parse(pipeline, context).run(empty.operation)


def source_locations(location: Any, likely_file: str | None = None) -> list[Location]:
    """The file positions in an MLIR location, the most specific first."""
    found = []
    pending = [location]
    for _ in range(MAX_LOCATIONS):
        if not pending:
            break
        current = pending.pop()
        if _is_a(current, "file", "FileLineColLoc"):
            found.append(_position(current, likely_file))
        elif _is_a(current, "name", "NameLoc"):
            pending.append(current.child_loc)
        elif _is_a(current, "callsite", "CallSiteLoc"):
            pending += [current.caller, current.callee]
        elif _is_a(current, "fused", "FusedLoc"):
            pending += list(current.locations)[::-1]
    return found


def place_of(location: Any) -> Location | None:
    return next(iter(source_locations(location)), None)


def _position(location: Any, likely_file: str | None) -> Location:
    """To confirm a guess at the file takes a fifth of the time that reading its name does."""
    line, column = location.start_line, location.start_col
    if likely_file and location == load(package_of(location)).Location.file(
        likely_file, line, column, location.context
    ):
        return Location(likely_file, line, column)
    return Location(_file_name(location), line, column)


def _file_name(location: Any) -> str:
    """The bindings abort on a name that is not UTF-8, but the printer escapes its bytes."""
    text = str(location)
    name = text[text.index('"') + 1 : text.rindex('"')]
    if "\\" not in name:
        return name
    return _ESCAPE.sub(_unescaped, name.encode()).decode(errors="replace")


def _unescaped(escape: re.Match[bytes]) -> bytes:
    return escape[1] if escape[1] == b"\\" else bytes.fromhex(escape[1].decode())


def _is_a(location: Any, kind: str, class_name: str) -> bool:
    # LLVM 22 has a predicate per kind of location; later builds have a class per kind.
    predicate = getattr(location, "is_a_" + kind, None)
    return bool(predicate()) if predicate else type(location).__name__ == class_name
