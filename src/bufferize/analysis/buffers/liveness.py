"""Where each buffer is used last: by itself, through a view, or through what holds it."""

from __future__ import annotations

from bufferize.analysis.buffers.aliases import Aliases
from bufferize.analysis.buffers.escapes import Escapes
from bufferize.ir import order
from bufferize.ir.graph import Block, Op, Value
from bufferize.ir.numbering import Numbering
from bufferize.ir.types import MemRef, Tensor


class Liveness:
    """A base's aliases are not counted: each is a base of its own. Nor is a free by name a use."""

    def __init__(self, aliases: Aliases, escapes: Escapes) -> None:
        self._aliases, self._escapes = aliases, escapes
        self.last_use: dict[Block, dict[Value, Op]] = {}
        """For each base that a block uses, the last op in it that does so, or holds one."""
        self.pinned = escapes.pinned
        """The bases that are live for as long as they can be named, whatever their last use."""
        self._frees = {op for ops in aliases.frees.values() for op in ops}
        self._held: dict[Op, list[Value]] = {}
        for base, op in escapes.held_until.items():
            self._held.setdefault(op, []).append(base)
        self._scan_regions(aliases.function)

    def used_within(self, op: Op) -> set[Value]:
        return {base for block in op.blocks() for base in self.last_use[block]}

    def births(self, numbering: Numbering) -> dict[Value, int]:
        """For each base, the point at which it is defined. An argument comes before its block."""
        aliases = self._aliases
        return {
            base: numbering.end[base.op] if base.op else numbering.spans[base.block][0] - 1
            for base in (*aliases.allocations, *aliases.sources)
        }

    def deaths(self, numbering: Numbering) -> dict[Value, int]:
        """For each base that is used, the last point at which it is live.

        One that is made before a loop or a cycle of blocks, and used in it, lasts to its end. The
        memory of a pinned one is never used again.
        """
        found: dict[Value, int] = {}
        cycle_ends = self._cycle_ends(numbering)
        for block, last_use in self.last_use.items():
            for base, op in last_use.items():
                point = numbering.end[op]
                if block in cycle_ends and base.block is not block:
                    point = cycle_ends[block]
                elif op.regions and self._is_only_used_inside(base, op):
                    point = numbering.start[op]  # Its blocks tell the rest.
                found[base] = max(point, found.get(base, 0))
        return found | dict.fromkeys(self.pinned, numbering.end[self._aliases.function])

    def ranges(self, numbering: Numbering) -> dict[Value, tuple[int, int]]:
        """For each allocation, the first and the last point at which it or an alias is live.

        An alias that is an argument of a block may come ahead of the allocation, a trip later.
        """
        aliases, births = self._aliases, self.births(numbering)
        first, last = aliases.lowest(births), aliases.highest(self.deaths(numbering))
        return {x: (first[x], max(last.get(x, 0), births[x])) for x in aliases.allocations}

    def _is_only_used_inside(self, base: Value, op: Op) -> bool:
        """By regions that do not repeat."""
        aliases = self._aliases
        if aliases.models.unrestricted(op).region_kind(op).repeats or self._escapes.is_held(base):
            return False
        return base not in aliases.bases(op.operands)

    def _cycle_ends(self, numbering: Numbering) -> dict[Block, int]:
        found: dict[Block, int] = {}
        for block in self.last_use:
            if len(block.region) > 1 and block is block.region[0]:
                for cycle in order.cycles(order.reachable(block.region)):
                    found |= dict.fromkeys(cycle, max(numbering.spans[x][1] for x in cycle))
        return found

    def _scan_regions(self, op: Op) -> None:
        for block in order.reachable_blocks(op):
            self._scan(block)

    def _scan(self, block: Block) -> None:
        last_use = self.last_use[block] = {}
        views, frees, held = self._aliases.views, self._frees, self._held
        op = block.first
        while op is not None:
            for value in op.operands if op not in frees else ():
                if type(value.type) is MemRef or type(value.type) is Tensor:
                    last_use[views.get(value, value)] = op
            if op.regions:
                self._scan_regions(op)
                for inner in op.blocks():
                    for base in self.last_use.get(inner, ()):
                        if base.block.owner is not op:
                            last_use[base] = op
            if held and op in held:
                last_use.update(dict.fromkeys(held[op], op))
            op = op.next
