"""Lift and write-back for one MLIR op."""

from __future__ import annotations

from typing import Any

from bufferize.hosts.lifting import Lifted
from bufferize.hosts.mlir import bindings
from bufferize.hosts.mlir.codec import Codec
from bufferize.hosts.mlir.write import Writer


class MlirHost:
    def __init__(self, operation: Any, verified: bool = False) -> None:
        self._codec = Codec(bindings.load(bindings.package_of(operation)))
        self._operation = operation
        if not verified:
            verify(operation, "correct the input, which is not valid MLIR")
        self._lifted = Lifted(self._codec, operation)
        self.root = self._lifted.root

    def write_back(self) -> None:
        with self._operation.context, self._operation.location:
            Writer(self._lifted, self._codec).write()


def verify(operation: Any, remedy: str) -> None:
    ir = bindings.load(bindings.package_of(operation))
    try:
        operation.verify()
    except ir.MLIRError as failure:
        raise bindings.as_error(failure, remedy) from None
