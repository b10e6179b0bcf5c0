"""Which buffers of a function are out of our hands, and for how long the others are held."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from bufferize.analysis.buffers.aliases import Aliases
from bufferize.analysis.buffers.summaries import BufferSummary
from bufferize.ir.graph import Block, Op, Value


class Deferral(NamedTuple):
    home: Block | None
    """None stands for the callers."""
    until: Op | None
    """The op of `home` behind which the buffer is free. None is the end of the region."""
    tasks: tuple[Op, ...] = ()
    """The asynchronous ops between the buffer and `home`, the innermost first."""
    is_counted: bool = False
    """Whether it is free only once the function's tasks are over too. `home` is then its entry."""


class Escapes:
    """As they are where only a buffer's aliases can reach it. `HeldEscapes` adds the rest."""

    def __init__(self, aliases: Aliases) -> None:
        manual = [x for x, model in aliases.allocations.items() if x.op and model.is_manual(x.op)]
        self._freed = aliases.origins(aliases.freed)
        self._freed_by_name = aliases.frees
        self._yielded = set(aliases.origins(aliases.yielded))
        self._arguments = aliases.function.body
        self.lost = {*self._freed, *manual}
        """Bases that we must not free: the program may, or they are in use out of sight."""
        self.pinned: set[Value] = set()
        """Bases that live for as long as they can be named."""
        self.held_until: dict[Value, Op] = {}
        """For other bases, the last op of their block at which a holder is in use."""
        self.deferred: dict[Value, Deferral] = {}
        self.counted_tokens: Iterable[Value] = ()
        """What the counted ones of those wait for."""
        self.stranded: dict[Value, str] = {}
        """The lost buffers that nothing will free, each with the reason."""
        self.hidden: list[Value] = []
        """The lost buffers that only code out of sight could free."""
        self.outlasting: set[Value] = set()
        """The bases whose one escape is that they are still held when the function returns."""
        self.shifted: set[Value] = set()
        """Bases whose address does not tell their allocation."""
        self.temporaries: dict[Op, Value] = {}
        """For a call that leaves buffers of the callee in use, a stand-in, which is deferred."""

    def is_unmanaged(self, base: Value) -> bool:
        return base in self.lost or base in self._freed_by_name

    def is_held(self, base: Value) -> bool:
        return base in self.held_until or base in self.pinned or base in self.deferred

    def has_escaped(self, base: Value) -> bool:
        """Whether it may be in use beyond the blocks of its aliases."""
        return base in self.lost or base in self.deferred or base in self._yielded

    def summarise(self) -> BufferSummary:
        return BufferSummary(
            frozenset(x.position for x in self._freed if x.owner is self._arguments)
        )
