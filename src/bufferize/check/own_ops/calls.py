"""Builds the calls by which a program hands values to a kernel, and takes its outputs."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from bufferize.check.own_ops.sites import format_of
from bufferize.hosts.mlir.jit.elements import Array
from bufferize.hosts.mlir.jit.kernels import GIVE, RUN, TAKE, Kernel
from bufferize.hosts.mlir.tree import CAST
from bufferize.ir.attributes import Symbol, segments
from bufferize.ir.builder import Builder
from bufferize.ir.graph import Op, Value
from bufferize.ir.symbols import SymbolTables
from bufferize.ir.types import I8, INDEX, Attribute, FunctionType, MemRef, Type

_ANY_BUFFER = MemRef(None, I8)


class Calls:
    """For one module. The kernels that it is to run are appended to `kernels`."""

    def __init__(self, kernels: list[Kernel]) -> None:
        self._kernels = kernels
        self._symbols = SymbolTables()

    def run(self, builder: Builder, kernel: Kernel, values: Sequence[Value]) -> None:
        """`values` are memrefs and scalars."""
        for value in values:
            buffer = value
            if type(value.type) is not MemRef:
                buffer = _cell(builder, MemRef((), value.type))
                builder.op("memref.store", (value, buffer))
            self._call(builder, GIVE, format_of(value).storage.itemsize, buffer)
        self._call(builder, RUN, len(self._kernels))
        self._kernels.append(kernel)

    def take(self, builder: Builder, output: int, buffer: Value) -> None:
        self._call(builder, TAKE, output, buffer)

    def take_scalar(self, builder: Builder, output: int, type_: Type) -> Value:
        cell = _cell(builder, MemRef((), type_))
        self.take(builder, output, cell)
        return builder.value("memref.load", (cell,), type_)

    def take_indices(self, builder: Builder, output: int, count: int) -> list[Value]:
        """The output is what `indices` has made."""
        row = _cell(builder, MemRef((count,), INDEX))
        self.take(builder, output, row)
        return [builder.value("memref.load", (row, builder.index(k)), INDEX) for k in range(count)]

    def erase(self, op: Op) -> None:
        """Erase an op that a kernel stands for. Nothing could link the library that it called."""
        if op.name == "func.call" and (callee := self._symbols.lookup(op, op.attr("callee").name)):
            callee.set_attr("llvm.emit_c_interface", None)
        op.erase()

    def _call(self, builder: Builder, name: str, number: int, buffer: Value | None = None) -> None:
        arguments = [builder.integer(number)]
        if buffer is not None:
            if buffer.memref.shape is not None:
                unranked = buffer.memref._replace(shape=None, layout=None)
                buffer = builder.value("memref.cast", (buffer,), unranked)
            arguments.append(builder.value(CAST, (buffer,), _ANY_BUFFER))
        call = builder.op("func.call", arguments, (), {"callee": Symbol(name)})
        table = self._symbols.around(call)
        assert table is not None
        if table.lookup(name) is None:
            attrs: dict[str, Attribute] = {
                "sym_name": name,
                "sym_visibility": "private",
                "function_type": FunctionType(tuple(x.type for x in arguments), ()),
            }
            declaration = Op("func.func", [], call.source, call.origin, attrs)
            declaration.add_region([])
            table.insert(declaration)


def indices(numbers: Sequence[int]) -> Array:
    return np.array(numbers, np.int64)


def _cell(builder: Builder, type_: MemRef) -> Value:
    return builder.value("memref.alloca", (), type_, {"operandSegmentSizes": segments(0, 0)})
