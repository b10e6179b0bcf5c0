"""Lift and write-back for one MLIR op."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

from bufferize.hosts.lifting import OUR_FAULT, Lifted
from bufferize.hosts.mlir import diagnostics, tree
from bufferize.hosts.mlir.bindings import ir_of
from bufferize.hosts.mlir.codec import Codec
from bufferize.hosts.mlir.write import Writer
from bufferize.ir.errors import BufferizeError


class MlirHost(Lifted):
    codec: Codec

    def __init__(self, operation: Any, verified: bool = False) -> None:
        if not verified:
            verify(operation)
        super().__init__(Codec(ir_of(operation)), operation)

    def write_back(self, verify_result: bool, disposable: bool) -> None:
        root = self.root.origin
        with restored_on_failure(root) if verify_result and not disposable else nullcontext():
            with root.context, root.location:
                Writer(self, self.codec).write()
            if verify_result:
                verify(root, OUR_FAULT)


@contextmanager
def restored_on_failure(operation: Any) -> Iterator[None]:
    before = operation.clone(False).operation
    try:
        yield
    except (BufferizeError, ValueError):
        tree.exchange_contents(operation, before)
        raise
    finally:
        before.erase()


def verify(operation: Any, remedy: str = diagnostics.INVALID_INPUT) -> None:
    ir = ir_of(operation)
    try:
        operation.verify()
    except ir.MLIRError as failure:
        raise diagnostics.as_error(failure, remedy) from None
