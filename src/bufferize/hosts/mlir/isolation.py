"""Gives one symbol a module of its own for a while, so that its siblings need not be lifted."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from bufferize.hosts.mlir import tree
from bufferize.hosts.mlir.bindings import ir_of
from bufferize.ir.symbols import TABLE_OPS


def function_around(op: Any) -> Any:
    """The function of a module that is or holds the op. None if there is none."""
    while op.name not in TABLE_OPS and op.parent is not None:
        if op.name == "func.func" and op.parent.name in TABLE_OPS:
            return op
        op = op.parent
    return None


@contextmanager
def alone(symbol: Any) -> Iterator[Any]:
    """Yields that module. The symbols that it gains go to the top of the true one."""
    ir, table, name = ir_of(symbol), symbol.parent, tree.name_of(symbol)
    attributes = {key: value for key, value in table.attributes.items() if key != "sym_name"}
    place = {"loc": symbol.location, "ip": ir.InsertionPoint(symbol)}
    holder = ir.Operation.create(
        "builtin.module", None, None, attributes, regions=1, **place
    ).operation
    ir.Block.create_at_start(holder.regions[0]).append(symbol)
    try:
        yield holder
    finally:
        top = next(tree.children(table))
        for op in list(tree.children(holder)):
            is_new = "sym_name" in op.attributes and tree.name_of(op) != name
            op.move_before(top if is_new else holder)
        holder.erase()
