"""For each entry, a function that makes memrefs of pointers and sizes, calls it, and takes apart
its results."""

from typing import Any

from bufferize.hosts.mlir.bindings import ir_of
from bufferize.hosts.mlir.native.interface import Entry, Port
from bufferize.hosts.mlir.tree import name_of

_POINTER = "!llvm.ptr"
_ALLOCATED, _ALIGNED, _OFFSET, _SIZES, _STRIDES = range(5)


def adapter_of(entry: Entry) -> str:
    return f"bufferize.adapter.{entry.symbol}"


def adapter(entry: Entry, function: Any) -> str:
    """Its text. `function` is the entry's op, and has a name that needs no quotes."""
    ir, signature, text = ir_of(function), function.attributes["function_type"].value, _Text()

    def space_of(type_: Any) -> int:
        space = getattr(type_, "memory_space", None)
        return int(space.value) if space is not None and isinstance(space, ir.IntegerAttr) else 0

    operands = [
        text.argument(port, str(type_), space_of(type_))
        for port, type_ in zip(entry.arguments, signature.inputs)
    ]
    call = f"func.call @{name_of(function)}({', '.join(operands)}) : {signature}"
    text.lines.append(f"%returned:{len(entry.results)} = {call}" if entry.results else call)
    for index, (port, type_) in enumerate(zip(entry.results, signature.results)):
        text.result(port, f"%returned#{index}", str(type_), space_of(type_))
    parameters = ", ".join(f"%{word.name}: {word.mlir_type}" for word in entry.words)
    head = f"func.func private @{adapter_of(entry)}({parameters}) {{"
    return "\n".join([head, *text.lines, "return }"])


class _Text:
    def __init__(self) -> None:
        self.lines: list[str] = []

    def argument(self, port: Port, type_: str, space: int) -> str:
        if port.is_by_value:
            return self._scalar(port, type_)
        self._check(port)
        if port.is_buffer:
            return self._memref(port, type_, space)
        cell = f"memref<{type_}>"
        return self._op(f"memref.load {self._memref(port, cell)}[] : {cell}")

    def result(self, port: Port, value: str, type_: str, space: int) -> None:
        if not port.is_buffer:
            cell = f"memref<{type_}>"
            self.lines.append(f"memref.store {value}, {self._memref(port, cell)}[] : {cell}")
            return
        struct = _descriptor_type(len(port.shape), space)
        descriptor, count = self._cast(value, type_, struct), self._number(port.static_count)
        for axis in port.dynamic_axes:
            size = self._op(f"llvm.extractvalue {descriptor}[{_SIZES}, {axis}] : {struct}")
            self.lines.append(f"llvm.store {size}, %{port.size_name(axis)} : i64, {_POINTER}")
            count = self._op(f"llvm.mul {count}, {size} : i64")
        allocated, data = (
            self._move(self._op(f"llvm.extractvalue {descriptor}[{field}] : {struct}"), space, 0)
            for field in (_ALLOCATED, _ALIGNED)
        )
        if port.parameter.owned:
            self._move_to_start(data, allocated, count, port.storage.size)
        given = allocated if port.parameter.owned else data
        self.lines.append(f"llvm.store {given}, %{port.name} : {_POINTER}, {_POINTER}")

    def _move_to_start(self, data: str, allocated: str, count: str, width: int) -> None:
        """So that `free` takes the data's address. Only a view, or more alignment, needs it."""
        differs = self._op(f'llvm.icmp "ne" {data}, {allocated} : {_POINTER}')
        size = self._op(f"llvm.mul {count}, {self._number(width)} : i64")
        self.lines.append(
            f'scf.if {differs} {{ "llvm.intr.memmove"({allocated}, {data}, {size})'
            f" <{{isVolatile = false}}> : ({_POINTER}, {_POINTER}, i64) -> () }}"
        )

    def _scalar(self, port: Port, type_: str) -> str:
        value, passed = f"%{port.name}", str(port.storage.by_value)
        if type_ == "i1" or port.storage.unused_bits:
            narrow = type_.lstrip("su")
            value, passed = self._op(f"llvm.trunc {value} : {passed} to {narrow}"), narrow
        return value if passed == type_ else self._cast(value, passed, type_)

    def _check(self, port: Port) -> None:
        for name in map(port.size_name, port.dynamic_axes):
            self._require("sge", f"%{name}", f"{name} is negative")
        is_arena = port.parameter.role == "arena"
        if is_arena or port.storage.lanes or port.storage.c_type == "void":
            address = self._op(f"llvm.ptrtoint %{port.name} : {_POINTER} to i64")
            excess = self._op(f"llvm.urem {address}, {self._number(port.alignment)} : i64")
            self._require("eq", excess, f"{port.name} is not aligned to {port.alignment} bytes")
            if is_arena and port.static_count:
                self._require("ne", address, f"{port.name} is a null pointer")

    def _require(self, against_zero: str, value: str, otherwise: str) -> None:
        holds = self._op(f'llvm.icmp "{against_zero}" {value}, {self._number(0)} : i64')
        self.lines.append(f'cf.assert {holds}, "{otherwise}" loc(unknown)')

    def _memref(self, port: Port, type_: str, space: int = 0) -> str:
        struct, pointer = _descriptor_type(len(port.shape), space), f"%{port.name}"
        pointer, stride = self._move(pointer, 0, space), self._number(1)
        fields = {f"{_ALLOCATED}": pointer, f"{_ALIGNED}": pointer, f"{_OFFSET}": self._number(0)}
        for axis, static in reversed(list(enumerate(port.shape))):
            size = f"%{port.size_name(axis)}" if static is None else self._number(static)
            fields |= {f"{_SIZES}, {axis}": size, f"{_STRIDES}, {axis}": stride}
            stride = self._op(f"llvm.mul {stride}, {size} : i64")
        descriptor = self._op(f"llvm.mlir.poison : {struct}")
        for position, value in fields.items():
            descriptor = self._op(f"llvm.insertvalue {value}, {descriptor}[{position}] : {struct}")
        return self._cast(descriptor, struct, type_)

    def _move(self, pointer: str, source: int, target: int) -> str:
        """From one address space to another."""
        if source == target:
            return pointer
        return self._op(
            f"llvm.addrspacecast {pointer} : !llvm.ptr<{source}> to !llvm.ptr<{target}>"
        )

    def _cast(self, value: str, source: str, target: str) -> str:
        return self._op(f"builtin.unrealized_conversion_cast {value} : {source} to {target}")

    def _number(self, value: int) -> str:
        return self._op(f"llvm.mlir.constant({value} : i64) : i64")

    def _op(self, text: str) -> str:
        self.lines.append(f"%v{len(self.lines)} = {text}")
        return f"%v{len(self.lines) - 1}"


def _descriptor_type(rank: int, space: int) -> str:
    arrays = f", array<{rank} x i64>" * 2 if rank else ""
    return f"!llvm.struct<(ptr<{space}>, ptr<{space}>, i64{arrays})>"
