"""Ops that promise to work in the buffer of their destination, which a loop or a call has copied.

Such an op finds a buffer that it may write, but not the one that the program means.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping

from bufferize.analysis.facts import Facts
from bufferize.analysis.records import Access, Node
from bufferize.ir.graph import Op, Value
from bufferize.ops.control import Call, Jump, SharedOutputs
from bufferize.ops.reasons import Reason


class Promises:
    """Follows each destination back, once all is decided."""

    def __init__(self, facts: Facts, copied_at_definition: Mapping[Value, Reason]) -> None:
        self.broken: dict[Op, Reason] = {}
        self.made_to: dict[Node, Op] = {}
        """For each value whose buffer is promised to, one op that does so."""
        handed = _handed_to_regions(facts)
        pending = list(facts.promises)
        for access, op in pending:
            node = access.node
            if access.reason is not None:
                if access.op is not op and _was_meant(access, facts):
                    self.broken.setdefault(op, access.reason)
            elif node.value in copied_at_definition:
                self.broken.setdefault(op, copied_at_definition[node.value])
            elif node not in self.made_to:
                self.made_to[node] = op
                pending += [(step, op) for step in (*node.inputs, *handed.get(node, ()))]


def _handed_to_regions(facts: Facts) -> dict[Node, list[Access]]:
    """For the arguments of a loop's blocks, the uses whose buffers they first get."""
    handed = defaultdict(list)
    for op, accesses in facts.accesses.items():
        model = facts.model[op]
        if isinstance(model, SharedOutputs):
            for arg, access in zip(model.shared(op), accesses):
                handed[facts.nodes[arg]].append(access)
        for slot in facts.slots.get(op, ()):
            handed[slot.arg].append(slot.init)
        for edge in facts.edges.get(op, [])[:-1]:
            for access in facts.accesses.get(edge.terminator, ()):
                handed[facts.nodes[edge.args[access.use.index - edge.first]]].append(access)
    return handed


def _was_meant(copy: Access, facts: Facts) -> bool:
    """An op that computes gives a tensor of its own, and nobody looks for a temporary's buffer."""
    hands_on = isinstance(facts.model[copy.op], (Call, Jump, SharedOutputs))
    if copy.writes and not hands_on and copy.op not in facts.slots:
        return False
    source = copy.node.content.value
    return source.op is None or facts.model[source.op].loads(source.op) is not None
