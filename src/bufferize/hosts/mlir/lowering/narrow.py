"""Makes each access to a number of fewer than 8 bits an access to the byte that holds it.

Allocations, globals and copies give such an element a byte of its own. But every build of MLIR
reads a vector of them as packed bits, and the default bindings do so for a single `i4` too, and
abort on the other widths.
"""

from typing import Any

from bufferize.hosts.mlir import tree
from bufferize.hosts.mlir.bindings import ir_of

_PADDING = "padding"
# The positions of the buffer, and of the operand that holds elements. A result holds them too.
_ACCESSES: dict[str, tuple[int, int | str | None]] = {
    **dict.fromkeys(("memref.load", "vector.load", "memref.prefetch"), (0, None)),
    **dict.fromkeys(("memref.store", "vector.store", "vector.transfer_write"), (1, 0)),
    **dict.fromkeys(("vector.maskedload", "vector.gather", "vector.expandload"), (0, -1)),
    **dict.fromkeys(("vector.maskedstore", "vector.scatter", "vector.compressstore"), (0, -1)),
    "vector.transfer_read": (0, _PADDING),
}
# The kinds of `memref.atomic_rmw` on integers, as they are printed.
_ATOMIC = {
    "addi": "llvm.add",
    "muli": "llvm.mul",
    "andi": "llvm.and",
    "ori": "llvm.or",
    "xori": "llvm.xor",
    "maxs": "llvm.intr.smax",
    "maxu": "llvm.intr.umax",
    "mins": "llvm.intr.smin",
    "minu": "llvm.intr.umin",
}


def widen_accesses(root: Any) -> None:
    for op in reversed(tree.walk(root)):
        name = op.name
        if name in _ACCESSES and _is_narrow(op.operands[_ACCESSES[name][0]].type):
            widen = _widen_access
        elif name == "memref.atomic_rmw" and _is_narrow(op.operands[1].type):
            widen = _widen_atomic
        elif name == "memref.generic_atomic_rmw" and _is_narrow(op.operands[0].type):
            widen = _widen_generic_atomic
        else:
            continue
        for dialect in ("llvm", "arith"):
            root.context.get_dialect_descriptor(dialect)
        with op.context, op.location:
            widen(op)


def _is_narrow(buffer: Any) -> bool:
    ir = ir_of(buffer)
    if not isinstance(buffer, ir.MemRefType):
        return False
    element = buffer.element_type
    return isinstance(element, ir.IntegerType | ir.FloatType) and element.width < 8


def _widen_access(op: Any) -> None:
    buffer, data = _ACCESSES[op.name]
    outer = op.parent if op.parent.name == "vector.mask" else op  # A mask holds a single op.
    if outer is not op and len(outer.operands) > 1:
        outer.operands[1] = _extend(outer.operands[1], outer)
    if data is not None:
        position = data if isinstance(data, int) else 1 + op.operands[0].type.rank
        position %= len(op.operands)
        op.operands[position] = _extend(op.operands[position], outer)
    op.operands[buffer] = _as_bytes(op.operands[buffer], outer)
    if len(op.results):
        _widen_result(outer)
        op.result.set_type(outer.result.type)


def _widen_atomic(op: Any) -> None:
    """LLVM has no atomic op on part of a byte, so it becomes a loop that swaps the byte."""
    ir, (value, *place) = ir_of(op), op.operands
    kind = str(op.get_asm(use_local_scope=True, assume_verified=True))
    kind = kind.partition("memref.atomic_rmw")[2].split()[0]
    loop = ir.Operation.create(
        "memref.generic_atomic_rmw", [value.type], place, regions=1, ip=ir.InsertionPoint(op)
    ).operation
    body = ir.Block.create_at_start(loop.regions[0], [value.type])
    end = ir.Operation.create("memref.atomic_yield", [], [value], ip=ir.InsertionPoint(body))
    if kind != "assign":
        operands = [body.arguments[0], value]
        end.operands[0] = tree.create_before(end, _ATOMIC[kind], [value.type], operands).result
    op.result.replace_all_uses_with(loop.result)
    op.erase()
    _widen_generic_atomic(loop)


def _widen_generic_atomic(op: Any) -> None:
    ops = list(tree.children(op))
    ops[-1].operands[0] = _extend(ops[-1].operands[0], ops[-1])
    _widen_value(op.regions[0].blocks[0].arguments[0], next(tree.children(op)))
    op.operands[0] = _as_bytes(op.operands[0], op)
    _widen_result(op)


def _widen_result(op: Any) -> None:
    for truncation in reversed(_widen_value(op.result, op)):
        truncation.move_after(op)


def _widen_value(value: Any, before: Any) -> list[Any]:
    """Retype it to bytes. Its users get what the returned ops make of those."""
    narrow, uses = value.type, [(use.owner, use.operand_number) for use in value.uses]
    value.set_type(_with_width(narrow, 8))
    name = "llvm.trunc" if _suits_llvm(narrow) else "arith.trunci"
    made = [tree.create_before(before, name, [_with_width(narrow)], [value])]
    if narrow != made[0].result.type:
        made.append(tree.create_before(before, tree.CAST, [narrow], [made[0].result]))
    for user, position in uses:
        user.operands[position] = made[-1].result
    return made


def _extend(value: Any, before: Any) -> Any:
    if value.type != (signless := _with_width(value.type)):
        value = tree.create_before(before, tree.CAST, [signless], [value]).result
    name = "llvm.zext" if _suits_llvm(signless) else "arith.extui"
    return tree.create_before(before, name, [_with_width(signless, 8)], [value]).result


def _suits_llvm(type_: Any) -> bool:
    """We make ops of LLVM where we can, since a user's pipeline may have lowered `arith` before."""
    return not isinstance(type_, ir_of(type_).VectorType) or type_.rank == 1


def _as_bytes(buffer: Any, before: Any) -> Any:
    ir, old = ir_of(before), buffer.type
    new = ir.MemRefType.get(old.shape, ir.IntegerType.get_signless(8), old.layout, old.memory_space)
    return tree.create_before(before, tree.CAST, [new], [buffer]).result


def _with_width(type_: Any, width: int | None = None) -> Any:
    """The signless integer, or vector of them, of that width or else of its own."""
    ir = ir_of(type_)
    if isinstance(type_, ir.VectorType):
        element = _with_width(type_.element_type, width)
        return ir.VectorType.get(type_.shape, element, scalable=type_.scalable_dims)
    return ir.IntegerType.get_signless(width or type_.width)
