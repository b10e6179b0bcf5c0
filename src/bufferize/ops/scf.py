"""`scf`, and the ops of other dialects that have the same kinds of region."""

from __future__ import annotations

from collections.abc import Sequence

from bufferize.ir.attributes import UNIT, ZERO, AffineMap, segments
from bufferize.ir.builder import Extent
from bufferize.ir.graph import Op, Value
from bufferize.ir.slices import mixed
from bufferize.ops.control import Branching, Hop, Loop, SharedOutputs
from bufferize.ops.kinds import Reader
from bufferize.ops.model import OpModel


def _steps(low: int | None, high: int | None, step: int | None) -> int | None:
    if low is None or high is None or step is None or step <= 0:
        return None
    return max(0, -((low - high) // step))


def _for_trips(op: Op) -> int | None:
    low, high, step = op.operands[0].constant, op.operands[1].constant, op.operands[2].constant
    if ((low or 0) < 0 or (high or 0) < 0) and op.attr("unsignedCmp") == UNIT:
        return None
    return _steps(low, high, step)


def _affine_bound(bound: AffineMap) -> int | None:
    if bound.results == (ZERO,):
        return 0
    text = str(bound.handle).partition("-> (")[2].removesuffix(")>")
    return int(text) if text.removeprefix("-").isdigit() else None


def _affine_trips(op: Op) -> int | None:
    low, high = (_affine_bound(op.attr(name)) for name in ("lowerBoundMap", "upperBoundMap"))
    return _steps(low, high, op.attr("step").value)


class AffineFor(Loop):
    def set_inits(self, op: Op, inits: list[Value], first: int) -> None:
        lower, upper, _ = op.ints("operandSegmentSizes")
        super().set_inits(op, inits, first)
        op.set_attr("operandSegmentSizes", segments(lower, upper, len(inits)))


class While(Loop):
    def hops(self, op: Op) -> list[Hop]:
        before, after = op.blocks()
        return [
            Hop(before.terminator, 1, after.args, op.results),
            Hop(after.terminator, 0, before.args, []),
        ]

    def may_skip(self, op: Op) -> bool:
        return False


def _grid(lows: Sequence[Extent], highs: Sequence[Extent], steps: Sequence[Extent]) -> int | None:
    total = 1
    for bounds in zip(lows, highs, steps):
        count = _steps(*(x if isinstance(x, int) else x.constant for x in bounds))
        if count is None:
            return None
        total *= count
    return total


class Forall(SharedOutputs):
    def runs(self, op: Op) -> int | None:
        dynamic = iter(op.operands)
        names = ("staticLowerBound", "staticUpperBound", "staticStep")
        return _grid(*(mixed(op.ints(name), dynamic) for name in names))

    def drop_outputs(self, op: Op) -> None:
        *bounds, _ = op.ints("operandSegmentSizes")
        op.body.drop_args(set(self.shared(op)))
        op.set_operands(op.operands[: sum(bounds)])
        op.set_results([])
        op.set_attr("operandSegmentSizes", segments(*bounds, 0))


class InParallel(OpModel):
    pure = closed = True
    repeats = parallel = False


class ScalarLoop(OpModel):
    """A parallel loop that carries no tensors."""

    pure = True


class Parallel(ScalarLoop):
    def runs(self, op: Op) -> int | None:
        rank = len(op.body.args)
        return _grid(*(op.operands[k * rank : (k + 1) * rank] for k in range(3)))


MODELS: dict[str, OpModel] = {
    "scf.for": Loop(1, _for_trips),
    "scf.while": While(0),
    "scf.if": Branching(),
    "scf.index_switch": Branching(),
    "scf.execute_region": Branching(),
    "scf.forall": Forall(),
    "scf.forall.in_parallel": InParallel(),
    "scf.parallel": Parallel(),
    "scf.reduce": ScalarLoop(),
    "scf.reduce.return": Reader(pure=True),
    "affine.for": AffineFor(1, _affine_trips),
    "affine.if": Branching(),
    "affine.parallel": ScalarLoop(),
    "memref.alloca_scope": Branching(),
    "shape.assuming": Branching(),
}
