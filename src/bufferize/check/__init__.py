"""Test a bufferization: run it beside a reference, and check its use of memory on all paths."""

from bufferize import api
from bufferize.check.comparison import compare
from bufferize.check.declared import meanings
from bufferize.check.inputs import GivenInputs, Sizes
from bufferize.check.own_ops import make_runnable
from bufferize.check.result import CheckResult, FunctionCheck
from bufferize.check.static import check_memory
from bufferize.hosts.mlir.jit.preconditions import assert_on_tensors
from bufferize.hosts.mlir.tree import copy_module
from bufferize.hosts.targets import MlirTarget
from bufferize.ops.options import Hooks
from bufferize.passes.job import MaxShapes

__all__ = ["CheckResult", "FunctionCheck", "check", "check_result", "compare"]

SHARED_OPTIONS = ("args", "arena_bound", "models", "allow_unknown_ops")
"""Those of a run that its check has to know."""


def check(
    module: MlirTarget,
    *,
    inputs: GivenInputs = None,
    sizes: Sizes = None,
    seed: int = 0,
    entry: str | None = None,
    args: api.Convention = "preserve",
    out_params: bool = False,
    alias_results: bool = False,
    arena: bool = False,
    arena_limit: api.ArenaLimit = None,
    arena_bound: int | None = None,
    max_shapes: MaxShapes | None = None,
    allow_unknown_ops: bool = False,
    models: api.GivenModels = None,
    hooks: Hooks | None = None,
    disable: api.OptionalStages = (),
    print_after: api.Stages = (),
    verified: bool = False,
) -> CheckResult:
    """Bufferize a copy of `module`, and check that. From `args` on, the keywords are `run`'s."""
    if not hasattr(module, "operation"):
        raise TypeError(f"a check needs a module of MLIR's bindings, not {type(module).__name__}")
    candidate = copy_module(module)
    api.run(
        candidate,
        args=args,
        out_params=out_params,
        alias_results=alias_results,
        arena=arena,
        arena_limit=arena_limit,
        arena_bound=arena_bound,
        max_shapes=max_shapes,
        allow_unknown_ops=allow_unknown_ops,
        models=models,
        hooks=hooks,
        disable=disable,
        print_after=print_after,
        verified=verified,
    )
    return check_result(
        module,
        candidate,
        inputs=inputs,
        sizes=sizes,
        seed=seed,
        entry=entry,
        args=args,
        arena_bound=arena_bound,
        allow_unknown_ops=allow_unknown_ops,
        models=models,
        hooks=hooks,
    )


def check_result(
    original: MlirTarget,
    candidate: MlirTarget,
    *,
    inputs: GivenInputs = None,
    sizes: Sizes = None,
    seed: int = 0,
    entry: str | None = None,
    args: api.Convention = "preserve",
    arena_bound: int | None = None,
    allow_unknown_ops: bool = False,
    models: api.GivenModels = None,
    hooks: Hooks | None = None,
) -> CheckResult:
    """Check `candidate`, which was bufferized from `original`."""
    known = api.known_models(models, hooks)
    reference, runnable, kernels = make_runnable(original, candidate, known)
    assert_on_tensors(reference.operation)
    api.make_reference(reference, models=models, hooks=hooks, allow_unknown_ops=allow_unknown_ops)
    static = check_memory(candidate, declared=meanings(known.declared), original=original)
    runs = compare(
        original,
        runnable,
        reference,
        kernels=kernels,
        inputs=inputs,
        sizes=sizes,
        seed=seed,
        entry=entry,
        args=args,
        arena_bound=arena_bound,
    )
    return CheckResult(runs.functions, static)
