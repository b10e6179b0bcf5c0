"""Our passes in place of upstream's, among the passes of any build of MLIR.

options, catalogue   the passes and their options, as data
tensor_passes,       each of those in terms of `bufferize.passes`
buffer_passes
environment          what the passes of one run share
pipeline             MLIR's pipeline syntax
execution            runs our passes on the graph, and all others in MLIR
transform            the same within transform scripts
runner               checks a pipeline, and runs it by those two
api, xdsl_plugin     the entry points for Python and for xDSL
"""

from __future__ import annotations

from importlib import import_module

TYPE_CHECKING = False  # Spares the import of `typing`.
if TYPE_CHECKING:
    from bufferize.ops.options import Hooks, Options
    from bufferize.opt.api import add_passes, apply_schedule, run_pass, run_pipeline
    from bufferize.opt.options import UsageError

__all__ = [
    "Hooks",
    "Options",
    "UsageError",
    "add_passes",
    "apply_schedule",
    "run_pass",
    "run_pipeline",
]


def __getattr__(name: str) -> object:
    # Every start of xdsl-opt imports this package, and needs none of these.
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    home = "ops.options" if name in ("Hooks", "Options") else "opt.api"
    return getattr(import_module(f"bufferize.{home}"), name)
