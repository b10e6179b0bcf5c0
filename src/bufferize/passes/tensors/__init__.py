"""Passes that choose where each tensor is computed, before the analysis runs.

They change only unread destinations, the order of pure ops, and how a value is come by, never what
it is. So they may guess: a destination that turns out to conflict is replaced by a new buffer.

    refill      fill a destination again instead of copying it
    forwarding  never store an elementwise temporary that has one reader
    views       read transposes and broadcasts through views
    schedule    order pure ops for a lower peak
    survey      who reads what last, and which buffers may be reused
    targets     compute a value where it is going to be put
    reuse       give an elementwise op the buffer of an input that dies there
"""

from __future__ import annotations

from collections.abc import Mapping

from bufferize.ir.graph import Op
from bufferize.ir.types import Tensor
from bufferize.ops.options import Args
from bufferize.ops.registry import Models
from bufferize.passes.dead_code import has_tensor_result, remove_unused
from bufferize.passes.tensors.forwarding import forward_temporaries
from bufferize.passes.tensors.refill import refill
from bufferize.passes.tensors.reuse import assign_destinations
from bufferize.passes.tensors.schedule import schedule
from bufferize.passes.tensors.survey import Survey
from bufferize.passes.tensors.targets import build_in_place
from bufferize.passes.tensors.views import read_through_views


def choose_destinations(function: Op, models: Models, modes: Mapping[int, Args]) -> None:
    """`modes` has the convention of each tensor argument."""
    ops = function.walk()
    if not any(_has_a_choice(op, models) for op in ops):
        return
    refill(ops, models)
    forward_temporaries(ops, models)
    read_through_views(ops, models)
    survey = Survey(function, models, modes)
    if schedule(survey):
        survey = Survey(function, models, modes)
    build_in_place(survey)
    assign_destinations(survey)
    remove_unused(list(survey.uses), models, has_tensor_result)


def _has_a_choice(op: Op, models: Models) -> bool:
    """Whether a destination is unread or may be a fill, or a value is put into one."""
    if not op.results or type(op.results[0].type) is not Tensor:
        return False
    for use in models.uses(op):
        if use.writes and (use.source is not None or not use.reads):
            return True
        if (use.writes or op.regions) and use.value.op is not None and not use.value.op.operands:
            return True
    return False
