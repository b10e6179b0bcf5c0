"""What a report holds, as plain immutable data. It holds nothing of the host's or of the graph."""

from __future__ import annotations

from enum import StrEnum
from typing import NamedTuple, TypeAlias

from bufferize.analysis.explanations import Note
from bufferize.cost.profile import live_bytes
from bufferize.ir.errors import Location, Message
from bufferize.ir.frozen import Frozen
from bufferize.tuning import ASSUMED_SIZE


class Caveat(StrEnum):
    """Why a figure may differ from what a run measures."""

    PATHS = "the figure covers every path through the program"
    SIZES = f"a dynamic dimension counts as {ASSUMED_SIZE}"
    BOUNDS = "a dynamic size counts as the largest that it can be"
    TRIPS = "a loop with an unknown trip count counts once"
    CALLS = "a recursive, external or indirect call counts only its results"
    THREADS = "a parallel loop counts as running on one thread"
    HUGE = "a product stops at 10^18"


_UPPER_BOUNDS = {Caveat.PATHS, Caveat.BOUNDS}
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
        return "" if self.exact else "at most " if self.caveats <= _UPPER_BOUNDS else "about "

    def times(self, other: Figure) -> Figure:
        if other == _ONE and self.value < _HUGE:
            return self
        if _NOTHING in (self, other):
            return _NOTHING
        value, caveats = self.value * other.value, self.caveats | other.caveats
        # Calls that branch at every level run exponentially often.
        return Figure(value, caveats) if value < _HUGE else Figure(_HUGE, caveats | {Caveat.HUGE})

    def __str__(self) -> str:
        return f"{self.hedge}{self.value:,}"


_NOTHING, _ONE = Figure(), Figure(1)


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
    """It is alive at both these steps, of its function, its arena or its frame."""
    op: str
    """The first op to use it, other than to fill it."""
    locations: tuple[Location, ...]
    """Of that op: the most specific first, then its callers."""
    is_copy: bool
    """Whether that op is a copy into it."""
    offset: int | None = None
    """Its place in its arena or its frame."""
    frame: int | None = None
    """If it holds several buffers of a callee or a parallel loop: a position in `Report.frames`."""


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
        return _live_bytes(self.buffers)


class Frame(NamedTuple):
    """The part of an arena that one call takes, or one iteration of a parallel loop."""

    function: str
    is_parallel: bool
    bytes: int
    buffers: tuple[Buffer, ...]

    @property
    def live_bytes(self) -> list[int]:
        return _live_bytes(self.buffers)


class AliasedResult(NamedTuple):
    """A result that lives in an argument. Both positions are those of the function on tensors."""

    result: int
    argument: int

    def __str__(self) -> str:
        return f"result {self.result} lives in argument {self.argument}"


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
    aliased_results: tuple[AliasedResult, ...] = ()


Memory: TypeAlias = Arena | Frame | Function
"""What has buffers, steps and a peak of its own. A function stands for its heap and its stack."""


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


class Change(NamedTuple):
    """Ops that run in a loop over strips, or a tensor that is computed again."""

    kind: str
    """Either "cut" or "recomputation"."""
    function: str
    text: str
    locations: tuple[Location, ...]
    """Of the last of its ops."""
    first_locations: tuple[Location, ...]
    """Of the first, if there are several."""
    bytes_before: int
    bytes_after: int
    """Estimates of the most that is live there, among the tensors of the block."""
    added_work: float
    """As a share of the program's arithmetic."""


class Savings(NamedTuple):
    """What `minimize_memory` or `memory_limit` did. The peaks are of the largest entry function."""

    whole_peak_bytes: int
    """With whole tensors."""
    peak_bytes: int
    added_work: float
    """An estimate, as a share of the program's arithmetic."""
    changes: tuple[Change, ...]
    """The largest saving first."""


class Input(NamedTuple):
    """The text of a module that was not parsed from a file, so that its locations name none."""

    name: str
    text: str


