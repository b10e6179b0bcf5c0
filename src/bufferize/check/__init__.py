"""Prove a bufferization by running it beside a reference that copies everything."""

from typing import Any

from bufferize.check.comparison import compare
from bufferize.check.inputs import GivenInputs, Sizes
from bufferize.check.result import CheckResult, FunctionCheck
from bufferize.hosts.mlir.jit import copy_module

__all__ = ["CheckResult", "FunctionCheck", "check", "compare"]


def check(
    module: Any,
    *,
    inputs: GivenInputs = None,
    sizes: Sizes = None,
    seed: int = 0,
    entry: str | None = None,
    **run_options: Any,
) -> CheckResult:
    """Bufferize a copy of `module` with `run_options`, and `compare` it with the reference."""
    from bufferize.api import make_reference, run

    candidate, reference = copy_module(module), copy_module(module)
    run(candidate, **run_options)
    make_reference(reference, models=run_options.get("models"))
    args = run_options.get("args", "preserve")
    return compare(
        module, candidate, reference, inputs=inputs, sizes=sizes, seed=seed, entry=entry, args=args
    )
