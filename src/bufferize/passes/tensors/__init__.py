"""Passes that choose where each tensor is computed, before the analysis runs.

They change only unread destinations, the order of pure ops, and how a value is come by, never what
it is. So they may guess: a destination that turns out to conflict is replaced by a new buffer.
Nothing moves into or out of a memory space that the program states.

    refill      fill a destination again instead of copying it
    forwarding  never store an elementwise temporary that has one reader
    grouping    multiply by a matrix once for all the batches that repeat it
    views       read transposes and broadcasts through views
    schedule    order pure ops for a lower peak
    survey      who reads what last, and which buffers may be reused
    targets     compute a value where it is going to be put
    reuse       give an elementwise op the buffer of an input that dies there
"""

from __future__ import annotations

from bufferize.analysis.program import argument_modes
from bufferize.analysis.residence import Residence
from bufferize.ir.graph import Op, Value
from bufferize.ir.types import Tensor
from bufferize.ops.control import Call, Structured
from bufferize.ops.options import Options
from bufferize.ops.registry import Models
from bufferize.passes.dead_code import has_tensor_result, remove_unused
from bufferize.passes.tensors.folded import FoldedBodies
from bufferize.passes.tensors.forwarding import forward_temporaries
from bufferize.passes.tensors.grouping import stack_groups
from bufferize.passes.tensors.refill import refill
from bufferize.passes.tensors.reuse import assign_destinations
from bufferize.passes.tensors.schedule import schedule
from bufferize.passes.tensors.survey import Survey
from bufferize.passes.tensors.targets import build_in_place
from bufferize.passes.tensors.views import read_through_views


def choose_destinations(
    function: Op, models: Models, options: Options, residence: Residence, folded: FoldedBodies
) -> None:
    ops = function.walk()
    if not _has_a_choice(ops, models):
        return
    modes = argument_modes(function, options)
    ops = _unplaced(ops, residence)
    opened = refill(ops, models) + forward_temporaries(ops, models)
    stacked = stack_groups(ops, models, residence)
    for op in opened + [op for op in stacked if not op.inherits]:
        if op.parent is not None and op.regions:
            folded.fold(op)
    read_through_views(_unplaced(function.walk(), residence) if stacked else ops, models)
    survey = Survey(function, models, modes, residence)
    if schedule(survey):
        survey = Survey(function, models, modes, residence)
    build_in_place(survey)
    assign_destinations(survey)
    remove_unused(list(survey.uses), models, has_tensor_result)


def _unplaced(ops: list[Op], residence: Residence) -> list[Op]:
    return [op for op in ops if not residence.is_placed(op)] if residence.spaces else ops


def _has_a_choice(ops: list[Op], models: Models) -> bool:
    """Whether a destination is unread or is an empty or a constant, or a value is put into one."""
    for op in ops:
        if not op.results or type(op.results[0].type) is not Tensor:
            continue
        if op.regions and any(map(_is_given, op.operands)):
            return True
        for use in () if isinstance(models.of(op), (Structured, Call)) else models.uses(op):
            if use.writes and (use.source is not None or not use.reads or _is_given(use.value)):
                return True
    return False


def _is_given(value: Value) -> bool:
    return type(value.type) is Tensor and value.op is not None and not value.op.operands
