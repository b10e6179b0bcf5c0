"""The library's entry points."""

from __future__ import annotations

import gc
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from bufferize import hosts
from bufferize.ir.graph import Op
from bufferize.ops.model import OpModel
from bufferize.ops.options import Args, Layout, Options
from bufferize.ops.registry import Models
from bufferize.passes.pipeline import Job

_FRAMES_PER_REGION = 12


@contextmanager
def editing(target: Any, verified: bool = False) -> Iterator[Op]:
    """Lift a module or an op, and write the graph back unless the block raises."""
    was_collecting, limit = gc.isenabled(), sys.getrecursionlimit()
    # The graph is all cycles and lives to the end, so collections would find nothing, slowly.
    gc.disable()
    sys.setrecursionlimit(limit + _FRAMES_PER_REGION * hosts.MAX_NESTING)
    try:
        host = hosts.lift(target, verified)
        yield host.root
        host.write_back()
    finally:
        sys.setrecursionlimit(limit)
        if was_collecting:
            gc.enable()


def _options(args: str, allow_unknown_ops: bool) -> Options:
    return Options(
        whole_job=True,
        function_boundaries=True,
        args=Args(args),
        boundary_layout=Layout.IDENTITY,
        allow_unknown_ops=allow_unknown_ops,
    )


def run(
    module: Any,
    *,
    args: str = "preserve",
    allow_unknown_ops: bool = False,
    models: Mapping[str, OpModel] | None = None,
) -> None:
    """Bufferize a module in place. If this raises, the module is unchanged."""
    options = _options(args, allow_unknown_ops)
    with editing(module) as root:
        job = Job(root, Models(models), options)
        job.to_buffers()
        job.free_buffers()


def make_reference(module: Any, *, models: Mapping[str, OpModel] | None = None) -> None:
    """Bufferize a module in place, in the plainest way: every tensor gets a buffer of its own."""
    with editing(module) as root:
        Job(root, Models(models), _options(Args.PRESERVE, False)).run_reference()
