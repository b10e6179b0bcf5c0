"""Turns tensors into memrefs, as the analysis decided, with the most exact layouts it can prove."""

from __future__ import annotations

from bufferize.analysis.program import Analysis
from bufferize.ir.graph import Op, Value
from bufferize.ops.rewriter import Rewriter
from bufferize.ops.state import State
from bufferize.passes.dead_code import remove_unused
from bufferize.passes.rewrite.body import BodyRewrite
from bufferize.passes.rewrite.control import CarriedAlone
from bufferize.passes.rewrite.signatures import Signatures


def rewrite(analysis: Analysis, state: State) -> CarriedAlone:
    """Needs a program without unreachable blocks. The analysis is of no further use."""
    graph, models = analysis.graph, analysis.models
    carried_alone: CarriedAlone = {}
    if not graph.functions and not analysis.decisions:
        return carried_alone
    rewriter = Rewriter(analysis.root, state, state.options)
    for module in graph.modules:
        for op in graph.ops[module]:
            if models.of(op).declares:
                rewriter.move_before(op)
                models.of(op).rewrite(op, rewriter)
    signatures = Signatures(analysis, rewriter)
    for scope in [function for group in analysis.groups for function in group] + graph.modules:
        if scope in analysis.decisions:
            carried_alone |= BodyRewrite(analysis.decisions[scope], signatures, rewriter).run()
        if scope in signatures.types:
            signatures.finish(scope)
        analysis.release(scope)
    replacements: dict[Value, Value] = {}
    for old, new in rewriter.folded:
        replacements[old] = replacements.get(new, new)
        old.replace_with(replacements[old])
    for op in rewriter.leftovers:
        if op.parent is not None and not op.result.uses:
            op.erase()
    remove_unused(rewriter.made, models, _is_ours)
    return carried_alone


def _is_ours(op: Op) -> bool:
    return not op.inherits
