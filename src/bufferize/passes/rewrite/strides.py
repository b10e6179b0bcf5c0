"""Guesses which values get a layout other than the identity, before their buffers exist.

Loops, blocks and functions need the types of their arguments before those are passed. A wrong
guess costs a copy or a less exact type, never a wrong result.
"""

from __future__ import annotations

from bufferize.analysis.decisions import Decisions
from bufferize.analysis.facts import Facts
from bufferize.analysis.records import Node
from bufferize.ir import layouts
from bufferize.ir.graph import Value
from bufferize.ops.kinds import View
from bufferize.ops.model import UNKNOWN_OP
from bufferize.ops.options import Layout
from bufferize.ops.rewriter import Rewriter
from bufferize.ops.use import PART, UNKNOWN


def strided_nodes(decisions: Decisions, rewriter: Rewriter) -> set[Node]:
    facts = decisions.facts
    pending, in_place = [], []
    for node in facts.nodes.values():
        is_derived = node.inputs and node.follows and not decisions.loads
        if not is_derived and _starts_strided(node, decisions, rewriter):
            pending.append(node)
    for access in facts.all_accesses():
        if access.targets and access.reason is None:
            in_place.append(access)
            relation = access.use.relation
            is_view = relation is UNKNOWN and isinstance(decisions.models[access.op], View)
            if relation is PART or is_view:
                pending += access.targets
    if not pending:
        return set()
    flows: dict[Node, list[Node]] = {}
    for access in in_place:
        flows.setdefault(access.node, []).extend(access.targets)
    for op, slots in facts.slots.items():
        for slot in slots:
            if slot.init.reason is None:
                flows.setdefault(slot.init.node, []).append(slot.arg)
        for edge in facts.edges[op]:
            for access in facts.accesses.get(edge.terminator, ()):
                k = access.use.index - edge.first
                targets = [facts.nodes[value] for value in (edge.args[k], *edge.results[k : k + 1])]
                flows.setdefault(access.node, []).extend(targets if access.reason is None else ())
    found: set[Node] = set()
    while pending:
        node = pending.pop()
        if node not in found:
            found.add(node)
            pending += flows.get(node, ())
    return found


def keeps_rows(node: Node, facts: Facts, strided: set[Node], rewriter: Rewriter) -> bool:
    """Whether the last stride of a value is 1, as it is in the buffer that it is a slice of."""
    subset = node.subset
    if not node.value.tensor.shape:
        return False
    if subset.box:
        last = len(subset.box) - 1
        if not subset.axes or subset.axes[-1] != last or subset.box[last].step != 1:
            return False
    whole, shaped = subset.frame or (subset.key, subset.shaped)
    if not isinstance(whole, Value) or not whole.tensor.shape:
        return False
    if shaped != facts.nodes[whole].subset.shaped:  # It has been reshaped.
        return False
    if (argument := rewriter.buffers.get(whole)) is not None:
        return layouts.strided(argument.memref).strides[-1:] == (1,)
    return facts.nodes[whole] not in strided and rewriter.laid_out_type(whole.tensor) is None


def _starts_strided(node: Node, decisions: Decisions, rewriter: Rewriter) -> bool:
    owner = node.value.op or node.value.block.owner
    if owner is decisions.facts.scope and node.value in rewriter.buffers:
        buffer = rewriter.buffers[node.value]
        is_dense = buffer.memref.layout is None
        return not is_dense and buffer.type != rewriter.laid_out_like(node.value, buffer)
    model = decisions.models.get(owner, UNKNOWN_OP)
    if model is UNKNOWN_OP:
        return not node.inputs and rewriter.options.unknown_layout is not Layout.IDENTITY
    load = decisions.loads.get(owner)
    source = owner.operands[0] if load and load.reason is None and owner.operands else None
    return isinstance(source, Value) and source.memref.layout is not None