class Findings(Frozen):
    """What `bufferize.run` found out."""

    functions: tuple[Function, ...] = ()
    """Those that have a body, callees first."""
    copies: tuple[Copy, ...] = ()
    """The costliest first."""
    warnings: tuple[Message, ...] = ()
    hint: Message | None = None
    """Says so if `args="update"` or `alias_results` would save large copies."""
    frames: tuple[Frame, ...] = ()
    savings: Savings | None = None
    """None unless an op runs in strips, or a tensor is computed again."""
    input: Input | None = None
    stage_seconds: tuple[tuple[str, float], ...] = ()
    """If the run was asked to time its stages."""

    def _compared(self) -> tuple[object, ...]:
        return self.functions, self.copies, self.warnings, self.hint, self.frames, self.savings

    @property
    def entries(self) -> tuple[Function, ...]:
        return tuple([function for function in self.functions if function.is_entry])

    @property
    def stats(self) -> Stats:
        """Each figure is the largest among the entry functions."""
        columns = zip(*(function.stats for function in self.entries))
        return Stats(*(_largest(column) for column in columns))

    def live_at_peak(self, function: Function, depth: int | None = None) -> list[Buffer]:
        """Those of each arena at its peak, and of the heap at its own, the largest first."""
        memories: list[Memory] = [*function.arenas, function]
        return _largest_first([x for memory in memories for x in self.live_in(memory, depth)])

    def live_in(self, memory: Memory, depth: int | None = None) -> list[Buffer]:
        """At its peak, the largest first, with those of the callees that are running then.

        Below `depth` calls, one entry stands for all of a callee's.
        """
        found: list[Buffer] = []
        pending: list[tuple[Memory, Buffer | None, int]] = [(memory, None, 0)]
        for part, holder, level in pending:
            step = peak_step(part)
            for buffer in _alive(part.buffers, step):
                if holder is not None and isinstance(part, Frame):
                    buffer = _inside(holder, part, buffer)
                if buffer.frame is None or level == depth:
                    found.append(buffer)
                else:
                    pending.append((self.frames[buffer.frame], buffer, level + 1))
            calls = part.calls if isinstance(part, Function) else ()
            for call in (call for call in calls if call.step == step):
                callee = self.functions[call.callee]
                if level == depth:
                    found.append(callee_peak(call, callee, max(callee.live_bytes)))
                else:
                    pending.append((callee, None, level + 1))
        return _largest_first(found)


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


def memories(function: Function) -> list[Arena | Function]:
    """Its arenas and then its heap, but for those that are empty."""
    arenas = [arena for arena in function.arenas if arena.bytes]
    return [*arenas, function] if any(function.live_bytes) else [*arenas]


def peak_step(memory: Memory) -> int:
    live = memory.live_bytes
    return live.index(max(live))


def _live_bytes(buffers: tuple[Buffer, ...]) -> list[int]:
    steps = max([buffer.last for buffer in buffers], default=0) + 1
    return live_bytes(steps, [(x.first, x.last, x.bytes.value) for x in buffers])


def _inside(holder: Buffer, frame: Frame, buffer: Buffer) -> Buffer:
    """A buffer of a frame, as whoever holds the frame sees it: once for each iteration."""
    instances = Figure(holder.bytes.value // frame.bytes if frame.bytes else 0)
    offset = None if holder.offset is None else holder.offset + (buffer.offset or 0)
    return buffer._replace(bytes=buffer.bytes.times(instances), offset=offset)


def _largest_first(buffers: list[Buffer]) -> list[Buffer]:
    return sorted(buffers, key=lambda buffer: -buffer.bytes.value)


def _alive(buffers: tuple[Buffer, ...], step: int) -> list[Buffer]:
    return [buffer for buffer in buffers if buffer.first <= step <= buffer.last]


def _largest(figures: tuple[Figure, ...]) -> Figure:
    caveats = frozenset().union(*(figure.caveats for figure in figures))
    return Figure(max(figure.value for figure in figures), caveats)
