"""From a path to a verified module, or else to an error, whatever the file holds."""

from __future__ import annotations

import time
from typing import Any

from bufferize.cli import process, startup
from bufferize.hosts.mlir import text
from bufferize.hosts.mlir.contents import Contents, is_bytecode
from bufferize.ir.errors import BufferizeError, Location

# Many times what reading takes, unless the input is made to expand without end.
_SECONDS = 3
_SECONDS_PER_BYTE = 6e-6
_PRINTING_OVER_READING = 50


def parse(data: Contents, name: str, context: Any, path: str | None = None) -> Any:
    """`text.parse`, with an error in place of a crash or of an endless run."""
    if is_bytecode(data):
        problem = "the bytecode is damaged, or nested too deeply; write it again, or pass text"
    else:
        problem = (
            "MLIR's parser crashed or stalled on this input; see whether it has been cut short,"
            " and whether mlir-opt reads it"
        )
    startup.keep_freed_memory()
    error, start = BufferizeError(problem, Location(name)), time.process_time()
    with process.guarded(error, _SECONDS + _SECONDS_PER_BYTE * len(data)):
        module = text.parse(data, name, context, path)
    if is_bytecode(data):
        reading = time.process_time() - start
        with process.guarded(error, _SECONDS + _PRINTING_OVER_READING * reading):
            text.check_limits(module, name)
    return module
