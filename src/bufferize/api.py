"""The library's entry points."""

from __future__ import annotations

import gc
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, TypeAlias

from bufferize import hosts
from bufferize.ir.graph import Op
from bufferize.ops.model import OpModel
from bufferize.ops.options import Args, Layout, Options
from bufferize.ops.registry import Models
from bufferize.passes import guarantees
from bufferize.passes.pipeline import Job
from bufferize.plugins import load_models
from bufferize.report.capture import capture
from bufferize.report.model import Report

Path: TypeAlias = str | os.PathLike[str]
GivenModels: TypeAlias = Mapping[str, OpModel] | Path | Iterable[Path] | None

_FRAMES_PER_REGION = 12


@contextmanager
def editing(target: Any, verified: bool = False, *, verify_result: bool = True) -> Iterator[Op]:
    """Lift a module or an op, and write the graph back, unless the block raises or breaks it."""
    was_collecting, limit = gc.isenabled(), sys.getrecursionlimit()
    # The graph is all cycles and lives to the end, so collections would find nothing, slowly.
    gc.disable()
    sys.setrecursionlimit(limit + _FRAMES_PER_REGION * hosts.MAX_NESTING)
    try:
        host = hosts.lift(target, verified)
        yield host.root
        host.write_back(verify_result)
        if was_collecting:  # A command leaves it to the end of its process.
            host.dismantle()
    finally:
        sys.setrecursionlimit(limit)
        if was_collecting:
            gc.enable()


def _options(args: str, allow_unknown_ops: bool) -> Options:
    if args not in list(Args):
        raise ValueError(f"args must be 'preserve', 'update' or 'donate', not {args!r}")
    return Options(
        whole_job=True,
        function_boundaries=True,
        args=Args(args),
        boundary_layout=Layout.IDENTITY,
        allow_unknown_ops=allow_unknown_ops,
    )


def known_models(given: GivenModels) -> Models:
    """The built-in models, the installed ones, and the given ones."""
    if given is None or isinstance(given, Mapping):
        return Models(load_models((), given))
    return Models(load_models([given] if isinstance(given, str | os.PathLike) else given))


def run(
    module: Any,
    *,
    args: str = "preserve",
    out_params: bool = False,
    arena: bool = False,
    arena_limit: int | None = None,
    arena_bound: int | None = None,
    allow_unknown_ops: bool = False,
    models: GivenModels = None,
    verified: bool = False,
    figures: bool = True,
    on_stage: Callable[[str], None] = lambda stage: None,
) -> Report:
    """Bufferize a module in place. If this raises, the module is unchanged.

    args: what public functions may do to their arguments: "preserve", "update" or "donate".
    out_params: return tensors through arguments that the caller provides.
    arena: place buffers in one workspace that the caller provides. The next two imply it.
    arena_limit: the most bytes that an arena may take.
    arena_bound: an upper bound of all dynamic sizes, so that those buffers go there too.
    allow_unknown_ops: keep ops that have no model on tensors, instead of refusing them.
    models: a dict from op names to models, or the path of a file of models, or several paths.
    verified: the caller vouches that the module is valid, which saves verifying it again.
    figures: if False, the report may hold only the warnings and the hint, which saves time.
    on_stage: is told what the run is about to do, in a few words.
    """
    options, known = _options(args, allow_unknown_ops), known_models(models)
    on_stage("lifting")
    with editing(module, verified) as root:
        job = Job(root, known, options)
        on_stage("deciding what works in place")
        job.to_buffers()
        if out_params:
            from bufferize.passes.buffers.out_params import return_through_arguments

            return_through_arguments(job)
        plans = []
        if arena or arena_limit is not None or arena_bound is not None:
            from bufferize.passes.arena import plan

            on_stage("planning the arena")
            plans = plan(job, limit=arena_limit, bound=arena_bound)
        on_stage("placing frees")
        graph = job.free_buffers()
        guarantees.enforce(job, graph)
        hints = options.args is Args.PRESERVE and not out_params
        report = capture(job, graph, plans, hints, figures)
        on_stage("writing back")
        del job, graph, plans  # So that the graph is freed before collections start again.
    return report


def make_reference(
    module: Any, *, models: GivenModels = None, allow_unknown_ops: bool = False
) -> None:
    """Bufferize a module in place, plainly: every tensor gets a buffer, and none is freed."""
    from bufferize.passes.reference import build_reference

    known = known_models(models)
    with editing(module) as root:
        build_reference(Job(root, known, _options(Args.PRESERVE, allow_unknown_ops)))
