"""Asserts what ops demand of their operands, so that inputs which break it are known to be invalid.

MLIR's `generate-runtime-verification` covers loads, stores, slices, casts and linalg. These are the
rest.
"""

from collections.abc import Callable, Iterable
from functools import reduce
from typing import Any

from bufferize.hosts.mlir import lowering, tree
from bufferize.hosts.mlir.bindings import ir_of, load, package_of

_EQUAL, _AT_MOST, _BELOW = 0, 3, 6  # `eq`, `sle` and `ult` of `arith.cmpi`.


class _Before:
    """Builds arithmetic on indices before an op."""

    def __init__(self, op: Any) -> None:
        self.op, self.ir = op, ir_of(op)
        self._index = self.ir.IndexType.get()

    def index(self, name: str, *operands: Any, **attributes: Any) -> Any:
        return tree.create_before(self.op, name, [self._index], list(operands), attributes).result

    def constant(self, value: int) -> Any:
        return self.index("arith.constant", value=self.ir.IntegerAttr.get(self._index, value))

    def size(self, shaped: Any, axis: int) -> Any:
        dialect = "memref" if isinstance(shaped.type, self.ir.MemRefType) else "tensor"
        return self.index(f"{dialect}.dim", shaped, self.constant(axis))

    def product(self, factors: Iterable[Any]) -> Any:
        return reduce(lambda a, b: self.index("arith.muli", a, b), factors, self.constant(1))

    def compare(self, left: Any, predicate: int, right: Any) -> Any:
        integer = self.ir.IntegerType.get_signless
        attributes = {"predicate": self.ir.IntegerAttr.get(integer(64), predicate)}
        test = tree.create_before(self.op, "arith.cmpi", [integer(1)], [left, right], attributes)
        return test.result

    def require(self, left: Any, predicate: int, right: Any, otherwise: str) -> None:
        self.require_true(self.compare(left, predicate, right), otherwise)

    def require_true(self, condition: Any, otherwise: str) -> None:
        message = self.ir.StringAttr.get(f"{self.op.name} {otherwise}")
        tree.create_before(self.op, "cf.assert", [], [condition], {"msg": message})

    def require_sizes(self, sizes: Iterable[Any]) -> None:
        for size in sizes:
            self.require(self.constant(0), _AT_MOST, size, "has a negative size")


_Check = Callable[[Any, _Before], None]


def assert_on_tensors(module: Any) -> None:
    """For a program that is yet to be bufferized: its rewrite may leave no trace of these."""
    _insert(module, _ON_TENSORS)


def assert_on_buffers(module: Any) -> None:
    _insert(module, _ON_BUFFERS)
    lowering.run("generate-runtime-verification{verbose-level=0}", module)


def assert_sizes_fit(module: Any) -> None:
    """Only what keeps arguments of wrong shapes from doing harm, at no cost per element."""
    structured = {op.name for op in tree.walk(module) if op.name.startswith("linalg.")}
    _insert(module, _ON_SIZES | dict.fromkeys(structured, _loop_ranges))


def _insert(module: Any, checks: dict[str, _Check]) -> None:
    for dialect in ("arith", "cf"):
        module.context.get_dialect_descriptor(dialect)
    for op in tree.walk(module):
        if op.name in checks and op.parent.name != "vector.mask":
            with op.context, op.location:
                checks[op.name](op, _Before(op))


def _allocation(op: Any, before: _Before) -> None:
    before.require_sizes(list(op.operands)[: op.attributes["operandSegmentSizes"][0]])


def _expansion(op: Any, before: _Before) -> None:
    source, *given = op.operands
    if not given and source.type.has_static_shape:
        return
    before.require_sizes(given)
    dynamic, unknown = iter(given), before.ir.ShapedType.get_dynamic_size()
    shape = op.attributes["static_output_shape"]
    sizes = [next(dynamic) if size == unknown else before.constant(size) for size in shape]
    for axis, group in enumerate(op.attributes["reassociation"]):
        count = before.product(sizes[member.value] for member in group)
        before.require(count, _EQUAL, before.size(source, axis), "changes the number of elements")


def _reshape(op: Any, before: _Before) -> None:
    source, shape = op.operands
    if not (source.type.has_rank and op.result.type.has_rank):
        return
    sizes, read = [], "memref.load" if op.name == "memref.reshape" else "tensor.extract"
    for axis in range(op.result.type.rank):
        place = [shape, before.constant(axis)]
        size = tree.create_before(op, read, [shape.type.element_type], place).result
        is_index = isinstance(size.type, before.ir.IndexType)
        sizes.append(size if is_index else before.index("arith.index_cast", size))
    before.require_sizes(sizes)
    count = before.product(before.size(source, axis) for axis in range(source.type.rank))
    before.require(before.product(sizes), _EQUAL, count, "changes the number of elements")


def _concatenation(op: Any, before: _Before) -> None:
    first, *others = op.operands
    for axis in set(range(first.type.rank)) - {op.attributes["dim"].value}:
        for other in others:
            if first.type.is_dynamic_dim(axis) or other.type.is_dynamic_dim(axis):
                sizes = before.size(first, axis), before.size(other, axis)
                before.require(sizes[0], _EQUAL, sizes[1], "joins pieces that do not fit")


