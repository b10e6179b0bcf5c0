"""Runs passes on an op of MLIR: ours on the graph, and all others in MLIR's pass manager."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import groupby, pairwise
from typing import Any, TypeVar

from bufferize import api
from bufferize.hosts.lifting import OUR_FAULT
from bufferize.hosts.mlir import diagnostics, host, isolation, passes, tree
from bufferize.ir.graph import Op
from bufferize.ir.symbols import TABLE_OPS
from bufferize.opt.apart import editing_apart
from bufferize.opt.environment import Environment
from bufferize.opt.pipeline import ANY, Path, Step

INTERPRETER, PRELOAD = "transform-interpreter", "transform-preload-library"

_LOWERS_MEMORY = re.compile(
    r"(memref|vector|convert|lower|gpu)-to-llvm|gpu-(lower-)?to-(nvvm|rocdl|xevm)|sparsifier"
)

AnyOp = TypeVar("AnyOp", Op, Any)


def under(root: AnyOp, path: Path, children: Callable[[AnyOp], Iterable[AnyOp]]) -> list[AnyOp]:
    """The ops that a step with this path runs on, in the graph or in the host."""
    found = [root]
    for name in path:
        names = tree.ISOLATED if name == ANY else (name,)
        found = [child for op in found for child in children(op) if child.name in names]
    return found


def _children(op: Op) -> list[Op]:
    return [child for block in op.blocks() for child in block.ops]


def _runs_alone(step: Step) -> bool:
    """Alias sets hold the names that MLIR prints, so MLIR must have seen all earlier changes."""
    return step.name in (INTERPRETER, PRELOAD) or bool(step.settings.get("dump_alias_sets"))


def batches(steps: Iterable[Step]) -> list[list[Step]]:
    """Neighbours run together if both are ours, or both are MLIR's."""

    def key(step: Step) -> object:
        return object() if _runs_alone(step) else step.ours is None

    return [list(batch) for _, batch in groupby(steps, key)]


def lowers_memory(pipeline: str) -> bool:
    """Whether it may turn accesses to memrefs into those of LLVM."""
    return bool(_LOWERS_MEMORY.search(pipeline))


def needs_no_help(step: Step) -> bool:
    """Whether MLIR can run the step with no help from us."""
    return step.ours is None and not _runs_alone(step) and not lowers_memory(str(step))


class PassRunner:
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
                self.edit(targets, partial(self._run_on_graph, batch), makes_globals)
                continue
            with diagnostics.collecting(targets[0].context, self.environment.messages):
                for target in targets:
                    self.run_in_mlir(batch, target)

    def edit(self, targets: Sequence[Any], change: Callable[[Op], None], with_module: bool) -> None:
        """Apply `change` to each target's graph.

        `with_module` is for a change that reaches beyond a target, as one that adds globals does.
        """
        scopes: dict[Any, set[Any]] = {}
        for target in targets:
            scope = tree.table_around(target) if with_module else target
            scopes.setdefault(scope, set()).add(target)
        for scope, members in scopes.items():
            function, *others = set(map(isolation.function_around, members))
            if with_module and function is not None and not others:
                scope, editing = function, editing_apart(function, self.environment.next_suffix)
            else:
                editing = api.editing(scope, verified=True, verify_result=False)
            self.environment.name_of = tree.value_names(scope)
            with editing as root:
                ops = [root] if members == {scope} else [root, *root.walk()]
                for op in [op for op in ops if op.origin in members]:
                    change(op)
            self._verify(scope)

    def _verify(self, scope: Any) -> None:
        if self.verify_each or scope.name not in TABLE_OPS:
            host.verify(scope, OUR_FAULT)
        else:
            for member in tree.children(scope):
                self._verify(member)

    def _run_on_graph(self, steps: list[Step], root: Op) -> None:
        for step in steps:
            assert step.ours is not None
            for op in under(root, step.path, _children):
                if any(op.regions):
                    step.ours.function(op, self.environment, **step.settings)

    def run_in_mlir(self, steps: list[Step], target: Any) -> None:
        """Accesses to narrow integers are widened before each pass that would lower them wrong."""
        starts = [k for k, step in enumerate(steps) if not k or lowers_memory(str(step))]
        for start, end in pairwise([*starts, len(steps)]):
            if lowers_memory(str(steps[start])):
                from bufferize.hosts.mlir.lowering import narrow

                narrow.widen_accesses(target)
            pipeline = f"{target.name}({','.join(map(str, steps[start:end]))})"
            passes.run(pipeline, target, self.verify_each)
