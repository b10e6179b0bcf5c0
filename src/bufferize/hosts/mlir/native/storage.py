"""How C and NumPy see a value of a scalar or vector type."""

import math
import re
from typing import NamedTuple

from bufferize.hosts.mlir.jit.elements import element_of

_C_FLOATS = {"f32": "float", "f64": "double"}
_WORD_BITS, _WIDEST_BITS = 64, 128


class Storage(NamedTuple):
    c_type: str
    """What a pointer to it points to. A complex number or a vector is several of these."""
    dtype: str
    """A name of NumPy's or of `ml_dtypes`."""
    size: int
    alignment: int
    by_value: str | None = None
    """The type of MLIR's under which C passes it, unless that takes a pointer."""
    unused_bits: int = 0
    """Above those of an integer. They may hold anything."""
    lanes: tuple[int, ...] = ()
    """The axes that a vector adds to an array."""


def storage_of(element: str) -> Storage | None:
    """None for a type that has no meaning outside MLIR."""
    if element == "i1":
        return Storage("bool", "bool", 1, 1, "i8")
    if element in _C_FLOATS:
        size = int(element[1:]) // 8
        return Storage(_C_FLOATS[element], f"float{element[1:]}", size, size, element)
    if element in ("f16", "bf16"):
        return Storage("uint16_t", "float16" if element == "f16" else "bfloat16", 2, 2)
    if small := re.fullmatch(r"f([468])(E\w+)", element):
        return Storage("uint8_t", f"float{small[1]}_{small[2].lower()}", 1, 1)
    if element in ("f80", "f128"):
        return _opaque(_WIDEST_BITS // 8)
    if integer := re.fullmatch(r"([su]?)i([1-9]\d*)", "i64" if element == "index" else element):
        return _integer("uint" if integer[1] == "u" else "int", int(integer[2]))
    if (pair := re.fullmatch(r"complex<(\w+)>", element)) and (part := storage_of(pair[1])):
        if pair[1] in _C_FLOATS:
            return Storage(part.c_type, f"complex{16 * part.size}", 2 * part.size, part.size)
        return part._replace(size=2 * part.size, by_value=None, lanes=(2,))
    return _vector(element)


def _integer(kind: str, bits: int) -> Storage | None:
    if bits > _WORD_BITS:
        return _opaque(_WIDEST_BITS // 8) if bits <= _WIDEST_BITS else None
    room = max(1 << (bits - 1).bit_length(), 8)
    name, size = f"{kind}{room}", room // 8
    return Storage(f"{name}_t", name, size, size, f"i{room}", room - bits)


def _vector(element: str) -> Storage | None:
    """One whose lanes are packed, or whose rows are padded, is opaque."""
    if (layout := element_of(element)) is None or layout.lanes is None:
        return None
    lane = storage_of(re.sub(r"vector<(?:\d+x)*(\w+)>", r"\1", element))
    size, count = layout.storage.itemsize, math.prod(layout.lanes)
    if lane is None or 8 * lane.size != layout.bits or count * lane.size != size:
        return _opaque(size)._replace(alignment=layout.alignment)
    return Storage(lane.c_type, lane.dtype, size, layout.alignment, lanes=layout.lanes)


def _opaque(size: int) -> Storage:
    return Storage("void", f"V{size}", size, size)
