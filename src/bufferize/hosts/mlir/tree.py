"""Finds, names and copies MLIR's own ops, without lifting them."""

from collections.abc import Callable, Iterator
from functools import cache
from typing import Any

from bufferize.hosts.mlir.bindings import ir_of, source_locations
from bufferize.ir.graph import Value
from bufferize.ir.symbols import TABLE_OPS

ISOLATED = TABLE_OPS | {"func.func", "gpu.func", "llvm.func"}
"""The usual ops that use no value from outside. The bindings cannot tell that of an op."""
CAST = "builtin.unrealized_conversion_cast"
"""Unlike a `memref.cast`, nothing folds it away before the lowering, where it vanishes."""


def walk(operation: Any) -> list[Any]:
    """The op and all that it holds, each before its own nested ops."""
    ir, found = ir_of(operation), list[Any]()
    append, advance = found.append, ir.WalkResult.ADVANCE

    def visit(op: Any) -> Any:
        append(op)
        return advance

    operation.walk(visit, ir.WalkOrder.PRE_ORDER)
    return found


def marked(operation: Any, attribute: str) -> list[Any]:
    """Those of the op and all that it holds which have the attribute."""
    return [op for op in walk(operation) if attribute in op.attributes]


def children(operation: Any) -> Iterator[Any]:
    for region in operation.regions:
        for block in region.blocks:
            for op in block.operations:
                yield op.operation


def values_defined_by(op: Any) -> list[Any]:
    """Its results, and the arguments of its blocks."""
    return [*op.results, *(x for region in op.regions for block in region for x in block.arguments)]


def name_of(symbol: Any) -> str:
    return str(symbol.attributes["sym_name"].value_bytes, "utf-8", "surrogateescape")


def table_around(operation: Any) -> Any:
    """The nearest symbol table that is or holds the op, or else the op."""
    op = operation
    while op is not None and op.name not in TABLE_OPS:
        op = op.parent
    return operation if op is None else op


def create_before(
    before: Any, name: str, types: list[Any], operands: list[Any], attributes: Any = None
) -> Any:
    """A new op without regions. Needs a context and a location."""
    ir = ir_of(before)
    place = ir.InsertionPoint(before)
    return ir.Operation.create(name, types, operands, attributes, ip=place).operation


def value_names(operation: Any) -> Callable[[Value], str]:
    """Gives the names under which values that were lifted from the op are printed."""
    state = cache(lambda: ir_of(operation).AsmState(operation))
    return lambda value: str(value.handle.get_name(state()))


def is_written(module: Any) -> bool:
    """False for the module that the parser puts around loose ops, which it places at line 0."""
    return all(place.line for place in source_locations(module.location))


def copy_module(module: Any) -> Any:
    """A copy in the same context, to bufferize without changing the original."""
    ir = ir_of(module)
    original = module.operation
    copy = ir.Module.create(original.location)
    for index in range(len(original.attributes)):
        named = original.attributes[index]
        copy.operation.attributes[named.name] = named.attr
    for op in original.regions[0].blocks[0]:
        op.operation.clone(ir.InsertionPoint(copy.body))
    return copy


def exchange_contents(first: Any, second: Any) -> None:
    """Swap the attributes and the regions of two ops of one kind. A module keeps its block."""
    sides = [(first, second), (second, first)]
    for op, attributes in [(target, _attributes(source)) for source, target in sides]:
        for name in _attributes(op).keys() - attributes.keys():
            del op.attributes[name]
        for name, value in attributes.items():
            op.attributes[name] = value
    if first.name in TABLE_OPS:
        for op, target in [(op, target) for source, target in sides for op in children(source)]:
            target.regions[0].blocks[0].append(op)
        return
    regions = [pair for source, target in sides for pair in zip(source.regions, target.regions)]
    for block, target in [(block, target) for source, target in regions for block in source]:
        block.append_to(target)


def _attributes(op: Any) -> dict[str, Any]:
    return dict(op.attributes.items())
