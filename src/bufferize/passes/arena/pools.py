"""Buffers of which a value may be any, though few of them exist at once.

After a row of branches that each make a new buffer or pass on the old one, the result may be any of
them, so all would be kept. Such a family takes turns in a pool instead, as in a loop: the holders
are the values of the family that are live where a member is made.
"""

from __future__ import annotations

from bufferize.ir.graph import Op, Value
from bufferize.ir.partition import Partition
from bufferize.ir.types import MemRef
from bufferize.passes.arena.requests import busiest, round_up
from bufferize.passes.arena.slots import Clock, Slot
from bufferize.passes.arena.storage import allocate_bytes, become_view
from bufferize.passes.arena.turns import MOST_HOLDERS, first_not_held
from bufferize.passes.buffers.reach import Reach

_GAIN = 2
"""A pool is live from its first member to its last, so it has to be this much smaller."""


def pool_families(slots: list[Slot], reach: Reach, clock: Clock) -> bool:
    """For slots outside parallel loops. Returns whether any were replaced."""
    families = Partition[Value]()
    for target, sources in reach.sources.items():
        for source in sources:
            families.join(target, source)
    members: dict[Value, list[Slot]] = {}
    for slot in slots:
        members.setdefault(families.find(slot.allocations[0].result), []).append(slot)
    values: dict[Value, list[Value]] = {}
    for base in (*reach.allocations, *reach.sources):
        values.setdefault(families.find(base), []).append(base)
    changed = False
    for family, group in members.items():
        if len(group) > _GAIN and len({slot.space for slot in group}) == 1:
            ops = sorted((op for slot in group for op in slot.allocations), key=lambda op: op.start)
            holders = _holders(ops, values[family], reach, clock)
            changed |= holders is not None and _pool(group, holders, reach)
    return changed


def _birth(value: Value) -> int:
    return value.op.end if value.op else (value.block.first or value.block.owner).start - 1


def _holders(
    allocations: list[Op], family: list[Value], reach: Reach, clock: Clock
) -> dict[Op, list[Value]] | None:
    """None if they are too many, or cannot be told apart by address."""
    unborn = sorted((x for x in family if x in clock.deaths), key=_birth, reverse=True)
    live: list[Value] = []
    found = {}
    for op in allocations:
        while unborn and _birth(unborn[-1]) < op.start:
            live.append(unborn.pop())
        live = [value for value in live if clock.deaths[value] >= op.start]
        if len(live) > MOST_HOLDERS or any(type(value.type) is not MemRef for value in live):
            return None
        found[op] = [value for value in live if reach.tree.dominates(value.block, op.block)]
    return found


def _pool(group: list[Slot], holders: dict[Op, list[Value]], reach: Reach) -> bool:
    requests = [slot.request for slot in group]
    alignment = max(request.alignment for request in requests)
    size = round_up(max(request.size for request in requests), alignment)
    count = 1 + max(map(len, holders.values()))
    if not 0 < _GAIN * count * size <= busiest(requests)[0]:
        return False
    ahead = next(iter(holders))
    while (parent := reach.tree.parent.get(ahead.block)) is not None:
        ahead = parent.terminator if parent.region is ahead.block.region else ahead.block.owner
    pool = [allocate_bytes(ahead, size, alignment, group[0].space) for _ in range(count)]
    for op, values in holders.items():
        become_view(op, first_not_held(op, pool[: len(values) + 1], values, size), 0)
    return True
