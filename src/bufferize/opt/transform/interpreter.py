"""Runs the two passes that read transform scripts, with our ops in place of upstream's."""

from __future__ import annotations

import os
import tempfile
from typing import Any

from bufferize.hosts.mlir import passes, text
from bufferize.hosts.mlir.transform import detours
from bufferize.ir.errors import BufferizeError, Location, Message
from bufferize.opt.options import Option, read_settings
from bufferize.opt.pipeline import Step
from bufferize.opt.runner import PRELOAD, Runner
from bufferize.opt.transform import ops

_PATHS = Option("transform-library-paths", (), "")


def run(step: Step, root: Any, runner: Runner) -> None:
    root.context.load_all_available_dialects()  # None can be loaded while the script runs.
    failures: list[ops.Silenceable] = []
    within = Runner(runner.environment, verify_each=False)

    def serve(request: detours.Request) -> bool:
        try:
            ops.apply(request, within)
        except ops.Silenceable as failure:
            failures.append(failure)
            return False
        return True

    try:
        with detours.serving(root, serve):
            (_preload if step.name == PRELOAD else _interpret)(step, root, runner)
    except BufferizeError as error:
        if failures:
            error.messages = [new for old in error.messages for new in _explained(old, failures)]
            error.args = ("\n".join(map(str, error.messages)),)
        raise


def _explained(message: Message, failures: list[ops.Silenceable]) -> list[Message]:
    """The interpreter knows only where a detour failed."""
    if message.text != detours.FAILURE_TEXT:
        return [message]
    return [*failures[-1].causes, message._replace(text=failures[-1].summary)]


def _interpret(step: Step, root: Any, runner: Runner) -> None:
    try:
        detours.install(root, ops.OPS, ops.effect_of)
        passes.run(f"{root.name}({step})", root, runner.verify_each)
    finally:
        detours.remove(root)


def _preload(step: Step, root: Any, runner: Runner) -> None:
    """MLIR keeps a library to itself, so it is given files whose ops are swapped already."""
    paths = read_settings(step.options, [_PATHS], step.name).get(_PATHS.keyword, ())
    assert isinstance(paths, tuple)
    with tempfile.TemporaryDirectory() as folder:
        for number, path in enumerate(file for given in paths for file in _library_files(given)):
            library = text.parse(_read(path), path, root.context, path)
            detours.install(library.operation, ops.OPS, ops.effect_of)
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
