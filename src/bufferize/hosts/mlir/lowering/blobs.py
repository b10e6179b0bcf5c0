"""The bytes of a constant, which the bindings give for few types, and not at all for a resource."""

import ctypes
import io
from typing import Any

from bufferize.hosts import capsules
from bufferize.hosts.mlir.bindings import ir_of, load, package_of

_MAGIC_BYTES = 4
_RESOURCE_SECTION, _IS_ALIGNED = 5, 0x80


class _String(ctypes.Structure):
    _fields_ = (("data", ctypes.c_char_p), ("length", ctypes.c_size_t))


class Constant:
    """An attribute of an op, through MLIR's C API: the bindings refuse one of complex numbers."""

    def __init__(self, op: Any, name: str) -> None:
        self._api = ctypes.CDLL(load(package_of(op), "_mlir_libs._mlir").__file__)
        get, handle = self._api.mlirOperationGetAttributeByName, capsules.pointer_in(op._CAPIPtr)
        get.argtypes, get.restype = [ctypes.c_void_p, _String], ctypes.c_void_p
        self._handle = get(handle, _String(name.encode(), len(name)))
        self.is_resource = self._ask("mlirAttributeIsADenseResourceElements")
        self.is_dense = self._ask("mlirAttributeIsADenseElements")
        self.is_splat = self.is_dense and self._ask("mlirDenseElementsAttrIsSplat")

    def dense_bytes(self, count: int) -> bytes:
        """The start of what a `dense<...>` stores."""
        return ctypes.string_at(
            self._ask("mlirDenseElementsAttrGetRawData", ctypes.c_void_p), count
        )

    def _ask(self, question: str, answer: Any = ctypes.c_bool) -> Any:
        function = self._api[question]
        function.argtypes, function.restype = [ctypes.c_void_p], answer
        return function(self._handle)


def resource_bytes(attribute: Any) -> bytes:
    """The blob of a `dense_resource`, out of the bytecode of a module that holds nothing else.

    It is empty if the resource has no data. The format is https://mlir.llvm.org/docs/BytecodeFormat.
    """
    ir, stream = ir_of(attribute), io.BytesIO()
    holder = ir.Module.create(ir.Location.unknown(attribute.context))
    holder.operation.attributes["bufferize.blob"] = attribute
    holder.operation.write_bytecode(stream)
    stream.seek(_MAGIC_BYTES)
    _number(stream)  # The version.
    while stream.read(1) != b"\0":  # The name of the producer.
        pass
    while header := stream.read(1):
        length = _number(stream)
        if header[0] & _IS_ALIGNED:
            _align(stream, _number(stream))
        if header[0] & ~_IS_ALIGNED == _RESOURCE_SECTION and length:
            alignment, length = _number(stream), _number(stream)
            _align(stream, alignment)
            return stream.read(length)
        stream.seek(length, io.SEEK_CUR)
    return b""


def _number(stream: io.BytesIO) -> int:
    """The trailing zeros of its first byte count the bytes that follow."""
    first = stream.read(1)
    if first == b"\0":
        return int.from_bytes(stream.read(8), "little")
    length = (first[0] & -first[0]).bit_length()
    return int.from_bytes(first + stream.read(length - 1), "little") >> length


def _align(stream: io.BytesIO, alignment: int) -> None:
    stream.seek(-stream.tell() % alignment, io.SEEK_CUR)
