"""Builds allocations and copies. Every one that we make is made here, through the user's hooks."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from functools import cache
from typing import NoReturn, Protocol

from bufferize.ir import layouts
from bufferize.ir.attributes import integer, segments
from bufferize.ir.builder import Extent
from bufferize.ir.errors import Message
from bufferize.ir.graph import Block, Op, Value
from bufferize.ir.slices import Slice, dynamics, statics
from bufferize.ir.symbols import SymbolTables
from bufferize.ir.types import INDEX, Attribute, MemRef, Strided, Tensor, Type
from bufferize.ops.reasons import Cause, Reason
from bufferize.ops.views import ViewBuilder

ALIGNMENT = 64
"""In bytes, unless a hook says otherwise: a cache line, as in MLIR's own bufferization."""


@cache
def _alloc_attrs(sizes: int, alignment: int) -> Mapping[str, Attribute]:
    attrs = {"operandSegmentSizes": segments(sizes, 0)}
    return {**attrs, "alignment": integer(alignment)} if alignment else attrs


class Allocator(Protocol):
    """What builders, and the hooks that are given one, see of the `State` of a run."""

    symbols: SymbolTables
    warnings: list[Message]
    extras: dict[Hashable, object]
    alignment: int

    def ahead_of(self, op: Op) -> BufferBuilder: ...

    def behind(self, op: Op) -> BufferBuilder: ...

    def allocate(self, at: BufferBuilder, type_: MemRef, sizes: Sequence[Value]) -> Value: ...

    def copy(self, at: BufferBuilder, source: Value, target: Value) -> Op: ...

    def free(self, at: BufferBuilder, buffer: Value) -> None:
        """Free a buffer such as `allocate` makes."""

    def dynamic_sizes(self, buffer: Value) -> Sequence[Value] | None:
        """Those that its allocation was given, if it is one."""

    def uncast(self, buffer: Value) -> Value:
        """What the buffer is a cast of, or else itself."""


class BufferBuilder(ViewBuilder):
    """It belongs to a run, whose state makes one for any place: `state.ahead_of(op)`."""

    __slots__ = ("alignment", "state")
    leaves_frees_to_deallocation = False

    def __init__(self, block: Block, before: Op | None, anchor: Op, state: Allocator) -> None:
        super().__init__(block, before, anchor)
        self.state = state
        self.alignment = state.alignment
        """What the buffers that it makes must have, in bytes. 0 if any will do."""

    @classmethod
    def ahead_of(cls, op: Op) -> NoReturn:
        raise TypeError(f"a {cls.__name__} belongs to a run; use `builder.state.ahead_of(op)`")

    @classmethod
    def behind(cls, op: Op) -> NoReturn:
        raise TypeError(f"a {cls.__name__} belongs to a run; use `builder.state.behind(op)`")

    def inside(self, op: Op, arg_types: Sequence[Type] = ()) -> BufferBuilder:
        """As `region`, for contents that allocate, copy or free."""
        return BufferBuilder(self.region(op, arg_types).block, None, self.anchor, self.state)

    def dim(self, shaped: Value, axis: int) -> Extent:
        if shaped.shape[axis] is None and (sizes := self.state.dynamic_sizes(shaped)):
            return sizes[shaped.shape[:axis].count(None)]
        return super().dim(shaped, axis)

    def allocate(self, type_: MemRef, sizes: Sequence[Extent] = ()) -> Value:
        """A new buffer, given its dynamic sizes."""
        return self.state.allocate(self, type_, list(map(self.index, sizes)) if sizes else [])

    def plain_allocation(self, type_: MemRef, sizes: Sequence[Value]) -> Value:
        """What `allocate` makes if no hook says otherwise."""
        return self.value("memref.alloc", sizes, type_, _alloc_attrs(len(sizes), self.alignment))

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
        self.state.free(self, shape)
        return reshaped, flat

    def copy(self, source: Value, target: Value, reason: Reason) -> None:
        self.state.copy(self, source, target).note = reason

    def duplicate(self, buffer: Value, reason: Reason, like: MemRef | None = None) -> Value:
        if buffer.memref.shape is None:
            buffer = self.state.uncast(buffer)
        twin = self.allocate_like(buffer, like)
        self.copy(buffer, twin, reason)
        return twin

    def convert(self, buffer: Value, type_: MemRef, reason: Reason) -> Value:
        """A buffer of the given type with the same contents: a cast if that is sound."""
        if buffer.type == type_:
            return buffer
        inner = self.state.uncast(buffer)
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
        twin = self.allocate_laid_out(type_._replace(shape=buffer.shape), self.sizes(buffer))
        self.copy(buffer, twin, reason)
        return self.cast(twin, type_)

    def allocate_laid_out(self, type_: MemRef, sizes: Sequence[Extent]) -> Value:
        """Given all sizes. The stock lowering allocates no strides, so it is a view of a row."""
        layout = type_.layout
        if not isinstance(layout, Strided):
            return self.allocate(type_, dynamics(sizes))
        strides: list[Extent] = []
        span: Extent = 1
        below: Extent = 0  # How far negative strides lead back from the first element.
        for size, fixed in reversed(list(zip(sizes, layout.strides))):
            strides.insert(0, span if fixed is None else fixed)
            steps = max(size - 1, 0) if isinstance(size, int) else size
            reach = self.multiply(steps, span if fixed is None else abs(fixed))
            span = self.add(span, reach)
            if fixed is not None and fixed < 0:
                below = self.add(below, reach)
        offset = below if layout.offset is None else layout.offset
        if isinstance(offset, int) and isinstance(below, int) and offset < below and 0 not in sizes:
            raise self.anchor.error(
                f"a new {type_} would begin ahead of its allocation; give it an offset of at least"
                f" {below}, or `?`"
            )
        total = self.add(span, offset)
        flat = MemRef(statics([total]), type_.element, None, type_.space)
        return self.reinterpret(self.allocate(flat, dynamics([total])), offset, sizes, strides)

    def empty(self, type_: Tensor, sizes: Sequence[Extent] = ()) -> Value:
        return self.allocate(MemRef(type_.shape, type_.element), sizes)

    def insert(self, source: Value, into: Value, part: Slice) -> Value:
        into = self.viewable(into)
        given = self.anchor.note  # A pass that makes an insertion may know better what it is for.
        reason = given if type(given) is Reason else Reason(Cause.INSERTION)
        self.copy(source, self.subview(into, part, source.shape), reason)
        return into

    def viewable(self, buffer: Value) -> Value:
        """Views need strides, which a layout that is an affine map may not have."""
        if not layouts.has_strides(buffer.memref):
            return self.duplicate(buffer, Reason.layout("the layout is not strided"))
        return buffer
