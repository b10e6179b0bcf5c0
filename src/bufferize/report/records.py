"""What a report holds, as plain immutable data. It holds nothing of the host's or of the graph."""

from __future__ import annotations

from dataclasses import dataclass, field
from enum import StrEnum
from itertools import count
from typing import NamedTuple

from bufferize.analysis.explanations import Note
from bufferize.cost.profile import live_bytes
from bufferize.ir.errors import Location, Message
from bufferize.tuning import ASSUMED_SIZE


class Caveat(StrEnum):
    """Why a figure may differ from what a run measures."""

    PATHS = "the figure covers every path through the program"
    SIZES = f"a dynamic dimension counts as {ASSUMED_SIZE}"
    TRIPS = "a loop with an unknown trip count counts once"
    CALLS = "a recursive, external or indirect call counts only its results"
    THREADS = "a parallel loop counts as running on one thread"
    HUGE = "a product stops at 10^18"


_HUGE = 10**18
_DETAILED_FUNCTIONS = 8  # Entry functions whose peak is listed through all levels of calls.
_SHALLOW_CALLS = 4  # The levels that are listed for any other function.


class Figure(NamedTuple):
    value: int = 0
    caveats: frozenset[Caveat] = frozenset()

    @property
    def exact(self) -> bool:
        return not self.caveats

    @property
    def hedge(self) -> str:
        """The words that go before the value."""
        return "" if self.exact else "at most " if self.caveats == {Caveat.PATHS} else "about "

    def times(self, other: Figure) -> Figure:
        if _NOTHING in (self, other):
            return _NOTHING
        value, caveats = self.value * other.value, self.caveats | other.caveats
        # Calls that branch at every level run exponentially often.
        return Figure(value, caveats) if value < _HUGE else Figure(_HUGE, caveats | {Caveat.HUGE})

    def __str__(self) -> str:
        return f"{self.hedge}{self.value:,}"


_NOTHING = Figure()


class Stats(NamedTuple):
    """Of one call of a function, its callees included."""

    peak_bytes: Figure = _NOTHING
    """The most memory in use at once: results and arenas count, other arguments do not."""
    allocations: Figure = _NOTHING
    """On the heap."""
    allocated_bytes: Figure = _NOTHING
    copies: Figure = _NOTHING
    """Those that bufferization has added."""
    copied_bytes: Figure = _NOTHING


class Buffer(NamedTuple):
    type: str
    bytes: Figure
    """With all instances that a loop keeps alive at once."""
    first: int
    last: int
    """It is alive at both these steps, of its function or of its arena."""
    op: str
    """The first op to use it, other than to fill it."""
    locations: tuple[Location, ...]
    """Of that op: the most specific first, then its callers."""
    is_copy: bool
    """Whether that op is a copy into it."""
    offset: int | None = None
    """Its place in its arena."""


class Call(NamedTuple):
    callee: int
    """A position in `Report.functions`."""
    step: int
    locations: tuple[Location, ...]


class Arena(NamedTuple):
    memory_space: str | None
    bytes: int
    lower_bound: int
    alignment: int
    buffers: tuple[Buffer, ...]

    @property
    def live_bytes(self) -> list[int]:
        steps = max([buffer.last for buffer in self.buffers], default=0) + 1
        return live_bytes(steps, [(x.first, x.last, x.bytes.value) for x in self.buffers])


class Function(NamedTuple):
    name: str
    is_entry: bool
    """Whether it can be called from outside the module."""
    stats: Stats
    buffers: tuple[Buffer, ...]
    """Those that are not in an arena."""
    calls: tuple[Call, ...]
    live_bytes: tuple[int, ...]
    """At each step, inside callees too. A step is an allocation, a free, a call or the like."""
    arenas: tuple[Arena, ...]


class Copy(NamedTuple):
    function: str
    type: str
    bytes: Figure
    runs: Figure
    """How often it runs if each entry function is called once."""
    cause: str
    reason: str
    locations: tuple[Location, ...]
    notes: tuple[Note, ...]
    remedy: str

    @property
    def cost(self) -> Figure:
        return self.bytes.times(self.runs)


class Input(NamedTuple):
    """The text of a module that was not parsed from a file, so that its locations name none."""

    name: str
    text: str


@dataclass(frozen=True, repr=False)
class Findings:
    """What `bufferize.run` found out."""

    functions: tuple[Function, ...]
    """Those that have a body, callees first."""
    copies: tuple[Copy, ...]
    """The costliest first."""
    warnings: tuple[Message, ...] = ()
    hint: Message | None = None
    """Says so if `args="update"` would save large copies."""
    input: Input | None = field(default=None, compare=False)
    stage_seconds: tuple[tuple[str, float], ...] = field(default=(), compare=False)
    """If the run was asked to time its stages."""

    @property
    def entries(self) -> tuple[Function, ...]:
        return tuple([function for function in self.functions if function.is_entry])

    @property
    def stats(self) -> Stats:
        """Each figure is the largest among the entry functions."""
        columns = zip(*(function.stats for function in self.entries))
        return Stats(*(_largest(column) for column in columns))

    def live_at_peak(self, function: Function, depth: int | None = None) -> list[Buffer]:
        """The largest first, with those of the callees that are running then.

        Below `depth` calls, one entry stands for all of a callee's.
        """
        found = [x for arena in function.arenas for x in _alive(arena.buffers, peak_step(arena))]
        for level in count():
            step = peak_step(function)
            found += _alive(function.buffers, step)
            call = next((call for call in function.calls if call.step == step), None)
            if call is None:
                break
            function = self.functions[call.callee]
            if level == depth:
                found.append(callee_peak(call, function, max(function.live_bytes)))
                break
        return sorted(found, key=lambda buffer: -buffer.bytes.value)


def listed_depth(position: int | None) -> int | None:
    """How many levels of calls to list at the peak of the entry function at `position`.

    The position is None for a private function. Listing a whole call chain for each of its
    functions would take quadratic space.
    """
    return None if position is not None and position < _DETAILED_FUNCTIONS else _SHALLOW_CALLS


def callee_peak(call: Call, callee: Function, peak: int) -> Buffer:
    """Stands for all that a call needs inside."""
    name, step = f"@{callee.name}", call.step
    return Buffer("the peak of the callee", Figure(peak), step, step, name, call.locations, False)


def peak_step(memory: Function | Arena) -> int:
    live = memory.live_bytes
    return live.index(max(live))


def _alive(buffers: tuple[Buffer, ...], step: int) -> list[Buffer]:
    return [buffer for buffer in buffers if buffer.first <= step <= buffer.last]


def _largest(figures: tuple[Figure, ...]) -> Figure:
    caveats = frozenset().union(*(figure.caveats for figure in figures))
    return Figure(max(figure.value for figure in figures), caveats)
