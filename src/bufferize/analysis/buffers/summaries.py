"""What a caller knows of the function that it calls."""

from __future__ import annotations

from collections.abc import Mapping
from enum import Enum, auto
from types import MappingProxyType
from typing import NamedTuple


class Role(Enum):
    """A thing that both sides of a call can name."""

    ARGUMENT = auto()
    RESULT = auto()
    STORED = auto()
    """What the callee stores through an argument."""
    TEMPORARIES = auto()
    """The callee's buffers that are still held when it returns."""
    QUEUE = auto()
    """The work that it leaves in a queue."""
    TAG = auto()
    """The work that it leaves running, and that an argument signals the end of."""
    UNFINISHED = auto()
    """The work that it leaves running, with nothing to wait for."""
    FORGOTTEN = auto()
    """Of that work, the tasks, which may well go on after their callers have returned too."""
    DOUBTFUL = auto()
    """The work that may still run when the tokens that it returns are ready."""
    PINNED = auto()
    """An op that it runs, and that has no model."""
    GUESSED = auto()
    """What code that it runs, and that is out of sight, may have put into memory.

    `which` is 1 if any of that memory is made to hold buffers.
    """
    LOST = auto()
    """Memory that is out of sight."""


class Port(NamedTuple):
    role: Role
    which: int | str = 0
    """The position of the argument or the result, or the name of the queue."""
    loads: int = 0
    """If not 0, the port is what that many loads in a row may find through the thing."""


class Origins(NamedTuple):
    """What a result may be."""

    arguments: tuple[int, ...] = ()
    siblings: tuple[int, ...] = ()
    """Earlier results."""
    is_foreign: bool = False
    """Neither an argument nor allocated by the callee, such as a global."""

    def joined(self, other: Origins) -> Origins:
        return Origins(
            tuple(sorted({*self.arguments, *other.arguments})),
            tuple(sorted({*self.siblings, *other.siblings})),
            self.is_foreign or other.is_foreign,
        )


class BufferSummary(NamedTuple):
    """Arguments and results are given by position."""

    freed: frozenset[int] = frozenset()
    """The arguments that it may free."""
    origins: Mapping[int, Origins] = MappingProxyType({})
    """A result that is not listed may be anything."""
    holds: frozenset[tuple[Port, Port]] = frozenset()
    """After the call, the first of a pair keeps the second in use."""
    awaited: frozenset[int] = frozenset()
    """The tokens that it surely waits for, and the tags that it may wait on."""
    relayed: frozenset[int] = frozenset()
    """The tokens that are surely ready once its one result that can be a token is."""
    tokens: frozenset[int] = frozenset()
    """The results that stand for work which it has started."""
    held_results: frozenset[int] = frozenset()
    """The results that may be among its `TEMPORARIES`."""
    shifted: frozenset[int] = frozenset()
    """The results that may have another base address than the buffer that they lie in."""
    is_unseen: bool = False
    """Not even a declaration is in sight, as when a pass runs on one function."""
