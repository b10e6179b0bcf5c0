"""The library's entry points."""

from __future__ import annotations

import gc
import os
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Literal, TypeAlias

from bufferize import hosts
from bufferize.hosts.targets import Target
from bufferize.ir.errors import BufferizeError
from bufferize.ir.graph import Op
from bufferize.limits import MAX_NESTING
from bufferize.ops.model import OpModel
from bufferize.ops.options import Args, Hooks, Layout, Options
from bufferize.ops.policy import OURS
from bufferize.ops.registry import Models
from bufferize.passes import runner
from bufferize.passes.job import ANY_SPACE, ArenaOptions, Job, MaxShapes
from bufferize.passes.own_types import as_tensors
from bufferize.passes.pipeline import STAGES, OptionalStage, Stage, StageName
from bufferize.passes.savings import Effort, Savings
from bufferize.plugins import load_models
from bufferize.report.capture import capture
from bufferize.report.model import Report
from bufferize.report.sizes import Sizes

Path: TypeAlias = str | os.PathLike[str]
GivenModels: TypeAlias = Mapping[str, OpModel] | Path | Iterable[Path] | None
ArenaLimit: TypeAlias = int | Mapping[int | str, int] | None
Convention: TypeAlias = Literal["preserve", "update", "donate"]
Stages: TypeAlias = Literal["all"] | StageName | Iterable[StageName]
OptionalStages: TypeAlias = Literal["all"] | OptionalStage | Iterable[OptionalStage]

_FRAMES_PER_REGION = 12


@contextmanager
def editing(
    target: Target, verified: bool = False, *, verify_result: bool = True, disposable: bool = False
) -> Iterator[Op]:
    """Lift a module or an op, and write the graph back, unless the block raises or breaks it."""
    was_collecting, limit = gc.isenabled(), sys.getrecursionlimit()
    # The graph is all cycles and lives to the end, so collections would find nothing, slowly.
    gc.disable()
    sys.setrecursionlimit(limit + _FRAMES_PER_REGION * MAX_NESTING)
    try:
        host = hosts.lift(target, verified)
        yield host.root
        host.write_back(verify_result, disposable)
        if was_collecting:  # A command leaves it to the end of its process.
            host.dismantle()
    finally:
        sys.setrecursionlimit(limit)
        if was_collecting:
            gc.enable()


def _options(args: str, allow_unknown_ops: bool, hooks: Hooks) -> Options:
    if args not in list(Args):
        raise ValueError(f"args must be 'preserve', 'update' or 'donate', not {args!r}")
    if hooks.tensor_like and not hooks.tensor_like.free:
        raise BufferizeError(
            "buffers of the tensor-like type could never be freed; give its TensorLike a `free`,"
            " which may build nothing",
            None,
        )
    return Options(
        **hooks.given(),
        policy=OURS,
        function_boundaries=True,
        args=Args(args),
        boundary_layout=Layout.IDENTITY,
        allow_unknown_ops=allow_unknown_ops,
    )


def _limits(given: ArenaLimit) -> dict[str, int]:
    if not isinstance(given, Mapping):
        return {} if given is None else {ANY_SPACE: given}
    return {str(space): limit for space, limit in given.items()}


def known_models(given: GivenModels, hooks: Hooks | None = None) -> Models:
    """The built-in models, the installed ones and the given ones, with the hooks of them all."""
    if given is None or isinstance(given, Mapping):
        return load_models((), given, hooks)
    return load_models([given] if isinstance(given, str | os.PathLike) else given, None, hooks)


