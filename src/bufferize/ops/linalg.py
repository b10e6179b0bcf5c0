"""`linalg`: one model for all structured ops, and `softmax`."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from functools import lru_cache
from typing import TYPE_CHECKING

from bufferize.ir.affine import COMPUTED, ZERO, AffineMap
from bufferize.ir.attributes import Spelled
from bufferize.ir.builder import Builder
from bufferize.ir.graph import Block, Op, Value
from bufferize.ir.types import MemRef, Scalar, Shape, Tensor, Type, is_static
from bufferize.ops import linalg_loops
from bufferize.ops.builders import Body, TensorBuilder
from bufferize.ops.kinds import DestinationStyle, Reader
from bufferize.ops.model import OpModel, takes_memrefs
from bufferize.ops.strided_view import REPEATED
from bufferize.ops.use import Use

if TYPE_CHECKING:
    from bufferize.ops.sizing import Sizing

_ELEMENTWISE = frozenset(
    f"linalg.{name}"
    for name in (
        *("abs", "add", "ceil", "copy", "div", "div_unsigned", "elementwise", "erf", "exp"),
        *("fill", "fill_rng_2d", "floor", "log", "map", "max", "min", "mul", "negf", "powf"),
        *("reciprocal", "round", "rsqrt", "select", "sqrt", "square", "sub", "tanh"),
    )
)
_USUAL_ATTRS = frozenset(
    {"indexing_maps", "iterator_types", "operandSegmentSizes", "linalg.memoized_indexing_maps"}
)
_MAPPED = frozenset({"linalg.generic", "linalg.elementwise"})
_BATCHED = (AffineMap(4, (0, 1, 3)), AffineMap(4, (0, 3, 2)), AffineMap(4, (0, 1, 2)))


def indexing_maps(op: Op) -> Sequence[AffineMap] | None:
    """The maps of the ops that may write each element once. None for contractions and the like."""
    name = op.name
    maps: Sequence[AffineMap] | None = op.attr("indexing_maps") if name in _MAPPED else None
    if maps is not None:
        return maps
    if name not in _ELEMENTWISE and name not in ("linalg.transpose", "linalg.broadcast"):
        return None
    rank = len(op.operands[-1].shape)
    if name == "linalg.transpose":
        return _transposing(op.ints("permutation"))
    if name == "linalg.broadcast":
        return _broadcasting(rank, op.ints("dimensions"))
    identity, scalar = AffineMap.identity(rank), AffineMap.nothing(rank)
    return [scalar if type(value.type) is Scalar else identity for value in op.operands]


@lru_cache(maxsize=256)
def _transposing(order: tuple[int, ...]) -> Sequence[AffineMap]:
    rank = len(order)
    return AffineMap(rank, tuple(map(order.index, range(rank)))), AffineMap.identity(rank)


@lru_cache(maxsize=256)
def _broadcasting(rank: int, added: tuple[int, ...]) -> Sequence[AffineMap]:
    kept = tuple(dim for dim in range(rank) if dim not in added)
    return AffineMap(rank, kept), AffineMap.identity(rank)


def forwarded_input(op: Op) -> int | None:
    """The input that a linalg op with one output only rearranges, repeats or copies."""
    if op.sealed is not None:
        position = op.sealed.forwards
    elif op.regions and op.body.first is op.body.last and len(op.body.terminator.operands) == 1:
        yielded = op.body.terminator.operands[0]
        position = yielded.position if yielded.owner is op.body else None
    else:
        return None
    return None if position == len(op.operands) - 1 else position


def index_ops(body: Block) -> dict[Op, int]:
    """Those that ask for the position in a loop of the op, each with that loop."""
    return {op: op.attr("dim").value for op in body.ops if op.name == "linalg.index"}


def trip_counts(op: Op, maps: Sequence[AffineMap]) -> list[int | None]:
    """Of each loop of the op, where an operand tells it."""
    known = {
        dim: size
        for value, map_ in zip(op.operands, maps)
        if map_.results
        for dim, size in zip(map_.results, value.shape)
        if size is not None
    }
    return [known.get(dim) for dim in range(maps[0].dims)]


def _is_aligned(value: Value, read: Sequence[int], output: Value, written: Sequence[int]) -> bool:
    """Whether each iteration accesses an operand at the position that it writes in the output."""
    return value.tensor.shape == output.tensor.shape and all(
        mine == theirs or (mine == ZERO and size == 1)
        for mine, theirs, size in zip(read, written, output.shape)
    )


def _covers(op: Op, output: Value, map_: AffineMap) -> bool:
    """Whether an output with this map has every element written."""
    dims = [dim for dim, size in zip(map_.results, output.shape) if dim != ZERO or size != 1]
    if len(set(dims)) != len(dims) or min(dims, default=0) < 0:
        return False
    shapes = [value.shape for value in op.operands if isinstance(value.type, Tensor)]
    # The other loops must run at least once.
    return len(dims) == map_.dims or all(is_static(shape) and 0 not in shape for shape in shapes)


@lru_cache(maxsize=256)
def _source_axes(
    reading: AffineMap, writing: AffineMap, source: Shape, result: Shape
) -> Sequence[int] | None:
    """For each axis of the result of an op that only moves elements, that of its source."""
    read = reading.results
    if not writing.is_permutation or COMPUTED in read:
        return None
    if len(set(read) - {ZERO}) + read.count(ZERO) < len(read):
        return None
    axes = tuple([read.index(dim) if dim in read else REPEATED for dim in writing.results])
    is_known = all(axis == REPEATED or size == source[axis] for axis, size in zip(axes, result))
    return axes if is_known else None


class Structured(DestinationStyle):
    """Its body has an argument per operand, and says which of them are read."""

    def describe(self, op: Op) -> Sequence[Use]:
        operands, results = op.operands, op.results
        first_out = len(operands) - len(results)
        used = op.sealed.used if op.sealed else [bool(arg.uses) for arg in op.body.args]
        if len(used) < len(operands):  # Before LLVM 22, linalg.map has none for its output.
            used = [*used, False]
        maps = indexing_maps(op) if results else None
        written = maps[-1].results if maps is not None and maps[-1].is_permutation else None
        uses = []
        for index, value in enumerate(operands):
            if type(value.type) is not Tensor:
                continue
            use = Use(op, index, used[index])
            if maps is not None and written is not None:
                read = maps[index].results
                use.elementwise = read == written or (
                    ZERO in read and _is_aligned(value, read, operands[-1], written)
                )
            if index >= first_out:
                use.writes, use.targets = True, (results[index - first_out],)
                if not use.reads and not use.elementwise:
                    use.reads = maps is None or not _covers(op, value, maps[index])
            uses.append(use)
        return uses

    def is_pure(self, op: Op) -> bool:
        return not takes_memrefs(op) and (op.sealed is None or op.sealed.pure)

    def has_effects(self, op: Op) -> bool:
        return not self.is_pure(op)

    def is_fill(self, op: Op) -> bool:
        return False

    def is_cheap(self, op: Op) -> bool:
        """If it only repeats a scalar, or a tensor of lower rank."""
        if len(op.operands) != 2 or forwarded_input(op) != 0:
            return False
        source = op.operands[0].type
        if isinstance(source, Tensor) and len(source.shape or ()) >= len(op.result.shape):
            return False
        return not self.describe(op)[-1].reads

    def recompute(self, op: Op, builder: TensorBuilder) -> Value:
        (source, out), maps = op.operands, indexing_maps(op)
        if maps and maps[1].is_permutation and forwarded_input(op) == 0:
            return builder.rearrange(source, builder.empty_like(out), maps)
        return super().recompute(op, builder)

    def rearranges(self, op: Op) -> Sequence[int] | None:
        if len(op.operands) != 2 or forwarded_input(op) != 0 or self.is_copy(op):
            return None
        if type(op.operands[0].type) is not Tensor or not op.results:
            return None
        maps = indexing_maps(op)
        if maps is None:
            return None
        return _source_axes(maps[0], maps[1], op.operands[0].shape, op.results[0].shape)

    def infer_on_entry(self, op: Op, block: Block, sizing: Sizing) -> None:
        """A loop runs along each dimension of the last operand that it alone indexes."""
        maps, zero, one = indexing_maps(op), sizing.number(0), sizing.number(1)
        if maps and maps[-1].results:
            trips = dict(zip(maps[-1].results, sizing.shape(op.operands[-1])))
            for index, dim in index_ops(block).items():
                if dim in trips:
                    sizing.set_counter(index.result, zero, trips[dim], one)

    def access_maps(self, op: Op) -> Sequence[AffineMap] | None:
        """Where each operand is accessed in its loops. None if the op does not tell."""
        maps: Sequence[AffineMap] | None = op.attr("indexing_maps")
        return maps or indexing_maps(op)

    def indexing_maps(self, op: Op) -> Sequence[AffineMap] | None:
        """None for a named op that asks for its position, since its body is not ours to change."""
        if not isinstance(self, Generic) and linalg_loops.is_indexed(op):
            return None
        return self.access_maps(op) or linalg_loops.named_maps(op)

    def changes(self, op: Op) -> Sequence[Hashable]:
        count = len(op.operands)
        inputs, *_ = op.ints("operandSegmentSizes") or (count // 2,)
        outputs = op.operands[count - 1 if op.name == "linalg.map" else inputs :]
        return [value for value in outputs if type(value.type) is MemRef]


class Generic(Structured):
    """Its body and its maps are free, so another op's body can be fused into it."""

    @staticmethod
    def is_unmarked(op: Op) -> bool:
        """Whether no `library_call` or other attribute tells later passes to look for it."""
        return not op.inherits or _USUAL_ATTRS.issuperset(op.source.attribute_names(op.origin))


