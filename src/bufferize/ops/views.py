"""Builds casts and views of memrefs, none of which takes memory."""

from __future__ import annotations

from collections.abc import Sequence

from bufferize.ir import layouts
from bufferize.ir.builder import Extent
from bufferize.ir.graph import Op, Value
from bufferize.ir.slices import Slice, dynamics, statics
from bufferize.ir.types import INDEX, MemRef, Shape, Shaped, Strided, is_inferable
from bufferize.ops.buffer_shapes import Split
from bufferize.ops.builders import ShapedBuilder, expansion_attrs, reassociation


def too_large(type_: Shaped) -> str:
    return f"{type_} is too large to address: its bytes and strides must fit in 63 bits; split it"


class ViewBuilder(ShapedBuilder):
    __slots__ = ()

    def cast(self, buffer: Value, type_: MemRef) -> Value:
        """The caller has proof that the buffer fits the type."""
        return buffer if buffer.type == type_ else self.value("memref.cast", (buffer,), type_)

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

    def dense_view(self, base: Value, sizes: Sequence[Extent]) -> Value:
        """The first elements of a dense buffer, in this shape."""
        strides: list[Extent] = [1] * len(sizes)
        for axis in range(len(sizes) - 1, 0, -1):
            strides[axis - 1] = self.multiply(strides[axis], sizes[axis])
        return self.reinterpret(base, 0, sizes, strides, dense=True)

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

    def subview(self, buffer: Value, part: Slice, shape: Shape) -> Value:
        if part.strides.count(1) < len(part.strides):
            # The stock lowering tells dropped dimensions by their strides, and steps mislead it.
            unit = [1 if size == 1 else step for size, step in zip(part.sizes, part.strides)]
            part = part._replace(strides=tuple(unit))
            if len(shape) < len(unit) and 1 in shape and any(step != 1 for step in unit):
                buffer = ViewBuilder.subview(self, buffer, part, statics(part.sizes))
                part = Slice.dense([0] * len(unit), part.sizes)
        part = self._pass_verifier(part, buffer.shape)
        offsets, sizes, steps = part.statics()
        if len(shape) < len(sizes) and layouts.hides_dropped_dims(buffer.memref, sizes, shape):
            base, offset, strides = self.geometry(ViewBuilder.subview(self, buffer, part, sizes))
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
        if None not in shape or all(is_inferable([shape[x] for x in group]) for group in groups):
            type_ = layouts.expanded(buffer.memref, groups, shape)
            attrs = expansion_attrs(groups, sizes)
            return self.value("memref.expand_shape", (buffer, *dynamics(sizes)), type_, attrs)
        base, offset, outer = self.geometry(buffer)
        strides: list[Extent] = [1] * len(sizes)
        for group, stride in zip(groups, outer):
            for dim in reversed(group):
                strides[dim] = stride
                stride = self.multiply(stride, sizes[dim]) if dim != group[0] else stride
        view = self.reinterpret(base, offset, sizes, strides, buffer.memref.layout is None)
        assert view.op is not None
        view.op.note = Split(groups)
        return view

    def collapse(self, buffer: Value, groups: layouts.Groups, shape: Shape) -> Value:
        """The caller has proof that the groups are contiguous."""
        type_ = layouts.collapsed(buffer.memref, groups, shape)
        assert type_ is not None
        attrs = {"reassociation": reassociation(groups)}
        return self.value("memref.collapse_shape", (buffer,), type_, attrs)
