"""Pipelines and single passes, from Python."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from bufferize.api import GivenModels, editing, known_models
from bufferize.hosts.mlir import host, passes
from bufferize.hosts.targets import MlirContext, MlirTarget, PassManager, Target
from bufferize.ir.errors import Message
from bufferize.ops.options import Hooks
from bufferize.opt.catalogue import PASSES
from bufferize.opt.environment import Environment
from bufferize.opt.execution import batches, needs_no_help
from bufferize.opt.options import UsageError, unknown
from bufferize.opt.pipeline import ANY, Step, our_steps, parse_anchored
from bufferize.opt.runner import Runner, resolve


def run_pipeline(
    module: MlirTarget,
    pipeline: str,
    *,
    models: GivenModels = None,
    hooks: Hooks | None = None,
) -> list[Message]:
    """Run an `mlir-opt` pipeline in place on a module or an op. Returns warnings and remarks.

    The outer `builtin.module(...)` may be left out. If this raises, the module is unchanged.
    """
    operation = module.operation
    steps = _read(pipeline, operation.name, operation.context)
    return _run(steps, operation, Environment(known_models(models, hooks)))


def run_pass(
    module: Target,
    name: str,
    *,
    models: GivenModels = None,
    hooks: Hooks | None = None,
    **options: bool | int | str | Sequence[str],
) -> list[Message]:
    """Run one of our passes in place, on a module or an op of MLIR or xDSL.

    `options` are the pass's own, with underscores for dashes.
    """
    if name not in PASSES:
        raise unknown("pass", name, PASSES)
    steps, environment = our_steps(PASSES[name], options), Environment(known_models(models, hooks))
    if hasattr(module, "operation"):
        return _run(steps, module.operation, environment)
    with editing(module) as root:
        PASSES[name].run(root, environment, options)
    return environment.messages


def apply_schedule(
    module: MlirTarget,
    schedule: MlirTarget,
    *,
    entry_point: str = "__transform_main",
    models: GivenModels = None,
    hooks: Hooks | None = None,
) -> list[Message]:
    """Transform a module, or an op in one, in place. Returns warnings and remarks.

    `schedule` is a module of transform ops, which is not changed. Its named sequence `entry_point`
    is given a handle to `module`.
    """
    from bufferize.opt import transform

    for name, given in (("payload", module), ("schedule", schedule)):
        if not hasattr(given, "operation"):
            raise TypeError(
                f"the {name} must come from MLIR's bindings, not {type(given).__name__}"
            )
        host.verify(given.operation)
    runner = Runner(Environment(known_models(models, hooks)))
    transform.apply(schedule.operation, entry_point.removeprefix("@"), module.operation, runner)
    return runner.environment.messages


def add_passes(
    manager: PassManager,
    pipeline: str,
    *,
    context: MlirContext | None = None,
    models: GivenModels = None,
    hooks: Hooks | None = None,
) -> None:
    """Append a pipeline to a `PassManager`. `context` is the manager's, or else the current one."""
    context = context or passes.current_context(manager)
    assert context is not None
    passes.load_dialects(context)
    runner = Runner(Environment(known_models(models, hooks)))
    if runner.environment.is_customised:
        passes.allow_any_op(context)
    for batch in batches(_read(pipeline, passes.anchor_of(manager), context)):
        if all(map(needs_no_help, batch)):
            manager.add(",".join(map(str, batch)))
            continue
        if not batch[0].ours:
            context.load_all_available_dialects()

        def run(operation: Any, batch: list[Step] = batch) -> None:
            runner.run(batch, [operation])

        passes.add_function(manager, "+".join(step.name for step in batch), run)


def _read(pipeline: str, root: str, context: Any) -> list[Step]:
    anchor, steps = parse_anchored(pipeline)
    if anchor == "builtin.module" and root not in (anchor, ANY):
        raise UsageError(f"the pipeline is for {anchor}, not for {root}; write {root}(...)")
    if anchor is not None and anchor not in (root, ANY, "builtin.module"):
        steps = [step._replace(path=(anchor, *step.path)) for step in steps]
    return resolve(steps, root, context, nest=True)


def _run(steps: list[Step], operation: Any, environment: Environment) -> list[Message]:
    host.verify(operation)
    with host.restored_on_failure(operation):
        Runner(environment).run(steps, [operation])
    return environment.messages