class StructuredFill(Structured):
    def is_fill(self, op: Op) -> bool:
        return True

    def is_cheap(self, op: Op) -> bool:
        return True

    def may_trap(self, op: Op) -> bool:
        return False

    def recompute(self, op: Op, builder: TensorBuilder) -> Value:
        scalar, out = op.operands
        if scalar.type == out.tensor.element:
            return builder.fill(scalar, builder.empty_like(out))
        return super().recompute(op, builder)


class StructuredCopy(Structured):
    def is_copy(self, op: Op) -> bool:
        return True


class BatchMatmul(Structured):
    def is_plain(self, op: Op) -> bool:
        """Whether it neither transposes nor repeats an operand."""
        return op.attr("indexing_maps") in (None, _BATCHED)


def _apply(*names: str) -> Body:
    """A body that combines its first two arguments, then applies any further, unary ops."""

    def body(inside: Builder, elements: list[Value]) -> Value:
        operands = elements[:2]
        for name in names:
            operands = [inside.value(name, operands, elements[0].type)]
        return operands[0]

    return body


_LOWEST: dict[Type, str] = {
    Scalar("f16"): "0xFBFF",
    Scalar("bf16"): "0xFF7F",
    Scalar("f32"): "0xFF7FFFFF",
    Scalar("f64"): "0xFFEFFFFFFFFFFFFF",
}
"""The bits of the lowest finite number of each type, from which a maximum starts."""


