"""Moves the body of each task into a plain function, in which a wait simply blocks.

MLIR's lowering to coroutines fails on tasks that start others from loops and branches.
"""

from typing import Any

from bufferize.hosts.mlir import tree
from bufferize.hosts.mlir.lowering.outlining import outline


def outline_tasks(module: Any) -> None:
    """Needs a context and a location."""
    module.context.get_dialect_descriptor("func")
    tasks = [op for op in tree.walk(module) if op.name == "async.execute"]
    for number, task in enumerate(reversed(tasks)):
        _outline(task, f"bufferize.task.{number}")


def _outline(task: Any, name: str) -> None:
    *body, end = tree.children(task)
    _, call = outline(body, tree.create_before(end, "func.return", [], list(end.operands)), name)
    for position, result in enumerate(call.results):
        end.operands[position] = result
