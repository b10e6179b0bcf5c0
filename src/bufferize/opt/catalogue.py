"""Every pass that stands in for one of `mlir-opt`'s, with its options. It knows no host.

    PASSES["buffer-hoisting"].run(root, Environment(), {})

A pass is imported only when it runs.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from importlib import import_module
from typing import Any, NamedTuple

from bufferize.ir.graph import Op
from bufferize.ops.buffers import ALIGNMENT
from bufferize.ops.options import Heuristic, Layout
from bufferize.opt import buffer_passes, tensor_passes
from bufferize.opt.environment import Environment
from bufferize.opt.options import Option, Setting, UsageError, unknown

FUNCTION = "func.func"
ERASE_SCHEDULE = "test-transform-dialect-erase-schedule"


class Pass(NamedTuple):
    name: str
    help: str
    function: Callable[..., None]
    """Takes the root, the environment, and every option by keyword."""
    options: tuple[Option, ...] = ()
    anchor: str | None = None
    """The op that a command-line flag runs it on, if not the root. `run` takes any root."""
    before: tuple[str, ...] = ()
    after: tuple[str, ...] = ()
    """Passes of MLIR that a pipeline runs around it. It is right without them."""

    def settings(self, given: Mapping[str, object]) -> dict[str, Setting]:
        """The value of every option by keyword, checked."""
        options = {option.keyword: option for option in self.options}
        settings = {keyword: option.default for keyword, option in options.items()}
        for keyword, value in given.items():
            if keyword not in options:
                raise unknown(f"option of {self.name},", keyword, options)
            settings[keyword] = options[keyword].checked(value)
        _check_together({option.name: settings[option.keyword] for option in self.options})
        return settings

    def run(self, root: Op, environment: Environment, given: Mapping[str, object]) -> None:
        self.function(root, environment, **self.settings(given))


_REQUIRES = (("print-conflicts", "test-analysis-only"), ("dump-alias-sets", "test-analysis-only"))
_EXCLUDES = (
    ("copy-before-write", "test-analysis-only"),
    ("must-infer-memory-space", "use-encoding-for-memory-space"),
)


def _check_together(values: Mapping[str, Setting]) -> None:
    for option, needed in _REQUIRES:
        if values.get(option) and not values[needed]:
            raise UsageError(f"'{option}' requires '{needed}'; add that, or drop it")
    for option, other in _EXCLUDES:
        if values.get(option) and values.get(other):
            raise UsageError(f"'{option}' cannot be used with '{other}'; drop one of them")
    alignment = values.get("buffer-alignment", 0)
    if isinstance(alignment, int) and alignment & (alignment - 1):
        nearest = 1 << alignment.bit_length()
        raise UsageError(f"buffer-alignment must be a power of two, such as {nearest}, or 0")


def _imported(module: str, name: str) -> Callable[..., None]:
    """A function of `passes` that takes the root, the models, and the options by keyword."""

    def run(root: Op, environment: Environment, **settings: Any) -> None:
        function = getattr(import_module(f"bufferize.passes.{module}"), name)
        function(root, environment.models, **settings)

    return run


def _erase_schedule(root: Op, environment: Environment) -> None:
    for op in reversed(root.walk()):
        if op.name.startswith("transform."):
            op.erase()


_LOOPS = Option("allow-return-allocs-from-loops", False, "no effect: loops may always do so")
_BOUNDARIES = Option("bufferize-function-boundaries", False, "bufferize signatures and calls too")
_INFER_SPACE = Option("must-infer-memory-space", False, "refuse to assume a default memory space")
_OWNERSHIP = Option(
    "private-function-dynamic-ownership",
    False,
    "private functions return an ownership flag with each memref, instead of a copy",
)
_ONE_SHOT = (
    _LOOPS,
    Option("allow-unknown-ops", False, "keep ops without a model on tensors"),
    Option("analysis-fuzzer-seed", 0, "if not 0, decide in a random order with this seed"),
    Option("analysis-heuristic", "bottom-up", "the order of decisions", (*map(str, Heuristic),)),
    Option("buffer-alignment", ALIGNMENT, "of new buffers, in bytes"),
    _BOUNDARIES,
    Option("check-parallel-regions", True, "give parallel iterations buffers of their own"),
    Option("copy-before-write", False, "copy at every write, with no analysis"),
    Option("dialect-filter", (), "bufferize only the ops of these dialects"),
    Option("dump-alias-sets", False, "annotate the values that may share a buffer"),
    Option(
        "function-boundary-type-conversion",
        Layout.INFER.value,
        "the layouts in signatures",
        (*map(str, Layout),),
    ),
    _INFER_SPACE,
    Option("no-analysis-func-filter", (), "copy at every write in these functions"),
    Option("print-conflicts", False, "annotate the reason for each copy"),
    Option("test-analysis-only", False, "annotate the decisions, and stay on tensors"),
    Option(
        "unknown-type-conversion",
        Layout.DYNAMIC.value,
        "the layout of buffers that come from ops which stay on tensors",
        (Layout.IDENTITY.value, Layout.DYNAMIC.value),
    ),
    Option("use-encoding-for-memory-space", False, "a tensor's encoding is its memory space"),
)

_ALL = (
    Pass("one-shot-bufferize", "Turn tensors into memrefs", tensor_passes.one_shot, _ONE_SHOT),
    Pass(
        "test-tensor-copy-insertion",
        "Resolve each conflict with a bufferization.alloc_tensor, and stay on tensors",
        tensor_passes.copy_insertion,
        (_LOOPS, _BOUNDARIES, _INFER_SPACE),
    ),
    Pass(
        "eliminate-empty-tensors",
        "Compute a tensor where it is inserted later, instead of in a tensor.empty",
        tensor_passes.empty_elimination,
    ),
    Pass(
        "empty-tensor-to-alloc-tensor",
        "Replace each tensor.empty by a bufferization.alloc_tensor",
        _imported("empty_to_alloc", "empty_to_alloc"),
    ),
    Pass(
        "drop-equivalent-buffer-results",
        "Drop the results that are always an argument",
        _imported("buffers.equivalent_results", "drop_equivalent_results"),
    ),
    Pass(
        "buffer-results-to-out-params",
        "Turn memref results into arguments",
        buffer_passes.out_params,
        (
            Option("add-result-attr", False, "mark the new arguments with bufferize.result"),
            Option("hoist-dynamic-allocs", False, "callers allocate results of dynamic size"),
            Option("hoist-static-allocs", False, "compute results of static size in the argument"),
            Option("modify-public-functions", False, "change public functions too"),
        ),
    ),
    Pass(
        "buffer-hoisting",
        "Move allocations up, out of branches",
        _imported("buffers.hoisting", "hoist_buffers"),
        anchor=FUNCTION,
    ),
    Pass(
        "buffer-loop-hoisting",
        "Move allocations out of loops",
        _imported("buffers.hoisting", "hoist_from_loops"),
        anchor=FUNCTION,
    ),
    Pass(
        "promote-buffers-to-stack",
        "Put small buffers on the stack",
        _imported("buffers.stack", "promote_to_stack"),
        (
            Option("max-alloc-size-in-bytes", 1024, "the largest buffer to promote"),
            Option("max-rank-of-allocated-memref", 1, "the highest rank of a dynamic one"),
        ),
        FUNCTION,
    ),
    Pass(
        "ownership-based-buffer-deallocation",
        "Free every buffer",
        buffer_passes.deallocation,
        (_OWNERSHIP,),
    ),
    Pass(
        "buffer-deallocation-pipeline",
        "Free every buffer, and clean up",
        buffer_passes.deallocation,
        (_OWNERSHIP, Option("canonicalize", True, "run MLIR's canonicalize before and after")),
        before=("expand-realloc{emit-deallocs=false}", "canonicalize"),
        after=("cse", "canonicalize"),
    ),
    Pass(
        "optimize-allocation-liveness",
        "Move each free up to the buffer's last use",
        _imported("buffers.liveness", "optimize_allocation_liveness"),
        anchor=FUNCTION,
    ),
    # It follows most scripts, and is among MLIR's test passes, which the bindings lack.
    Pass(ERASE_SCHEDULE, "Erase the transform ops", _erase_schedule),
)
PASSES = {entry.name: entry for entry in _ALL}
