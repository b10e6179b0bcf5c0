"""Builds ops on memrefs: allocations, copies, casts and views."""

from __future__ import annotations

from collections.abc import Sequence

from bufferize.ir import layouts
from bufferize.ir.attributes import Attribute, integer, segments
from bufferize.ir.builder import Extent
from bufferize.ir.graph import Op, Value
from bufferize.ir.slices import Slice, dynamics, statics
from bufferize.ir.types import INDEX, MemRef, Shape, Shaped, Strided
from bufferize.ops.builders import ShapedBuilder, expansion_attrs, reassociation
from bufferize.ops.reasons import Reason

ALIGNMENT = 64


def too_large(type_: Shaped) -> str:
    return f"{type_} is too large to address: its bytes and strides must fit in 63 bits; split it"


def _is_inferable(sizes: Sequence[int | None]) -> bool:
    """The stock lowering finds a dynamic size of an expansion by dividing by the others."""
    return None not in sizes or (sizes.count(None) == 1 and 0 not in sizes)


class BufferBuilder(ShapedBuilder):
    __slots__ = ()

    def allocate(self, type_: MemRef, sizes: Sequence[Extent] = ()) -> Value:
        """A new buffer, given its dynamic sizes."""
        return self.aligned(type_, [self.index(size) for size in sizes], ALIGNMENT)

    def aligned(self, type_: MemRef, sizes: Sequence[Value], alignment: int) -> Value:
        attrs: dict[str, Attribute] = {"operandSegmentSizes": segments(len(sizes), 0)}
        if alignment:
            attrs["alignment"] = integer(alignment)
        return self.value("memref.alloc", sizes, type_, attrs)

    def allocate_like(self, buffer: Value, like: MemRef | None = None) -> Value:
        """A dense buffer of the same sizes, in the memory space of `like` or else the same one."""
        type_ = buffer.memref._replace(layout=None, space=(like or buffer.memref).space)
        if type_.shape is None:
            return self.allocate_unranked(buffer, type_)[0]
        return self.allocate(type_, dynamics(self.sizes(buffer)))

    def allocate_unranked(self, buffer: Value, type_: MemRef) -> tuple[Value, Value]:
        """A new unranked buffer with the sizes of `buffer`, and the same as one row."""
        rank = self.value("memref.rank", (buffer,), INDEX)
        shape = self.allocate(MemRef((None,), INDEX), [rank])
        one = self.integer(1)
        loop = self.op("scf.for", (self.integer(0), rank, one, one), (INDEX,))
        inside = self.region(loop, (INDEX, INDEX))
        axis, count = inside.block.args
        size = inside.value("memref.dim", (buffer, axis), INDEX)
        inside.op("memref.store", (size, shape, axis))
        inside.op("scf.yield", (inside.index(inside.multiply(count, size)),))
        flat = self.allocate(type_._replace(shape=(None,)), [loop.result])
        reshaped = self.value("memref.reshape", (flat, shape), type_._replace(shape=None))
        self.op("memref.dealloc", (shape,))
        return reshaped, flat

    def copy(self, source: Value, target: Value, reason: Reason) -> None:
        self.op("memref.copy", (source, target)).note = reason

    def duplicate(self, buffer: Value, reason: Reason, like: MemRef | None = None) -> Value:
        maker = buffer.op
        if buffer.memref.shape is None and maker is not None and maker.name == "memref.cast":
            buffer = maker.operands[0]
        twin = self.allocate_like(buffer, like)
        self.copy(buffer, twin, reason)
        return twin

    def cast(self, buffer: Value, type_: MemRef) -> Value:
        """The caller has proof that the buffer fits the type."""
        return buffer if buffer.type == type_ else self.value("memref.cast", (buffer,), type_)

    def convert(self, buffer: Value, type_: MemRef, reason: Reason) -> Value:
        """A buffer of the given type with the same contents: a cast if that is sound."""
        if buffer.type == type_:
            return buffer
        maker = buffer.op
        if maker is not None and maker.name == "memref.cast":
            inner = maker.operands[0]
            if inner.memref.shape is not None and layouts.fits(inner.memref, type_):
                return self.cast(inner, type_)
        if layouts.fits(buffer.memref, type_):
            return self.cast(buffer, type_)
        return self.copy_as(buffer, type_, reason)

    def copy_as(self, buffer: Value, type_: MemRef, reason: Reason) -> Value:
        """A new buffer of the given type with the same contents."""
        dense = buffer.memref._replace(layout=None, space=type_.space)
        if dense.shape is None or layouts.fits(dense, type_):
            return self.cast(self.duplicate(buffer, reason, type_), type_)
        twin = self._allocate_as(buffer, type_)
        self.copy(buffer, twin, reason)
        return self.cast(twin, type_)

    def _allocate_as(self, buffer: Value, type_: MemRef) -> Value:
        """A buffer with a layout that a dense one does not fit."""
        sizes, layout = self.sizes(buffer), type_.layout
        if not isinstance(layout, Strided):
            return self.allocate(type_._replace(shape=buffer.shape), dynamics(sizes))
        offset = layout.offset or 0
        strides: list[Extent] = []
        span: Extent = 1
        for size, fixed in reversed(list(zip(sizes, layout.strides))):
            strides.insert(0, span if fixed is None else fixed)
            span = self.add(span, self.multiply(size, strides[0]))
        total = self.add(span, offset)
        flat = MemRef(statics([total]), type_.element, None, type_.space)
        return self.reinterpret(self.allocate(flat, dynamics([total])), offset, sizes, strides)

    def reinterpret(
        self,
        base: Value,
        offset: Extent,
        sizes: Sequence[Extent],
        strides: Sequence[Extent],
        dense: bool = False,
    ) -> Value:
        part = Slice((offset,), tuple(sizes), tuple(strides))
        layout = None if dense else Strided(statics(strides), statics([offset])[0])
        type_ = base.memref._replace(shape=statics(sizes), layout=layout)
        return self.value("memref.reinterpret_cast", (base, *part.operands()), type_, part.attrs(1))

    def metadata(self, buffer: Value) -> Op:
        """Results: the whole allocation, the offset, the sizes and the strides."""
        base = buffer.memref._replace(shape=(), layout=None)
        indices = [INDEX] * (1 + 2 * len(buffer.shape))
        return self.op("memref.extract_strided_metadata", (buffer,), (base, *indices))

    def address(self, buffer: Value) -> Value:
        """Of the allocation, whatever the offset of the view."""
        return self.value("memref.extract_aligned_pointer_as_index", (buffer,), INDEX)

    def geometry(self, buffer: Value) -> tuple[Value, Extent, list[Extent]]:
        """A buffer to reinterpret, with the offset and the strides of `buffer` in it."""
        layout = layouts.strided(buffer.memref)
        known = [layout.offset, *layout.strides]
        if None not in known:
            return buffer, layout.offset or 0, [stride or 0 for stride in layout.strides]
        base, *numbers = self.metadata(buffer).results
        found = [numbers[0], *numbers[1 + len(buffer.shape) :]]
        offset, *strides = (value if n is None else n for n, value in zip(known, found))
        return base, offset, strides

    def viewable(self, buffer: Value) -> Value:
        """Views need strides, which a layout that is an affine map may not have."""
        if not layouts.has_strides(buffer.memref):
            return self.duplicate(buffer, Reason.layout("the layout is not strided"))
        return buffer

    def subview(self, buffer: Value, part: Slice, shape: Shape) -> Value:
        if any(step != 1 for step in part.strides):
            # The stock lowering tells dropped dimensions by their strides, and steps mislead it.
            unit = [1 if size == 1 else step for size, step in zip(part.sizes, part.strides)]
            part = part._replace(strides=tuple(unit))
            if len(shape) < len(unit) and 1 in shape and any(step != 1 for step in unit):
                buffer = BufferBuilder.subview(self, buffer, part, statics(part.sizes))
                part = Slice.dense([0] * len(unit), part.sizes)
        part = self._pass_verifier(part, buffer.shape)
        offsets, sizes, steps = part.statics()
        if len(shape) < len(sizes) and layouts.hides_dropped_dims(buffer.memref, sizes, shape):
            base, offset, strides = self.geometry(BufferBuilder.subview(self, buffer, part, sizes))
            kept = layouts.kept_dims(sizes, shape)
            extents = [part.sizes[dim] for dim in kept]
            return self.reinterpret(base, offset, extents, [strides[dim] for dim in kept])
        type_ = layouts.sliced(buffer.memref, offsets, sizes, steps, shape)
        if not layouts.is_addressable(type_):
            raise self.anchor.error(too_large(type_))
        return self.value("memref.subview", (buffer, *part.operands()), type_, part.attrs(1))

    def _pass_verifier(self, part: Slice, shape: Shape) -> Slice:
        """MLIR refuses a static offset at the end of a dimension, even that of an empty slice.

        Such an offset becomes an operand.
        """
        for axis, (offset, size, step, whole) in enumerate(zip(*part, shape)):
            if isinstance(offset, int) and whole is not None:
                span = (size - 1) * step if isinstance(size, int) and isinstance(step, int) else 0
                if offset + max(span, 0) >= whole:
                    offsets = (*part.offsets[:axis], self.index(offset), *part.offsets[axis + 1 :])
                    part = part._replace(offsets=offsets)
        return part

    def expand(self, buffer: Value, groups: layouts.Groups, sizes: Sequence[Extent]) -> Value:
        shape = statics(sizes)
        if not groups and None in shape:  # One element, and MLIR wants the type to say so.
            ones = self.expand(buffer, groups, [1] * len(shape))
            return self.cast(ones, ones.memref._replace(shape=shape))
        if all(_is_inferable([shape[dim] for dim in group]) for group in groups):
            type_ = layouts.expanded(buffer.memref, groups, shape)
            attrs = expansion_attrs(groups, sizes)
            return self.value("memref.expand_shape", (buffer, *dynamics(sizes)), type_, attrs)
        base, offset, outer = self.geometry(buffer)
        strides: list[Extent] = [1] * len(sizes)
        for group, stride in zip(groups, outer):
            for dim in reversed(group):
                strides[dim] = stride
                stride = self.multiply(stride, sizes[dim]) if dim != group[0] else stride
        return self.reinterpret(base, offset, sizes, strides, buffer.memref.layout is None)

    def collapse(self, buffer: Value, groups: layouts.Groups, shape: Shape) -> Value:
        """The caller has proof that the groups are contiguous."""
        type_ = layouts.collapsed(buffer.memref, groups, shape)
        assert type_ is not None
        attrs = {"reassociation": reassociation(groups)}
        return self.value("memref.collapse_shape", (buffer,), type_, attrs)
