"""Which buffers a loop carries where.

A loop's block arguments start classes of their own, and the loop as a whole counts as a write to
its initial values. That is sound as long as each iteration is handed buffers that are distinct,
writable and the loop's alone; `decisions` puts a copy wherever a terminator would break that.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from itertools import pairwise

from bufferize.analysis import loop_groups
from bufferize.analysis.facts import Facts
from bufferize.analysis.records import FOREVER, HELD, OCCUPIED, Access, LoopSlot, Node
from bufferize.ir.graph import Op, Value
from bufferize.ir.types import Tensor
from bufferize.ops.control import Loop, RegionEdge
from bufferize.ops.use import UNKNOWN, Use


class _Group:
    """Carried values that may pass their buffers to each other."""

    __slots__ = ("entries", "moves")

    def __init__(self) -> None:
        self.entries: list[tuple[int, Node]] = []
        """The operand position of an initial value, and its block argument."""
        self.moves: list[tuple[RegionEdge, int, Access]] = []


def link_loop(facts: Facts, op: Op, model: Loop) -> None:
    """Record the loop's own uses and results. Its regions have been walked."""
    edges = facts.edges[op] = model.edges(op)
    first = len(op.operands) - len(edges[-1].args)
    slots = facts.slots[op] = []
    for group in _groups(facts, op, edges, first):
        slots += _link_group(facts, op, model, group, first)
    if len(slots) > 1:
        slots.sort(key=lambda slot: slot.init.use.index)
    facts.accesses[op] = [slot.init for slot in slots]


def _groups(facts: Facts, op: Op, edges: list[RegionEdge], first: int) -> Iterable[_Group]:
    moves = []
    for edge in edges:
        for access in facts.accesses.get(edge.terminator, ()):
            position = access.use.index - edge.first
            arg = facts.nodes[edge.args[position]]
            if access.node.loop is op:
                loop_groups.join(arg, access.node)
            else:
                loop_groups.clobber(arg)
            moves.append((arg, (edge, position, access)))
    groups: defaultdict[Node, _Group] = defaultdict(_Group)
    for index, value in enumerate(edges[-1].args, first):
        if type(value.type) is Tensor:
            arg = facts.nodes[value]
            groups[loop_groups.group(arg)].entries.append((index, arg))
    for arg, move in moves:
        groups[loop_groups.group(arg)].moves.append(move)
    return groups.values()


def _link_group(facts: Facts, op: Op, model: Loop, group: _Group, first: int) -> list[LoopSlot]:
    slots = [
        LoopSlot(facts.access(Use(op, index, writes=True, relation=UNKNOWN)), arg)
        for index, arg in group.entries
    ]
    if len(slots) == 1:
        slots[0].steps = _steps(facts, slots[0], group, len(facts.edges[op]))
    staying = slots[0] if len(slots) == 1 and slots[0].steps else None
    subset = staying.init.node.subset if staying else None
    results: dict[Value, Node] = {}
    end = facts.points.end[op]
    for edge, position, _ in group.moves:
        if edge.results:
            value = edge.results[position]
            node = results[value] = facts.new_node(value, op.block, end, subset)
            if staying is not None:
                node.follows, node.slot, node.allocated = True, staying, staying.init.node.allocated
    if facts.policy.precise_conflicts and slots and not loop_groups.group(slots[0].arg).clobbered:
        _link_unwritten(facts, group, slots, results)
        return slots
    may_skip = model.may_skip(op)
    for slot in slots:
        init = slot.init
        facts.feeds.setdefault(slot.arg, []).append(init)
        if may_skip:
            init.reads = not facts.policy.precise_conflicts
            result = results.get(op.results[init.use.index - first])
            facts.feeds.setdefault(result or slot.arg, []).append(init)
        if len(slots) == 1:
            init.span = (init.point, end, init, OCCUPIED)
            facts.link(init, list(results.values()))
        else:
            # Any result may end up in this buffer, so nothing else may use it again.
            init.span = (init.point, FOREVER, init, HELD)
            init.fence = max(init.fence, facts.repetition)
        loop_groups.clobber(init.node)
    if len(slots) > 1:
        facts.exchanges.append(([slot.init for slot in slots], list(results.values())))
        local = [slot.init.node for slot in slots if slot.init.node.loop is facts.loop]
        for one, other in pairwise([*local, *results.values()]):
            loop_groups.join(one, other)
        for result in results.values():
            loop_groups.clobber(result)
    return slots


def _steps(
    facts: Facts, slot: LoopSlot, group: _Group, edge_count: int
) -> list[tuple[RegionEdge, int, Access, Node]]:
    """The way round the loop, if each region hands on the very elements that it was given."""
    steps = []
    given = slot.arg
    for edge, position, access in group.moves:
        if not access.node.subset.same(given.subset):
            return []
        steps.append((edge, position, access, given))
        given = facts.nodes[edge.args[position]]
    return steps if given is slot.arg and len(steps) == edge_count else []


def _link_unwritten(
    facts: Facts, group: _Group, slots: list[LoopSlot], results: dict[Value, Node]
) -> None:
    """A loop that writes none of these buffers merely passes views along, as a branch does."""
    leaving = list(results.values())
    members = [facts.nodes[edge.args[position]] for edge, position, _ in group.moves]
    for node in [*members, *leaving][1:]:
        members[0].aliases.root().merge(node.aliases.root())
    for one, other in pairwise(leaving):
        loop_groups.join(one, other)
    for slot in slots:
        slot.exclusive = slot.init.writes = False
        slot.init.reads = True
        facts.link(slot.init, [slot.arg, *leaving[:1]])
    for (edge, position, access), arg in zip(group.moves, members):
        facts.link(
            access, [arg, *(results[value] for value in edge.results[position : position + 1])]
        )
    # With no iteration, a result is its initial value.
    for slot, result in zip(slots[1:], leaving[1:]):
        facts.link(slot.init, [*slot.init.targets, result])
