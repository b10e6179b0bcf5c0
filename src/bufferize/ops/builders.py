"""Builders with one vocabulary for tensors and for buffers, so that a lowering is written once."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import lru_cache

from bufferize.ir.affine import AffineMap
from bufferize.ir.attributes import Integer, Ints, Spelled, integer, segments
from bufferize.ir.bodies import SealedBody
from bufferize.ir.builder import Builder, Extent
from bufferize.ir.graph import Block, Op, Value
from bufferize.ir.layouts import Groups
from bufferize.ir.slices import Slice, dynamics, static_list
from bufferize.ir.types import INDEX, Attribute, Shape, Tensor, Type, element_type

_PARALLEL_LOOP = Spelled("#linalg.iterator_type<parallel>")
_REDUCTION_LOOP = Spelled("#linalg.iterator_type<reduction>")
_ONE_IN_ONE_OUT = {"operandSegmentSizes": segments(1, 1)}
PAD_INTO = "bufferize.pad_into"
"""Our own op: `tensor.pad` with a destination. It never outlives the rewrite."""

Body = Callable[[Builder, list[Value]], Value | None]


def element_of(value: Value) -> Type:
    return element_type(value.type)


def read_element(builder: Builder, shaped: Value, indices: Sequence[Value]) -> Value:
    name = "tensor.extract" if isinstance(shaped.type, Tensor) else "memref.load"
    return builder.value(name, (shaped, *indices), element_of(shaped))


def with_sign(builder: Builder, scalar: Value, type_: Type) -> Value:
    """The same bits, with or without a sign. `arith` has no op for that, and LLVM needs none."""
    if scalar.type == type_:
        return scalar
    return builder.value("builtin.unrealized_conversion_cast", (scalar,), type_)


def loop_indices(builder: Builder, rank: int) -> list[Value]:
    """Inside a linalg body, the position in the iteration space."""
    return [builder.value("linalg.index", (), INDEX, {"dim": Integer(k)}) for k in range(rank)]


def reassociation(groups: Groups) -> Attribute:
    return _reassociation(tuple(map(tuple, groups)))


@lru_cache(maxsize=256)
def _reassociation(groups: tuple[tuple[int, ...], ...]) -> Attribute:
    return tuple([tuple(map(integer, group)) for group in groups])


def expansion_attrs(groups: Groups, sizes: Sequence[Extent]) -> dict[str, Attribute]:
    return {"reassociation": reassociation(groups), "static_output_shape": static_list(sizes)}


class ShapedBuilder(Builder):
    """Each step returns the value that holds its result: a new tensor, or the same buffer."""

    __slots__ = ()

    def empty(self, type_: Tensor, sizes: Sequence[Extent] = ()) -> Value:
        """A place for a tensor, given its dynamic sizes."""
        raise NotImplementedError

    def extract(self, source: Value, part: Slice, type_: Tensor) -> Value:
        raise NotImplementedError

    def insert(self, source: Value, into: Value, part: Slice) -> Value:
        raise NotImplementedError

    def pad(self, source: Value, border: Value, into: Value, part: Slice) -> Value:
        """Insert `source`, and set all else to `border`."""
        raise NotImplementedError

    def empty_of(self, type_: Tensor, sizes: Sequence[Extent]) -> Value:
        """As `empty`, given all sizes."""
        assert type_.shape is not None
        return self.empty(type_, [n for n, known in zip(sizes, type_.shape) if known is None])

    def dim(self, shaped: Value, axis: int) -> Extent:
        size = shaped.shape[axis]
        if size is not None:
            return size
        maker = shaped.op
        if maker is not None and maker.name == "tensor.empty":
            return maker.operands[shaped.shape[:axis].count(None)]
        name = "tensor.dim" if isinstance(shaped.type, Tensor) else "memref.dim"
        return self.value(name, (shaped, self.integer(axis)), INDEX)

    def sizes(self, shaped: Value) -> list[Extent]:
        shape = enumerate(shaped.shape)
        return [self.dim(shaped, axis) if size is None else size for axis, size in shape]

    def _linalg(
        self, name: str, ins: Sequence[Value], out: Value | None, attrs: dict[str, Attribute]
    ) -> Op:
        outs = () if out is None else (out,)
        results = (out.type,) if out is not None and type(out.type) is Tensor else ()
        if name != "linalg.transpose":
            attrs = {**attrs, "operandSegmentSizes": segments(len(ins), len(outs))}
        return self.op(name, (*ins, *outs), results, attrs)

    def _finish(self, op: Op, body: Body) -> Value:
        inside = self.region(op, map(element_of, op.operands))
        yielded = body(inside, inside.block.args)
        inside.op("linalg.yield", () if yielded is None else (yielded,))
        return op.results[0] if op.results else op.operands[-1]

    def _forward(self, op: Op) -> Value:
        """Finish an op that stores its one input as it is."""
        op.seal(SealedBody.forwarding())
        return op.results[0] if op.results else op.operands[-1]

    def fill(self, scalar: Value, out: Value) -> Value:
        results = (out.type,) if type(out.type) is Tensor else ()
        return self._forward(self.op("linalg.fill", (scalar, out), results, _ONE_IN_ONE_OUT))

    def rearrange(self, source: Value, out: Value, maps: Sequence[AffineMap]) -> Value:
        """A `linalg.generic` that only moves or repeats elements."""
        return self._forward(self._generic([source], out, maps))

    def transpose(self, source: Value, out: Value, permutation: Sequence[int]) -> Value:
        if not permutation:  # MLIR aborts on a linalg.transpose of rank 0.
            return self.rearrange(source, out, [AffineMap.identity(0)] * 2)
        op = self._linalg("linalg.transpose", [source], out, {"permutation": Ints((*permutation,))})
        return self._forward(op)

    def _generic(self, ins: Sequence[Value], out: Value | None, maps: Sequence[AffineMap]) -> Op:
        """Dimensions that the output's map leaves out are reductions."""
        kept = maps[-1].results
        kinds = tuple(
            _PARALLEL_LOOP if dim in kept else _REDUCTION_LOOP for dim in range(maps[-1].dims)
        )
        attrs: dict[str, Attribute] = {"indexing_maps": tuple(maps), "iterator_types": kinds}
        return self._linalg("linalg.generic", ins, out, attrs)

    def generic(
        self, ins: Sequence[Value], out: Value | None, maps: Sequence[AffineMap], body: Body
    ) -> Value:
        return self._finish(self._generic(ins, out, maps), body)

    def generate(self, body: Block, out: Value) -> Value:
        """Take over a block that maps indices to an element, and compute `out` with it."""
        rank = len(out.shape)
        op = self._generic([], out, [AffineMap.identity(rank)])
        inside = self.region(op, [element_of(out)])
        for arg, index in zip(body.args, loop_indices(inside, rank)):
            arg.replace_with(index)
        for inner in body.ops:
            inside.block.insert(inner, None)
        inside.block.terminator.become("linalg.yield")
        return op.results[0] if op.results else out


