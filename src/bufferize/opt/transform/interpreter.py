"""Runs the two passes that read transform scripts, with our ops in place of upstream's."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from bufferize.hosts.mlir import diagnostics, host, passes, text
from bufferize.hosts.mlir.transform import callbacks, staging
from bufferize.ir.errors import BufferizeError, Location, Message
from bufferize.opt.execution import INTERPRETER, PRELOAD, PassRunner
from bufferize.opt.options import Option, UsageError, read_settings, unknown
from bufferize.opt.pipeline import Step
from bufferize.opt.transform import ops

_PATHS = Option("transform-library-paths", (), "")
_BROKEN = "the transform script has made this; correct the script"


def run(step: Step, root: Any, runner: PassRunner) -> None:
    with _serving(root, runner):
        if step.name == PRELOAD:
            _preload(step, root, runner)
        else:
            _interpret(step, root, root)
    if runner.verify_each:
        host.verify(root, _BROKEN)


def apply(schedule: Any, entry_point: str, payload: Any, runner: PassRunner) -> None:
    """Run a sequence of the module `schedule` on the op `payload`. Both are valid."""
    if schedule.name != "builtin.module":
        raise UsageError(f"the schedule is a {schedule.name}; give its module, and an entry point")
    home = staging.outermost(payload)
    if home.name != "builtin.module":
        raise UsageError(f"the payload, a {payload.name}, lies in no module; put it in one")
    defined = staging.sequences(schedule)
    if not defined:
        raise UsageError(
            "the schedule defines no transform.named_sequence; give the payload first, and the"
            " schedule second"
        )
    if entry_point not in defined:
        raise unknown("entry point", entry_point, defined)
    options = f'entry-point="{entry_point}" debug-payload-root-tag={staging.TAG}'
    with (
        diagnostics.collecting(payload.context, runner.environment.messages),
        staging.staged(payload, schedule) as stage,
        _serving(stage.root, runner),
    ):
        _interpret(Step(INTERPRETER, options), stage.root, stage.schedule)
    host.verify(home, _BROKEN)


@contextmanager
def _serving(root: Any, runner: PassRunner) -> Iterator[None]:
    root.context.load_all_available_dialects()  # None can be loaded while the script runs.
    if runner.environment.is_customised:
        passes.allow_any_op(root.context)
    failures: list[ops.Silenceable] = []
    within = PassRunner(runner.environment, verify_each=False)

    def serve(request: callbacks.Request) -> bool:
        try:
            ops.apply(request, within)
        except ops.Silenceable as failure:
            failures.append(failure)
            return False
        return True

    try:
        with callbacks.serving(root, serve):
            yield
    except BufferizeError as error:
        if failures:
            error.messages = [new for old in error.messages for new in _explained(old, failures)]
            error.args = ("\n".join(map(str, error.messages)),)
        raise


def _explained(message: Message, failures: list[ops.Silenceable]) -> list[Message]:
    """The interpreter knows only where a callback failed."""
    if message.text != callbacks.FAILURE_TEXT:
        return [message]
    return [*failures[-1].causes, message._replace(text=failures[-1].summary)]


def _interpret(step: Step, root: Any, script: Any) -> None:
    """The caller verifies, once our ops are gone again.

    MLIR's verifier warns of them, from threads that would deadlock on our diagnostic handler.
    """
    try:
        callbacks.install(script, ops.OPS, ops.effect_of)
        passes.run(f"{root.name}({step})", root, verify_each=False)
    finally:
        callbacks.remove(root)


def _preload(step: Step, root: Any, runner: PassRunner) -> None:
    """MLIR keeps a library to itself, so it is given files whose ops are swapped already."""
    paths = read_settings(step.options, [_PATHS], step.name).get(_PATHS.keyword, ())
    assert isinstance(paths, tuple)
    with tempfile.TemporaryDirectory() as folder:
        for number, path in enumerate(file for given in paths for file in _library_files(given)):
            library = text.parse(_read(path), path, root.context, path)
            callbacks.install(library.operation, ops.OPS, ops.effect_of)
            with open(os.path.join(folder, f"{number}.mlir"), "wb") as file:
                file.write(text.serialise(library, enable_debug_info=True))
        swapped = step._replace(options=f'{_PATHS.name}="{folder}"')
        passes.run(f"{root.name}({swapped})", root, runner.verify_each)


def _library_files(path: str) -> list[str]:
    if not os.path.isdir(path):
        return [path]
    return sorted(entry.path for entry in os.scandir(path) if entry.name.endswith(".mlir"))


def _read(path: str) -> bytes:
    if not os.path.isfile(path):
        raise BufferizeError("there is no such transform library; name a file", Location(path))
    try:
        with open(path, "rb") as file:
            return file.read()
    except OSError as error:
        problem = f"cannot read the transform library: {error.strerror}"
        raise BufferizeError(problem, Location(path)) from None
