"""What each of our transform ops does, in terms of our passes."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from copy import copy
from typing import Any

from bufferize.hosts.mlir.transform.callbacks import Effect, Request
from bufferize.hosts.mlir.transform.scripts import holds_script
from bufferize.hosts.mlir.tree import CAST
from bufferize.ir.attributes import segments
from bufferize.ir.builder import Builder
from bufferize.ir.errors import BufferizeError, Message
from bufferize.ir.graph import Op, Value
from bufferize.ops.buffers import BufferBuilder
from bufferize.ops.builders import element_of
from bufferize.ops.options import Layout
from bufferize.opt.catalogue import ERASE_SCHEDULE, PASSES
from bufferize.opt.execution import PassRunner, lowers_memory
from bufferize.opt.options import spell
from bufferize.opt.pipeline import Step, our_steps, steps_of
from bufferize.passes.empty_to_alloc import allocate_instead

_APPLY_PASS = "transform.apply_registered_pass"
_LAYOUT = "function_boundary_type_conversion"
_LAYOUTS = (Layout.INFER, Layout.IDENTITY, Layout.DYNAMIC)
"""By their numbers in MLIR."""
_PARAMETER = re.compile(r"#transform\.param_operand<index ?= ?(\d+)")


class Silenceable(Exception):
    """A failure that the script may recover from. The targets are valid IR."""

    def __init__(self, summary: str, causes: Sequence[Message] = ()) -> None:
        super().__init__(summary)
        self.summary = summary
        self.causes = causes


@contextmanager
def _failing_as(summary: str) -> Iterator[None]:
    try:
        yield
    except BufferizeError as error:
        raise Silenceable(summary, error.messages) from None


def _one_shot(request: Request, runner: PassRunner) -> None:
    attrs, ours = request.attrs, PASSES["one-shot-bufferize"]
    given = {x.keyword: attrs[x.keyword] for x in ours.options if x.keyword in attrs}
    if _LAYOUT in given:
        given[_LAYOUT] = _LAYOUTS[given[_LAYOUT].value].value
    for target in request.targets:
        if target.name == "builtin.module":
            continue
        if "function_type" not in target.attributes:
            raise Silenceable("expected module or function target")
        if attrs.get("bufferize_function_boundaries"):
            raise Silenceable("expected module target, since signatures and calls are to change")
    environment = copy(runner.environment)
    if attrs.get("memcpy_op") == "linalg.copy":
        environment.options = environment.options._replace(copy=_linalg_copy)
    steps = our_steps(ours, given)
    with _failing_as("bufferization failed"):
        PassRunner(environment, runner.verify_each).run(steps, request.targets)


def _linalg_copy(rewriter: BufferBuilder, source: Value, target: Value) -> Op:
    if source.memref.shape is None or target.memref.shape is None:
        return rewriter.op("memref.copy", (source, target))
    op = rewriter.op("linalg.copy", (source, target), (), {"operandSegmentSizes": segments(1, 1)})
    body = rewriter.region(op, map(element_of, op.operands))
    body.op("linalg.yield", body.block.args[:1])
    return op


def _whole_pass(name: str) -> Callable[[Request, PassRunner], None]:
    def run(request: Request, runner: PassRunner) -> None:
        with _failing_as(f"{name} failed"):
            runner.run(our_steps(PASSES[name], {}), request.targets)

    return run


def _empty_to_alloc(request: Request, runner: PassRunner) -> None:
    def hand_over(empty: Op) -> None:
        pair = (empty.result, allocate_instead(empty))
        Builder.behind(empty).op(CAST, pair, (empty.result.type,))

    runner.edit(request.targets, hand_over, with_module=True)


def _registered_pass(request: Request, runner: PassRunner) -> None:
    steps = _steps(request.attrs, request.parameters)
    may_edit_script = any(step.ours is None or step.name == ERASE_SCHEDULE for step in steps)
    if may_edit_script and any(map(holds_script, request.targets)):
        raise Silenceable(
            "cannot apply transform to itself (or one of its ancestors); match the functions, and"
            " apply the pass to those"
        )
    with _failing_as("pass pipeline failed"):
        runner.run(steps, request.targets)


def _steps(attrs: Mapping[str, Any], parameters: Sequence[Any]) -> list[Step]:
    def spelled(value: Any) -> str:
        if type(value) is tuple:
            return ",".join(map(spelled, value))
        if match := _PARAMETER.match(str(value)):
            return spelled(parameters[int(match[1])])
        return spell(value)

    options = attrs.get("options", {})
    words = [f"{name}={{{spelled(value)}}}" for name, value in options.items()]
    return steps_of(attrs["pass_name"], " ".join(words))


OPS: dict[str, tuple[Effect, Callable[[Request, PassRunner], None]]] = {
    "transform.bufferization.one_shot_bufferize": (Effect.RENEWS, _one_shot),
    "transform.bufferization.eliminate_empty_tensors": (
        Effect.READS,
        _whole_pass("eliminate-empty-tensors"),
    ),
    "transform.bufferization.buffer_loop_hoisting": (
        Effect.READS,
        _whole_pass("buffer-loop-hoisting"),
    ),
    "transform.bufferization.empty_tensor_to_alloc_tensor": (Effect.REPLACES, _empty_to_alloc),
    _APPLY_PASS: (Effect.RENEWS, _registered_pass),
}


def effect_of(name: str, attrs: Mapping[str, Any]) -> Effect | None:
    """None for an op that is MLIR's to run. Raises if an option is known to be wrong."""
    if name == _APPLY_PASS:
        if attrs["pass_name"] not in PASSES and not lowers_memory(attrs["pass_name"]):
            return None
        with suppress(IndexError):  # The values of parameters are known only later.
            _steps(attrs, ())
    return OPS[name][0]


def apply(request: Request, runner: PassRunner) -> None:
    OPS[request.name][1](request, runner)
