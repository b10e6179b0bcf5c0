"""From a module to an output of a command."""

from __future__ import annotations

from functools import partial
from typing import Any

from bufferize.cli import files
from bufferize.hosts.mlir import text


def program(module: Any, input_bytes: int, **form: Any) -> files.Output:
    """Ops print fastest to memory, and weights straight to where they go.

    The module has to stay as it is until the output is written. `form` is for `text.write`.
    """
    if input_bytes < files.LARGE_BYTES:
        return text.serialise(module, **form)
    return partial(text.write, module, **form)
