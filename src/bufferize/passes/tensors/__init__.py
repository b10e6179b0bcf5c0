"""Passes that choose where each tensor is computed, before the analysis runs.

They change only unread destinations, the order of pure ops, and how a value is come by, never what
it is. So they may guess: a destination that turns out to conflict is replaced by a new buffer.
Nothing moves into or out of a memory space that the program states.
"""

from __future__ import annotations

from collections.abc import Mapping

from bufferize.analysis.arguments import argument_modes
from bufferize.analysis.residence import Residence
from bufferize.cost.estimates import Estimates
from bufferize.ir.graph import Op, Value
from bufferize.ir.types import Tensor, is_dynamic
from bufferize.ops.control import Call, Function, Loop, RegionBranch, SharedOutputs
from bufferize.ops.kinds import SubsetInsertion, View
from bufferize.ops.linalg import BatchMatmul, Generic, Structured
from bufferize.ops.op_index import OpIndex
from bufferize.ops.options import Options
from bufferize.ops.registry import Models
from bufferize.ops.tensor import DynamicReshape, Empty, FromElements
from bufferize.ops.use import Use
from bufferize.passes.dead_code import has_tensor_result, remove_unused
from bufferize.passes.tensors.batch_stacking import stack_batches
from bufferize.passes.tensors.concat_readers import split_concat_readers
from bufferize.passes.tensors.delay import delay_updates, early_updates
from bufferize.passes.tensors.destinations import propagate_destinations
from bufferize.passes.tensors.forwarding import forward_slices
from bufferize.passes.tensors.fusion import fuse_elementwise
from bufferize.passes.tensors.liveness import LivenessEstimate
from bufferize.passes.tensors.loop_reuse import reuse_in_loops
from bufferize.passes.tensors.outputs import prune_outputs
from bufferize.passes.tensors.padded_tiles import carry_padded_tiles
from bufferize.passes.tensors.rematerialization import rematerialize
from bufferize.passes.tensors.reuse import assign_destinations
from bufferize.passes.tensors.scalars import has_one_element, is_tiny, replace_by_scalars
from bufferize.passes.tensors.schedule import schedule
from bufferize.passes.tensors.strides import view_behind
from bufferize.passes.tensors.updates import first_destination
from bufferize.passes.tensors.views import read_through_views


def with_a_choice(
    root: Op, functions: list[Op], models: Models, options: Options
) -> list[TensorFunction]:
    """Those of the functions in which these passes may have something to choose."""
    chosen = {x: ops for x in functions if _has_a_choice(ops := tensor_makers(x), models)}
    if not chosen:
        return []
    residence = Residence(root, models)
    return [TensorFunction(x, ops, models, options, residence) for x, ops in chosen.items()]


