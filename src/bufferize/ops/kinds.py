"""Ready-made models for the usual kinds of op. The built-in ops are declared with these too."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence

from bufferize.ir import layouts
from bufferize.ir.affine import AffineMap
from bufferize.ir.builder import Extent
from bufferize.ir.graph import Op, Value
from bufferize.ir.slices import Slice
from bufferize.ir.types import MemRef, Scalar, Tensor, Type, is_reference, is_static
from bufferize.ops.builders import ShapedBuilder, TensorBuilder
from bufferize.ops.model import Meaning, OpModel, tensor_positions
from bufferize.ops.rewriter import Rewriter
from bufferize.ops.segments import drop_results, insert_segment
from bufferize.ops.use import PART, SAME, UNKNOWN, Relation, Use

Rewrite = Callable[[Op, Rewriter], None]
GivenMaps = Sequence[AffineMap | Sequence[int | None]]
Sizes = Callable[[Op, Rewriter], Sequence[Extent]]


def misfit(op: Op, kind: str, problem: str) -> Exception:
    return op.error(f"'{op.name}' does not fit its model, {kind}: {problem}; correct the model")


def has_shape_and_element(type_: Type, like: Type) -> bool:
    """Whether two tensors or memrefs differ only in kind, encoding, layout or memory space."""
    if not isinstance(type_, (Tensor, MemRef)) or not isinstance(like, (Tensor, MemRef)):
        return False
    return type_.shape == like.shape and type_.element == like.element


def _tensor_at(op: Op, position: int, kind: str) -> int:
    """Check a position, which may count from the end, and make it count from the start."""
    count = len(op.operands)
    if not -count <= position < count:
        raise misfit(op, kind, f"it has {count} operands, so none at position {position}")
    if type(op.operands[position].type) is not Tensor:
        raise misfit(op, kind, f"operand {position} is {op.operands[position].type}, no tensor")
    return position % count


def _only_result(op: Op, kind: str) -> Value:
    if len(op.results) != 1 or type(op.results[0].type) is not Tensor:
        raise misfit(op, kind, "it should have one result, a tensor")
    return op.results[0]


def _among_reads(use: Use) -> list[Use]:
    """The uses of an op that only reads all its other tensors."""
    op = use.op
    if len(op.operands) == 1:
        return [use]
    return [use if k == use.index else Use(op, k, True) for k in tensor_positions(op.operands)]


class _Renamed(OpModel):
    """An op that goes on under another name on memrefs, or is handed to a function of the user."""

    def __init__(self, pure: bool, becomes: str | None, rewrite: Rewrite | None) -> None:
        self.pure = pure
        self.becomes = becomes
        self._rewrite = rewrite

    def rewrite(self, op: Op, rewriter: Rewriter) -> None:
        if self.becomes:
            op.become(self.becomes)
        if self._rewrite:
            self._rewrite(op, rewriter)


class _Computing(_Renamed):
    """An op that computes tensors, and on memrefs writes buffers instead."""

    def is_pure(self, op: Op) -> bool:
        # It may keep its name on memrefs, where its writes are all that it does.
        return self.pure and bool(op.results) and bool(tensor_positions(op.results))

    def rewrite(self, op: Op, rewriter: Rewriter) -> None:
        """Subclasses bind the tensor results first."""
        if len(op.results) == 1 and type(op.results[0].type) is Tensor:
            drop_results(op, (0,))
        elif op.results:
            drop_results(op, set(tensor_positions(op.results)))
        if self.becomes or self._rewrite:
            super().rewrite(op, rewriter)


class Reader(_Renamed):
    """Reads its tensors and returns none. The keywords are those of `DestinationStyle`."""

    def __init__(
        self,
        becomes: str | None = None,
        contents: bool = True,
        pure: bool = False,
        *,
        rewrite: Rewrite | None = None,
        meaning: Meaning | None = None,
    ) -> None:
        super().__init__(pure, becomes, rewrite)
        self.meaning = meaning or self.meaning
        self.contents = contents
        """False if it looks at shapes only."""

    def describe(self, op: Op) -> Sequence[Use]:
        for result in op.results:
            if type(result.type) is Tensor:
                raise misfit(op, "Reader", "it returns a tensor")
        return [Use(op, index, self.contents) for index in tensor_positions(op.operands)]

    def changes(self, op: Op) -> Sequence[Hashable]:
        return () if self.pure else super().changes(op)


class DestinationStyle(_Computing):
    """Each tensor result is one of its operands, updated. On memrefs it lacks those results.

    outs: the positions of those operands; by default, the last tensor operands.
    overwrites: it writes every element of them and reads none; or the positions where that holds.
    elementwise: element i of each result depends on element i of each operand alone.
    pure: its results are its only effect.
    becomes: the op's name on memrefs, if that is another.
    rewrite: is given the op on memrefs, to change or replace it.
    meaning: what it computes, in NumPy, for a check to run.
    indexing_maps: lets a pure op run on strips. For each operand an `AffineMap`, or for each of its
        axes the loop that runs along it, or None if a strip needs all of that axis. Or a function
        that gives those for an op.
    """

    def __init__(
        self,
        outs: Sequence[int] | None = None,
        *,
        overwrites: bool | Sequence[int] = False,
        elementwise: bool = False,
        pure: bool = False,
        becomes: str | None = None,
        rewrite: Rewrite | None = None,
        meaning: Meaning | None = None,
        indexing_maps: GivenMaps | Callable[[Op], GivenMaps | None] | None = None,
    ) -> None:
        super().__init__(pure, becomes, rewrite)
        self.meaning = meaning or self.meaning
        self._indexing_maps = indexing_maps
        self.outs = outs
        self.overwrites = overwrites
        self.elementwise = elementwise

    def destinations(self, op: Op) -> dict[int, Value]:
        """For the position of each destination, its result."""
        kind = "DestinationStyle"
        results = op.results
        if len(results) != 1 or type(results[0].type) is not Tensor:
            results = [result for result in results if type(result.type) is Tensor]
        if self.outs is None or not results:
            tensors = tensor_positions(op.operands)
            outs = tensors[max(len(tensors) - len(results), 0) :]
        else:
            outs = []
            for position in self.outs:
                outs.append(_tensor_at(op, position, kind))
        if len(outs) != len(results):
            raise misfit(op, kind, f"{len(outs)} destinations for {len(results)} tensor results")
        for position, result in zip(outs, results):
            given = op.operands[position].type
            if given != result.type:
                raise misfit(op, kind, f"operand {position} is {given}, its result {result.type}")
        return dict(zip(outs, results))

    def is_fill(self, op: Op) -> bool:
        if not self.elementwise or self.reads_destination(op) or op.regions:
            return False
        return sum(type(x.type) is not Scalar or is_reference(x.type) for x in op.operands) == 1

    def indexing_maps(self, op: Op) -> GivenMaps | None:
        """With them, it promises to compute a slice of its results from slices of its operands."""
        given = self._indexing_maps
        return given(op) if callable(given) else given

    def reads_destination(self, op: Op) -> bool:
        return self.overwrites is not True

    def describe(self, op: Op) -> Sequence[Use]:
        destinations, reads, uses = self.destinations(op), self.reads_destination(op), {}
        for index in tensor_positions(op.operands):
            result = destinations.get(index)
            use = uses[index] = Use(op, index, reads or not result, result is not None, result)
            use.elementwise = self.elementwise
        if not isinstance(self.overwrites, bool) and destinations:
            for position in self.overwrites:
                use = uses[_tensor_at(op, position, "DestinationStyle")]
                if not use.writes:
                    problem = f"it overwrites operand {position}, which is no destination"
                    raise misfit(op, "DestinationStyle", problem)
                use.reads = False
        return list(uses.values())

    def rewrite(self, op: Op, rewriter: Rewriter) -> None:
        for use in rewriter.uses:
            for result in use.targets:
                rewriter.buffers[result] = op.operands[use.index]
        super().rewrite(op, rewriter)


class Fill(DestinationStyle):
    """Sets every element of its one tensor from scalars, and cannot fail."""

    def __init__(
        self,
        *,
        becomes: str | None = None,
        rewrite: Rewrite | None = None,
        meaning: Meaning | None = None,
    ) -> None:
        super().__init__(
            overwrites=True,
            elementwise=True,
            pure=True,
            becomes=becomes,
            rewrite=rewrite,
            meaning=meaning,
        )

    def may_trap(self, op: Op) -> bool:
        return not self.is_fill(op)


class View(OpModel):
    """Its result shows elements of operand `source`, and nothing is computed.

    view: given the op and the source's buffer, makes the result's buffer. By default the op
        itself does, and returns a memref whose strides and offset are known only at run time.
    becomes: that op's name on memrefs, if that is another.
    relation: what the result is of the source, if that is known.
    part: for a subset extraction, the slice that it picks.
    """

    pure = True

    def __init__(
        self,
        view: Callable[[Op, Value, Rewriter], Value] | None = None,
        source: int = 0,
        *,
        becomes: str | None = None,
        relation: Relation = UNKNOWN,
        part: Callable[[Op], Slice] | None = None,
        meaning: Meaning | None = None,
    ) -> None:
        self.meaning = meaning or self.meaning
        self.view = view
        self.becomes = becomes
        self.source = source
        self.relation = PART if part else relation
        self.part = part

    def may_trap(self, op: Op) -> bool:
        source = op.operands[self.source]
        if not is_static(source.tensor.shape):
            return True
        return not self.part(op).lies_in(source.shape) if self.part else len(op.operands) > 1

    def describe(self, op: Op) -> Sequence[Use]:
        source, result = _tensor_at(op, self.source, "View"), _only_result(op, "View")
        part = self.part(op) if self.part else None
        return _among_reads(Use(op, source, False, False, result, self.relation, part))

    def rewrite(self, op: Op, rewriter: Rewriter) -> None:
        source = op.operands[self.source]
        if self.view:
            rewriter.replace(op, self.view(op, source, rewriter))
        else:
            dense = rewriter.dense_type(op.result.tensor, source.memref.space)
            rewriter.retype(op.result, layouts.with_any_layout(dense))
            op.become(self.becomes or op.name)


class SubsetInsertion(OpModel):
    """Its result is operand `destination`, with operand `source` put into the slice `part`."""

    pure = True

    def __init__(
        self,
        part: Callable[[Op], Slice],
        source: int = 0,
        destination: int = 1,
        *,
        meaning: Meaning | None = None,
    ) -> None:
        self.meaning = meaning or self.meaning
        self.part = part
        self.source = source
        self.destination = destination

    def describe(self, op: Op) -> Sequence[Use]:
        source = _tensor_at(op, self.source, "SubsetInsertion")
        into = _tensor_at(op, self.destination, "SubsetInsertion")
        part = self.part(op)
        # Without a result, it is a step of a parallel loop into that loop's shared output.
        result = op.results[0] if op.results else None
        keeps_some = part.sizes != op.operands[into].shape or any(x != 1 for x in part.strides)
        insertion = Use(op, into, keeps_some, True, result, SAME, part, source)
        insertion.must_be_in_place = result is None
        return _among_reads(insertion)

    def rewrite(self, op: Op, rewriter: Rewriter) -> None:
        source, into = op.operands[self.source], op.operands[self.destination]
        part = next(use.part for use in rewriter.uses if use.part)
        rewriter.replace(op, rewriter.insert(source, into, part))


def allocate_results(op: Op, rewriter: Rewriter, sizes_of: Sizes, kind: str) -> list[Value]:
    """Bind each tensor result to a new buffer."""
    results = [op.results[k] for k in tensor_positions(op.results)]
    if any(result.tensor.shape is None for result in results):
        raise misfit(op, kind, "a result is unranked")
    sizes = list(sizes_of(op, rewriter))
    counts = [result.shape.count(None) for result in results]
    if len(sizes) != sum(counts):
        raise misfit(op, kind, f"`sizes` gave {len(sizes)} for {sum(counts)} `?`")
    buffers = []
    for result, count in zip(results, counts):
        buffers.append(rewriter.empty(result.tensor, sizes[:count]))
        rewriter.bind(result, buffers[-1])
        del sizes[:count]
    return buffers


class Allocating(_Computing):
    """Reads its tensors, and returns new ones. On memrefs it is given their buffers to fill.

    sizes: the dynamic sizes of all those results, in order; by default, each result has those
        of the first operand of its shape.
    at: the position among the operands where the new buffers go; by default, the end.
    pure, becomes, rewrite: as for `DestinationStyle`.
    """

    def __init__(
        self,
        sizes: Sizes | None = None,
        *,
        at: int | None = None,
        pure: bool = False,
        becomes: str | None = None,
        rewrite: Rewrite | None = None,
        meaning: Meaning | None = None,
    ) -> None:
        super().__init__(pure, becomes, rewrite)
        self.meaning = meaning or self.meaning
        self.sizes = sizes
        self.at = at

    def _default_sizes(self, op: Op, rewriter: Rewriter) -> Sequence[Extent]:
        like = {x.type.shape: x for x in reversed(op.operands) if isinstance(x.type, MemRef)}
        sizes = []
        for shape in (op.results[k].shape for k in tensor_positions(op.results)):
            if None in shape and shape not in like:
                problem = "no operand has the shape of its dynamic result, and `sizes` is missing"
                raise misfit(op, "Allocating", problem)
            sizes += [rewriter.dim(like[shape], k) for k, size in enumerate(shape) if size is None]
        return sizes

    def rewrite(self, op: Op, rewriter: Rewriter) -> None:
        buffers = allocate_results(op, rewriter, self.sizes or self._default_sizes, "Allocating")
        insert_segment(op, len(op.operands[: self.at]), buffers)
        super().rewrite(op, rewriter)


class Composite(OpModel):
    """Returns a new tensor, which `build` makes from simpler steps, on tensors or on buffers."""

    pure = True

    def __init__(
        self, build: Callable[[Op, ShapedBuilder], Value], *, meaning: Meaning | None = None
    ) -> None:
        self.meaning = meaning or self.meaning
        self.build = build

    def is_pure(self, op: Op) -> bool:
        return not op.regions

    def has_effects(self, op: Op) -> bool:
        return False

    def expand(self, op: Op) -> None:
        op.result.replace_with(self._built(op, TensorBuilder.ahead_of(op)))
        op.erase()

    def rewrite(self, op: Op, rewriter: Rewriter) -> None:
        rewriter.replace(op, self._built(op, rewriter))

    def _built(self, op: Op, builder: ShapedBuilder) -> Value:
        wanted, built = _only_result(op, "Composite").tensor, self.build(op, builder)
        if not isinstance(built, Value):
            raise misfit(op, "Composite", f"`build` returned {built!r}, not a value")
        if not has_shape_and_element(built.type, wanted):
            raise misfit(op, "Composite", f"`build` made {built.type} for {wanted}")
        return built
