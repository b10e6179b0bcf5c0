"""Buffers that a loop hands on, so that one is made while an earlier one is still in use.

An earlier one can enter an iteration only as an argument of a repeating block that dominates the
allocation. With n such *carriers*, n + 1 buffers made before the loop are enough: each iteration
takes the first that no carrier points into.
"""

from __future__ import annotations

from bufferize.analysis.buffers.program import Buffers
from bufferize.ir.graph import Op, Value
from bufferize.ir.types import INDEX, MemRef
from bufferize.limits import CARRIER_STEPS_PER_OP, MAX_CARRIERS
from bufferize.ops.buffers import BufferBuilder
from bufferize.ops.flags import Flag, FlagBuilder
from bufferize.ops.state import State
from bufferize.passes.arena.storage import as_storage, size_of


class MultiBuffering:
    """Of one function."""

    def __init__(self, analysis: Buffers, state: State) -> None:
        self._state = state
        self._analysis = analysis
        self._tree = tree = analysis.tree
        self._targets = analysis.targets
        args = list(filter(self._is_carried, analysis.sources))
        self._first = analysis.lowest({arg: tree.number[arg.block] for arg in args})
        self._last = analysis.highest({arg: tree.last_number[arg.block] for arg in args})
        self._steps_left = CARRIER_STEPS_PER_OP * len(analysis.ops)

    def _is_carried(self, base: Value) -> bool:
        block = base.block
        return base.op is None and (
            block in self._tree.cyclic or self._analysis.is_loop_body(block)
        )

    def carriers(self, buffer: Value) -> list[Value] | None:
        """None if they are too many, or cannot be told apart by address."""
        number, found = self._tree.number[buffer.block], []
        seen, pending = {buffer}, [buffer]
        for base in pending:
            if base in self._first and self._first[base] <= number <= self._last[base]:
                if self._is_carried(base) and self._tree.dominates(base.block, buffer.block):
                    found.append(base)
                targets = dict.fromkeys(x for x in self._targets.get(base, ()) if x not in seen)
                seen.update(targets)
                pending += targets
                self._steps_left -= 1
                if self._steps_left < 0 or len(found) > MAX_CARRIERS:
                    return None
        return found if all(type(carrier.type) is MemRef for carrier in found) else None

    def multi_buffer(self, allocation: Op, carriers: list[Value]) -> None:
        outside = self._outside(carriers)
        buffers = [as_storage(allocation) for _ in range(len(carriers) + 1)]
        for buffer in buffers:
            outside.block.insert(buffer, outside)
        choices, size = [buffer.result for buffer in buffers], size_of(allocation)
        allocation.result.replace_with(
            first_not_held(self._state.ahead_of(allocation), choices, carriers, size)
        )
        allocation.erase()

    def _outside(self, carriers: list[Value]) -> Op:
        """An op that runs before all the carriers' loops, and in none of them."""
        block = min((carrier.block for carrier in carriers), key=self._tree.number.__getitem__)
        if block not in self._tree.cyclic:
            return block.owner
        while block in self._tree.cyclic:
            block = self._tree.parent[block]
        return block.terminator


def first_not_held(
    place: BufferBuilder, buffers: list[Value], carriers: list[Value], size: int
) -> Value:
    """Picks at run time. There is one buffer more than carriers, and each has `size` bytes."""
    at = FlagBuilder.at(place)
    held, choice = [at.address(carrier) for carrier in carriers], buffers[-1]
    for buffer in buffers[-2::-1]:
        start = at.address(buffer)
        is_held: Flag = False
        for address in held:
            distance = at.value("arith.subi", (address, start), INDEX)
            is_held = at.either(is_held, at.compare("ult", distance, size))
        choice = at.value("arith.select", (at.flag(is_held), choice, buffer), choice.type)
    return choice
