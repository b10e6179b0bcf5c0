"""The whole job, as `bufferize` does it: a table of stages, which run from top to bottom."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Literal, NamedTuple, TypeAlias

from bufferize.analysis.program import Analysis
from bufferize.ops.control import Function
from bufferize.ops.scf import Grid
from bufferize.passes import guarantees
from bufferize.passes.buffers.double_buffering import double_buffer_loops
from bufferize.passes.buffers.recycle import recycle_buffers
from bufferize.passes.conventions import convention_of
from bufferize.passes.deallocation import deallocate
from bufferize.passes.expand import expand
from bufferize.passes.job import Job
from bufferize.passes.rewrite import rewrite
from bufferize.passes.savings import SavingStages
from bufferize.passes.switches import reroute_defaults
from bufferize.passes.tensors import TensorFunction, with_a_choice
from bufferize.passes.tensors.global_updates import update_globals

OptionalStage: TypeAlias = Literal[
    "simplify-shapes",
    "scalarize",
    "update-globals",
    "forward-slices",
    "delay-updates",
    "rematerialize",
    "fuse",
    "prune-outputs",
    "split-concats",
    "carry-tiles",
    "stack-batches",
    "fold-views",
    "reuse-in-loops",
    "schedule",
    "recompute-masks",
    "cut-strips",
    "recompute-activations",
    "pass-destinations",
    "propagate-destinations",
    "reuse-inputs",
    "double-buffer",
    "recycle",
    "promote-to-stack",
]
StageName: TypeAlias = Literal[
    OptionalStage,
    "expand",
    "reserve-strips",
    "bufferize",
    "alias-results",
    "out-params",
    "arena",
    "deallocate",
    "guarantees",
]


class Stage(NamedTuple):
    name: StageName
    help: str
    run: Callable[[Job], None]
    is_wanted: Callable[[Job], bool] = lambda job: True


def _expand(job: Job) -> None:
    expand(job)
    if job.arena is not None and job.arena.max_shapes is not None:
        from bufferize.passes.max_shapes import state_max_shapes

        state_max_shapes(job, job.arena.max_shapes)
    functions = list(job.tensor_results)
    job.tensor_functions = with_a_choice(job.root, functions, job.models, job.options)


def _on_tensors(step: Callable[[TensorFunction], None]) -> Callable[[Job], None]:
    def run(job: Job) -> None:
        for function in job.tensor_functions:
            step(function)

    return run


def _strips(job: Job) -> SavingStages:
    from bufferize.passes.strips import Stages

    assert job.savings is not None
    job.savings.stages = job.savings.stages or Stages(job, job.savings)
    return job.savings.stages


def _saves(job: Job) -> bool:
    return job.savings is not None


def _pass_destinations(job: Job) -> None:
    if job.tensor_functions and not all(map(Function.is_public, job.tensor_results)):
        from bufferize.passes import call_destinations

        call_destinations.pass_destinations(job)


def _schedule(job: Job) -> None:
    for function in job.tensor_functions:
        function.schedule(may_trade=not _saves(job))


def _bufferize(job: Job) -> None:
    if any(function.result_places for function in job.tensor_functions):
        from bufferize.passes import call_destinations

        call_destinations.take_back_offers(job)
    while job.tensor_functions:
        job.tensor_functions.pop().finish()
    job.carried_alone = rewrite(Analysis(job.root, job.models, job.options), job.state)


def _alias_results(job: Job) -> None:
    from bufferize.passes.buffers import aliased_results  # Most runs spare these imports.

    aliased_results.alias_results(job)


def _out_params(job: Job) -> None:
    from bufferize.passes.buffers import out_params

    out_params.return_through_arguments(job)


def _arena(job: Job) -> None:
    from bufferize.passes import arena

    job.plans = arena.plan(job)


def _deallocate(job: Job) -> None:
    convention = partial(convention_of, job)
    job.graph = deallocate(job.root, job.models, job.state, convention)
    reroute_defaults(job.graph, job.models)  # Ops may have gained results, for ownership.


def _promote_to_stack(job: Job) -> None:
    if job.graph.names_of(Grid) and job.options.allocate is None:
        from bufferize.passes.buffers import tile_temporaries

        tile_temporaries.promote_tile_temporaries(job.graph, job.models)


# fmt: off
STAGES = (
    Stage("expand", "spell out the ops that have no form on buffers",
          _expand),
    Stage("simplify-shapes", "use which dynamic sizes are equal, in reshapes and broadcasts",
          _on_tensors(TensorFunction.simplify_shapes)),
    Stage("scalarize", "turn tensors of one element into scalars",
          _on_tensors(TensorFunction.scalarize)),
    Stage("update-globals", "update a value in the global that it is loaded from and stored to",
          lambda job: update_globals(job.root, job.tensor_results, job.models)),
    Stage("forward-slices", "take a slice from the tensor that it is put back into",
          _on_tensors(TensorFunction.forward_slices)),
    Stage("delay-updates", "in a loop, update a tensor after the last read of its old value",
          _on_tensors(TensorFunction.delay_updates)),
    Stage("rematerialize", "fill a destination again instead of copying it",
          _on_tensors(TensorFunction.rematerialize)),
    Stage("fuse", "compute an elementwise temporary inside its one reader",
          _on_tensors(TensorFunction.fuse)),
    Stage("prune-outputs", "drop the outputs of a linalg.generic that nothing needs",
          _on_tensors(TensorFunction.prune_outputs)),
    Stage("split-concats", "compute the elementwise reader of a concatenation piece by piece",
          _on_tensors(TensorFunction.split_concats)),
    Stage("carry-tiles", "keep a padded accumulator in its own buffer for a whole loop",
          _on_tensors(TensorFunction.carry_tiles)),
    Stage("stack-batches", "multiply by a matrix once for all the batches that repeat it",
          _on_tensors(TensorFunction.stack_batches)),
    Stage("fold-views", "read transposes and broadcasts through strides",
          _on_tensors(TensorFunction.fold_views)),
    Stage("reuse-in-loops", "let a loop write its tiles over those of an input that dies in it",
          _on_tensors(TensorFunction.reuse_in_loops)),
    Stage("schedule", "order pure ops for a lower peak",
          _schedule),
    Stage("recompute-masks", "to save memory, give each reader its own mask or broadcast",
          lambda job: _strips(job).recompute_masks(), _saves),
    Stage("cut-strips", "to save memory, run the ops around a peak in a loop over strips",
          lambda job: _strips(job).cut_strips(), _saves),
    Stage("recompute-activations", "to save memory, compute a value again behind the peak",
          lambda job: _strips(job).recompute_activations(), _saves),
    Stage("pass-destinations", "let a private function compute its result in its caller's memory",
          _pass_destinations),
    Stage("propagate-destinations", "compute a value where it is going to be put",
          _on_tensors(TensorFunction.propagate_destinations)),
    Stage("reuse-inputs", "give an elementwise op the buffer of an input that dies there",
          _on_tensors(TensorFunction.reuse_inputs)),
    Stage("reserve-strips", "give the strips that may be short storage of a static size",
          lambda job: _strips(job).reserve_strips(), _saves),
    Stage("bufferize", "decide what works in place, and turn tensors into memrefs",
          _bufferize),
    Stage("double-buffer", "let two buffers take turns in a loop",
          lambda job: double_buffer_loops(job.root, job.carried_alone, job.models)),
    Stage("alias-results", "with --alias-results, drop the results that lie in an argument",
          _alias_results, lambda job: job.alias_results),
    Stage("out-params", "with --out-params, return tensors through arguments",
          _out_params, lambda job: job.out_params),
    Stage("arena", "with --arena, place buffers in the caller's workspace",
          _arena, lambda job: job.arena is not None),
    Stage("deallocate", "free every buffer after its last use",
          _deallocate),
    Stage("recycle", "let a freed buffer serve again, and hoist allocations out of loops",
          lambda job: recycle_buffers(job.graph, job.models, job.state)),
    Stage("promote-to-stack", "put the small temporaries of parallel loops on the stack",
          _promote_to_stack),
    Stage("guarantees", "check what functions demand: no copies, or no allocations",
          guarantees.enforce),
)
# fmt: on
