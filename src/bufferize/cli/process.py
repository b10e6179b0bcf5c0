"""Runs a command as a process: one line for each failure, and no time spent on teardown."""

from __future__ import annotations

import gc
import os
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import NoReturn

from bufferize.ir.errors import BufferizeError

_INTERRUPTED = 130


def spare_numpy() -> None:
    """The bindings import NumPy if they can, which takes a third of a small run."""
    if "numpy" not in sys.modules:
        sys.modules["numpy"] = None  # type: ignore[assignment]


def exit_after(name: str, command: Callable[[], int]) -> NoReturn:
    gc.disable()
    try:
        status = command()
    except BufferizeError as error:
        print(error, file=sys.stderr)
        status = 1
    except KeyboardInterrupt:
        print(f"{name}: interrupted", file=sys.stderr)
        status = _INTERRUPTED
    except MemoryError:
        print(f"{name}: error: out of memory; split the module", file=sys.stderr)
        status = 1
    for stream in (sys.stdout, sys.stderr):
        with suppress(OSError):
            stream.flush()
    os._exit(status)
