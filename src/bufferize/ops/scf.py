"""`scf`, and the ops of other dialects that have the same kinds of region."""

from __future__ import annotations

from collections.abc import Sequence
from math import inf, prod
from typing import TYPE_CHECKING

from bufferize.ir.attributes import UNIT, segments
from bufferize.ir.builder import Builder, Extent
from bufferize.ir.graph import Block, Op, Value
from bufferize.ir.slices import mixed
from bufferize.ir.types import INDEX
from bufferize.ops.control import Branching, Loop, RegionEdge, SharedOutputs, StackScope
from bufferize.ops.kinds import Reader
from bufferize.ops.model import ONCE, OpModel, RegionKind

if TYPE_CHECKING:
    from bufferize.ops.sizing import Sizing


def _trip_count(low: int | None, high: int | None, step: int | None) -> int | None:
    if low is None or high is None or step is None or step <= 0:
        return None
    return max(0, -((low - high) // step))


def _for_trips(op: Op) -> int | None:
    low, high, step = op.operands[0].constant, op.operands[1].constant, op.operands[2].constant
    if ((low or 0) < 0 or (high or 0) < 0) and op.attr("unsignedCmp") == UNIT:
        return None
    return _trip_count(low, high, step)


def _affine_trips(op: Op) -> int | None:
    low, high = (op.attr(name).constant for name in ("lowerBoundMap", "upperBoundMap"))
    return _trip_count(low, high, op.attr("step").value)


class For(Loop):
    def infer_on_entry(self, op: Op, block: Block, sizing: Sizing) -> None:
        if op.attr("unsignedCmp") != UNIT:
            sizing.set_counter(block.args[0], *map(sizing.number, op.operands[:3]))

    def most_trips(self, op: Op, sizing: Sizing) -> float:
        low, high, step = map(sizing.number, op.operands[:3])
        span = sizing.algebra.largest(high - low)
        if span == inf or op.attr("unsignedCmp") == UNIT:
            return super().most_trips(op, sizing)
        return max(-(-span // max(step.constant or 1, 1)), 0)


class AffineFor(Loop):
    def infer_on_entry(self, op: Op, block: Block, sizing: Sizing) -> None:
        lower, *_ = op.ints("operandSegmentSizes")
        start = sizing.extreme(op.attr("lowerBoundMap"), op.operands, is_largest=True)
        end = sizing.extreme(op.attr("upperBoundMap"), op.operands[lower:], is_largest=False)
        if start is not None and end is not None:
            sizing.set_counter(block.args[0], start, end, sizing.number(op.attr("step").value))


class If(Branching):
    def infer_on_entry(self, op: Op, block: Block, sizing: Sizing) -> None:
        sizing.require_condition(op.operands[0], block is op.body)


class While(Loop):
    def infer_on_entry(self, op: Op, block: Block, sizing: Sizing) -> None:
        if block is not op.body:
            sizing.require_condition(op.body.terminator.operands[0])

    def edges(self, op: Op) -> list[RegionEdge]:
        before, after = op.blocks()
        return [
            RegionEdge(before.terminator, 1, after.args, op.results),
            RegionEdge(after.terminator, 0, before.args, []),
        ]

    def may_skip(self, op: Op) -> bool:
        return False


class Grid(OpModel):
    """A parallel loop over a box of indices."""

    pure = True

    def bounds(self, op: Op) -> Sequence[Extent]:
        """All lower bounds, then all upper bounds, then all steps."""
        return op.operands[: 3 * len(op.body.args)]

    def infer_on_entry(self, op: Op, block: Block, sizing: Sizing) -> None:
        super().infer_on_entry(op, block, sizing)
        bounds = list(map(sizing.number, self.bounds(op)))
        rank = len(bounds) // 3
        for axis in range(rank):
            sizing.set_counter(block.args[axis], *bounds[axis::rank])

    def axes(self, op: Op) -> list[range] | None:
        """The values of each index, if the bounds are constants."""
        numbers = [x if isinstance(x, int) else x.constant for x in self.bounds(op)]
        known, rank = [number for number in numbers if number is not None], len(numbers) // 3
        if len(known) < len(numbers) or 0 in known[2 * rank :]:
            return None
        return [range(*known[axis::rank]) for axis in range(rank)]

    def runs(self, op: Op) -> int | None:
        axes = self.axes(op)
        return None if axes is None else prod(map(len, axes))


class Forall(Grid, SharedOutputs):
    def bounds(self, op: Op) -> Sequence[Extent]:
        dynamic = iter(op.operands)
        names = ("staticLowerBound", "staticUpperBound", "staticStep")
        return [bound for name in names for bound in mixed(op.ints(name), dynamic)]

    def drop_outputs(self, op: Op) -> None:
        *bounds, _ = op.ints("operandSegmentSizes")
        op.body.drop_args(set(self.shared(op)))
        op.set_operands(op.operands[: sum(bounds)])
        op.set_results([])
        op.set_attr("operandSegmentSizes", segments(*bounds, 0))


class InParallel(OpModel):
    pure = closed = True

    def region_kind(self, op: Op) -> RegionKind:
        return ONCE


class ScalarLoop(OpModel):
    """A parallel loop that carries no tensors."""

    pure = True


class Parallel(Grid):
    def expand(self, op: Op) -> None:
        """Buffers cannot be reduced in parallel, so a loop that reduces tensors runs in order."""
        rank, bounds, end = len(op.body.args), self.bounds(op), op.body.terminator
        builder, carried = Builder.ahead_of(op), op.operands[3 * rank :]
        types, results = [value.type for value in carried], None
        for axis, index in enumerate(op.body.args):
            limits = map(builder.index, bounds[axis::rank])
            loop = builder.op("scf.for", (*limits, *carried), types)
            if results is not None:
                builder.op("scf.yield", loop.results)
            results, builder = results or loop.results, builder.region(loop, [INDEX, *types])
            counter, *carried = builder.block.args
            index.replace_with(counter)
        _inline(op.body, builder)
        combined = []
        for reduction, *operands in zip(end.blocks(), carried, end.operands):
            for arg, operand in zip(reduction.args, operands):
                arg.replace_with(operand)
            combined += _inline(reduction, builder)
        builder.op("scf.yield", combined)
        for old, new in zip(op.results, results or ()):
            old.replace_with(new)
        op.erase()


def _inline(block: Block, builder: Builder) -> list[Value]:
    """Move all but the terminator, and return its operands."""
    for op in block.ops[:-1]:
        builder.block.insert(op, None)
    return block.terminator.operands


MODELS: dict[str, OpModel] = {
    "scf.for": For(trip_count=_for_trips),
    "scf.while": While(leading=0),
    "scf.if": If(),
    "scf.index_switch": Branching(),
    "scf.execute_region": Branching(),
    "scf.forall": Forall(),
    "scf.forall.in_parallel": InParallel(),
    "scf.parallel": Parallel(),
    "scf.reduce": ScalarLoop(),
    "scf.reduce.return": Reader(pure=True),
    "affine.for": AffineFor(trip_count=_affine_trips),
    "affine.if": Branching(),
    "affine.parallel": ScalarLoop(),
    "memref.alloca_scope": StackScope(),
    "shape.assuming": Branching(),
}
