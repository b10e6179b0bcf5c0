"""Passes the arguments and results of very wide functions through globals.

LLVM takes time in the square of a signature's size. Each value is stored right before control moves
and loaded right after, and the JIT has one thread, so recursion overwrites none too early.
"""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from bufferize.hosts.mlir import tree
from bufferize.hosts.mlir.bindings import ir_of

_WIDE = 16


def narrow(module: Any, entry: str | None) -> None:
    """For private functions that only the module calls, by name. Needs a context and a location."""
    ops = tree.walk(module.operation)
    calls: dict[str, list[Any]] = defaultdict(list)
    for op in ops:
        if op.name == "func.call":
            calls[op.attributes["callee"].value].append(op)
    taken = {op.attributes["value"].value for op in ops if op.name == "func.constant"} | {entry}
    for function in [op for op in ops if op.name == "func.func" and _is_wide(op)]:
        name = function.attributes["sym_name"].value
        if name in calls and name not in taken and function.parent == module.operation:
            _narrow(function, calls[name])


def _is_wide(function: Any) -> bool:
    ir, attributes = ir_of(function), function.attributes
    is_private = "sym_visibility" in attributes and attributes["sym_visibility"].value == "private"
    signature = attributes["function_type"].value
    if len(signature.results) < _WIDE or not is_private or not len(function.regions[0].blocks):
        return False
    storable = (ir.MemRefType, ir.IntegerType, ir.IndexType, ir.FloatType)
    return all(isinstance(type_, storable) for type_ in (*signature.inputs, *signature.results))


def _narrow(function: Any, calls: list[Any]) -> None:
    ir, signature = ir_of(function), function.attributes["function_type"].value
    arguments = _Cells(function, "argument", signature.inputs)
    results = _Cells(function, "result", signature.results)
    for call in calls:
        arguments.store(list(call.operands), call)
        tree.create_before(call, call.name, [], [], {"callee": call.attributes["callee"]})
        results.load(list(call.results), call)
        call.erase()
    entry = function.regions[0].blocks[0]
    arguments.load(list(entry.arguments), entry.operations[0])
    for position in reversed(range(len(entry.arguments))):
        entry.erase_argument(position)
    for end in [op for op in tree.children(function) if op.name == "func.return"]:
        results.store(list(end.operands), end)
        tree.create_before(end, end.name, [], [])
        end.erase()
    function.attributes["function_type"] = ir.TypeAttr.get(ir.FunctionType.get([], []))
    for name in ("arg_attrs", "res_attrs"):
        if name in function.attributes:
            del function.attributes[name]


class _Cells:
    """One global for each of some values."""

    def __init__(self, function: Any, role: str, types: Iterable[Any]) -> None:
        ir = ir_of(function)
        self._cells = []
        for position, type_ in enumerate(types):
            name = f"bufferize.{function.attributes['sym_name'].value}.{role}.{position}"
            cell = ir.MemRefType.get([], type_)
            attributes = {
                "sym_name": ir.StringAttr.get(name),
                "sym_visibility": ir.StringAttr.get("private"),
                "type": ir.TypeAttr.get(cell),
                "initial_value": ir.UnitAttr.get(),
            }
            tree.create_before(function, "memref.global", [], [], attributes)
            self._cells.append((ir.FlatSymbolRefAttr.get(name), cell))

    def store(self, values: list[Any], before: Any) -> None:
        for value, cell in zip(values, self._addresses(before)):
            tree.create_before(before, "memref.store", [], [value, cell])

    def load(self, values: list[Any], before: Any) -> None:
        """What the cells hold takes the place of the values."""
        for value, cell in zip(values, self._addresses(before)):
            loaded = tree.create_before(before, "memref.load", [value.type], [cell])
            value.replace_all_uses_with(loaded.result)

    def _addresses(self, before: Any) -> Iterable[Any]:
        for name, cell in self._cells:
            yield tree.create_before(before, "memref.get_global", [cell], [], {"name": name}).result
