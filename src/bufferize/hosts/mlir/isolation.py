"""Gives one function a module of its own for a while, so that its siblings need not be lifted."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from bufferize.hosts.mlir import tree
from bufferize.hosts.mlir.bindings import ir_of
from bufferize.ir.symbols import TABLE_OPS

_GET_GLOBAL = "memref.get_global"


def can_stand_alone(op: Any) -> bool:
    """Whether it is a function of a module, and uses none of the module's globals."""
    if op.name != "func.func" or op.parent is None or op.parent.name not in TABLE_OPS:
        return False
    return not any(inner.name.startswith((_GET_GLOBAL, "ml_program.")) for inner in tree.walk(op))


@contextmanager
def alone(function: Any) -> Iterator[Any]:
    """Yields that module. The globals that it gains go to the top of the function's own."""
    ir, table = ir_of(function), function.parent
    place = {"loc": function.location, "ip": ir.InsertionPoint(function)}
    holder = ir.Operation.create("builtin.module", regions=1, **place).operation
    ir.Block.create_at_start(holder.regions[0]).append(function)
    try:
        yield holder
    finally:
        *made, function = tree.children(holder)
        function.move_before(holder)
        if made:
            _adopt(made, function, table)
        holder.erase()


def _adopt(globals_: list[Any], function: Any, table: Any) -> None:
    ir = ir_of(table)
    symbols, top, names = ir.SymbolTable(table), next(tree.children(table)), {}
    for symbol in globals_:
        wanted = symbol.attributes["sym_name"].value
        symbol.move_before(top)
        names[wanted] = symbols.insert(symbol).value  # It renames one whose name is taken.
    for op in tree.walk(function):
        if op.name == _GET_GLOBAL:
            name = names[op.attributes["name"].value]
            op.attributes["name"] = ir.FlatSymbolRefAttr.get(name, op.context)
