"""Buffers that are parts of an arena.

A `memref.view` of an arena makes a buffer, and ends those whose bytes it takes. Two buffers are
live together in the same bytes exactly if the older one is used after that. A part may be
divided in turn: as the frame of a callee, or among the iterations of a parallel loop.
"""

from __future__ import annotations

from bisect import bisect_left, bisect_right, insort
from collections import defaultdict
from collections.abc import Callable, Iterable
from math import gcd
from operator import attrgetter
from typing import NamedTuple

from bufferize.check.static import offsets
from bufferize.check.static.conditions import Condition
from bufferize.check.static.memory import Buffer, Kind, Memory
from bufferize.check.static.offsets import Linear
from bufferize.ir.graph import Op, Value
from bufferize.ir.types import I8, MemRef, static_bytes

ARENA = "bufferize.arena"
_PARTS_PER_STEP = 32
"""How many tests for overlap count as one step of the budget."""


def arena_arguments(functions: Iterable[Op], callee: Callable[[Op], Op | None]) -> set[Value]:
    """The arguments that are marked as arenas, and those that are given bytes of one."""
    pending = [
        argument
        for function in functions
        for argument, attributes in zip(function.body.args, function.attr("arg_attrs") or ())
        if ARENA in attributes
    ]
    found = set(pending)
    for value in pending:
        for user, position in value.uses:
            receivers = user.results
            if (function := callee(user)) and function.regions[0]:
                receivers = [function.body.args[position - len(user.operands)]]
            for receiver in receivers:
                if receiver not in found and getattr(receiver.type, "element", None) == I8:
                    found.add(receiver)
                    pending.append(receiver)
    return {value for value in found if value.op is None and isinstance(value.type, MemRef)}


class ParallelLoop(NamedTuple):
    op: Op
    first: int
    """The serial number of the first buffer that is private to an iteration."""


_start = attrgetter("start")


class _Parts:
    """Those of one whole that are live on some path."""

    def __init__(self) -> None:
        self.stops: dict[Buffer, int] = {}
        self._by_magnitude: dict[int, list[Buffer]] = {}
        """For each n, those that take less than 2^n bytes but at least half that, by start."""

    def _like(self, part: Buffer) -> list[Buffer]:
        return self._by_magnitude.setdefault((self.stops[part] - part.start).bit_length(), [])

    def add(self, part: Buffer, stop: int) -> None:
        self.stops[part] = stop
        insort(self._like(part), part, key=_start)

    def remove(self, part: Buffer) -> None:
        parts = self._like(part)
        del parts[parts.index(part, bisect_left(parts, part.start, key=_start))], self.stops[part]

    def near(self, start: int, stop: int) -> list[Buffer]:
        """All that overlap these bytes, and few others."""
        found = []
        for magnitude, parts in self._by_magnitude.items():
            first = bisect_right(parts, start - (1 << magnitude), key=_start)
            found += parts[first : bisect_left(parts, stop, key=_start)]
        return found


