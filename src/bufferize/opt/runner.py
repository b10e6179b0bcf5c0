"""Runs steps on an op of MLIR: ours on the graph, and all others in MLIR's pass manager."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import groupby, pairwise
from typing import Any, TypeVar

from bufferize import api
from bufferize.hosts import OUR_FAULT
from bufferize.hosts.mlir import bindings, diagnostics, host, isolation, passes, tree
from bufferize.ir.errors import Message
from bufferize.ir.graph import Op
from bufferize.ir.symbols import TABLE_OPS
from bufferize.opt.catalogue import PASSES
from bufferize.opt.environment import Environment
from bufferize.opt.options import UsageError, unknown
from bufferize.opt.pipeline import ANY, Path, Step

INTERPRETER, PRELOAD = "transform-interpreter", "transform-preload-library"

_NOT_CANONICAL = (
    "the clean-up by canonicalize is left out, since this op may make it take quadratic time;"
    " name that pass to have it anyway"
)
# MLIR cannot list its passes, so these stand in as suggestions for a misspelt one.
_COMMON = (
    *("canonicalize", "cse", "inline", "sccp", "symbol-dce", "loop-invariant-code-motion"),
    *("expand-realloc", "buffer-deallocation-simplification", "bufferization-lower-deallocations"),
    *("convert-bufferization-to-memref", "convert-elementwise-to-linalg", "lower-affine"),
    *("convert-linalg-to-loops", "convert-scf-to-cf", "expand-strided-metadata", "convert-to-llvm"),
    *("finalize-memref-to-llvm", "convert-func-to-llvm", "reconcile-unrealized-casts"),
    *(INTERPRETER, PRELOAD),
)
_LOWERS_MEMORY = re.compile(
    r"(memref|vector|convert|lower|gpu)-to-llvm|gpu-(lower-)?to-(nvvm|rocdl|xevm)|sparsifier"
)

AnyOp = TypeVar("AnyOp", Op, Any)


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


def under(root: AnyOp, path: Path, children: Callable[[AnyOp], Iterable[AnyOp]]) -> list[AnyOp]:
    """The ops that a step with this path runs on, in the graph or in the host."""
    found = [root]
    for name in path:
        names = tree.ISOLATED if name == ANY else (name,)
        found = [child for op in found for child in children(op) if child.name in names]
    return found


def _children(op: Op) -> list[Op]:
    return [child for block in op.blocks() for child in block.ops]


def _kind(step: Step) -> object:
    """Neighbours of one kind run together. A new object is a kind of its own."""
    is_apart = step.is_optional or step.settings.get("dump_alias_sets")
    return object() if is_apart or step.name in (INTERPRETER, PRELOAD) else step.ours is None


def batches(steps: Iterable[Step]) -> list[list[Step]]:
    return [list(batch) for _, batch in groupby(steps, _kind)]


def lowers_memory(pipeline: str) -> bool:
    """Whether it may turn accesses to memrefs into those of LLVM."""
    return bool(_LOWERS_MEMORY.search(pipeline))


def is_plainly_theirs(step: Step) -> bool:
    return _kind(step) is True and not lowers_memory(str(step))


class Runner:
    """Needs valid IR, and steps that have been resolved.

    Within a transform script, `verify_each` has to be off. MLIR holds the lock on its diagnostics
    then, and would verify a module on several threads, which wait for that lock.
    """

    def __init__(self, environment: Environment, verify_each: bool = True) -> None:
        self.environment = environment
        self.verify_each = verify_each

    def run(self, steps: Iterable[Step], targets: Sequence[Any]) -> None:
        """Run the steps on each of the targets, which are ops of one context."""
        for batch in batches(steps) if targets else ():
            if batch[0].ours:
                makes_globals = any(step.name == "one-shot-bufferize" for step in batch)
                self.edit(targets, partial(self._ours, batch), makes_globals)
                continue
            with diagnostics.collecting(targets[0].context, self.environment.messages):
                for target in targets:
                    self._theirs(batch, target)

    def edit(self, targets: Sequence[Any], change: Callable[[Op], None], with_module: bool) -> None:
        """Apply `change` to each target's graph, which may be part of that of its module."""
        scopes: dict[Any, set[Any]] = {}
        for target in targets:
            scope = tree.table_around(target) if with_module else target
            scopes.setdefault(scope, set()).add(target)
        for scope, members in scopes.items():
            only = next(iter(members))
            is_apart = len(members) == 1 and only != scope and not self.environment.is_customised
            if is_apart and isolation.can_stand_alone(only):
                with isolation.alone(only) as module:
                    self._edit(module, members, change)
                self._verify(only)
            else:
                self._edit(scope, members, change)
                self._verify(scope)

    def _edit(self, scope: Any, members: set[Any], change: Callable[[Op], None]) -> None:
        self.environment.name_of = tree.value_names(scope)
        with api.editing(scope, verified=True, verify_result=False) as root:
            ops = [root] if members == {scope} else [root, *root.walk()]
            for op in [op for op in ops if op.origin in members]:
                change(op)

    def _verify(self, scope: Any) -> None:
        if self.verify_each or scope.name not in TABLE_OPS:
            host.verify(scope, OUR_FAULT)
        else:
            for member in tree.children(scope):
                self._verify(member)

    def _ours(self, steps: list[Step], root: Op) -> None:
        for step in steps:
            assert step.ours is not None
            for op in under(root, step.path, _children):
                if any(op.regions):
                    step.ours.function(op, self.environment, **step.settings)

    def _theirs(self, steps: list[Step], target: Any) -> None:
        if steps[0].is_optional and (wide := passes.stalls_canonicalize(target)) is not None:
            remark = Message("remark", bindings.place_of(wide.location), _NOT_CANONICAL)
            if remark not in self.environment.messages:
                self.environment.messages.append(remark)
            return
        if steps[0].name not in (INTERPRETER, PRELOAD):
            self._stock(steps, target)
            return
        from bufferize.opt import transform

        for op in under(target, steps[0].path, tree.children):
            transform.run(steps[0]._replace(path=()), op, self)

    def _stock(self, steps: list[Step], target: Any) -> None:
        """Before a pass lowers accesses to memory, give it those that it gets right."""
        starts = [k for k, step in enumerate(steps) if not k or lowers_memory(str(step))]
        for start, end in pairwise([*starts, len(steps)]):
            if lowers_memory(str(steps[start])):
                from bufferize.hosts.mlir.lowering import narrow

                if narrow.is_mentioned(tree.brief_text(target)):
                    narrow.widen_accesses(target)
            pipeline = f"{target.name}({','.join(map(str, steps[start:end]))})"
            passes.run(pipeline, target, self.verify_each)
