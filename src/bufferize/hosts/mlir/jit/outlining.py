"""Moves the body of each task into a plain function, in which a wait simply blocks.

MLIR's lowering to coroutines fails on tasks that start others from loops and branches.
"""

from typing import Any

from bufferize.hosts.mlir import tree
from bufferize.hosts.mlir.bindings import ir_of


def outline_tasks(module: Any) -> None:
    """Needs a context and a location."""
    module.context.get_dialect_descriptor("func")
    tasks = [op for op in tree.walk(module) if op.name == "async.execute"]
    for number, task in enumerate(reversed(tasks)):
        _outline(task, f"bufferize.task.{number}")


def _outline(task: Any, name: str) -> None:
    ir, (*body, end) = ir_of(task), tree.children(task)
    results = [value.type for value in end.operands]
    body.append(tree.create_before(end, "func.return", [], list(end.operands)))
    inside = [inner for op in body for inner in tree.walk(op)]
    defined = {value for op in inside for value in tree.values_defined_by(op)}
    captured = list(dict.fromkeys(x for op in inside for x in op.operands if x not in defined))
    inputs = [value.type for value in captured]
    attributes = {
        "sym_name": ir.StringAttr.get(name),
        "sym_visibility": ir.StringAttr.get("private"),
        "function_type": ir.TypeAttr.get(ir.FunctionType.get(inputs, results)),
    }
    place = ir.InsertionPoint(tree.table_around(task).regions[0].blocks[0])
    function = ir.Operation.create("func.func", attributes=attributes, regions=1, ip=place)
    entry = ir.Block.create_at_start(function.regions[0], inputs)
    arguments = dict(zip(captured, entry.arguments))
    for op in inside:
        for position, operand in enumerate(list(op.operands)):
            op.operands[position] = arguments.get(operand, operand)
    for op in body:
        entry.append(op)
    callee = {"callee": ir.FlatSymbolRefAttr.get(name)}
    call = tree.create_before(end, "func.call", results, captured, callee)
    for position, result in enumerate(call.results):
        end.operands[position] = result
