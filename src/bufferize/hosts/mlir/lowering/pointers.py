"""MLIR lowers the ops that make a `!ptr.ptr`, but not those that use one."""

from typing import Any

from bufferize.hosts.mlir import tree
from bufferize.hosts.mlir.bindings import ir_of


def access_through_llvm(module: Any) -> None:
    for op in tree.walk(module):
        if op.name in ("ptr.load", "ptr.store"):
            module.context.get_dialect_descriptor("llvm")
            with op.context, op.location:
                _replace(op)


def _replace(access: Any) -> None:
    pointer = ir_of(access).Type.parse("!llvm.ptr")
    operands = [*access.operands]
    operands[-1] = tree.create_before(access, tree.CAST, [pointer], operands[-1:]).result
    name, types = access.name.replace("ptr", "llvm"), list(access.results.types)
    for old, new in zip(access.results, tree.create_before(access, name, types, operands).results):
        old.replace_all_uses_with(new)
    access.erase()
