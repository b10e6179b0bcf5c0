"""Lift and write-back for one MLIR op."""

from __future__ import annotations

from typing import Any

from bufferize.hosts.lifting import Lifted
from bufferize.hosts.mlir import diagnostics
from bufferize.hosts.mlir.bindings import ir_of
from bufferize.hosts.mlir.codec import Codec
from bufferize.hosts.mlir.write import Writer


class MlirHost(Lifted):
    codec: Codec

    def __init__(self, operation: Any, verified: bool = False) -> None:
        if not verified:
            verify(operation)
        super().__init__(Codec(ir_of(operation)), operation)

    def write_back(self) -> None:
        with self.root.origin.context, self.root.origin.location:
            Writer(self, self.codec).write()


def verify(operation: Any, remedy: str = diagnostics.INVALID_INPUT) -> None:
    ir = ir_of(operation)
    try:
        operation.verify()
    except ir.MLIRError as failure:
        raise diagnostics.as_error(failure, remedy) from None
