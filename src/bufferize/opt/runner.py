"""Checks the steps of a pipeline, and runs them: passes, and transform scripts."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from bufferize.hosts.mlir import passes, tree
from bufferize.opt.catalogue import PASSES
from bufferize.opt.execution import INTERPRETER, PRELOAD, PassRunner, under
from bufferize.opt.options import UsageError, unknown
from bufferize.opt.pipeline import Step

# MLIR cannot list its passes, so these stand in as suggestions for a misspelt one.
_COMMON = (
    *("canonicalize", "cse", "inline", "sccp", "symbol-dce", "loop-invariant-code-motion"),
    *("expand-realloc", "buffer-deallocation-simplification", "bufferization-lower-deallocations"),
    *("convert-bufferization-to-memref", "convert-elementwise-to-linalg", "lower-affine"),
    *("convert-linalg-to-loops", "convert-scf-to-cf", "expand-strided-metadata", "convert-to-llvm"),
    *("finalize-memref-to-llvm", "convert-func-to-llvm", "reconcile-unrealized-casts"),
    *(INTERPRETER, PRELOAD),
)


def resolve(
    steps: Iterable[Step], root: str, context: Any, nest: bool, flags: Iterable[str] = ()
) -> list[Step]:
    """Check the steps that are MLIR's. With `nest`, put each under the op that it needs.

    `flags` are other names that a misspelt pass may have meant.
    """
    resolved = []
    for step in steps:
        anchor = step.ours.anchor if step.ours else _anchor(step, root, context, nest, flags)
        needs_nesting = nest and anchor not in (None, (root, *step.path)[-1])
        resolved.append(step._replace(path=(*step.path, str(anchor))) if needs_nesting else step)
    return resolved


def _anchor(step: Step, root: str, context: Any, nest: bool, flags: Iterable[str]) -> str | None:
    hidden = next((name for name in PASSES if name in step.options), None)
    if hidden and step.name not in (INTERPRETER, PRELOAD):
        raise UsageError(f"{step.name} would run upstream's {hidden}; make that a pass of its own")
    complaint = passes.complaint(f"{root}({step})", context)
    if complaint is None:
        return None
    if anchor := passes.required_anchor(complaint):
        if nest:
            return anchor
        raise UsageError(f"{step.name} runs on {anchor} only; write {anchor}({step.name})")
    if "does not refer to a registered pass" in complaint:
        raise unknown("pass or option", step.name, (*PASSES, *_COMMON, *flags))
    reason = complaint.strip().partition("\n")[0]
    if "no such option" in reason:
        valid = passes.option_names(step.name, context)
        raise unknown(f"option of {step.name},", reason.rpartition(" ")[2], valid)
    raise UsageError(f"MLIR does not take {step.element}: {reason}; correct the pipeline")


class Runner(PassRunner):
    """Also runs the passes that read transform scripts, whose ops run passes in their turn."""

    def run_in_mlir(self, steps: list[Step], target: Any) -> None:
        if steps[0].name not in (INTERPRETER, PRELOAD):
            super().run_in_mlir(steps, target)
            return
        from bufferize.opt import transform

        for op in under(target, steps[0].path, tree.children):
            transform.run(steps[0]._replace(path=()), op, self)
