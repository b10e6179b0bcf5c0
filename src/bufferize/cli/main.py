"""`bufferize`: the whole job, from a program on tensors to a leak-free program on memrefs."""

from __future__ import annotations

from typing import NoReturn

from bufferize.cli import process, startup


def _run() -> int:
    startup.start_loading_mlir()
    from bufferize.cli import arguments

    options = arguments.parse()
    from bufferize.cli import job

    return job.run(options)


def main() -> NoReturn:
    process.exit_after("bufferize", _run)
