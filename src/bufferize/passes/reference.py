"""The reference of `--check`: the same program on memrefs, made without a single decision.

Every tensor value gets a buffer of its own, and none is ever freed, moved or used again. So it
cannot share a mistake about conflicts, aliases or lifetimes with what it checks. The frees that the
program itself states on memrefs stay where they are.
"""

from __future__ import annotations

from bufferize.analysis.program import Analysis
from bufferize.analysis.records import Access
from bufferize.ops.reasons import Cause, Reason
from bufferize.passes.expand import expand
from bufferize.passes.job import Job
from bufferize.passes.rewrite import rewrite

_ONLY_LOOK = frozenset({"tensor.dim", "tensor.extract", "tensor.rank", "vector.transfer_read"})
_ALWAYS = Reason(Cause.REQUESTED, "the reference copies everything")


def build_reference(job: Job) -> None:
    expand(job)
    rewrite(Analysis(job.root, job.models, job.options, _copy_everything), job.state)


def _copy_everything(access: Access) -> Reason | None:
    is_masked_result = access.op.name == "vector.yield"  # No copy can come between the two.
    return None if is_masked_result or access.op.name in _ONLY_LOOK else _ALWAYS
