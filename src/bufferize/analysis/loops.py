"""Which buffers a loop carries where.

A loop's block arguments start classes of their own, and the loop as a whole counts as a write to
its initial values. That is sound as long as each iteration is handed buffers that are distinct,
writable and the loop's alone; `inplace` puts a copy wherever a terminator would break that.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from itertools import pairwise

from bufferize.analysis import kinship
from bufferize.analysis.facts import Facts
from bufferize.analysis.records import FOREVER, HELD, OCCUPIED, Access, Node, Slot
from bufferize.ir.graph import Op, Value
from bufferize.ir.types import Tensor
from bufferize.ops.control import Hop, Loop
from bufferize.ops.model import UNKNOWN, Use


class _Group:
    """Carried values that may pass their buffers to each other."""

    __slots__ = ("entries", "moves")

    def __init__(self) -> None:
        self.entries: list[tuple[int, Node]] = []
        """The operand position of an initial value, and its block argument."""
        self.moves: list[tuple[Hop, int, Access]] = []


def link_loop(facts: Facts, op: Op, model: Loop) -> None:
    """Record the loop's own uses and results. Its regions have been walked."""
    hops = facts.hops[op] = model.hops(op)
    first = len(op.operands) - len(hops[-1].args)
    slots = facts.slots[op] = []
    for group in _groups(facts, op, hops, first):
        slots += _link_group(facts, op, model, group, first)
    if len(slots) > 1:
        slots.sort(key=lambda slot: slot.init.use.index)
    facts.accesses[op] = [slot.init for slot in slots]


def _groups(facts: Facts, op: Op, hops: list[Hop], first: int) -> Iterable[_Group]:
    moves = []
    for hop in hops:
        for access in facts.accesses.get(hop.terminator, ()):
            position = access.use.index - hop.first
            arg = facts.nodes[hop.args[position]]
            if access.node.loop is op:
                kinship.join(arg, access.node)
            else:
                kinship.disturb(arg)
            moves.append((arg, (hop, position, access)))
    groups: defaultdict[Node, _Group] = defaultdict(_Group)
    for index, value in enumerate(hops[-1].args, first):
        if type(value.type) is Tensor:
            arg = facts.nodes[value]
            groups[kinship.group(arg)].entries.append((index, arg))
    for arg, move in moves:
        groups[kinship.group(arg)].moves.append(move)
    return groups.values()


def _link_group(facts: Facts, op: Op, model: Loop, group: _Group, first: int) -> list[Slot]:
    slots = [
        Slot(facts.access(Use(op, index, writes=True, relation=UNKNOWN)), arg)
        for index, arg in group.entries
    ]
    if len(slots) == 1:
        slots[0].steps = _steps(facts, slots[0], group, len(facts.hops[op]))
    stays = slots[0] if len(slots) == 1 and slots[0].steps else None
    place = stays.init.node.place if stays else None
    results: dict[Value, Node] = {}
    end = facts.points.end[op]
    for hop, position, _ in group.moves:
        if hop.results:
            value = hop.results[position]
            node = results[value] = facts.new_node(value, end, place)
            node.follows, node.slot = stays is not None, stays
    if facts.policy.precise_conflicts and slots and not kinship.group(slots[0].arg).disturbed:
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
        kinship.disturb(init.node)
    if len(slots) > 1:
        facts.exchanges.append(([slot.init for slot in slots], list(results.values())))
        local = [slot.init.node for slot in slots if slot.init.node.loop is facts.loop]
        for one, other in pairwise([*local, *results.values()]):
            kinship.join(one, other)
        for result in results.values():
            kinship.disturb(result)
    return slots


def _steps(
    facts: Facts, slot: Slot, group: _Group, hop_count: int
) -> list[tuple[Hop, int, Access, Node]]:
    """The way round the loop, if each region hands on the very elements that it was given."""
    steps = []
    given = slot.arg
    for hop, position, access in group.moves:
        if not access.node.place.same(given.place):
            return []
        steps.append((hop, position, access, given))
        given = facts.nodes[hop.args[position]]
    return steps if given is slot.arg and len(steps) == hop_count else []


def _link_unwritten(
    facts: Facts, group: _Group, slots: list[Slot], results: dict[Value, Node]
) -> None:
    """A loop that writes none of these buffers merely passes views along, as a branch does."""
    leaving = list(results.values())
    members = [facts.nodes[hop.args[position]] for hop, position, _ in group.moves]
    for node in [*members, *leaving][1:]:
        members[0].aliases.root().merge(node.aliases.root())
    for one, other in pairwise(leaving):
        kinship.join(one, other)
    for slot in slots:
        slot.exclusive = slot.init.writes = False
        slot.init.reads = True
        facts.link(slot.init, [slot.arg, *leaving[:1]])
    for (hop, position, access), arg in zip(group.moves, members):
        facts.link(
            access, [arg, *(results[value] for value in hop.results[position : position + 1])]
        )
    # With no iteration, a result is its initial value.
    for slot, result in zip(slots[1:], leaving[1:]):
        facts.link(slot.init, [*slot.init.targets, result])
