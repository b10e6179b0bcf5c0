"""Lift and write-back for one MLIR op."""

from __future__ import annotations

from typing import Any

from bufferize.hosts.lifting import Lifted
from bufferize.hosts.mlir import bindings
from bufferize.hosts.mlir.codec import Codec
from bufferize.hosts.mlir.write import Writer


class MlirHost(Lifted):
    codec: Codec

    def __init__(self, operation: Any, verified: bool = False) -> None:
        if not verified:
            verify(operation, "correct the input, which is not valid MLIR")
        super().__init__(Codec(bindings.load(bindings.package_of(operation))), operation)

    def write_back(self) -> None:
        with self.root.origin.context, self.root.origin.location:
            Writer(self, self.codec).write()


def verify(operation: Any, remedy: str) -> None:
    ir = bindings.load(bindings.package_of(operation))
    try:
        operation.verify()
    except ir.MLIRError as failure:
        raise bindings.as_error(failure, remedy) from None
