"""How LLVM lays out the values of a scalar or vector type, and how NumPy holds them."""

import math
import re
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

_FLOATS = {
    "bf16": ("float32", 16),  # NumPy has no bfloat16: its values travel as float32.
    **{f"f{bits}": (f"float{bits}", bits) for bits in (16, 32, 64)},
    **{f"complex<f{bits}>": (f"complex{2 * bits}", 2 * bits) for bits in (32, 64)},
}


@dataclass(frozen=True, slots=True)
class Element:
    """A vector adds its `lanes` to the end of an array's shape. In memory it is opaque bytes."""

    dtype: np.dtype[Any]
    bits: int
    lanes: tuple[int, ...] | None = None

    @property
    def storage(self) -> np.dtype[Any]:
        return np.dtype(f"V{self._row_bytes * math.prod(self._rows)}")

    @property
    def alignment(self) -> int:
        return self.dtype.alignment if self.dtype.kind == "c" else self._row_bytes

    def encode(self, values: Array) -> Array:
        shape = values.shape[: values.ndim - len(self.lanes or ())]
        raw = np.ascontiguousarray(values, self.dtype).reshape(-1, 1).view(np.uint8)
        count = math.prod(shape) * math.prod(self._rows)
        if self.dtype.kind == "f":
            raw = raw[:, -self.bits // 8 :]  # A bf16 is the upper half of an f32.
        elif self.bits != 8 * self.dtype.itemsize:
            bits = np.unpackbits(raw, axis=1, count=self.bits, bitorder="little")
            raw = np.packbits(bits.reshape(count, self._row * self.bits), 1, bitorder="little")
        rows = np.zeros((count, self._row_bytes), np.uint8)
        rows[:, : self._used_bytes] = raw.reshape(count, self._used_bytes)
        return rows.reshape(-1).view(self.storage).reshape(shape)

    def decode(self, stored: Array) -> Array:
        shape, width = (*stored.shape, *(self.lanes or ())), self.dtype.itemsize
        raw = np.array(stored, order="C").reshape(-1).view(np.uint8).reshape(-1, self._row_bytes)
        raw = raw[:, : self._used_bytes]
        if self.bits != 8 * width and self.dtype.kind == "f":
            raw = np.pad(raw.reshape(-1, 2), [(0, 0), (2, 0)])
        elif self.bits != 8 * width:
            bits = np.unpackbits(raw, axis=1, count=self._row * self.bits, bitorder="little")
            bits = bits.reshape(-1, self.bits)
            fill = bits[:, -1:] * np.uint8(self.dtype.kind == "i")
            extended = np.hstack([bits, np.repeat(fill, 8 * width - self.bits, axis=1)])
            raw = np.packbits(extended, 1, bitorder="little")
        return np.ascontiguousarray(raw).reshape(-1).view(self.dtype).reshape(shape)

    # LLVM makes an n-D vector an array of rows. A row is packed bits, padded to a power of 2.

    @property
    def _rows(self) -> tuple[int, ...]:
        return (self.lanes or ())[:-1]

    @property
    def _row(self) -> int:
        return self.lanes[-1] if self.lanes else 1

    @property
    def _used_bytes(self) -> int:
        return -(-self._row * self.bits // 8)

    @property
    def _row_bytes(self) -> int:
        return _power_of_two(self._used_bytes)


@cache
def element_of(text: str) -> Element | None:
    """The element for a printed type, if NumPy can hold it."""
    lanes = None
    if vector := re.fullmatch(r"vector<((?:\d+x)*)(\w+)>", text):
        lanes, text = tuple(map(int, vector[1].split("x")[:-1])), vector[2]
    if text in _FLOATS:
        return Element(np.dtype(_FLOATS[text][0]), _FLOATS[text][1], lanes)
    integer = re.fullmatch(r"([su]?)i(\d+)", "i64" if text == "index" else text)
    if not integer or not 0 < (bits := int(integer[2])) <= 64:
        return None
    kind = "uint" if integer[1] == "u" else "int"
    name = "bool" if text == "i1" else f"{kind}{max(_power_of_two(bits), 8)}"
    return Element(np.dtype(name), bits, lanes)


def differs(first: Array, second: Array) -> Array:
    """Bit for bit, except that any NaN equals any other."""
    if first.dtype.kind == "c":
        return np.asarray(differs(first.real, second.real) | differs(first.imag, second.imag))
    unequal = (first != second) | (np.signbit(first) != np.signbit(second))
    return np.asarray(unequal & ~(np.isnan(first) & np.isnan(second)))


def _power_of_two(least: int) -> int:
    return 1 << (least - 1).bit_length()
