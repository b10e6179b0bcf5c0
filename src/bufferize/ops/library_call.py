"""A ready-made rewrite, for ops that a run-time library implements."""

from __future__ import annotations

from bufferize.ir import layouts
from bufferize.ir.attributes import UNIT, Symbol
from bufferize.ir.graph import Op, Value
from bufferize.ir.types import Attribute, FunctionType, MemRef
from bufferize.ops.kinds import Rewrite
from bufferize.ops.rewriter import Rewriter


def library_call(function: str) -> Rewrite:
    """Replace the op on memrefs by a call with the same operands, and declare the function.

    Sizes and strides are passed at run time, so one function serves every buffer of a rank.
    """

    def rewrite(op: Op, rewriter: Rewriter) -> None:
        arguments = [_generalised(operand, rewriter) for operand in op.operands]
        results = tuple(result.type for result in op.results)
        _declare(function, FunctionType(tuple(x.type for x in arguments), results), op, rewriter)
        call = rewriter.op("func.call", arguments, results, {"callee": Symbol(function)})
        for old, new in zip(op.results, call.results):
            old.replace_with(new)
        rewriter.replace(op)

    return rewrite


def _generalised(value: Value, rewriter: Rewriter) -> Value:
    type_ = value.type
    if not isinstance(type_, MemRef) or type_.shape is None:
        return value
    any_size = type_._replace(shape=(None,) * len(type_.shape))
    return rewriter.cast(value, layouts.with_any_layout(any_size))


def _declare(function: str, signature: FunctionType, op: Op, rewriter: Rewriter) -> None:
    table = rewriter.state.symbols.around(op)
    if table is None:
        raise op.error(f"@{function} needs a module for its declaration; put this op in one")
    known = table.lookup(function)
    if known is None:
        attrs: dict[str, Attribute] = {
            "sym_name": function,
            "sym_visibility": "private",
            "function_type": signature,
            "llvm.emit_c_interface": UNIT,
        }
        declaration = Op("func.func", [], op.source, op.origin, attrs)
        declaration.add_region([])
        table.insert(declaration)
    elif known.attr("function_type") != signature:
        raise op.error(
            f"'{op.name}' needs @{function} as {signature}, but that is"
            f" {known.attr('function_type') or 'no function'}; give each signature its own name"
        )
