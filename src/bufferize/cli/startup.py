"""Spares a command the loading of what it does not need, and overlaps the rest."""

import os
import re
import sys
from importlib import import_module

from bufferize.hosts.mlir import bindings

WITH_NATIVE_PARTS = ("bisect", "heapq", "math", "mmap", "opcode")
"""Of the standard library's modules that a run imports, those that may load a shared object."""
_LARGEST_KEPT_BYTES = 31 << 20  # Glibc learns nothing from a block of 32 MiB or more.
_MAY_NAME_A_BUILD = re.compile(r"--?mlir(=|$)|@")


def start_loading_mlir() -> None:
    """MLIR's libraries take about as long to load as our own modules, so both load at once."""
    # They refer to far more symbols than a run calls, so each is found when it is.
    sys.setdlopenflags(os.RTLD_LAZY)
    if not any(map(_MAY_NAME_A_BUILD.match, sys.argv[1:])):
        for name in WITH_NATIVE_PARTS:  # Later, they would have to wait for the system's loader.
            import_module(name)
        bindings.preload(bindings.DEFAULT_PACKAGE)


def keep_freed_memory() -> None:
    """Each weight passes through a few large blocks, which `malloc` would map anew every time.

    Glibc's keeps blocks for reuse up to the size of the largest that has been freed. This one is
    never touched, so it costs nothing, and it halves the time of printing weights.
    """
    bytes(_LARGEST_KEPT_BYTES)


def spare_numpy() -> None:
    """The bindings import NumPy if they can, which takes a third of a small run."""
    if "numpy" not in sys.modules:
        sys.modules["numpy"] = None  # type: ignore[assignment]


def allow_numpy() -> None:
    """Undo `spare_numpy`, for code of the user's that may want it."""
    if sys.modules.get("numpy", True) is None:
        del sys.modules["numpy"]
