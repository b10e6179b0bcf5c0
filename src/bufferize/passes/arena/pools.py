"""Buffers of which a value may be any, though few of them exist at once.

After a row of branches that each make a new buffer or pass on the old one, the result may be any of
them, so all would be kept. Such a family takes turns in a pool instead, as in a loop: the carriers
are the values of the family that are live where a member is made.
"""

from __future__ import annotations

from typing import NamedTuple

from bufferize.analysis.buffers.program import Buffers
from bufferize.ir.graph import Op, Value
from bufferize.ir.numbering import Numbering
from bufferize.ir.partition import Partition
from bufferize.ir.types import MemRef
from bufferize.limits import MAX_CARRIERS
from bufferize.ops.state import State
from bufferize.passes.arena.multi_buffering import first_not_held
from bufferize.passes.arena.requests import busiest, round_up
from bufferize.passes.arena.slots import Slot
from bufferize.passes.arena.storage import allocate_bytes, become_view
from bufferize.tuning import POOL_GAIN


def pool_families(slots: list[Slot], analysis: Buffers, numbering: Numbering, state: State) -> bool:
    """For slots outside parallel loops. Returns whether any were replaced."""
    families = Partition[Value]()
    for target, sources in analysis.sources.items():
        for source in sources:
            families.join(target, source)
    members: dict[Value, list[Slot]] = {}
    for slot in slots:
        members.setdefault(families.find(slot.allocations[0].result), []).append(slot)
    values: dict[Value, list[Value]] = {}
    for base in (*analysis.allocations, *analysis.sources):
        values.setdefault(families.find(base), []).append(base)
    changed, liveness = False, analysis.liveness()
    times = _Times(numbering.start, liveness.births(numbering), liveness.deaths(numbering))
    for family, group in members.items():
        if len(group) > POOL_GAIN and len({slot.space for slot in group}) == 1:
            ops = sorted((op for x in group for op in x.allocations), key=times.start.__getitem__)
            carriers = _carriers(ops, values[family], analysis, times)
            changed |= carriers is not None and _pool(group, carriers, analysis, state)
    return changed


class _Times(NamedTuple):
    start: dict[Op, int]
    births: dict[Value, int]
    deaths: dict[Value, int]


def _carriers(
    allocations: list[Op], family: list[Value], analysis: Buffers, times: _Times
) -> dict[Op, list[Value]] | None:
    """None if they are too many, or cannot be told apart by address."""
    start, births, deaths = times
    unborn = sorted((x for x in family if x in deaths), key=births.__getitem__, reverse=True)
    live: list[Value] = []
    found = {}
    for op in allocations:
        while unborn and births[unborn[-1]] < start[op]:
            live.append(unborn.pop())
        live = [value for value in live if deaths[value] >= start[op]]
        if len(live) > MAX_CARRIERS or any(type(value.type) is not MemRef for value in live):
            return None
        found[op] = [value for value in live if analysis.tree.dominates(value.block, op.block)]
    return found


def _pool(
    group: list[Slot], carriers: dict[Op, list[Value]], analysis: Buffers, state: State
) -> bool:
    requests = [slot.request for slot in group]
    alignment = max(request.alignment for request in requests)
    size = round_up(max(request.size for request in requests), alignment)
    count = 1 + max(map(len, carriers.values()))
    if not 0 < POOL_GAIN * count * size <= busiest(requests)[0]:
        return False
    ahead = next(iter(carriers))
    while (parent := analysis.tree.parent.get(ahead.block)) is not None:
        ahead = parent.terminator if parent.region is ahead.block.region else ahead.block.owner
    pool = [allocate_bytes(ahead, size, alignment, group[0].space) for _ in range(count)]
    for op, values in carriers.items():
        become_view(
            op, first_not_held(state.ahead_of(op), pool[: len(values) + 1], values, size), 0
        )
    return True
