"""Takes large initial values out of a module, as the bytes that the program will read.

MLIR's translation makes an LLVM constant of each row, or of each element. For the 1x1 kernels of a
convolutional network, that takes minutes and gigabytes.
"""

import math
from typing import Any, NamedTuple

from bufferize.hosts.mlir import tree
from bufferize.hosts.mlir.bindings import ir_of, place_of
from bufferize.hosts.mlir.lowering import blobs, linking
from bufferize.ir.errors import BufferizeError
from bufferize.tuning import MAX_INLINE_ELEMENTS

_LEAST_ALIGNMENT = 64
_INDEX_BITS = 64
_VALUE = "initial_value"


class Weight(NamedTuple):
    name: str
    data: bytes
    alignment: int
    is_constant: bool


def detach(module: Any) -> list[Weight]:
    """Their `memref.global`s are left without a value."""
    weights = []
    for op in tree.children(module):
        if op.name == "memref.global" and (data := _initial_bytes(op)) is not None:
            stated = op.attributes["alignment"].value if "alignment" in op.attributes else 1
            alignment = max(stated, _LEAST_ALIGNMENT)
            weights.append(Weight(tree.name_of(op), data, alignment, "constant" in op.attributes))
            del op.attributes[_VALUE]
    return weights


def embed(module: Any, weights: list[Weight]) -> None:
    """Give each lowered global its value back, as one row of bytes."""
    ir, symbols = ir_of(module), linking.symbols(module)
    with module.context, module.location:
        byte, word = ir.IntegerType.get_signless(8), ir.IntegerType.get_signless(64)
        for name, data, alignment, _ in weights:
            attributes, row = symbols[name].attributes, ir.RankedTensorType.get([len(data)], byte)
            blob = ir.DenseResourceElementsAttr.get_from_buffer(data, "weight", row)
            attributes["value"], attributes["alignment"] = blob, ir.IntegerAttr.get(word, alignment)
            array = ir.Type.parse(f"!llvm.array<{len(data)} x i8>")
            attributes["global_type"] = ir.TypeAttr.get(array)


def _initial_bytes(global_: Any) -> bytes | None:
    """None for a value that is better left to LLVM: it folds small ones, and stores no zeros."""
    type_ = global_.attributes["type"].value
    count, bits = math.prod(type_.shape), _bits(type_.element_type)
    if bits is None or _VALUE not in global_.attributes:
        return None
    constant, width = blobs.Constant(global_, _VALUE), -(-bits // 8)
    if constant.is_resource:
        data = blobs.resource_bytes(global_.attributes[_VALUE])
        if len(data) != count * width:
            raise BufferizeError(
                f"this constant needs {count * width:,} bytes, but its resource holds"
                f" {len(data):,}; export the model with its weights, or pass them as arguments",
                place_of(global_.location),
            )
    elif not constant.is_dense or count <= MAX_INLINE_ELEMENTS:
        return None
    elif constant.is_splat:
        if not any(one := constant.dense_bytes(width)):
            return None
        data = (b"\1" if bits == 1 else one) * count
    elif bits == 1:  # Some versions of MLIR pack these.
        data = memoryview(global_.attributes[_VALUE]).tobytes()
    else:
        data = constant.dense_bytes(count * width)
    return _padded(data, width)


def _bits(element: Any) -> int | None:
    """None if LLVM's layout of the type is not that of MLIR, padded to a power of two."""
    ir = ir_of(element)
    if isinstance(element, ir.IndexType):
        return _INDEX_BITS
    if isinstance(element, ir.ComplexType):
        part = _bits(element.element_type)
        return 2 * part if part in (8, 16, 32, 64) else None
    is_number = isinstance(element, ir.IntegerType | ir.FloatType)
    return element.width if is_number and element.width <= 128 else None


def _padded(data: bytes, width: int) -> bytes:
    stride = 1 << (width - 1).bit_length()
    if stride == width:
        return data
    padded = bytearray(len(data) // width * stride)
    for byte in range(width):
        padded[byte::stride] = data[byte::width]
    return bytes(padded)
