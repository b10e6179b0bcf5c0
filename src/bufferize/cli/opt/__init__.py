"""`bufferize-opt`: `mlir-opt`, with our passes in place of upstream's."""

from __future__ import annotations

import sys
from typing import NoReturn

from bufferize.cli import process, startup


def _run() -> int:
    startup.start_loading_mlir()
    startup.spare_numpy()
    from bufferize.cli.opt import session

    return session.run(sys.argv[1:])


def main() -> NoReturn:
    process.exit_after("bufferize-opt", _run)
