"""`tm_tensor`, torch-mlir's own dialect."""

from __future__ import annotations

from bufferize.ops.model import OpModel

MODELS: dict[str, OpModel] = {}