class Arenas:
    def __init__(self, memory: Memory) -> None:
        self._memory = memory
        self._parts: dict[Buffer, _Parts] = defaultdict(_Parts)
        self._strides: dict[Buffer, Linear] = {}
        """The offsets of the parts that lie elsewhere in each iteration."""
        self.loops: list[ParallelLoop] = []
        """Those around the op that is being executed."""
        self.alignments: dict[Buffer, int] = {}
        """What each argument that has been divided needs of the caller."""

    def view(self, op: Op, whole: Buffer, when: Condition) -> Buffer | None:
        """The part that a `memref.view` makes. None if its place is not known."""
        findings = self._memory.findings
        indices = {k: x for loop in self.loops for k, x in (offsets.axes(loop.op) or {}).items()}
        offset, size = offsets.linear(op.operands[1], indices), offsets.view_bytes(op)
        if offset is None or any(stride < 0 for stride in offset.strides.values()):
            findings.unchecked(op, "the offset of this arena buffer is not known")
            return None
        if size is None and whole.kind is Kind.PART and offset == Linear(0, {}):
            size = whole.size  # Room for its largest size. That it fits is for a run to assert.
        if size is None:
            findings.unchecked(op, "the size of this arena buffer is not known")
            return None
        strides = {k: x for k, x in offset.strides.items() if x and len(indices[k]) > 1}
        offset = Linear(offset.first, strides)
        start = offset.first
        stop = start + size + sum(x * (len(indices[k]) - 1) for k, x in strides.items())
        room = static_bytes(op.operands[0].memref)
        if room is None:
            findings.unchecked(op, "the size of the arena is not known")
        elif start < 0 or stop > room:
            text = f"this buffer takes bytes {start} to {stop} of an arena or frame of {room}"
            findings.problem(op, text)
        if size:
            self._check_private(op, whole, offset, size)
            self._vacate(op, whole, offset, stop, when)
        part = self.add(op, whole, start, size, when, stop)
        if offset.strides:
            self._strides[part] = offset
        if size:
            self._check_aligned(op, part, offsets.natural_alignment(op.result.memref.element))
        return part

    def add(
        self, op: Op, whole: Buffer, start: int, size: int, when: Condition, stop: int = 0
    ) -> Buffer:
        """`stop` is given for a part that lies elsewhere in each iteration, and covers them all."""
        part = self._memory.make(Kind.PART, op)
        part.made, part.in_arena = when, True
        part.parent, part.start, part.size = whole, start, size
        if size:
            self._parts[whole].add(part, stop or start + size)
        return part

    def lend(self, call: Op, frame: Buffer, alignment: int, when: Condition) -> None:
        """A callee divides the frame as it likes."""
        self._check_private(call, frame, Linear(0, {}), 1)
        self._check_aligned(call, frame, alignment)
        for part in self._parts[frame].stops:
            self._memory.end(part, when, call)

    def _vacate(self, op: Op, whole: Buffer, offset: Linear, stop: int, when: Condition) -> None:
        """End the parts whose bytes a new one takes."""
        memory, parts, start = self._memory, self._parts[whole], offset.first
        near = parts.near(start, stop)
        memory.conditions.spend(len(near) // _PARTS_PER_STEP)
        for part in [x for x in near if start < parts.stops[x]]:
            if offset.strides and part in self._strides and part.origin is not op:
                text = "the iterations' parts of this arena buffer lie among those of another"
                memory.findings.unchecked(op, text)
                continue
            memory.end(part, when, op)
            if part.ended == part.made:
                parts.remove(part)

    def _check_private(self, op: Op, whole: Buffer, offset: Linear, size: int) -> None:
        """No two iterations of a parallel loop around the op may get the same bytes."""
        steps = []
        for loop in self.loops:
            if whole.serial < loop.first:
                axes = offsets.axes(loop.op)
                if axes is None:
                    text = "this arena buffer is made in a parallel region of unknown extent"
                    return self._memory.findings.unchecked(op, text)
                steps += [(offset.strides.get(k, 0), len(x)) for k, x in axes.items() if len(x) > 1]
        span = size
        for stride, count in sorted(steps):
            if stride < size:
                text = f"iterations of a parallel loop share arena bytes: they are {stride} apart"
                self._memory.findings.problem(op, text)
            elif stride < span:
                text = "the iterations' parts of this arena buffer are interleaved"
                self._memory.findings.unchecked(op, text)
            span += stride * (count - 1)
        return None

    def _check_aligned(self, op: Op, buffer: Buffer, alignment: int) -> None:
        *parts, root = buffer.lineage()
        start = sum(part.start for part in parts)
        moving = [self._strides[part] for part in parts if part in self._strides]
        strides = [stride for offset in moving for stride in offset.strides.values()]
        self.alignments[root] = max(self.alignments.get(root, 1), alignment)
        if gcd(start, *strides) % alignment:
            where = f"byte {start}" + "".join(f", plus multiples of {x}" for x in strides)
            text = f"`{op.name}` needs an alignment of {alignment}, but its buffer is at {where}"
            self._memory.findings.problem(op, text)
