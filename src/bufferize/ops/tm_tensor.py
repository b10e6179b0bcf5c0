"""`tm_tensor`, torch-mlir's own dialect. Its `tm-tensor-to-loops` takes these ops on memrefs."""

from __future__ import annotations

from bufferize.ops.kinds import DestinationStyle, Reader
from bufferize.ops.model import OpModel

_UPDATE = DestinationStyle(pure=True)

MODELS: dict[str, OpModel] = {
    "tm_tensor.attention": DestinationStyle(overwrites=True, pure=True),
    # Its other output, the accumulator, starts an exclusive scan.
    "tm_tensor.scan": DestinationStyle(overwrites=[1], pure=True),
    "tm_tensor.scatter": _UPDATE,
    "tm_tensor.sort": _UPDATE,
    "tm_tensor.topk": _UPDATE,
    "tm_tensor.yield": Reader(pure=True),
}