def _same_sizes(op: Any, before: _Before, axes: Iterable[tuple[Any, int]]) -> None:
    (first, first_axis), *others = axes
    for other, axis in others:
        if first.type.is_dynamic_dim(first_axis) or other.type.is_dynamic_dim(axis):
            sizes = before.size(first, first_axis), before.size(other, axis)
            before.require(sizes[0], _EQUAL, sizes[1], "has operands whose sizes do not match")


def _loop_ranges(op: Any, before: _Before) -> None:
    buffers = [x.type for x in op.operands if isinstance(x.type, before.ir.MemRefType)]
    if all(buffer.has_static_shape for buffer in buffers):
        return
    maps = load(package_of(op), "_mlir_libs._mlirDialectsLinalg").get_indexing_maps(op) or ()
    by_loop: dict[int, list[tuple[Any, int]]] = {}
    for operand, map_ in zip(op.operands, maps):
        for axis, index in enumerate(map_.value.results):
            if isinstance(index, before.ir.AffineDimExpr):
                by_loop.setdefault(index.position, []).append((operand, axis))
    for axes in by_loop.values():
        _same_sizes(op, before, axes)


def _copy(op: Any, before: _Before) -> None:
    if all(operand.type.has_rank for operand in op.operands):
        for axis in range(op.operands[0].type.rank):
            _same_sizes(op, before, [(operand, axis) for operand in op.operands])


def _cast(op: Any, before: _Before) -> None:
    source, target = op.operands[0], op.result.type
    for axis in range(target.rank if source.type.has_rank and target.has_rank else 0):
        if source.type.is_dynamic_dim(axis) and not target.is_dynamic_dim(axis):
            stated = before.constant(target.shape[axis])
            before.require(before.size(source, axis), _EQUAL, stated, "is given another size")


def _slice(op: Any, before: _Before) -> None:
    """Unless it is empty, its first and last elements lie inside its source."""
    source, *given = op.operands
    if not given and source.type.has_static_shape:
        return
    dynamic, unknown = iter(given), before.ir.ShapedType.get_dynamic_size()
    offsets, sizes, strides = (
        [next(dynamic) if x == unknown else before.constant(x) for x in op.attributes[name]]
        for name in ("static_offsets", "static_sizes", "static_strides")
    )
    is_empty = before.compare(before.product(sizes), _EQUAL, before.constant(0))
    for axis, (first, size, stride) in enumerate(zip(offsets, sizes, strides)):
        steps = before.index("arith.subi", size, before.constant(1))
        last = before.index("arith.addi", first, before.index("arith.muli", steps, stride))
        furthest = before.index("arith.maxui", first, last)
        tests = [is_empty, before.compare(furthest, _BELOW, before.size(source, axis))]
        either = tree.create_before(op, "arith.ori", [is_empty.type], tests).result
        before.require_true(either, "is out of bounds")


def _vector_access(op: Any, before: _Before) -> None:
    """The first lane is inside the buffer, and so is the last where the op says so."""
    is_read = bool(len(op.results))
    buffer, *rest = list(op.operands)[0 if is_read else 1 :]
    lanes, rank = (op.result if is_read else op.operands[0]).type.shape, buffer.type.rank
    if isinstance(buffer.type.element_type, before.ir.VectorType):
        return
    reach: dict[int, int | None] = dict(zip(range(rank - len(lanes), rank), lanes))
    if "permutation_map" in op.attributes:
        if len(rest) > rank + is_read:
            return  # It has a mask.
        axes = op.attributes["permutation_map"].value.results
        reach = {
            axis.position: count if inside.value else None
            for axis, count, inside in zip(axes, lanes, op.attributes["in_bounds"])
            if isinstance(axis, before.ir.AffineDimExpr)
        }
    for axis, index in enumerate(rest[:rank]):
        if (count := reach.get(axis, 1)) is not None:
            end = before.index("arith.addi", index, before.constant(count))
            before.require(before.constant(0), _AT_MOST, index, "is out of bounds")
            before.require(end, _AT_MOST, before.size(buffer, axis), "is out of bounds")


def _assumption(op: Any, before: _Before) -> None:
    before.require_true(op.operands[0], "does not hold")


_ON_TENSORS: dict[str, _Check] = {
    "tensor.concat": _concatenation,
    "tensor.expand_shape": _expansion,
    "tensor.reshape": _reshape,
}
_ON_SHAPES: dict[str, _Check] = {
    "memref.alloc": _allocation,
    "memref.alloca": _allocation,
    "memref.expand_shape": _expansion,
    "memref.reshape": _reshape,
}
_ON_SIZES: dict[str, _Check] = {
    **_ON_SHAPES,
    "memref.cast": _cast,
    "memref.copy": _copy,
    "memref.subview": _slice,
}
_ON_BUFFERS: dict[str, _Check] = {
    **_ON_SHAPES,
    "vector.load": _vector_access,
    "vector.store": _vector_access,
    "vector.transfer_read": _vector_access,
    "vector.transfer_write": _vector_access,
    "llvm.intr.assume": _assumption,
}
