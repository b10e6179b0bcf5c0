"""Refuses what cannot be done, and spells out the ops that have no form on buffers."""

from __future__ import annotations

from bufferize.analysis.arguments import argument_modes
from bufferize.ir.types import Tensor
from bufferize.ops.control import Function
from bufferize.ops.model import touches_tensors
from bufferize.passes.dead_code import has_tensor_result, remove_unused
from bufferize.passes.job import Job
from bufferize.passes.one_shot import prepare


def expand(job: Job) -> None:
    models = job.models
    ops = prepare(job.root, models, job.options)
    for op in reversed(ops.where(lambda model: model.expands or isinstance(model, Function))):
        model = models.of(op)
        if isinstance(model, Function):
            results = Function.signature(op).results
            job.tensor_results[op] = [k for k, x in enumerate(results) if type(x) is Tensor]
            if Function.is_public(op) and not Function.is_declaration(op):
                job.argument_modes[op] = argument_modes(op, job.options)
        elif model.expands and touches_tensors(op):
            model.expand(op)
    remove_unused(ops.all, models, has_tensor_result)