class Softmax(DestinationStyle):
    def expand(self, op: Op) -> None:
        """No stock pass lowers it. These are the steps, and the roundings, that define it."""
        source, out = op.operands
        element, axis = source.tensor.element, op.attr("dimension").value
        if element not in _LOWEST:
            return
        builder = TensorBuilder.ahead_of(op)
        kept = [dim for dim in range(len(source.shape)) if dim != axis]
        full = AffineMap.identity(len(source.shape))
        rows = AffineMap(full.dims, tuple(kept))
        row_type = Tensor(tuple(source.shape[dim] for dim in kept), element)
        row_sizes = [builder.dim(source, dim) for dim in kept]

        def reduce(values: Value, start: str, name: str) -> Value:
            attrs = {"value": Spelled(f"{start} : {element}")}
            scalar = builder.value("arith.constant", (), element, attrs)
            init = builder.fill(scalar, builder.empty_of(row_type, row_sizes))
            return builder.generic([values], init, [full, rows], _apply(name))

        largest = reduce(source, _LOWEST[element], "arith.maxnumf")
        maps = [full, rows, full]
        powers = builder.generic([source, largest], out, maps, _apply("arith.subf", "math.exp"))
        total = reduce(powers, "0.0", "arith.addf")
        op.result.replace_with(builder.generic([powers, total], out, maps, _apply("arith.divf")))
        op.erase()


STRUCTURED = Structured(pure=True)
MODELS: dict[str, OpModel] = {
    "linalg.generic": Generic(pure=True),
    "linalg.fill": StructuredFill(pure=True),
    "linalg.copy": StructuredCopy(pure=True),
    "linalg.batch_matmul": BatchMatmul(pure=True),
    "linalg.softmax": Softmax(overwrites=True, pure=True),
    "linalg.yield": Reader(pure=True),
}
