"""Grows a cascade: a root that is cut along one dimension, and the producers that follow it.

Producers are taken last first, so each knows all that the loop needs of it when its turn comes.
Every prefix of the result is a cascade too, and each member notes what the loop would take if it
ended there. Nothing is changed.
"""

from __future__ import annotations

from heapq import heappop, heappush
from math import lcm, prod
from typing import NamedTuple

from bufferize.ir.graph import Value
from bufferize.passes.strips.flow import Content, Flow, Step, captured_tensors
from bufferize.passes.strips.recipes import cheap_recipe
from bufferize.passes.strips.tiling import Dimension, view_link
from bufferize.passes.strips.windows import Window, ceil_div
from bufferize.tuning import TURN_WORK


class Demand(NamedTuple):
    """What one member needs of a content in each turn."""

    content: Content
    axis: int
    window: Window
    reader: int
    """The member's position."""
    may_overwrite: bool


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
    overwritten: Content | None = None
    """An input in which the root's result can be built."""


class Member:
    """An op in the loop. It may be there several times, for different parts of its results."""

    __slots__ = (
        *("step", "dimension", "window", "held", "demands"),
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
        self.demands: list[Demand] = []
        self.is_output = False
        """Whether ops behind the loop need its results."""
        self.is_moved = True
        """Otherwise, the op stays where it is too."""

    @property
    def history(self) -> int:
        """The rows of its line buffer."""
        return self.window.low - self.held.low

    def ring_length(self, thickness: int) -> int:
        """The rows of a ring buffer that holds the history and a strip, and that no write wraps."""
        step = self.window.step(thickness)
        return (ceil_div(self.history, step) + 1) * step

    @property
    def row_bytes(self) -> float:
        return sum([content.size for content in self.step.makes]) / self.dimension.extent


class Cascade:
    def __init__(self, flow: Flow, root: Step, dimension: Dimension, earliest: int) -> None:
        """No member stands before the step `earliest`."""
        self.flow = flow
        self.root = root
        self.members: list[Member] = []
        """The root comes first."""
        self._earliest = max(earliest, root.fence)
        self._is_dynamic = has_dynamic_extent(root, dimension)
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

    def grow(self, ceiling: int, most: int) -> None:
        """Stops at so many members, or where the line buffers alone would reach the ceiling."""
        room = ceiling - self.flow.after[self.root.index]
        while self._waiting and len(self.members) < most and self._line_bytes < room:
            step = self.flow.steps[-heappop(self._waiting)]
            members = self._members_for(step, self._demands.pop(step.index))
            if members:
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
            if len(members) != 1 or self._is_dynamic:
                return []
            (member,) = members
            held = member.held._replace(first=0, end=member.dimension.extent)
            member.window = member.held = held._replace(high=max(held.low, held.high))
            member.is_output = True
        for member in members:
            if member.is_output or (member.held.halo > 0 and not _only_rearranges_inputs(step)):
                member.window = member.held.leading()
            if (member.history and len(step.makes) > 1) or not self._passes(member):
                return []
        return members

    def _may_join(self, step: Step) -> bool:
        if step.tiling is None or any(x.is_named or x in self._whole for x in step.makes):
            return False
        # To read a tensor behind its update would take a copy of it.
        updaters = [x.updater for x in step.reads if x.updater and not x.is_blank]
        return not any(
            step.index < x.index < self.root.index and x not in self._moved for x in updaters
        )

    def _is_worth_a_twin(self, step: Step) -> bool:
        """Whether it is cheap, and its inputs take much less to keep than its results."""
        assert step.tiling is not None
        kept = sum([self._held_for_the_loop(x) for x in step.reads if x not in self._inputs])
        return not step.tiling.reduces and 2 * kept < sum(map(self._held_for_the_loop, step.makes))

    def _passes(self, member: Member) -> bool:
        if has_dynamic_extent(member.step, member.dimension) != self._is_dynamic:
            return False
        return all(link is None or link.needs(member.window) for link in member.dimension.links)

    def _add(self, member: Member) -> None:
        step, links, position = member.step, member.dimension.links, len(self.members)
        self.members.append(member)
        granule = self._tally.granule
        for use in step.uses:
            link = links[use.index]
            window = link and link.needs(member.window)
            if link is None or window is None:
                self._need_whole(use.value, use.writes)
            else:
                may_overwrite = use.index in step.donors
                per = self._need(use.value, link.axis, window, position, may_overwrite)
                granule = lcm(granule, per)
        for value in captured_tensors(step.op):
            self._need_whole(value, False)
        self._line_bytes += int(member.history * member.row_bytes)
        member.tally = self._tally = self._tallied(member, granule)

    def _need(self, value: Value, axis: int, window: Window, reader: int, donates: bool) -> int:
        """Returns what the thickness has to be a multiple of."""
        flow, granule = self.flow, window.per
        content = self._take_in(value)
        if content in self._overwritable:
            is_ahead = value is content.value and window[:2] == (1, 1) and window.low >= 0
            if not is_ahead or (axis,) != self.members[0].dimension.axes:
                del self._overwritable[content]
        maker = content.maker
        if maker is None or maker.tiling is None or maker.index < self._earliest:
            return granule
        while (use := flow.views.get(value)) is not None:
            link = view_link(use, axis, flow.program.models)
            source = link and link.needs(window)
            if link is None or source is None:
                self._whole.add(content)
                return granule
            value, axis, window = use.value, link.axis, source
            granule = lcm(granule, window.per)
        if maker.index not in self._demands:
            self._demands[maker.index] = []
            heappush(self._waiting, -maker.index)
        self._demands[maker.index].append(Demand(content, axis, window, reader, donates))
        return granule

    def _need_whole(self, value: Value, is_accumulator: bool) -> None:
        content = self._take_in(value)
        self._overwritable.pop(content, None)
        if content not in self._whole:
            self._whole.add(content)
            held = self._held_for_the_loop(content)
            if is_accumulator:
                self._input_bytes -= held
            elif held and cheap_recipe(content, self.root.index, self._earliest):
                self._invariant_bytes += held

    def _take_in(self, value: Value) -> Content:
        content = self.flow.content(value)
        if content not in self._inputs:
            self._inputs.add(content)
            self._input_bytes += self._held_for_the_loop(content)
            if self._could_hold_the_result(content):
                self._overwritable[content] = None
        return content

    def _could_hold_the_result(self, content: Content) -> bool:
        result, *others = self.root.makes
        if others or content.is_blank or content.is_named != result.is_named:
            return False
        if any(use.writes and use.value is content.value for use in self.root.uses):
            return True
        is_alike = self.flow.program.are_alike(content.value, result.value)
        return is_alike and bool(self._held_for_the_loop(content))

    def _tallied(self, member: Member, granule: int) -> Tally:
        before, step, window = self._tally, member.step, member.window
        assert step.tiling is not None
        is_first = len(self.members) == 1 or self.members[-2].step is not step
        moved = step.tiling.work if member.is_moved and is_first else 0
        row_work = step.tiling.work / member.dimension.extent
        overwritten = next(iter(self._overwritable), None)
        floor = self.flow.after[self.root.index] + self._input_bytes + self._line_bytes
        rows = self.members[0].dimension.extent * window.rows / window.per
        has_no_border = (window.low, window.high + rows) == (window.first, window.end)
        return Tally(
            floor - (self._held_for_the_loop(overwritten) if overwritten else 0),
            self._invariant_bytes,
            granule,
            before.work + moved,
            before.repeated + row_work * (window.end - window.first) - moved,
            before.repeated_per_turn + row_work * window.halo,
            before.overhead_per_turn + TURN_WORK + self._moved_per_turn(member),
            before.is_even and has_no_border and not member.history,
            overwritten,
        )

    def _moved_per_turn(self, member: Member) -> int:
        """The elements that are visited once more for each turn."""
        axes, shape = member.dimension.axes, self.flow.program.largest(member.step.op.result) or ()
        elements = prod([size for axis, size in enumerate(shape) if axis not in axes[:1]])
        # An accumulator is loaded again, and a cut across the innermost axis shortens every loop.
        return elements * (2 * member.history + (axes[:1] in ((), (len(shape) - 1,))))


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


def has_dynamic_extent(step: Step, dimension: Dimension) -> bool:
    pairs = zip(step.op.operands, dimension.links)
    return any(link is not None and value.shape[link.axis] is None for value, link in pairs)
