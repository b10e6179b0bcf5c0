"""`scf`, and the ops of other dialects that have the same kinds of region."""

from __future__ import annotations

from bufferize.ir.attributes import UNIT, ZERO, AffineMap, segments
from bufferize.ir.graph import Op, Value
from bufferize.ops.control import Branching, Hop, Loop, SharedOutputs
from bufferize.ops.kinds import Reader
from bufferize.ops.model import OpModel


def _steps(low: int | None, high: int | None, step: int | None) -> int | None:
    if low is None or high is None or step is None or step <= 0:
        return None
    return max(0, -((low - high) // step))


def _for_trips(op: Op) -> int | None:
    low, high, step = (bound.constant for bound in op.operands[:3])
    if op.attr("unsignedCmp") == UNIT and min(low or 0, high or 0) < 0:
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


class Forall(SharedOutputs):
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


MODELS: dict[str, OpModel] = {
    "scf.for": Loop(1, _for_trips),
    "scf.while": While(0),
    "scf.if": Branching(),
    "scf.index_switch": Branching(),
    "scf.execute_region": Branching(),
    "scf.forall": Forall(),
    "scf.forall.in_parallel": InParallel(),
    "scf.parallel": ScalarLoop(),
    "scf.reduce": ScalarLoop(),
    "scf.reduce.return": Reader(pure=True),
    "affine.for": AffineFor(1, _affine_trips),
    "affine.if": Branching(),
    "affine.parallel": ScalarLoop(),
    "memref.alloca_scope": Branching(),
    "shape.assuming": Branching(),
}