def run(
    module: Target,
    *,
    args: Convention = "preserve",
    out_params: bool = False,
    alias_results: bool = False,
    arena: bool = False,
    arena_limit: ArenaLimit = None,
    arena_bound: int | None = None,
    max_shapes: MaxShapes | None = None,
    minimize_memory: bool = False,
    memory_limit: int | None = None,
    allow_unknown_ops: bool = False,
    models: GivenModels = None,
    hooks: Hooks | None = None,
    disable: OptionalStages = (),
    print_after: Stages = (),
    time_stages: bool = False,
    verified: bool = False,
    disposable: bool = False,
    figures: bool = True,
    sizes: Sizes = None,
    on_stage: Callable[[str], None] = lambda stage: None,
) -> Report:
    """Bufferize a module in place. If this raises, the module is unchanged.

    args: what public functions may do to their arguments: "preserve", "update" or "donate".
    out_params: return tensors through arguments that the caller provides.
    alias_results: a result that is an argument, updated in place, leaves the signature.
    arena: place buffers in one workspace that the caller provides. The next three imply it.
    arena_limit: the most bytes that an arena may take; or those by memory space, with 0 for the
        default one and "*" for all that are not named.
    arena_bound: one bound for the arguments' dynamic dimensions, and for each size that does not
        follow from those, so that buffers of dynamic size go there too.
    max_shapes: the largest shape of each dynamic argument, as in `{"arg0": (8, 256)}`. All other
        sizes are bounded from those, and a call beyond them stops before it writes anything.
    minimize_memory: run ops in strips and compute values again, for the least peak that adds no
        more than a tenth to the arithmetic. Results keep their bits.
    memory_limit: do so only as far as it takes to bring the peak down to so many bytes, but at any
        cost in arithmetic. It is an error if that cannot be done.
    allow_unknown_ops: keep ops that have no model on tensors, instead of refusing them.
    models: a dict from op names to models, or the path of a file of models, or several paths.
    hooks: your own allocations, copies, memory spaces, layouts and types.
    disable: optional stages to skip, or "all".
    print_after: stages after which the program is printed to stderr, or "all".
    time_stages: put the seconds that each stage took in the report.
    verified: the caller vouches that the module is valid, which saves verifying it again.
    disposable: the caller drops the module if this raises, which saves keeping a copy of it.
    figures: if False, the report may hold only the warnings and the hint, which saves time.
    sizes: the report's figures are for a call with this size for every `?` of the arguments, or
        with these, one for each. By default they are for the largest call that has been allowed.
    on_stage: is told the name of each stage as it begins.
    """
    known = known_models(models, hooks)
    options = _options(args, allow_unknown_ops, known.hooks)
    disabled = runner.named(disable, runner.OPTIONAL, "disable")
    printed = runner.named(print_after, runner.NAMES, "print after")
    arena_options = None
    if arena or any(x is not None for x in (arena_limit, arena_bound, max_shapes)):
        arena_options = ArenaOptions(_limits(arena_limit), arena_bound, max_shapes)

    def attempt(effort: Effort | None, review: Callable[[Job], None] | None) -> Report:
        """`review` sees the finished job, and may raise to leave the module as it is."""

        def job_on(root: Op) -> Job:
            job = Job(root, known, options, out_params, arena_options, alias_results=alias_results)
            job.savings = effort and Savings(effort)
            return job

        on_stage("lift")
        start = time.perf_counter()
        with editing(module, verified, disposable=disposable) as root:
            job = job_on(root)
            seconds, stages = [("lift", time.perf_counter() - start)], runner.chosen(job, disabled)
            if review is None:
                _print_stages(printed, stages, module, job_on)
            with as_tensors(root, job.state):
                seconds += runner.run_stages(job, stages, on_stage)
                if review is not None:
                    review(job)
                    _print_stages(printed, stages, module, job_on)
                on_stage("write back")
                start = time.perf_counter()
                report = capture(job, figures, sizes)
            del job  # So that the graph is freed before collections start again.
        seconds.append(("report and write back", time.perf_counter() - start))
        return report._replace(stage_seconds=tuple(seconds)) if time_stages else report

    if not minimize_memory and memory_limit is None:
        return attempt(None, None)
    from bufferize.passes.strips.attempts import meet_goal

    return meet_goal(minimize_memory, memory_limit, attempt)


def _print_stages(
    printed: set[str], stages: list[Stage], module: Target, job_on: Callable[[Op], Job]
) -> None:
    for stage in (stage for stage in STAGES if stage.name in printed):
        if stage in stages:
            _print_after(stages[: stages.index(stage) + 1], module, job_on)
        else:
            print(f"// ----- {stage.name} does not run -----", file=sys.stderr)


def _print_after(stages: list[Stage], module: Target, job_on: Callable[[Op], Job]) -> None:
    """Only a host can print, and write-back ends a graph. So the stages run on a copy as well."""
    with hosts.scratch_copy(module) as copy:
        with editing(copy, verified=True, verify_result=False) as root:
            job = job_on(root)
            with as_tensors(root, job.state):
                runner.run_stages(job, stages)
        print(f"// ----- After {stages[-1].name} -----\n{copy}", file=sys.stderr)


def make_reference(
    module: Target,
    *,
    models: GivenModels = None,
    hooks: Hooks | None = None,
    allow_unknown_ops: bool = False,
) -> None:
    """Bufferize a module in place, plainly: every tensor gets a buffer, and none is freed."""
    from bufferize.passes.reference import build_reference

    known = known_models(models, hooks)
    # It takes the hooks on types, and shares none that could hide a fault of their own.
    options = _options(
        Args.PRESERVE, allow_unknown_ops, known.hooks._replace(allocate=None, copy=None)
    )
    with editing(module) as root:
        job = Job(root, known, options)
        with as_tensors(root, job.state):
            build_reference(job)