class TensorBuilder(ShapedBuilder):
    __slots__ = ()

    def empty(self, type_: Tensor, sizes: Sequence[Extent] = ()) -> Value:
        return self.op("tensor.empty", map(self.index, sizes), (type_,)).results[0]

    def dim(self, shaped: Value, axis: int) -> Extent:
        """Ask a linalg op's destination instead of its result, which comes later."""
        maker = shaped.op
        if maker is not None and maker.sealed is not None and len(maker.results) == 1:
            shaped = maker.operands[-1]
        return super().dim(shaped, axis)

    def empty_like(self, tensor: Value) -> Value:
        if None not in tensor.shape:
            return self.empty(tensor.tensor)
        return self.empty_of(tensor.tensor, self.sizes(tensor))

    def insert(self, source: Value, into: Value, part: Slice) -> Value:
        operands = (source, into, *part.operands())
        return self.value("tensor.insert_slice", operands, into.type, part.attrs(2))

    def pad(self, source: Value, border: Value, into: Value, part: Slice) -> Value:
        operands = (source, into, border, *part.operands())
        return self.value(PAD_INTO, operands, into.type, part.attrs(3))

    def extract(self, source: Value, part: Slice, type_: Tensor) -> Value:
        operands = (source, *part.operands())
        return self.value("tensor.extract_slice", operands, type_, part.attrs(1))

    def expand(self, source: Value, groups: Groups, shape: Shape, sizes: list[Extent]) -> Value:
        type_, attrs = source.tensor._replace(shape=shape), expansion_attrs(groups, sizes)
        return self.value("tensor.expand_shape", (source, *dynamics(sizes)), type_, attrs)

    def collapse(self, source: Value, groups: Groups, shape: Shape) -> Value:
        type_, attrs = source.tensor._replace(shape=shape), {"reassociation": reassociation(groups)}
        return self.value("tensor.collapse_shape", (source,), type_, attrs)
