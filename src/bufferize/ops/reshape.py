"""The model of an op that splits the dimensions of a tensor, or joins them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from math import prod
from typing import TYPE_CHECKING

from bufferize.ir import layouts
from bufferize.ir.attributes import Integer
from bufferize.ir.builder import Extent
from bufferize.ir.graph import Op, Value
from bufferize.ir.layouts import Groups
from bufferize.ir.types import MemRef, is_inferable
from bufferize.ops.builders import TensorBuilder
from bufferize.ops.kinds import View, misfit
from bufferize.ops.model import Meaning
from bufferize.ops.reasons import Reason
from bufferize.ops.rewriter import Rewriter
from bufferize.ops.use import RESHAPED

if TYPE_CHECKING:
    from bufferize.ops.sizing import Sizing

_APART = Reason.layout("the dimensions to collapse are not known to be contiguous")


def _reassociation(op: Op) -> Groups:
    groups = op.attr("reassociation")
    if groups is None:
        raise misfit(op, "Reshape", "it has no `reassociation`, and `groups` is missing")
    return op.source.derived(groups, _numbers)


def _numbers(groups: Sequence[Sequence[Integer]]) -> Groups:
    return tuple([tuple([dim.value for dim in group]) for group in groups])


class Reshape(View):
    """Its result is its first operand, with neighbouring dimensions split or joined.

    groups: for each dimension of the lower rank, those of the higher that it stands for. By
        default, the attribute `reassociation`.
    A split takes the dynamic sizes of its result as further operands.
    """

    def __init__(
        self, groups: Callable[[Op], Groups] = _reassociation, *, meaning: Meaning | None = None
    ) -> None:
        super().__init__(relation=RESHAPED, meaning=meaning)
        self.groups = groups

    def splits(self, op: Op) -> bool:
        return len(op.result.shape) > len(op.operands[0].shape)

    def stated_sizes(self, op: Op) -> Sequence[Extent]:
        """All sizes of a split's result."""
        shape, given = op.result.shape, op.operands[:0:-1]
        if len(given) != shape.count(None):
            raise misfit(op, "Reshape", f"it takes {len(given)} sizes for {op.result.type}")
        return [given.pop() if size is None else size for size in shape]

    def sizes(self, op: Op, rewriter: Rewriter) -> Sequence[Extent]:
        """The same, static exactly where its type is."""
        pairs = zip(self.stated_sizes(op), op.result.shape)
        return [rewriter.index(given) if size is None else size for given, size in pairs]

    def infer_sizes(self, op: Op, sizing: Sizing) -> None:
        if None not in op.result.shape or not (groups := self.groups(op)):
            return
        if not self.splits(op):
            sizing.set_joined(op.result, op.operands[0], groups)
        elif len(op.operands) > 1:
            sizing.set_split(op.result, op.operands[0], groups, self.stated_sizes(op))

    def check(self, op: Op) -> None:
        """For a user's op, which no verifier may have seen."""
        shapes = op.operands[0].tensor.shape, op.result.tensor.shape
        if shapes[0] is None or shapes[1] is None:
            raise misfit(op, "Reshape", "it takes or returns an unranked tensor")
        lower, higher = sorted((len(shapes[0]), len(shapes[1])))
        groups = self.groups(op)
        dims = [dim for group in groups for dim in group]
        if len(groups) != lower or (lower and dims != list(range(higher))) or not all(groups):
            problem = f"the groups {groups} do not divide {higher} dimensions into {lower}"
            raise misfit(op, "Reshape", problem)

    def needs_dense(self, op: Op) -> bool:
        return not self.splits(op)

    def view_type(self, op: Op, source: MemRef) -> MemRef | None:
        reshaped = layouts.expanded if self.splits(op) else layouts.collapsed
        return reshaped(source, self.groups(op), op.result.shape)

    def source_type(self, op: Op, result: MemRef) -> MemRef | None:
        """The type that `undo` gives of such a buffer. None if it cannot be done."""
        shape, groups = op.operands[0].shape, self.groups(op)
        if None in (*shape, *op.result.shape) and not groups:
            return None
        if self.splits(op):
            return layouts.collapsed(result, groups, shape)
        is_told = all(is_inferable([shape[dim] for dim in group]) for group in groups)
        return layouts.expanded(result, groups, shape) if is_told else None

    def undo(self, op: Op, result: Value, builder: TensorBuilder) -> Value:
        """A tensor like the op's result, in the shape of its source."""
        shape, groups = op.operands[0].shape, self.groups(op)
        if self.splits(op):
            return builder.collapse(result, groups, shape)
        sizes: list[Extent] = [size or 0 for size in shape]
        for axis, group in enumerate(groups):
            for dim in (dim for dim in group if shape[dim] is None):
                others = prod(shape[other] or 1 for other in group)
                sizes[dim] = builder.divide(builder.dim(result, axis), others)
        return builder.expand(result, groups, shape, sizes)

    def rewrite(self, op: Op, rewriter: Rewriter) -> None:
        source, groups = op.operands[0], self.groups(op)
        key = tuple(map(tuple, groups)), op.results[0].type
        view = rewriter.repeat_view([source], key)
        if view is None:
            view, source = self._build(op, groups, rewriter)
            rewriter.remember_view(op.operands[:1], key, view)
        rewriter.replace(op, rewriter.reshaped(view, source))

    def _build(self, op: Op, groups: Groups, rewriter: Rewriter) -> tuple[Value, Value]:
        """The view, and the buffer that it is one of."""
        shape = op.result.shape
        # MLIR's verifier does not look at the other side of a reshape from or to rank 0.
        if not groups and any(size not in (1, None) for size in (*shape, *op.operands[0].shape)):
            raise op.error(
                f"'{op.name}' changes the number of elements; rank 0 goes with sizes of 1"
            )
        source = rewriter.viewable(op.operands[0])
        if self.splits(op):
            view = rewriter.expand(source, groups, self.sizes(op, rewriter))
        else:
            if not groups:
                source = rewriter.recast(source, (1,) * len(source.shape))
            if layouts.collapsed(source.memref, groups, shape) is None:
                source = rewriter.duplicate(source, _APART)
            view = rewriter.collapse(source, groups, shape)
        return view, source
