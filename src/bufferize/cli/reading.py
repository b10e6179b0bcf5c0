"""From a path to a verified module, or else to an error, whatever the file holds."""

from __future__ import annotations

from typing import Any

from bufferize.cli import process
from bufferize.hosts.mlir import text
from bufferize.ir.errors import BufferizeError, Location

# Reading takes under a fiftieth of this, unless the input expands without bound.
_CPU_SECONDS = 4
_CPU_SECONDS_PER_BYTE = 5e-6


def parse(data: bytes, name: str, context: Any, path: str | None = None) -> Any:
    """`text.parse`, with an error in place of a crash or of an endless run."""
    if text.is_bytecode(data):
        problem = "the bytecode is damaged, or nested too deeply; write it again, or pass text"
    else:
        problem = "MLIR's parser crashed or stalled on this input; flatten its deepest attributes"
    budget = _CPU_SECONDS + _CPU_SECONDS_PER_BYTE * len(data)
    with process.guarded(BufferizeError(problem, Location(name)), budget):
        return text.parse(data, name, context, path)
