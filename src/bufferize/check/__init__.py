"""Test a bufferization: run it beside a reference, and check its use of memory on all paths."""

from typing import Any

from bufferize import api
from bufferize.check.comparison import compare
from bufferize.check.declared import meanings
from bufferize.check.inputs import GivenInputs, Sizes
from bufferize.check.own_ops import make_runnable
from bufferize.check.result import CheckResult, FunctionCheck
from bufferize.check.static import check_memory
from bufferize.hosts.mlir.jit.preconditions import assert_on_tensors
from bufferize.hosts.mlir.tree import copy_module

__all__ = ["CheckResult", "FunctionCheck", "check", "check_result", "compare"]

SHARED_OPTIONS = ("args", "models", "allow_unknown_ops")
"""Those of a run that its check has to know."""


def check(
    module: Any,
    *,
    inputs: GivenInputs = None,
    sizes: Sizes = None,
    seed: int = 0,
    entry: str | None = None,
    **run_options: Any,
) -> CheckResult:
    """Bufferize a copy of `module` with `run_options`, and check that."""
    if not hasattr(module, "operation"):
        raise TypeError(f"a check needs a module of MLIR's bindings, not {type(module).__name__}")
    candidate = copy_module(module)
    api.run(candidate, **run_options)
    shared = {key: run_options[key] for key in SHARED_OPTIONS if key in run_options}
    return check_result(
        module, candidate, inputs=inputs, sizes=sizes, seed=seed, entry=entry, **shared
    )


def check_result(
    original: Any,
    candidate: Any,
    *,
    models: api.GivenModels = None,
    allow_unknown_ops: bool = False,
    **options: Any,
) -> CheckResult:
    """Check `candidate`, which was bufferized from `original`. `options` are those of `compare`."""
    known = api.known_models(models)
    reference, runnable, kernels = make_runnable(original, candidate, known)
    assert_on_tensors(reference.operation)
    api.make_reference(reference, models=models, allow_unknown_ops=allow_unknown_ops)
    declared = meanings(known.declared)
    static = check_memory(candidate, declared=declared, original=original)
    runs = compare(original, runnable, reference, kernels=kernels, **options)
    return CheckResult(runs.functions, static)
