"""Lets a call fail without ending the process, and without a leak.

Every function gets one more argument, which points to the state of the call from C. A failed
assertion jumps back there with its status, and what the call has allocated is freed. The state lies
on the caller's stack, so threads share nothing.
"""

import os
from importlib.resources import files
from typing import Any

from bufferize.hosts.mlir import tree
from bufferize.hosts.mlir.bindings import ir_of, place_of
from bufferize.hosts.mlir.lowering import linking
from bufferize.hosts.mlir.native.entries import adapter_of
from bufferize.hosts.mlir.native.interface import Entry, Interface

OK, OUT_OF_MEMORY = 0, 1

_FIXED_MESSAGES = (b"no error", b"out of memory")
_UNKNOWN_STATUS = b"no such status"
_REQUIRE = "bufferize.require"
_STAND_INS = {_REQUIRE: _REQUIRE, "malloc": "bufferize.malloc", "free": "bufferize.free"}
_POINTER = "!llvm.ptr"


def number_assertions(module: Any) -> list[bytes]:
    """Before the lowering, which would make them abort. Returns the message of each status."""
    ir, statuses = ir_of(module), {text: k for k, text in enumerate(_FIXED_MESSAGES)}
    linking.add(module, f"llvm.func @{_REQUIRE}(i1, i32)")
    for op in tree.walk(module):
        if op.name != "cf.assert":
            continue
        status = statuses.setdefault(_message(op), len(statuses))
        with op.context, op.location:
            int32 = ir.IntegerType.get_signless(32)
            value = {"value": ir.IntegerAttr.get(int32, status)}
            number = tree.create_before(op, "llvm.mlir.constant", [int32], [], value).result
            callee = {"callee": ir.FlatSymbolRefAttr.get(_REQUIRE)}
            _call(op, [op.operands[0], number], callee)
    return list(statuses)


def export(module: Any, interface: Interface, messages: list[bytes]) -> None:
    """After the lowering: add the C functions, which are all that the module then exports."""
    allocates = "malloc" in linking.symbols(module)
    with module.context, module.location:
        _pass_state(module)
    parts = [
        files(__package__).joinpath("runtime.mlir").read_text(),
        *(_entry_point(entry, allocates) for entry in interface.entries),
        _error_function(interface.error_symbol, messages),
    ]
    linking.add_lowered(module, "\n".join(parts))


def _message(assertion: Any) -> bytes:
    text, place = assertion.attributes["msg"].value_bytes, place_of(assertion.location)
    where = f"{os.path.basename(place.file)}:{place.line}: " if place else ""
    return bytes(where.encode() + text.replace(b"\0", b" "))


def _call(old: Any, operands: list[Any], attributes: dict[str, Any]) -> None:
    """An `llvm.call` takes the place of the op."""
    sizes = ir_of(old).DenseI32ArrayAttr.get
    attributes |= {"operandSegmentSizes": sizes([len(operands), 0]), "op_bundle_sizes": sizes([])}
    attributes.pop("arg_attrs", None)
    new = tree.create_before(old, "llvm.call", list(old.results.types), operands, attributes)
    for before, after in zip(old.results, new.results):
        before.replace_all_uses_with(after)
    old.erase()


def _pass_state(module: Any) -> None:
    """An indirect call passes it too: an external function ignores an argument too many."""
    ir, symbols = ir_of(module), linking.symbols(module).items()
    functions = {x: op for x, op in symbols if op.name == "llvm.func" and len(op.regions[0].blocks)}
    for function in functions.values():
        state = _add_argument(function)
        function.attributes["linkage"] = ir.Attribute.parse("#llvm.linkage<internal>")
        if "comdat" in function.attributes:
            del function.attributes["comdat"]
        for call in tree.walk(function):
            if call.name != "llvm.call":
                continue
            attributes = dict(call.attributes.items())
            callee = attributes["callee"].value if "callee" in attributes else None
            if callee in _STAND_INS:
                attributes["callee"] = ir.FlatSymbolRefAttr.get(_STAND_INS[callee])
            elif callee is not None and callee not in functions:
                continue
            _call(call, [*call.operands, state], attributes)


def _add_argument(function: Any) -> Any:
    ir, attributes = ir_of(function), function.attributes
    opened = str(attributes["function_type"].value).removesuffix(")>")
    extended = ir.Type.parse(f"{opened}{'' if opened.endswith('(') else ', '}ptr)>")
    attributes["function_type"] = ir.TypeAttr.get(extended)
    if "arg_attrs" in attributes:
        attributes["arg_attrs"] = ir.ArrayAttr.get([*attributes["arg_attrs"], ir.DictAttr.get()])
    return function.regions[0].blocks[0].add_argument(ir.Type.parse(_POINTER), function.location)


def _entry_point(entry: Entry, allocates: bool) -> str:
    parameters = ", ".join(f"%{word.name}: {word.mlir_type}" for word in entry.words)
    values = ", ".join([*(f"%{word.name}" for word in entry.words), "%call"])
    types = ", ".join([*(word.mlir_type for word in entry.words), _POINTER])
    release = f"llvm.call @bufferize.release(%status, %call) : (i32, {_POINTER}) -> ()"
    return f"""
llvm.func @{adapter_of(entry)}({types})
llvm.func @{entry.symbol}({parameters}) -> i32 {{
  %ok = arith.constant {OK} : i32
  %one = arith.constant 1 : i64
  %call = llvm.alloca %one x !call {{alignment = 16}} : (i64) -> {_POINTER}
  %no_list = llvm.mlir.zero : !llvm.struct<(ptr, i64, i64)>
  llvm.store %no_list, %call : !llvm.struct<(ptr, i64, i64)>, {_POINTER}
  %target = llvm.getelementptr %call[0, 4] : ({_POINTER}) -> {_POINTER}, !call
  %status = llvm.call @_setjmp(%target) : ({_POINTER}) -> i32
  %is_new = arith.cmpi eq, %status, %ok : i32
  scf.if %is_new {{
    llvm.call @{adapter_of(entry)}({values}) : ({types}) -> ()
  }}
  {release if allocates else ""}
  llvm.return %status : i32
}}"""


def _error_function(symbol: str, messages: list[bytes]) -> str:
    texts, offsets = b"", []
    for message in (*messages, _UNKNOWN_STATUS):
        offsets.append(len(texts))
        texts += message + b"\0"
    escaped, count = "".join(f"\\{byte:02X}" for byte in texts), len(offsets)
    return f"""
llvm.mlir.global private constant @bufferize.messages("{escaped}")
llvm.mlir.global private constant @bufferize.offsets(dense<{offsets}> : tensor<{count}xi32>)
    : !llvm.array<{count} x i32>
llvm.func @{symbol}(%status: i32) -> {_POINTER} {{
  %unknown = arith.constant {count - 1} : i32
  %index = arith.minui %status, %unknown : i32
  %offsets = llvm.mlir.addressof @bufferize.offsets : {_POINTER}
  %slot = llvm.getelementptr %offsets[%index] : ({_POINTER}, i32) -> {_POINTER}, i32
  %offset = llvm.load %slot : {_POINTER} -> i32
  %messages = llvm.mlir.addressof @bufferize.messages : {_POINTER}
  %message = llvm.getelementptr %messages[%offset] : ({_POINTER}, i32) -> {_POINTER}, i8
  llvm.return %message : {_POINTER}
}}"""