def tensor_makers(function: Op) -> list[Op]:
    """The ops whose first result is a tensor, and the nests that give any."""
    return [
        op
        for op in function.walk()
        if op.results
        and (type(op.results[0].type) is Tensor or (op.regions and has_tensor_result(op)))
    ]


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
        self.function = function
        self.residence = residence
        self.modes = argument_modes(function, options)
        self.result_places: dict[int, Value] = {}
        """For the positions of some results, the new arguments to compute them in."""
        self._slack = 0
        """What the schedule has saved of the peak, and may be traded for fewer copies."""
        self._models = models
        self._ops = self._unplaced(ops)
        types = {op.results[0].type for op in ops}
        self._is_dynamic = any(map(is_dynamic, types))
        self._has_single_elements = any(map(has_one_element, types))
        # Tiles alone are small, and are not worth a walk over the function.
        self._is_variable = self._is_dynamic and _has_variable_sizes(function)
        self._estimates = Estimates(function, models, by_analysis=self._is_variable)
        self._liveness: LivenessEstimate | None = None
        self._has_temporaries = _has_a_choice(ops, models, counts_put_backs=False)
        """If not, all its values are updates of what it is given, and have their places."""

    def reconsider(self, models: Models | None = None) -> None:
        """After a change to its arguments or its calls, of which `models` may now know more."""
        self._models, self._liveness = models or self._models, None
        self._has_temporaries = True

    def simplify_shapes(self) -> None:
        if not self._is_dynamic or self.residence.spaces:
            return
        if self._is_variable or any(_may_be_simpler(op, self._models) for op in self._ops):
            from bufferize.passes.tensors.shapes import simplify_shapes

            simplify_shapes(self._ops.all, self._estimates.sizes)
            self._collect_ops()

    def scalarize(self) -> None:
        has_tiny = self._has_single_elements or self._ops.of_kind(FromElements)
        if has_tiny and not self.residence.spaces and replace_by_scalars(self._ops, self._models):
            self._collect_ops()

    def forward_slices(self) -> None:
        ops = self._ops.where(lambda model: not isinstance(model, (Structured, Empty, View)))
        forward_slices(self.function, ops, self._models, self.modes)

    def delay_updates(self) -> None:
        delay_updates(self._ops.of_kind(Loop), self._models)

    def prune_outputs(self) -> None:
        prune_outputs(self._ops.of_kind(Generic), self._models)

    def rematerialize(self) -> None:
        rematerialize(self._ops.where(lambda model: model.may_be_cheap), self._models)

    def fuse(self) -> None:
        fuse_elementwise(self._ops.of_kind(Generic), self._models, self._estimates)

    def split_concats(self) -> None:
        if split_concat_readers(self._ops.of_kind(SubsetInsertion), self._models):
            self._collect_ops()

    def carry_tiles(self) -> None:
        carry_padded_tiles(self._ops.of_kind(Loop), self._models)

    def stack_batches(self) -> None:
        if stack_batches(self._ops.of_kind(BatchMatmul), self._models, self.residence):
            self._collect_ops()

    def fold_views(self) -> None:
        read_through_views(self._ops.where(lambda model: model.may_rearrange), self._models)

    def reuse_in_loops(self) -> None:
        loops = self._ops.of_kind(Loop, SharedOutputs)
        if self._has_temporaries and loops and reuse_in_loops(loops, self._estimated()):
            self._liveness = None

    def schedule(self, may_trade: bool) -> None:
        if self._has_temporaries and (savings := schedule(self._estimated())):
            self._liveness = None
            self._slack = savings.get(self.function.body, 0) if may_trade else 0

    def propagate_destinations(self) -> None:
        if self._has_temporaries:
            propagate_destinations(self._estimated(), self.result_places, self._slack)

    def reuse_inputs(self) -> None:
        if self._has_temporaries:
            assign_destinations(self._estimated())

    def take_sizes(self, known: Mapping[Value, int]) -> None:
        self._estimates.known = known

    def finish(self) -> None:
        if self._liveness is not None:
            remove_unused(list(self._liveness.uses), self._models, has_tensor_result)

    def _collect_ops(self) -> None:
        self._ops = self._unplaced(tensor_makers(self.function))

    def _unplaced(self, ops: list[Op]) -> OpIndex:
        if self.residence.spaces:
            ops = [op for op in ops if not self.residence.is_placed(op)]
        return OpIndex(ops, self._models)

    def _estimated(self) -> LivenessEstimate:
        if self._liveness is None:
            self._liveness = LivenessEstimate(
                self.function, self._models, self.modes, self.residence, self._estimates
            )
            if self._is_dynamic:
                self._liveness.weigh_dynamic_contents()
        return self._liveness


def _has_a_choice(ops: list[Op], models: Models, counts_put_backs: bool = True) -> bool:
    """Mostly, whether a destination is unread, empty or constant, or a value is put into one."""
    for op in ops:
        model = models.of(op)
        if is_tiny(op, model) or (len(op.results) > 1 and isinstance(model, Generic)):
            return True
        for value in op.operands if op.regions else ():
            if type(value.type) is Tensor and _is_given(value):
                return True
        if op.regions and isinstance(model, Loop) and any(early_updates(op, model, models)):
            return True
        for use in () if isinstance(model, (RegionBranch, Call)) else models.uses(op):
            if use.writes and (not use.reads or _is_given(use.value)):
                return True
            if use.source is not None and (counts_put_backs or not _puts_back(use, models)):
                return True
        if not counts_put_backs and isinstance(model, SharedOutputs):
            return True
    return False


def _puts_back(insertion: Use, models: Models) -> bool:
    """Whether what it inserts is that very slice of its destination, updated."""
    start = first_destination(insertion.op.operands[insertion.source or 0], models)
    view = view_behind(start, models)
    return view is not None and view.value is insertion.value and view.part == insertion.part


def _has_variable_sizes(function: Op) -> bool:
    """Whether its arguments have dynamic shapes, or are integers with a bound."""
    return any(is_dynamic(x.type) for x in function.body.args) or bool(
        Function.max_shapes(function)
    )


def _may_be_simpler(op: Op, models: Models) -> bool:
    """Whether it is a reshape to computed sizes, or may insert over all of a dynamic tensor."""
    if not is_dynamic(type_ := op.results[0].type):
        return False
    model = models.of(op)
    if isinstance(model, SubsetInsertion):
        return op.operands[model.source].type == type_
    return isinstance(model, DynamicReshape)


def _is_given(value: Value) -> bool:
    return value.op is not None and not value.op.operands
