"""Moves ops into functions of their own.

LLVM's time grows faster than a function does, and a network is one function with thousands of loop
nests. Most of those are alike, so they can also share their code.
"""

from collections import Counter
from typing import Any

from bufferize.hosts.mlir import tree
from bufferize.hosts.mlir.bindings import ir_of
from bufferize.tuning import MAX_NESTS_PER_BLOCK

_LOOPS = ("scf.for", "scf.forall", "scf.parallel", "affine.for")
_UNNAMED = "bufferize.nest"


def share_nests(module: Any) -> list[str]:
    """In each block that has many. Returns the new functions. Needs a context and a location."""
    ir, shared = ir_of(module), dict[bytes, Any]()
    module.context.get_dialect_descriptor("func")
    nests = list(filter(_is_nest, tree.walk(module)))
    counts = Counter(nest.block for nest in nests)
    crowded = [nest for nest in nests if counts[nest.block] > MAX_NESTS_PER_BLOCK]
    for nest in reversed(crowded):  # Inner ones first, since the outer one may be erased.
        function, call = _outline_nest(nest)
        text = function.get_asm(binary=True, use_local_scope=True, assume_verified=True)
        if text in shared:
            function.erase()
        else:
            name = f"{_UNNAMED}.{len(shared)}"
            shared[text] = ir.FlatSymbolRefAttr.get(name)
            function.attributes["sym_name"] = ir.StringAttr.get(name)
        call.attributes["callee"] = shared[text]
    return [symbol.value for symbol in shared.values()]


def _is_nest(op: Any) -> bool:
    return op.name in _LOOPS or (op.name.startswith("linalg.") and len(op.regions) > 0)


def _outline_nest(nest: Any) -> tuple[Any, Any]:
    end = tree.create_before(nest, "func.return", [], list(nest.results))
    function, call = outline([nest], end, _UNNAMED)
    for old, new in zip(nest.results, call.results):
        old.replace_all_uses_except(new, end)
    return function, call


def outline(body: list[Any], end: Any, name: str) -> tuple[Any, Any]:
    """Move ops into a new function. `end` is a `func.return` beside them, and becomes its last.

    Returns the function, and the call that takes their place. Needs a context and a location.
    """
    ir, body = ir_of(end), [*body, end]
    inside = [inner for op in body for inner in tree.walk(op)]
    defined = {value for op in inside for value in tree.values_defined_by(op)}
    used = dict.fromkeys(x for op in inside for x in op.operands if x not in defined)
    constants = [x for x in used if getattr(x.owner, "name", None) == "arith.constant"]
    captured = [x for x in used if x not in constants]
    inputs, outputs = [x.type for x in captured], [x.type for x in end.operands]
    attributes = {
        "sym_name": ir.StringAttr.get(name),
        "sym_visibility": ir.StringAttr.get("private"),
        "function_type": ir.TypeAttr.get(ir.FunctionType.get(inputs, outputs)),
    }
    place = ir.InsertionPoint(tree.table_around(end).regions[0].blocks[0])
    function = ir.Operation.create("func.func", attributes=attributes, regions=1, ip=place)
    entry = ir.Block.create_at_start(function.regions[0], inputs)
    stand_ins = dict(zip(captured, entry.arguments))
    stand_ins |= {x: x.owner.operation.clone(ir.InsertionPoint(entry)).result for x in constants}
    for op in inside:
        for position, operand in enumerate(list(op.operands)):
            if operand in stand_ins:
                op.operands[position] = stand_ins[operand]
    callee = {"callee": ir.FlatSymbolRefAttr.get(name)}
    call = tree.create_before(end, "func.call", outputs, captured, callee)
    for op in body:
        entry.append(op)
    return function.operation, call
