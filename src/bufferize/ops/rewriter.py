"""What an op's model is given to turn the op into ops on buffers."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping, Sequence
from functools import lru_cache

from bufferize.ir import layouts
from bufferize.ir.attributes import UNIT, Integer, Symbol, integer
from bufferize.ir.builder import Extent
from bufferize.ir.graph import Op, Value
from bufferize.ir.slices import Slice, Subset, Subsets, statics
from bufferize.ir.types import Attribute, MemRef, Scalar, Shape, Strided, Tensor, Type
from bufferize.ops.buffers import Allocator, BufferBuilder
from bufferize.ops.options import DECLINE, DISGUISED, Layout, Options, is_disguised
from bufferize.ops.reasons import Reason
from bufferize.ops.use import Use


@lru_cache(maxsize=256)
def _constant_name(shape: Shape, element: str) -> str:
    spelling = "".join(f"{size}x" for size in shape) + element
    return "__constant_" + "".join(filter(str.isalnum, spelling))


class Rewriter(BufferBuilder):
    """Inserts before the op that is being rewritten."""

    __slots__ = (
        *("options", "uses", "buffers", "tensor_types", "bridged", "made", "leftovers"),
        *("folded", "yielded", "_plain_types", "_globals", "_subsets", "_subset_of_value"),
        *("_views", "undefined"),
    )
    leaves_frees_to_deallocation = True

    def __init__(self, root: Op, state: Allocator, options: Options) -> None:
        super().__init__(root.body, None, root, state)
        self.options = options
        self.uses: Sequence[Use] = ()
        """What the model said about the op."""
        self.undefined: Sequence[Value] = ()
        """The buffers of the op's operands that it reads, though their contents are arbitrary."""
        self.buffers: dict[Value, Value] = {}
        """The buffer of each tensor so far."""
        self.tensor_types: dict[Value, Tensor] = {}
        """The former types of the values that have become buffers themselves."""
        self.bridged: set[Value] = set()
        """Values that stay tensors, though they have a buffer."""
        self.made: list[Op] = []
        """Allocations and views that may turn out not to be needed."""
        self.leftovers: list[Op] = []
        """Bridges between tensors and buffers, which go unless they are used."""
        self.folded: list[tuple[Value, Value]] = []
        """Scalars and their replacements. That waits to the end, since slices mention scalars."""
        self.yielded: dict[Op, list[int]] = {}
        """For the terminators of launches, where they took tensors."""
        self._plain_types: dict[Tensor, MemRef] = {}
        self._subset_of_value: dict[Value, Subset] = {}
        self._subsets = Subsets()
        self._views: dict[object, tuple[str, Type, Mapping[str, Attribute | None]]] = {}
        self._globals: dict[object, str] = {}

    def move_before(self, op: Op) -> None:
        self.block, self.before, self.anchor = op.block, op, op

    def move_behind(self, op: Op) -> None:
        self.block, self.before, self.anchor = op.block, op.next, op

    def retype(self, tensor: Value, type_: MemRef) -> None:
        """Make a result or a block argument its own buffer."""
        self.tensor_types[tensor] = tensor.tensor
        tensor.retype(type_)
        self.buffers[tensor] = tensor

    def value(
        self,
        name: str,
        operands: Iterable[Value],
        type_: Type,
        attrs: Mapping[str, Attribute | None] | None = None,
    ) -> Value:
        op = self.op(name, operands, (type_,), attrs)
        self.made.append(op)
        return op.results[0]

    def bind(self, tensor: Value, buffer: Value) -> None:
        """Say in which buffer a tensor lives. The two have one shape."""
        self.buffers[tensor] = buffer

    def replace(self, op: Op, *buffers: Value) -> None:
        """Bind the op's results, and erase it."""
        for result, buffer in zip(op.results, buffers):
            self.buffers[result] = buffer
        if self.before is op:
            self.before = op.next
        op.erase()

    # Types.

    def dense_type(self, tensor: Tensor, space: Attribute | None = None) -> MemRef:
        """The type with the identity layout, in the given memory space or the default one."""
        if space is not None or tensor.encoding is not None:
            return self._dense_type(tensor, space)
        type_ = self._plain_types.get(tensor)
        if type_ is None:
            type_ = self._plain_types[tensor] = self._dense_type(tensor, None)
        return type_

    def _dense_type(self, tensor: Tensor, space: Attribute | None) -> MemRef:
        like = self.options.tensor_like
        if like and tensor.encoding == DISGUISED:
            return MemRef((), Scalar(like.buffer_type(str(tensor.element)) or ""), None, DISGUISED)
        if not self.anchor.source.can_store(tensor.element, self.anchor.origin):
            raise self.anchor.error(
                f"a memref cannot hold elements of type {tensor.element}; lower that type first"
            )
        if space is None and self.options.memory_space:
            chosen = self.options.memory_space(tensor)
            if chosen is DECLINE:
                raise self.anchor.error(
                    f"could not infer memory space of {tensor}; name one with the `memory_space`"
                    " attribute of bufferization.alloc_tensor, or drop must-infer-memory-space, or"
                    " have the hook `memory_space` choose one"
                )
            space = chosen
        is_default = isinstance(space, Integer) and space.value == 0
        return MemRef(tensor.shape, tensor.element, None, None if is_default else space)

    def laid_out_type(self, tensor: Tensor, space: Attribute | None = None) -> MemRef | None:
        """The type of all such buffers, if the hooks give them a layout."""
        options, layout = self.options, None
        is_encoded = tensor.encoding is not None and options.unknown_type
        if not (options.layout or is_encoded) or tensor.shape is None or is_disguised(tensor):
            return None
        if options.layout:
            layout = options.layout(tensor)
        elif options.unknown_type:  # What it says of an encoding counts if it leaves nothing open.
            stated = options.unknown_type(tensor, self.dense_type(tensor, space).space).layout
            if isinstance(stated, Strided) and None not in (*stated.strides, stated.offset):
                layout = stated
        return None if layout is None else self.dense_type(tensor, space)._replace(layout=layout)

    def laid_out_like(self, tensor: Value, buffer: Value) -> MemRef | None:
        """The same for a value, in the memory space of a buffer."""
        type_ = self.tensor_types.get(tensor) or tensor.tensor
        return self.laid_out_type(type_, buffer.memref.space or Integer(0))

    def unknown_type(self, tensor: Tensor) -> MemRef:
        """The type of a buffer that comes from an op which stays on tensors."""
        dense = self.dense_type(tensor)
        if self.options.unknown_type and not is_disguised(tensor):
            return self.options.unknown_type(tensor, dense.space)
        is_dense = self.options.unknown_layout is Layout.IDENTITY
        return self.laid_out_type(tensor) or (dense if is_dense else layouts.with_any_layout(dense))

    # Allocations and copies.

    def empty(
        self, type_: Tensor, sizes: Sequence[Extent] = (), space: Attribute | None = None
    ) -> Value:
        laid_out = self.laid_out_type(type_, space)
        if laid_out is None:
            return self.allocate(self.dense_type(type_, space), sizes)
        dynamic = iter(sizes)
        extents = [next(dynamic) if size is None else size for size in type_.shape or ()]
        return self.cast(self.allocate_laid_out(laid_out, extents), laid_out)

    def replacement(self, tensor: Value, buffer: Value, reason: Reason | None) -> Value:
        """A new buffer for a tensor that is in `buffer`. With a reason, it starts as a copy."""
        type_ = self.laid_out_like(tensor, buffer)
        if type_ is None:
            return self.duplicate(buffer, reason) if reason else self.allocate_like(buffer)
        twin = self.cast(self.allocate_laid_out(type_, self.sizes(buffer)), type_)
        if reason:
            self.copy(buffer, twin, reason)
        return twin

    def copy(self, source: Value, target: Value, reason: Reason) -> None:
        """Nothing is made if the two are the same memory, or if the source is undefined.

        Nothing protects an undefined source, so it might overlap the target.
        """
        if self.subset(source).key != self.subset(target).key and source not in self.undefined:
            super().copy(source, target, reason)

    def constant(self, type_: MemRef, contents: Attribute) -> Value:
        """A read-only buffer. Equal contents share one global per module."""
        table = self.state.symbols.around(self.anchor)
        if table is None:
            raise self.anchor.error("a constant needs a module for its global; put this op in one")
        key = (table, contents, type_)
        name = self._globals.get(key)
        if name is None or table.lookup(name) is None:
            attrs: dict[str, Attribute] = {
                "sym_name": _constant_name(type_.shape or (), str(type_.element)),
                "sym_visibility": "private",
                "type": type_,
                "initial_value": contents,
                "constant": UNIT,
            }
            if self.alignment:
                attrs["alignment"] = integer(self.alignment)
            symbol = Op("memref.global", [], self.anchor.source, self.anchor.origin, attrs)
            name = self._globals[key] = table.insert(symbol)
        return self.get_global(name, type_)

    def get_global(self, name: str, type_: Type) -> Value:
        buffer = self.value("memref.get_global", (), type_, {"name": Symbol(name)})
        self._subset_of_value[buffer] = Subset(name, buffer.shape)
        return buffer

    # Views. Their subsets are kept, so that a copy of a slice onto itself is never made.

    def subset(self, buffer: Value) -> Subset:
        subset = self._subset_of_value.get(buffer)
        if subset is None:
            subset = self._subset_of_value[buffer] = Subsets.root(buffer)
        return subset

    def reshaped(self, view: Value, source: Value) -> Value:
        """Note that `view` has the elements of `source`, in order."""
        self._subset_of_value[view] = Subsets.reshaped(self.subset(source), view)
        return view

    def cast(self, buffer: Value, type_: MemRef) -> Value:
        view = super().cast(buffer, type_)
        self._subset_of_value[view] = self.subset(buffer)
        return view

    def convert(self, buffer: Value, type_: MemRef, reason: Reason) -> Value:
        """Whoever later bufferizes a value that stays a tensor can be asked for any layout."""
        bridge = buffer.op
        if bridge is not None and bridge.operands and bridge.operands[0] in self.bridged:
            is_ours = not bridge.inherits and buffer.type != type_
            if is_ours and buffer.memref._replace(layout=type_.layout) == type_:
                return self.value(bridge.name, bridge.operands, type_, bridge.attrs)
        return super().convert(buffer, type_, reason)

    def recast(self, buffer: Value, shape: Shape | None) -> Value:
        """The same buffer under a type that tells more or less of its shape."""
        type_ = buffer.memref._replace(shape=shape)
        # No type can say so, but under this policy every unranked buffer is dense.
        is_dense = self.options.policy.settles_layouts
        if shape is None:
            if is_dense:
                reason = Reason.layout("an unranked buffer is dense")
                buffer = self.convert(buffer, buffer.memref._replace(layout=None), reason)
            type_ = type_._replace(layout=None)
        elif buffer.memref.shape is None and not is_dense:
            type_ = layouts.with_any_layout(type_)
        return self.cast(buffer, type_)

    def subview(self, buffer: Value, part: Slice, shape: Shape) -> Value:
        view = self._subview(buffer, part, shape)
        self._subset_of_value[view] = self._subsets.sliced(self.subset(buffer), part, shape)
        return view

    def _subview(self, buffer: Value, part: Slice, shape: Shape) -> Value:
        operands = [buffer, *part.operands()]
        key = part.statics() if len(operands) > 1 else part, shape
        view = self.repeat_view(operands, key)
        if view is None:
            view = super().subview(buffer, part, shape)
            self.remember_view(operands, key, view)
        return view

    def remember_view(self, operands: list[Value], key: Hashable, view: Value) -> None:
        """Layers and tiles take the same views, whose types and attributes are worked out once."""
        if view.op is not None and view.op.operands == operands:
            self._views[operands[0].type, key] = view.op.name, view.type, view.op.attrs

    def repeat_view(self, operands: list[Value], key: Hashable) -> Value | None:
        """One like that which is remembered under the key, for a buffer of the first's type."""
        known = self._views.get((operands[0].type, key))
        return known and self.value(known[0], operands, known[1], known[2])

    def extract(self, source: Value, part: Slice, type_: Tensor) -> Value:
        return self.subview(self.viewable(source), part, type_.shape or ())

    def insert(self, source: Value, into: Value, part: Slice) -> Value:
        into = self.viewable(into)
        target = self._subsets.sliced(self.subset(into), part, source.shape)
        if target.key != self.subset(source).key and 0 not in source.shape:
            super().insert(source, into, part)
        return into

    def pad(self, source: Value, border: Value, into: Value, part: Slice) -> Value:
        """Only the border is filled: two slabs for each axis, none of which overlap."""
        offsets: list[Extent] = [0] * len(into.shape)
        sizes = self.sizes(into)
        for axis, (low, size) in enumerate(zip(part.offsets, part.sizes)):
            end = self.add(low, size)
            sides: list[tuple[Extent, Extent]] = [(0, low), (end, self.subtract(sizes[axis], end))]
            for start, width in sides:
                offsets[axis], sizes[axis] = start, width
                if 0 not in sizes:
                    side = Slice.dense(offsets, sizes)
                    self.fill(border, self._subview(into, side, statics(sizes)))
            offsets[axis], sizes[axis] = low, size
        return self.insert(source, into, part)
