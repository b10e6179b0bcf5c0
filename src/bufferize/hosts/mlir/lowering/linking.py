"""Adds functions of our own, written as MLIR text, to a module."""

from typing import Any

from bufferize.hosts.mlir import tree
from bufferize.hosts.mlir.bindings import ir_of
from bufferize.hosts.mlir.lowering import pipelines


def add(module: Any, text: str) -> None:
    """Each of them takes the place of a declaration of its name."""
    library = ir_of(module).Module.parse(text, module.context)
    _merge(library.operation, module)


def add_lowered(module: Any, text: str) -> None:
    """The same, for a module that is in the LLVM dialect already."""
    library = ir_of(module).Module.parse(text, module.context)
    pipelines.run(pipelines.TO_LLVM, library.operation)
    _merge(library.operation, module)


def symbols(module: Any) -> dict[str, Any]:
    return {tree.name_of(op): op for op in tree.children(module) if "sym_name" in op.attributes}


def is_declaration(function: Any) -> bool:
    return function.name.endswith(".func") and not len(function.regions[0].blocks)


def _merge(library: Any, module: Any) -> None:
    present = symbols(module)
    for name, op in symbols(library).items():
        if name in present:
            if not is_declaration(present[name]) or is_declaration(op):
                continue
            present[name].erase()
        module.regions[0].blocks[0].append(op)
