"""What the `bufferize` command does with its options: read, bufferize, check, write."""

from __future__ import annotations

import os
from argparse import Namespace
from collections.abc import Callable
from typing import Any

from bufferize import api
from bufferize.cli import console, files, progress, reading, startup, writing
from bufferize.hosts.mlir import bindings, contents, text, tree
from bufferize.ir.errors import UNNAMED, BufferizeError, Location
from bufferize.report.model import Report

_RUN_OPTIONS = (
    *("args", "out_params", "alias_results", "arena", "arena_limit", "arena_bound", "max_shapes"),
    *("minimize_memory", "memory_limit"),
    *("allow_unknown_ops", "models", "disable", "print_after", "time_stages"),
)


def run(options: Namespace) -> int:
    name = files.display_name(options.input)
    try:
        with progress.showing("bufferize") as on_stage:
            outputs, messages = _produce(options, name, on_stage)
    except BufferizeError as error:
        raise error.renamed(UNNAMED, name) from None
    if outputs:
        files.write_all(outputs)
    for message in messages:
        console.say(message)
    return 0 if outputs else 1


def _produce(
    options: Namespace, name: str, on_stage: Callable[[str], None]
) -> tuple[dict[str, files.Output], list[str]]:
    """The contents of each output, and what goes to stderr. A failed check has no outputs."""
    on_stage("reading")
    module, source, input_bytes = _load(options, name)
    original = tree.copy_module(module) if options.check else None
    build = None if options.emit == "mlir" else _begin_build(options, module)
    settings = {key: getattr(options, key) for key in _RUN_OPTIONS}
    figures = bool(options.stats or options.time_stages or options.explain or options.report)
    figures |= build is not None  # They tell how the arenas are aligned.
    # Given inputs bring their own sizes, so --sizes is then only for the rest of a check's.
    settings["sizes"] = None if options.inputs else options.sizes
    report = api.run(
        module, **settings, verified=True, disposable=True, figures=figures, on_stage=on_stage
    )
    report = report.with_input(source, name)
    messages = _messages(options, report)
    if original is not None:
        on_stage("checking")
        result = _check(options, original, module)
        messages += [f"check: {line}" for line in str(result).splitlines()]
        if not result:
            return {}, messages
    on_stage("printing")
    outputs: dict[str, files.Output] = {x: _rendered(report, x, name) for x in options.report}
    outputs |= build.finish(report, on_stage) if build else {}
    if options.emit != "object":
        outputs[options.output] = writing.program(
            module,
            input_bytes,
            bytecode=options.emit_bytecode,
            print_generic_op_form=options.mlir_print_op_generic,
            enable_debug_info=options.mlir_print_debuginfo,
        )
    return outputs, messages


def _begin_build(options: Namespace, module: Any) -> Any:
    from bufferize.cli.building import Build

    return Build(options, module)


def _load(options: Namespace, name: str) -> tuple[Any, str, int]:
    """The module, its text if a report is to quote it, and the size of the input."""
    data = files.read(options.input)
    if not (options.check or options.models or options.emit != "mlir"):
        startup.spare_numpy()
        bindings.spare_dialect_modules(options.mlir)
    context = text.new_context(options.mlir, allow_unregistered=True)
    startup.allow_numpy()
    module = reading.parse(data, name, context, options.input)
    if text.is_empty(module):
        problem = "the input holds no ops; check the step that wrote it"
        raise BufferizeError(problem, Location(name))
    is_quoted = (options.explain or options.report) and not contents.is_bytecode(data)
    source = contents.without_weights(data).decode("utf-8-sig") if is_quoted else ""
    return module, source, len(data)


def _messages(options: Namespace, report: Report) -> list[str]:
    wants_color = console.has_terminal() and not os.environ.get("NO_COLOR")
    return [
        *([report.remarks()] if report.warnings or report.hint else []),
        *([report.explain(wants_color)] if options.explain else []),
        *([report.summary()] if options.stats or options.time_stages else []),
    ]


def _rendered(report: Report, path: str, name: str) -> bytes:
    is_json = path.lower().endswith(".json")
    return (report.to_json() if is_json else report.to_html(os.path.basename(name))).encode()


def _check(options: Namespace, original: Any, result: Any) -> object:
    from bufferize.check import SHARED_OPTIONS, check_result

    given = {key: getattr(options, key) for key in ("inputs", "sizes", "entry", *SHARED_OPTIONS)}
    return check_result(original, result, seed=options.seed or 0, **given)
