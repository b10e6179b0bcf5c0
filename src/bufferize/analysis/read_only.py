"""Which values must not be written, and which of them are best copied once, up front.

A write to what may be a read-only buffer gets a copy. Behind a join, that would be paid again by
every write of a chain of branches, and in every round of a cycle of blocks.
"""

from __future__ import annotations

from bufferize.analysis.facts import Facts
from bufferize.analysis.records import Access, Node
from bufferize.ir.graph import Value
from bufferize.limits import MAX_READ_ONLY_ROUNDS
from bufferize.ops.arith import Constant
from bufferize.ops.reasons import Cause, Reason, Site


def settle_read_only(facts: Facts) -> dict[Value, Reason]:
    """Mark all views of read-only values. Returns the values to copy where they are defined."""
    roots = [node for node in facts.nodes.values() if node.read_only]
    copied_at_definition: dict[Value, Reason] = {}
    for remaining in reversed(range(MAX_READ_ONLY_ROUNDS)) if roots else ():
        marked = _mark_views(roots)
        may_copy = remaining and marked and facts.policy.precise_conflicts
        costly = _copied_repeatedly(facts) if may_copy else {}
        if not costly:
            break
        for node in marked:
            node.read_only = None
        for root, write in costly.items():
            root.read_only, root.external = None, False
            copied_at_definition[root.value] = Reason(
                Cause.READ_ONLY, "", Site.defining(root.value), write.site
            )
        roots = [root for root in roots if root.read_only]
    return copied_at_definition


def _mark_views(roots: list[Node]) -> list[Node]:
    reached = list(roots)
    for node in reached:
        for access in node.views:
            for target in access.targets:
                if target.read_only is None:
                    target.read_only = node.read_only
                    reached.append(target)
    return reached[len(roots) :]


def _copied_repeatedly(facts: Facts) -> dict[Node, Access]:
    once: set[Node] = set()
    found: dict[Node, Access] = {}
    for write in facts.all_accesses():
        root = write.node.read_only
        if root is None or not (write.writes and write.reads) or write.node.content is root:
            continue
        maker = root.value.op
        is_ours = isinstance(facts.model[maker], Constant) if maker else not root.external
        if is_ours and (root in once or write.op.block in facts.cyclic):
            found.setdefault(root, write)
        once.add(root)
    return found
