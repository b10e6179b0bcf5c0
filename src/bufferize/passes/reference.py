"""The reference of `--check`: the same program on memrefs, made without a single decision.

Every tensor value gets a buffer of its own, and none is ever freed, moved or used again. So it
cannot share a mistake about conflicts, aliases or lifetimes with what it checks. The frees that the
program itself states on memrefs stay where they are.
"""

from __future__ import annotations

from functools import partial

from bufferize.analysis.program import Analysis
from bufferize.analysis.records import Access
from bufferize.ops.control import Exit
from bufferize.ops.reasons import Cause, Reason
from bufferize.ops.registry import Models
from bufferize.ops.tensor import Lookup
from bufferize.passes.expand import expand
from bufferize.passes.job import Job
from bufferize.passes.rewrite import rewrite

_ALWAYS = Reason(Cause.REQUESTED, "the reference copies everything")


def build_reference(job: Job) -> None:
    expand(job)
    copy_rule = partial(_copy_everything, job.models)
    rewrite(Analysis(job.root, job.models, job.options, copy_rule), job.state)


def _copy_everything(models: Models, access: Access) -> Reason | None:
    model = models.of(access.op)
    # No copy can come between a masked op and the terminator that takes its result.
    is_masked = isinstance(model, Exit) and models.of(access.op.block.owner).closed
    return None if is_masked or isinstance(model, Lookup) else _ALWAYS
