"""Grows a cascade: a root that is cut along one dimension, and the producers that follow it.

Producers are taken last first, so each knows all that the loop needs of it when its turn comes.
Every prefix of the result is a cascade too, and each member notes what the loop would take if it
ended there. Nothing is changed.
"""

from __future__ import annotations

from bisect import bisect_left
from heapq import heappop, heappush
from math import lcm
from typing import NamedTuple

from bufferize.ir.graph import Value
from bufferize.passes.strips.flow import Content, Flow, Step
from bufferize.passes.strips.recipes import cheap_recipe
from bufferize.passes.strips.tiling import Dimension, view_link
from bufferize.passes.strips.windows import Scatter, Window, ceil_div
from bufferize.tuning import TURN_WORK


class Demand(NamedTuple):
    """What one member needs of a content in each turn."""

    content: Content
    axis: int
    window: Window
    reader: int
    """The member's position."""
    may_overwrite: bool


class Reach(NamedTuple):
    """Where a cascade stops growing."""

    earliest: int
    """No member stands before this step."""
    ceiling: int
    """The bytes that the line buffers alone must not reach."""
    members: int


class Tally(NamedTuple):
    """The sums over a cascade's members."""

    floor: int = 0
    """The bytes that are live throughout the loop: whole tensors, and line buffers."""
    invariant: int = 0
    """Of those, the bytes that a loop within this one could compute again and again."""
    granule: int = 1
    """Every thickness is a multiple of this."""
    work: int = 0
    """What the members that move into the loop did before."""
    repeated: float = 0
    """The arithmetic that is added, whatever the thickness."""
    repeated_per_turn: float = 0
    overhead_per_turn: float = 0
    """The time to start each op, and to move what turns hand on, in units of arithmetic."""
    is_even: bool = True
    """Whether no strip is cut short by a border, but for the last."""
    has_lines: bool = False
    overwritten: Content | None = None
    """An input in which the root's result can be built."""


class Member:
    """An op in the loop. It may be there several times, for different parts of its results."""

    __slots__ = (
        *("step", "dimension", "window", "held", "history", "row_bytes", "demands"),
        *("is_output", "is_moved", "tally"),
    )
    tally: Tally

    def __init__(self, step: Step, dimension: Dimension, window: Window) -> None:
        self.step = step
        self.dimension = dimension
        self.window = window
        """The rows that a turn computes."""
        self.held = window
        """The rows that a turn has at hand. Those beyond `window` come from a line buffer."""
        self.history = 0
        """The rows of that line buffer."""
        self.row_bytes = step.size / dimension.extent
        self.demands: list[Demand] = []
        """In the order of the members."""
        self.is_output = False
        """Whether ops behind the loop need its results."""
        self.is_moved = True
        """Otherwise, the op stays where it is too."""

    def ring_length(self, thickness: int) -> int:
        """The rows of a ring buffer that holds the history and a strip, and that no write wraps."""
        step = self.window.step(thickness)
        return (ceil_div(self.history, step) + 1) * step


