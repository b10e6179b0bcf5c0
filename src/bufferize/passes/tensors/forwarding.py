"""Takes a slice from where the same elements are in a buffer that the slice may stay in.

* A piece that is staged in a scratch tensor, only to be taken out again, is used as it is.
* A tile that a loop takes from its initial tensor, and puts back at the same place, comes from the
  carried tensor instead, if no earlier trip can have written it.
* A slice that is updated and put back into a read-only tensor comes from that tensor's copy.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from bufferize.analysis.disjointness import Disjointness
from bufferize.ir.attributes import segments
from bufferize.ir.builder import Builder
from bufferize.ir.graph import Op, Value
from bufferize.ir.slices import Subsets
from bufferize.limits import MAX_CHAIN_LENGTH, MAX_USES_CHECKED
from bufferize.ops.arith import Constant
from bufferize.ops.control import Loop, SharedOutputs
from bufferize.ops.options import Args
from bufferize.ops.reasons import Cause, Reason, Site
from bufferize.ops.registry import Models
from bufferize.ops.tensor import Empty, PadInto
from bufferize.ops.use import Use
from bufferize.passes.dead_code import has_tensor_result, remove_unused
from bufferize.passes.tensors import strides
from bufferize.passes.tensors.updates import first_destination, updates_behind


def forward_slices(function: Op, ops: list[Op], models: Models, modes: Mapping[int, Args]) -> None:
    preserved = {function.body.args[k] for k, mode in modes.items() if mode is Args.PRESERVE}
    forwarder = _Forwarder(models, preserved)
    # An outer insertion comes last, and its copy serves the inner ones.
    for op in reversed(ops):
        if op.parent is not None and op.sealed is None and len(op.operands) + len(op.regions) > 1:
            for insertion in _insertions(op, models):
                forwarder.forward(insertion)


def _insertions(op: Op, models: Models) -> list[Use]:
    model = models.of(op)
    if isinstance(model, SharedOutputs):
        steps = [x for block in op.body.terminator.blocks() for x in block.ops]
    else:
        steps = [] if op.regions or isinstance(model, PadInto) else [op]
    return [use for step in steps for use in models.uses(step) if use.part and use.writes]


class _Forwarder:
    def __init__(self, models: Models, preserved: set[Value]) -> None:
        self._models = models
        self._preserved = preserved
        self._disjointness = Disjointness(models, Subsets())

    def forward(self, insertion: Use) -> None:
        assert insertion.source is not None
        source = insertion.op.operands[insertion.source]
        if insertion.targets and self._bypass(insertion, source):
            return
        self._take_from_carried(insertion, source)
        if insertion.targets and insertion.reads:
            self._copy_first(insertion, source)

    def _behind_views(self, value: Value) -> Value:
        for _ in range(MAX_CHAIN_LENGTH):
            if (view := strides.view_behind(value, self._models)) is None:
                break
            value = view.value
        return value

    def _bypass(self, insertion: Use, source: Value) -> bool:
        staged, models = insertion.targets[0], self._models
        if len(staged.uses) != 1 or len(source.uses) != 1:
            return False
        ((user, index),) = staged.uses
        out = models.use_at(user, index)
        if (
            out is None
            or out.writes
            or out.part != insertion.part
            or user.block is not staged.block
        ):
            return False
        # What is done to the piece later must not reach an argument.
        maker = self._behind_views(first_destination(source, models)).op
        if user.result.type != source.type or not (maker and isinstance(models.of(maker), Empty)):
            return False
        user.result.replace_with(source)
        remove_unused([user], models, has_tensor_result)
        return True

    def _copy_first(self, insertion: Use, source: Value) -> None:
        whole, models = insertion.value, self._models
        root = self._behind_views(whole)
        if root not in self._preserved and not (
            root.op and isinstance(models.of(root.op), Constant)
        ):
            return
        start = first_destination(source, models)
        view = strides.view_behind(start, models)
        if view is None or start is source or view.op.parent is not insertion.op.parent:
            return
        if view.value is whole and view.part == insertion.part:
            builder = Builder(view.op.block, view.op, insertion.op)
            attrs = {"operandSegmentSizes": segments(0, 1, 0)}
            copy = builder.op("bufferization.alloc_tensor", (whole,), (whole.type,), attrs)
            write = Site.of(insertion.op, insertion.index)
            copy.note = Reason(Cause.READ_ONLY, "", Site.defining(root), write)
            view.redirect(copy.result)
            insertion.redirect(copy.result)

    def _take_from_carried(self, insertion: Use, source: Value) -> None:
        carried, part = insertion.value, insertion.part
        if carried.op is not None or part is None or not part.operands():
            return
        views = [
            view
            for update in updates_behind(source, self._models)
            for use in (update, *self._models.uses(update.op)[:MAX_USES_CHECKED])
            if (use.writes or use.elementwise)
            and (view := strides.view_behind(use.value, self._models))
            and view.part == part
            and view.value is not carried
        ]
        for loop, counters, init in self._tiled_loops(insertion) if views else ():
            if not self._disjointness.prover.differs_between_trips(part, loop, counters):
                return
            for view in views:
                if view.value is init:
                    view.redirect(carried)

    def _tiled_loops(self, insertion: Use) -> Iterator[tuple[Op, list[Value], Value]]:
        """The loops, from the inside, whose trips do nothing else to the tensor they carry.

        Each with its counters, and its initial value.
        """
        carried, updated = insertion.value, next(iter(insertion.targets), None)
        while carried.op is None:
            loop, args = carried.block.owner, carried.block.args
            model, from_end = self._models.of(loop), carried.position - len(args)
            is_sole = False
            if isinstance(model, SharedOutputs) and updated is None:
                steps = _insertions(loop, self._models)
                is_sole = sum(step.value is carried for step in steps) == 1
            elif isinstance(model, Loop) and len(loop.regions) == 1:
                yielded = model.edges(loop)[-1].values
                is_sole = -from_end <= len(yielded) and yielded[from_end] is updated
            if not is_sole:
                return
            carried, updated = loop.operands[from_end], loop.results[from_end]
            yield loop, args[: len(args) - len(loop.results)], carried
