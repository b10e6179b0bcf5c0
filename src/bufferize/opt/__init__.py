"""Our passes in place of upstream's, among the passes of any build of MLIR.

options, catalogue   the passes and their options, as data
pipeline             MLIR's pipeline syntax
runner               runs ours on the graph, and all others in MLIR
transform            the same within transform scripts
"""

from bufferize.opt.api import add_passes, run_pass, run_pipeline
from bufferize.opt.options import UsageError

__all__ = ["UsageError", "add_passes", "run_pass", "run_pipeline"]
