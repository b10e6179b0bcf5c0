"""Passes that choose where each tensor is computed, before the analysis runs.

They change only unread destinations, the order of pure ops, and how a value is come by, never what
it is. So they may guess: a destination that turns out to conflict is replaced by a new buffer.
Nothing moves into or out of a memory space that the program states.
"""

from __future__ import annotations

from bufferize.analysis.arguments import argument_modes
from bufferize.analysis.residence import Residence
from bufferize.ir.graph import Op, Value
from bufferize.ir.types import Tensor
from bufferize.ops.control import Call, RegionBranch
from bufferize.ops.options import Options
from bufferize.ops.registry import Models
from bufferize.passes.dead_code import has_tensor_result, remove_unused
from bufferize.passes.tensors.batch_stacking import stack_batches
from bufferize.passes.tensors.destinations import propagate_destinations
from bufferize.passes.tensors.fusion import fuse_elementwise
from bufferize.passes.tensors.liveness import LivenessEstimate
from bufferize.passes.tensors.rematerialization import rematerialize
from bufferize.passes.tensors.reuse import assign_destinations
from bufferize.passes.tensors.schedule import schedule
from bufferize.passes.tensors.views import read_through_views


def with_a_choice(
    root: Op, functions: list[Op], models: Models, options: Options
) -> list[TensorFunction]:
    """Those of the functions in which these passes may have something to choose."""
    chosen = {x: ops for x in functions if _has_a_choice(ops := _tensor_makers(x), models)}
    if not chosen:
        return []
    residence = Residence(root, models)
    return [TensorFunction(x, ops, models, options, residence) for x, ops in chosen.items()]


def _tensor_makers(function: Op) -> list[Op]:
    return [op for op in function.walk() if op.results and type(op.results[0].type) is Tensor]


class TensorFunction:
    """One function, with what a pass leaves for the next. Any of them may be left out."""

    def __init__(
        self,
        function: Op,
        ops: list[Op],
        models: Models,
        options: Options,
        residence: Residence,
    ) -> None:
        self._function = function
        self._models = models
        self._modes = argument_modes(function, options)
        self._residence = residence
        self._ops = self._unplaced(ops)
        self._liveness: LivenessEstimate | None = None

    def rematerialize(self) -> None:
        rematerialize(self._ops, self._models)

    def fuse(self) -> None:
        fuse_elementwise(self._ops, self._models)

    def stack_batches(self) -> None:
        if stack_batches(self._ops, self._models, self._residence):
            self._ops = self._unplaced(_tensor_makers(self._function))

    def fold_views(self) -> None:
        read_through_views(self._ops, self._models)

    def schedule(self) -> None:
        if schedule(self._estimated()):
            self._liveness = None

    def propagate_destinations(self) -> None:
        propagate_destinations(self._estimated(), {})

    def reuse_inputs(self) -> None:
        assign_destinations(self._estimated())

    def finish(self) -> None:
        if self._liveness is not None:
            remove_unused(list(self._liveness.uses), self._models, has_tensor_result)

    def _unplaced(self, ops: list[Op]) -> list[Op]:
        residence = self._residence
        return [op for op in ops if not residence.is_placed(op)] if residence.spaces else ops

    def _estimated(self) -> LivenessEstimate:
        if self._liveness is None:
            self._liveness = LivenessEstimate(
                self._function, self._models, self._modes, self._residence
            )
        return self._liveness


def _has_a_choice(ops: list[Op], models: Models) -> bool:
    """Whether a destination is unread or is an empty or a constant, or a value is put into one."""
    for op in ops:
        if op.regions and any(map(_is_given, op.operands)):
            return True
        for use in () if isinstance(models.of(op), (RegionBranch, Call)) else models.uses(op):
            if use.writes and (use.source is not None or not use.reads or _is_given(use.value)):
                return True
    return False


def _is_given(value: Value) -> bool:
    return type(value.type) is Tensor and value.op is not None and not value.op.operands