class Cascade:
    def __init__(self, flow: Flow, root: Step, dimension: Dimension) -> None:
        self.flow = flow
        self.root = root
        self._dimension = dimension
        self._destinations = [use.value for use in root.uses if use.writes]
        self._members: list[Member] = []
        """The root comes first."""
        self._joined: list[tuple[int, int, int]] = []
        """For each step that has had its turn: its index, and the line bytes and members then."""
        self._demands: dict[int, list[Demand]] = {}
        """By the step that makes their content."""
        self._waiting: list[int] = []
        self._inputs: set[Content] = set()
        self._whole: set[Content] = set()
        self._moved: set[Step] = {root}
        self._input_bytes = self._invariant_bytes = self._line_bytes = 0
        self._overwritable: dict[Content, None] = {}
        """The inputs that could hold the root's result: no turn reads an earlier one's rows."""
        self._tally = Tally()
        first = Member(root, dimension, Window.of_root(dimension.extent))
        first.is_output = True
        self._add(first)

    def members_within(self, reach: Reach) -> list[Member]:
        """It grows as far as that, unless it has already."""
        room = reach.ceiling - self.flow.after[self.root.index]

        def is_beyond(state: tuple[int, int, int]) -> bool:
            index, line_bytes, count = state
            return index < reach.earliest or line_bytes >= room or count >= reach.members

        while self._waiting:
            state = -self._waiting[0], self._line_bytes, len(self._members)
            if is_beyond(state):
                break
            self._joined.append(state)
            self._join(self.flow.steps[-heappop(self._waiting)])
        end = bisect_left(self._joined, True, key=is_beyond)
        return self._members[: self._joined[end][-1] if end < len(self._joined) else None]

    def _join(self, step: Step) -> None:
        members = self._members_for(step, self._demands.pop(step.index))
        if not members:
            return
        if members[0].is_moved:
            self._moved.add(step)
        for content in self._inputs.intersection(step.makes):
            self._inputs.remove(content)
            self._overwritable.pop(content, None)
            self._input_bytes -= self._held_for_the_loop(content)
        for member in members:
            self._add(member)

    def _held_for_the_loop(self, content: Content) -> int:
        return content.size if content.last <= self.root.index else 0

    def _members_for(self, step: Step, demands: list[Demand]) -> list[Member]:
        """Nothing if the step has to stay outside."""
        if not self._may_join(step):
            return []
        members = _merged(step, demands)
        others = [x.index for made in step.makes for x in made.readers if x not in self._moved]
        if others and min(others) < self.root.index:
            if not self._is_worth_a_twin(step):
                return []
            for member in members:
                member.is_moved = False
        elif others:
            if len(members) != 1 or self._dimension.is_dynamic:
                return []
            (member,) = members
            held = member.held._replace(first=0, end=member.dimension.extent)
            member.window = member.held = held._replace(high=max(held.low, held.high))
            member.is_output = True
        for member in members:
            if member.is_output or (member.held.halo > 0 and not _only_rearranges_inputs(step)):
                member.window = member.held.leading()
                member.history = member.held.halo
            if (member.history and len(step.makes) > 1) or not self._passes(member):
                return []
        return members

    def _may_join(self, step: Step) -> bool:
        for content in step.makes:
            if content.is_named or content in self._whole:
                return False
        for content in step.reads:  # To read a tensor behind its update would take a copy of it.
            updater = None if content.is_blank else content.updater
            is_between = updater and step.index < updater.index < self.root.index
            if is_between and updater not in self._moved:
                return False
        return True

    def _is_worth_a_twin(self, step: Step) -> bool:
        """Whether it is cheap, and its inputs take much less to keep than its results."""
        assert step.tiling is not None
        kept = sum([self._held_for_the_loop(x) for x in step.reads if x not in self._inputs])
        return not step.tiling.reduces and 2 * kept < sum(map(self._held_for_the_loop, step.makes))

    def _passes(self, member: Member) -> bool:
        for link in member.dimension.links:
            if type(link) is Scatter and link.needs(member.window) is None:
                return False
        return member.dimension.is_dynamic == self._dimension.is_dynamic

    def _add(self, member: Member) -> None:
        step, links, position = member.step, member.dimension.links, len(self._members)
        self._members.append(member)
        granule = self._tally.granule
        for use, content in zip(step.uses, step.needs):
            link = links[use.index]
            window = link and link.needs(member.window)
            if link is None or window is None:
                self._need_whole(content, use.writes)
            else:
                demand = Demand(content, link.axis, window, position, use.index in step.donors)
                granule = lcm(granule, self._need(use.value, demand))
        for value in step.captured:
            self._need_whole(self.flow.content(value), False)
        self._line_bytes += int(member.history * member.row_bytes)
        member.tally = self._tally = self._tallied(member, granule)

    def _need(self, value: Value, demand: Demand) -> int:
        """It is in terms of the value. Returns what the thickness has to be a multiple of."""
        content, axis, window, reader, may_overwrite = demand
        flow, granule = self.flow, window.per
        self._take_in(content)
        if content in self._overwritable:
            is_ahead = value is content.value and window[:2] == (1, 1) and window.low >= 0
            if not is_ahead or (axis,) != self._dimension.axes:
                del self._overwritable[content]
        maker = content.maker
        if maker is None or maker.tiling is None or maker.index < self.root.fence:
            return granule
        while (use := flow.views.get(value)) is not None:
            link = view_link(use, axis, flow.program.models)
            source = link and link.needs(window)
            if link is None or source is None:
                self._whole.add(content)
                return granule
            value, axis, window = use.value, link.axis, source
            demand = Demand(content, axis, window, reader, may_overwrite)
            granule = lcm(granule, window.per)
        if maker.index not in self._demands:
            self._demands[maker.index] = []
            heappush(self._waiting, -maker.index)
        self._demands[maker.index].append(demand)
        return granule

    def _need_whole(self, content: Content, is_accumulator: bool) -> None:
        self._take_in(content)
        self._overwritable.pop(content, None)
        if content not in self._whole:
            self._whole.add(content)
            held = self._held_for_the_loop(content)
            if is_accumulator:
                self._input_bytes -= held
            elif held and cheap_recipe(content, self.root.index, self.root.fence):
                self._invariant_bytes += held

    def _take_in(self, content: Content) -> None:
        if content not in self._inputs:
            self._inputs.add(content)
            self._input_bytes += self._held_for_the_loop(content)
            if self._could_hold_the_result(content):
                self._overwritable[content] = None

    def _could_hold_the_result(self, content: Content) -> bool:
        result = self.root.makes[0]
        if len(self.root.makes) > 1 or content.is_blank or content.is_named != result.is_named:
            return False
        if content.value in self._destinations:
            return True
        is_held = bool(self._held_for_the_loop(content))
        return is_held and self.flow.program.are_alike(content.value, result.value)

    def _tallied(self, member: Member, granule: int) -> Tally:
        before, step, dimension = self._tally, member.step, member.dimension
        rows, per, low, high, first, end = member.window
        assert step.tiling is not None
        is_first = len(self._members) == 1 or self._members[-2].step is not step
        moved = step.tiling.work if member.is_moved and is_first else 0
        row_work = step.tiling.work / dimension.extent
        overwritten = next(iter(self._overwritable), None)
        floor = self.flow.after[self.root.index] + self._input_bytes + self._line_bytes
        has_no_border = low == first and high + self._dimension.extent * rows / per == end
        revisited = dimension.row_elements * (2 * member.history + dimension.is_innermost)
        return Tally(
            floor - (self._held_for_the_loop(overwritten) if overwritten else 0),
            self._invariant_bytes,
            granule,
            before.work + moved,
            before.repeated + row_work * (end - first) - moved,
            before.repeated_per_turn + row_work * (high - low),
            before.overhead_per_turn + TURN_WORK + revisited,
            before.is_even and has_no_border and not member.history,
            before.has_lines or bool(member.history),
            overwritten,
        )


def _merged(step: Step, demands: list[Demand]) -> list[Member]:
    """A member for each set of demands that one strip can serve. Nothing if one cannot be met."""
    assert step.tiling is not None
    members: list[Member] = []
    for demand in demands:
        dimension = step.tiling.along(step.makes.index(demand.content), demand.axis)
        if dimension is None:
            return []
        for member in members:
            if member.dimension is dimension and member.held.goes_with(demand.window):
                member.window = member.held = member.held.joined(demand.window)
                break
        else:
            members.append(member := Member(step, dimension, demand.window))
        member.demands.append(demand)
    return members


def _only_rearranges_inputs(step: Step) -> bool:
    """Then to make its halo again is no more work than to keep it."""
    assert step.tiling is not None
    return not step.tiling.reduces and not any(content.size for content in step.reads)
