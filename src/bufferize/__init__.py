"""Turns MLIR programs on tensors into leak-free programs on memrefs."""

from bufferize.api import run
from bufferize.ir.errors import BufferizeError

__version__ = "0.1.0"
__all__ = ["BufferizeError", "run"]
