"""Arguments and results as NumPy arrays, which share the memory that compiled code works on."""

import ctypes
import math
import numbers
from importlib import import_module
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bufferize.hosts import capsules
from bufferize.hosts.mlir.native.interface import Port
from bufferize.ir.errors import BufferizeError

Array = NDArray[Any]

_read_word = ctypes.c_size_t.from_address
_free = ctypes.CDLL(None).free
_free.argtypes, _free.restype = [ctypes.c_void_p], None
# From dlpack.h: where each kind of capsule has its `DLTensor`, where that has the code of its type,
# and the codes that NumPy lacks.
_TENSOR_OFFSETS = {b"dltensor": 0, b"dltensor_versioned": 32}
_TYPE_CODE_OFFSET, _UNSIGNED_CODE = 20, 1
_TYPE_CODES = {
    "bfloat16": 4,
    "float8_e3m4": 7,
    "float8_e4m3": 8,
    "float8_e4m3b11fnuz": 9,
    "float8_e4m3fn": 10,
    "float8_e4m3fnuz": 11,
    "float8_e5m2": 12,
    "float8_e5m2fnuz": 13,
    "float8_e8m0fnu": 14,
}


def address_of(array: Array) -> int:
    """`PyArray_DATA` of NumPy's C API. `array.ctypes.data` takes seven times as long."""
    return _read_word(id(array) + object.__basicsize__).value


def aligned_bytes(count: int, alignment: int) -> Array:
    room = np.empty(count + alignment, np.uint8)
    return np.ndarray(count, np.uint8, room.data, -address_of(room) % alignment)


class _Memory:
    """Native memory, as NumPy takes it."""

    def __init__(self, address: int, shape: tuple[int, ...], typestr: str) -> None:
        self._address = address
        self.__array_interface__ = {
            "data": (address, False),
            "shape": shape,
            "typestr": typestr,
            "version": 3,
        }


class _OwnedMemory(_Memory):
    def __del__(self, free: Any = _free) -> None:
        free(self._address)


class _AsUnsigned:
    """A DLPack tensor of floats that NumPy would refuse, relabelled as their bits."""

    def __init__(self, tensor: Any, code: int) -> None:
        self._tensor, self._code = tensor, code

    def __dlpack__(self, **options: object) -> Any:
        capsule = self._tensor.__dlpack__(**options)
        start = capsules.pointer_in(capsule) + _TENSOR_OFFSETS[capsules.name_of(capsule)]
        stated = ctypes.c_uint8.from_address(start + _TYPE_CODE_OFFSET)
        if stated.value != self._code:
            raise BufferError(f"it was given {getattr(self._tensor, 'dtype', 'another type')}")
        stated.value = _UNSIGNED_CODE
        return capsule


