"""The functions that `vector.print` calls. They keep the numbers, so that those can be compared."""

import ctypes
import struct
from collections.abc import Callable
from typing import Any


def _from_half(bits: int) -> float:
    return float(struct.unpack("e", struct.pack("H", bits))[0])


def _from_bfloat(bits: int) -> float:
    return float(struct.unpack("f", struct.pack("I", bits << 16))[0])


_NUMBERS: dict[str, tuple[Any, Callable[[Any], float]]] = {
    "printI64": (ctypes.c_int64, float),
    "printU64": (ctypes.c_uint64, float),
    "printF16": (ctypes.c_uint16, _from_half),
    "printBF16": (ctypes.c_uint16, _from_bfloat),
    "printF32": (ctypes.c_float, float),
    "printF64": (ctypes.c_double, float),
}
_TEXT = ("printOpen", "printClose", "printComma", "printNewline", "printString")


def callbacks(keep: Callable[[float], None]) -> dict[str, Any]:
    def for_number(c_type: Any, value_of: Callable[[Any], float]) -> Any:
        return ctypes.CFUNCTYPE(None, c_type)(lambda given: keep(value_of(given)))

    ignore = ctypes.CFUNCTYPE(None)(lambda: None)
    return dict.fromkeys(_TEXT, ignore) | {name: for_number(*how) for name, how in _NUMBERS.items()}
