"""What each function promises about its results, under the calling convention of a job."""

from __future__ import annotations

from bufferize.analysis.arguments import stated_mode
from bufferize.analysis.callgraph import CallGraph
from bufferize.ir.graph import Op
from bufferize.ops.options import Args
from bufferize.passes.deallocation import Convention
from bufferize.passes.job import Job


def convention_of(job: Job, function: Op, graph: CallGraph) -> Convention:
    if graph.is_internal(function):
        return Convention((), flags=None, final=True)
    if function in graph.address_taken:
        return Convention(final=True)
    if job.options.args is not Args.PRESERVE:
        return Convention((), final=True)
    given = function.attr("arg_attrs") or ()
    donated = [k for k, attrs in enumerate(given) if stated_mode(attrs) is Args.DONATE]
    return Convention(job.tensor_results.get(function, ()), donated, final=True)
