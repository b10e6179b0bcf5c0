"""Which buffers a loop carries where.

A loop's block arguments start classes of their own, and the loop as a whole counts as a write to
its initial values. That is sound as long as each iteration is handed buffers that are distinct,
writable and the loop's alone; `inplace` puts a copy wherever a terminator would break that.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from itertools import pairwise
from typing import TYPE_CHECKING

from bufferize.analysis.records import FOREVER, HELD, OCCUPIED, Access, Node, Slot
from bufferize.ir.graph import Op, Value
from bufferize.ir.partition import Partition
from bufferize.ir.types import Tensor
from bufferize.ops.control import Hop, Loop
from bufferize.ops.model import UNKNOWN, Use

if TYPE_CHECKING:
    from bufferize.analysis.facts import Facts


class Kinship:
    """Groups the values of one loop body that would share a buffer if nothing were copied."""

    def __init__(self) -> None:
        self._groups: Partition[Node] = Partition()
        self._disturbed: set[Node] = set()
        """Roots of groups that are written, or that take in a value from outside their loop."""

    def group(self, node: Node) -> Node:
        return self._groups.find(node)

    def join(self, one: Node, other: Node) -> None:
        disturbed = self.is_disturbed(one) or self.is_disturbed(other)
        self._groups.join(one, other)
        if disturbed:
            self.note_write(one)

    def note_write(self, node: Node) -> None:
        self._disturbed.add(self.group(node))

    def is_disturbed(self, node: Node) -> bool:
        return self.group(node) in self._disturbed

    def link(self, access: Access) -> None:
        for target in access.targets:
            is_local = access.node.loop is target.loop
            if is_local:
                self.join(access.node, target)
            if access.writes or not is_local:
                self.note_write(target)


@dataclass
class _Group:
    """Carried values that may pass their buffers to each other."""

    entries: list[tuple[int, Node]] = field(default_factory=list)
    """The operand position of an initial value, and its block argument."""
    moves: list[tuple[Hop, int, Access]] = field(default_factory=list)


def link_loop(facts: Facts, op: Op, model: Loop) -> None:
    """Record the loop's own uses and results. Its regions have been walked."""
    facts.hops[op] = model.hops(op)
    groups = _groups(facts, op, model)
    slots: list[Slot] = []
    for group in groups:
        slots += _link_group(facts, op, model, group)
    slots.sort(key=lambda slot: slot.init.use.index)
    facts.slots[op] = slots
    facts.accesses[op] = [slot.init for slot in slots]


def _groups(facts: Facts, op: Op, model: Loop) -> list[_Group]:
    kinship, moves = facts.kinship, []
    for hop in facts.hops[op]:
        for access in facts.accesses.get(hop.terminator, ()):
            position = access.use.index - hop.first
            arg = facts.nodes[hop.args[position]]
            if access.node.loop is op:
                kinship.join(arg, access.node)
            else:
                kinship.note_write(arg)
            moves.append((hop, position, access))
    groups: dict[Node, _Group] = {}
    first = model.first_init(op)
    for position, value in enumerate(model.carried(op)):
        if type(value.type) is Tensor:
            arg = facts.nodes[value]
            groups.setdefault(kinship.group(arg), _Group()).entries.append((first + position, arg))
    for move in moves:
        arg = facts.nodes[move[0].args[move[1]]]
        groups.setdefault(kinship.group(arg), _Group()).moves.append(move)
    return list(groups.values())


def _link_group(facts: Facts, op: Op, model: Loop, group: _Group) -> list[Slot]:
    slots = [
        Slot(facts.access(Use(op, index, writes=True, relation=UNKNOWN)), arg)
        for index, arg in group.entries
    ]
    if len(slots) == 1:
        slots[0].steps = _steps(facts, slots[0], group, len(facts.hops[op]))
    stays = slots[0] if len(slots) == 1 and slots[0].steps else None
    place = stays.init.node.place if stays else None
    results: dict[Value, Node] = {}
    for hop, position, _ in group.moves:
        if hop.results:
            value = hop.results[position]
            node = results[value] = facts.new_node(value, op.end, place)
            node.follows, node.slot = stays is not None, stays
    if facts.sharp and slots and not facts.kinship.is_disturbed(slots[0].arg):
        _link_unwritten(facts, group, slots, results)
        return slots
    first = model.first_init(op)
    for slot in slots:
        init = slot.init
        facts.feeds.setdefault(slot.arg, []).append(init)
        if model.may_skip(op):
            init.reads = not facts.sharp
            result = results.get(op.results[init.use.index - first])
            facts.feeds.setdefault(result or slot.arg, []).append(init)
        if len(slots) == 1:
            init.span = (init.point, op.end, init, OCCUPIED)
            facts.link(init, list(results.values()))
        else:
            # Any result may end up in this buffer, so nothing else may use it again.
            init.span = (init.point, FOREVER, init, HELD)
            init.fence = max(init.fence, facts.repetition)
        facts.kinship.note_write(init.node)
    if len(slots) > 1:
        facts.exchanges.append(([slot.init for slot in slots], list(results.values())))
        local = [slot.init.node for slot in slots if slot.init.node.loop is facts.loop]
        for one, other in pairwise([*local, *results.values()]):
            facts.kinship.join(one, other)
        for result in results.values():
            facts.kinship.note_write(result)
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
        facts.kinship.join(one, other)
    for slot in slots:
        slot.exclusive = slot.init.writes = False
        slot.init.reads = True
        facts.link(slot.init, [slot.arg, *leaving[:1]])
    for (hop, position, access), arg in zip(group.moves, members):
        facts.link(access, [arg, *(results[value] for value in hop.results[position:][:1])])
    # With no iteration, a result is its initial value.
    for slot, result in zip(slots[1:], leaving[1:]):
        facts.link(slot.init, [*slot.init.targets, result])