class Slot:
    """One argument or result of one function."""

    def __init__(self, port: Port, function: str) -> None:
        self.port, self.is_written = port, port.is_written
        self.label = f"{port.name} of @{function}"
        self.dtype = _dtype(port.storage.dtype)
        self.shape = (*port.shape, *port.storage.lanes)
        self.dynamic_axes, self.is_by_value = port.dynamic_axes, port.is_by_value
        self.is_narrow = bool(port.storage.unused_bits)
        self._is_signless = self.dtype.kind == "i" and not port.parameter.element.startswith("s")
        self._twin = np.dtype(f"u{self.dtype.itemsize}") if self._is_signless else self.dtype
        self._bits = 1 if self.dtype.kind == "b" else 8 * self.dtype.itemsize
        self._bits -= port.storage.unused_bits
        lowest = -(1 << self._bits - 1) if self.dtype.kind == "i" else 0
        end = (0 if self._is_signless else lowest) + (1 << self._bits)
        self._integers = range(lowest, end) if self.dtype.kind in "biu" else range(0)
        self._type_code = _TYPE_CODES.get(port.storage.dtype)
        self._typestr = f"V{self.dtype.itemsize}" if self.dtype.isbuiltin == 2 else self.dtype.str

    def accept(self, value: Any) -> Array:
        """An array that shares the value's memory, if that has any."""
        array = value if type(value) is np.ndarray else self._as_array(value)
        if array.dtype != self.dtype and array.dtype != self._twin:
            raise TypeError(f"{self.label} takes {self.dtype}, but was given {array.dtype}")
        if array.shape != self.shape and not self._fits(array.shape):
            wanted = ", ".join("?" if size is None else str(size) for size in self.shape)
            given = list(array.shape)
            raise ValueError(f"{self.label} has shape [{wanted}], but was given {given}")
        if self.is_written and not array.flags.writeable:
            raise ValueError(f"{self.label} is updated in place, but is read-only; pass a copy")
        return array

    def word(self, value: Any) -> int:
        """The bits of a number that is passed by value."""
        if type(value) is int and value in self._integers:
            return value
        return int.from_bytes(self.accept(value).tobytes(), "little")

    def new(self, shape: tuple[Any, ...]) -> Array:
        if self.port.alignment <= self.dtype.alignment:
            return np.empty(shape, self.dtype)
        memory = aligned_bytes(math.prod(shape) * self.dtype.itemsize, self.port.alignment)
        return np.ndarray(shape, self.dtype, memory.data)

    def at(self, address: int, shape: tuple[Any, ...]) -> Array:
        """The array of a returned buffer. If we own that, it is freed with its last view."""
        kind = _OwnedMemory if self.port.parameter.owned else _Memory
        if not address:  # Of a buffer without elements.
            return self.new(shape)
        array = np.asarray(kind(address, shape, self._typestr))
        return array if array.dtype == self.dtype else array.view(self.dtype)

    def extend(self, array: Array) -> None:
        """Give narrow integers their values, whatever the function has left above their bits."""
        is_signed = self.dtype.kind == "i"
        values = array.view(f"{'i' if is_signed else 'u'}{self.dtype.itemsize}")
        values <<= self.port.storage.unused_bits
        values >>= self.port.storage.unused_bits

    def _fits(self, shape: tuple[int, ...]) -> bool:
        if len(shape) != len(self.shape):
            return False
        for wanted, size in zip(self.shape, shape):
            if wanted != size and wanted is not None:
                return False
        return True

    def _as_array(self, value: Any) -> Array:
        if isinstance(value, np.ndarray):
            return np.asarray(value)
        if isinstance(value, np.generic):
            if value.dtype == self.dtype:
                return np.array(value)
        elif hasattr(value, "__dlpack__"):
            return self._from_dlpack(value)
        if not self.shape and isinstance(value, numbers.Number):
            return self._from_number(value)
        raise TypeError(
            f"{self.label} takes {'an array' if self.shape else 'a number'} of {self.dtype}, but"
            f" was given {type(value).__name__}"
        )

    def _from_dlpack(self, tensor: Any) -> Array:
        try:
            if self._type_code is None:
                return np.from_dlpack(tensor)
            return np.from_dlpack(_AsUnsigned(tensor, self._type_code)).view(self.dtype)
        except (BufferError, RuntimeError) as refusal:
            problem = f"{self.label} takes {self.dtype} in the CPU's memory: {refusal}"
            raise TypeError(problem) from None

    def _from_number(self, number: Any) -> Array:
        kind = self.dtype.kind
        if kind not in "biu":
            if kind == "c" or isinstance(number, numbers.Real):
                return np.array(number, self.dtype)
        elif isinstance(number, numbers.Integral):
            if int(number) not in self._integers:
                raise ValueError(f"{self.label} has {self._bits} bit(s), too few for {number}")
            return np.array(number, self.dtype if number < 0 else self._twin)
        raise TypeError(f"{self.label} takes {self.dtype}, but was given {type(number).__name__}")


def _dtype(name: str) -> np.dtype[Any]:
    if not name.startswith(("bfloat", "float8_", "float6_", "float4_")):
        return np.dtype(name)
    try:
        import_module("ml_dtypes")  # It teaches NumPy these names.
    except ImportError:
        raise BufferizeError(f"NumPy has no {name} of its own; pip install ml_dtypes") from None
    return np.dtype(name)
