"""Changes types all over a module. Each function needs a context and a location."""

from collections.abc import Callable
from functools import cache
from typing import Any

from bufferize.hosts.mlir import tree
from bufferize.hosts.mlir.bindings import ir_of
from bufferize.hosts.mlir.lowering.spaces import in_default_space

_ASYNC_VALUE = "!async.value<"
_FLAT_SPACES = 256  # LLVM's CPUs take the address spaces below this for ordinary memory.


def flatten_memory_spaces(module: Any) -> None:
    """The JIT has one kind of memory, so drop the spaces that the lowering does not know."""
    ir = ir_of(module)

    def is_known(space: Any) -> bool:
        if isinstance(space, ir.IntegerAttr):
            return space.value in range(_FLAT_SPACES)
        return space is None or str(space) == "#ptr.generic_space"

    def flatten(type_: Any) -> Any:
        if isinstance(type_, ir.MemRefType):
            space = type_.memory_space if is_known(type_.memory_space) else None
            return ir.MemRefType.get(type_.shape, flatten(type_.element_type), type_.layout, space)
        if isinstance(type_, ir.UnrankedMemRefType) and not is_known(type_.memory_space):
            return in_default_space(type_)
        if (text := str(type_)).startswith(_ASYNC_VALUE):
            payload = ir.Type.parse(text[len(_ASYNC_VALUE) : -1])
            return ir.Type.parse(f"{_ASYNC_VALUE}{flatten(payload)}>")
        return type_

    _retype(module, flatten)


def tokens_to_pointers(module: Any) -> None:
    """MLIR's lowering of `async` leaves the tokens that loops and branches pass on."""
    pointer = ir_of(module).Type.parse("!llvm.ptr")
    _retype(module, lambda type_: pointer if str(type_).startswith("!async.") else type_)


def _retype(module: Any, change: Callable[[Any], Any]) -> None:
    ir = ir_of(module)

    @cache
    def changed(type_: Any) -> Any:
        if isinstance(type_, ir.FunctionType):
            return ir.FunctionType.get(
                [*map(changed, type_.inputs)], [*map(changed, type_.results)]
            )
        return change(type_)

    for op in tree.walk(module):
        for value in tree.values_defined_by(op):
            if (new := changed(old := value.type)) != old:
                value.set_type(new)
        key = "type" if op.name == "memref.global" else "function_type"
        if key in op.attributes:
            op.attributes[key] = ir.TypeAttr.get(changed(op.attributes[key].value))
