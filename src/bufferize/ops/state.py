"""What lives for one bufferization, and the one place where allocations and copies meet hooks."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from copy import copy

from bufferize.ir.attributes import segments
from bufferize.ir.errors import Message
from bufferize.ir.graph import Block, Op, Value
from bufferize.ir.symbols import SymbolTables
from bufferize.ir.types import INDEX, MemRef
from bufferize.ops import tensor_like
from bufferize.ops.buffers import ALIGNMENT, BufferBuilder
from bufferize.ops.control import Call
from bufferize.ops.memref import HEAP, Allocation, BufferView, Free, is_freed_alike, uncast
from bufferize.ops.model import OpModel
from bufferize.ops.options import Options, is_disguised
from bufferize.ops.segments import OPERANDS


class State:
    """Reaches every rewrite and hook as `builder.state`.

    frees: what is allocated is going to be freed, so each allocation needs a model.
    """

    def __init__(
        self, options: Options, model_of: Callable[[Op], OpModel], frees: bool = False
    ) -> None:
        self.options = options
        self.model_of = model_of
        self.frees = frees
        self.alignment = ALIGNMENT if options.alignment is None else options.alignment
        self.symbols = SymbolTables()
        self.warnings: list[Message] = []
        self.extras: dict[Hashable, object] = {}
        """For models to keep what they like, under keys of their own."""
        self._kinds: dict[MemRef, Allocation] = {}

    @property
    def is_plain(self) -> bool:
        """Whether buffers are made and copied as MLIR's own lowerings do it."""
        options = self.options
        return not options.allocate and not options.copy and self.alignment == ALIGNMENT

    def ahead_of(self, op: Op) -> BufferBuilder:
        return BufferBuilder(op.block, op, op, self)

    def behind(self, op: Op) -> BufferBuilder:
        return BufferBuilder(op.block, op.next, op, self)

    def allocate(self, at: BufferBuilder, type_: MemRef, sizes: Sequence[Value]) -> Value:
        hook, like = self.options.allocate, self.options.tensor_like
        if like and is_disguised(type_):
            return at.value(tensor_like.ALLOCATE, (), type_)
        if hook is None:
            return at.plain_allocation(type_, sizes)
        buffer = hook(at, type_, sizes)
        self._kinds[type_] = self._kind_made(buffer, sizes, at.anchor)
        return buffer

    def _kind_made(self, buffer: Value, sizes: Sequence[Value], anchor: Op) -> Allocation:
        maker = buffer.op
        while maker is not None and isinstance(self.model_of(maker), BufferView):
            maker = maker.operands[0].op
        model = maker and self.model_of(maker)
        if maker is not None and isinstance(model, Allocation):
            known = model.sizes(maker) if maker is buffer.op else None
            if known is not None and list(known) != list(sizes):
                raise anchor.error(
                    f"the first operands of '{maker.name}' are not the sizes that the hook"
                    " `allocate` was given; override `sizes` in its model"
                )
            return model
        if self.frees and not isinstance(model, Call):
            what = f"'{maker.name}'" if maker else "an argument"
            raise anchor.error(
                f"the hook `allocate` gives {what}, which could never be freed; give its op an"
                " Allocation model"
            )
        return HEAP

    def kind_of(self, type_: MemRef, anchor: Op) -> Allocation:
        """That of what `allocate` makes, and so of the buffers that come from out of sight."""
        if is_disguised(type_):
            return tensor_like.OWN
        if self.options.allocate is None:
            return HEAP
        shape = (None,) if type_.shape is None else type_.shape
        type_ = type_._replace(shape=shape, layout=None)
        if type_ not in self._kinds:  # Only the hook knows, so it builds one that is thrown away.
            scratch = Block([INDEX] * shape.count(None))
            scratch.owner = anchor
            self.allocate(BufferBuilder(scratch, None, anchor, self), type_, scratch.args)
            for op in reversed(scratch.ops):
                op.erase()
        if not self._kinds[type_].on_heap:
            raise anchor.error(outlives_the_stack(type_))
        return self._kinds[type_]

    def allocating_as(self, kind: Allocation, samples: Sequence[Op]) -> State:
        """The same state, with buffers that `kind` can free: each is a twin of a sample."""

        def allocate(at: BufferBuilder, type_: MemRef, sizes: Sequence[Value]) -> Value:
            if is_freed_alike(kind, HEAP):
                return at.plain_allocation(type_, sizes)
            for sample in samples:
                if list(kind.sizes(sample) or ()) == sample.operands:
                    twin = at.op(sample.name, sizes, (type_,), sample.attrs)
                    twin.origin, twin.inherits = sample.origin, sample.inherits
                    if counts := twin.ints(OPERANDS):
                        twin.set_attr(OPERANDS, segments(len(sizes), *[0] * len(counts[1:])))
                    return twin.result
            raise at.anchor.error(
                f"a buffer like those of the model {type(kind).__name__} has to be made here;"
                " give that model a `clone`"
            )

        twin = copy(self)
        twin.options, twin._kinds = self.options._replace(allocate=allocate), {}
        return twin

    def free(self, at: BufferBuilder, buffer: Value) -> None:
        self.kind_of(buffer.memref, at.anchor).free(at, buffer)

    def copy(self, at: BufferBuilder, source: Value, target: Value) -> Op:
        hook, like = self.options.copy, self.options.tensor_like
        if like and is_disguised(source.type):
            return like.copy(at, source, target)
        if hook is None:
            return at.op("memref.copy", (source, target))
        last = at.before.previous if at.before else at.block.last
        made = hook(at, source, target)
        if not at.leaves_frees_to_deallocation:
            self._free_staging(at, last.next if last else at.block.first)
        return made

    def _free_staging(self, at: BufferBuilder, op: Op | None) -> None:
        """What a hook has allocated from this op on, and has not freed."""
        while op is not None and op is not at.before:
            model = self.model_of(op)
            if isinstance(model, Allocation) and model.on_heap:
                users = (self.model_of(user) for user, _ in op.result.uses)
                if not any(isinstance(user, Free) for user in users):
                    model.free(at, op.result)
            op = op.next

    def dynamic_sizes(self, buffer: Value) -> Sequence[Value] | None:
        model = buffer.op and self.model_of(buffer.op)
        return model.sizes(buffer.op) if buffer.op and isinstance(model, Allocation) else None

    def uncast(self, buffer: Value) -> Value:
        return uncast(buffer, self.model_of)


def outlives_the_stack(type_: MemRef) -> str:
    return (
        f"the hook `allocate` puts a {type_} on the stack, but it has to outlive its function;"
        " allocate it on the heap"
    )
