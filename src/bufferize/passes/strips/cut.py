"""A cascade that could become a loop, and what that loop would take at each thickness."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from functools import cached_property
from itertools import accumulate
from math import ceil

from bufferize.passes.strips.cascade import Member
from bufferize.passes.strips.flow import Flow
from bufferize.passes.strips.recipes import Recipe, cheap_recipe
from bufferize.passes.strips.windows import Window, ceil_div
from bufferize.tuning import RING_TURNS


class Cut:
    def __init__(self, flow: Flow, members: list[Member], earliest: int) -> None:
        self.flow = flow
        self.members = members
        """The root comes first."""
        self.root = members[0].step
        self.extent = members[0].dimension.extent
        self.tally = members[-1].tally
        self.overwritten = self.tally.overwritten
        self.moved = {member.step for member in members if member.is_moved}
        self._earliest = earliest

    @cached_property
    def invariants(self) -> list[Recipe]:
        """For the cheap inputs that every turn reads whole, and that are kept for that alone."""
        whole = dict.fromkeys(
            content
            for member in self.members
            for use, content in zip(member.step.uses, member.step.needs)
            if member.dimension.links[use.index] is None and not use.writes
        )
        until, earliest = self.root.index, max(self._earliest, self.root.fence)
        recipes = (cheap_recipe(x, until, earliest) for x in whole if x.last <= until)
        return [recipe for recipe in recipes if recipe is not None]

    def turns(self, thickness: int) -> range:
        """Those before 0 only fill the line buffers."""
        windows = [(member.window, member.is_output) for member in self.members]
        start = min((x.first - x.high) // x.step(thickness) for x, _ in windows if not x.halo)
        stop = max(ceil_div(x.end - x.low, x.step(thickness)) for x, is_out in windows if is_out)
        return range(start, stop)

    def next_uniform(self, thickness: int) -> int | None:
        """The least thickness from this one on at which all strips have static shapes."""
        if self.members[0].dimension.is_dynamic or not self.tally.is_even:
            return None
        choices = range(thickness, min(self.extent // 2, 2 * thickness) + 1, self.tally.granule)
        return next((choice for choice in choices if self.extent % choice == 0), None)

    # Work.

    def repeated(self, thickness: int) -> int:
        """The arithmetic that the loop adds."""
        turns = ceil_div(self.extent, thickness)
        return max(int(self.tally.repeated + self.tally.repeated_per_turn * turns), 0)

    def thinnest(self, allowance: float) -> int | None:
        """The least thickness that adds no more work than that, and still gives two turns."""
        tally = self.tally
        per_turn = max(tally.repeated_per_turn, 0) + tally.overhead_per_turn
        turns = min((allowance - max(tally.repeated, 0)) / per_turn, self.extent)
        if not turns >= 2:
            return None
        thickness = ceil_div(ceil(self.extent / int(turns)), tally.granule) * tally.granule
        return thickness if thickness < self.extent else None

    # Bytes.

    @cached_property
    def rings(self) -> Collection[Member]:
        """The members whose line buffers mostly delay rows, as on a skip connection.

        To move all those rows in each turn would take time, and room for them twice.
        """
        return {
            member: None
            for member in self.members
            if member.history
            and member.history >= RING_TURNS * member.window.step(self.tally.granule)
            and all(2 * demand.window.halo < member.history for demand in member.demands)
        }

    def peak(self, thickness: int) -> int:
        strips = max([a * thickness + b for a, b in self._strip_levels])
        rings = sum([x.row_bytes * (x.ring_length(thickness) - x.history) for x in self.rings])
        return self.tally.floor + int(strips + rings)

    def thickest(self, thinnest: int, room: int) -> int:
        """The thickest strips that fit the room, or nearly, if that leaves no short one."""
        granule = self.tally.granule
        rings = sum([2 * x.row_bytes * x.window.rows / x.window.per for x in self.rings])
        limits = [(room - b) / (a + rings) for a, b in self._strip_levels if a + rings > 0]
        most = int(min([*limits, ceil_div(self.extent, 2 * granule) * granule]))
        most = max(most - most % granule, thinnest)
        fewest_turns = ceil_div(self.extent, most)
        for turns in range(fewest_turns, 2 * fewest_turns + 1) if self.tally.is_even else ():
            if self.extent % (turns * granule) == 0 and self.extent // turns >= thinnest:
                return self.extent // turns
        return ceil_div(self.extent, fewest_turns * granule) * granule

    @cached_property
    def _strip_levels(self) -> set[tuple[float, float]]:
        """At each member, the bytes of the live strips, as a linear function of the thickness."""
        count = len(self.members)
        slopes, bases = [0.0] * (count + 1), [0.0] * (count + 1)
        has_donor = [False] * count

        def add(member: Member, window: Window, last: int, first: int) -> None:
            rows, per, low, high, _, _ = window
            slope, base = member.row_bytes * rows / per, member.row_bytes * (high - low)
            slopes[last] += slope
            bases[last] += base
            slopes[first + 1] -= slope
            bases[first + 1] -= base

        rings = self.rings
        for position, member in enumerate(self.members):
            if member in rings:
                add(member, member.window, position, position)
                for demand in member.demands:
                    add(member, demand.window, demand.reader, demand.reader)
            elif member.demands:
                _, _, _, reader, may_overwrite = member.demands[0]  # The last to read it.
                is_donor = may_overwrite and not member.history and not has_donor[reader]
                has_donor[reader] |= is_donor
                add(member, member.held, reader + is_donor, position)
            elif member.dimension.axes:
                add(member, member.window, position, position)
        return set(zip(accumulate(slopes), accumulate(bases)))

    def levels_outside(self, recipes: Sequence[Recipe]) -> dict[int, int]:
        """What would be live at the steps that stay, if the loop followed these recipes too."""
        gone = set(self.moved)
        for step in (step for recipe in recipes for step in recipe.steps):
            if all(gone.issuperset(content.readers) for content in step.makes):
                gone.add(step)
        first, end = min(self.members[-1].step.index, *(x.index for x in gone)), self.root.index
        changes = [0] * (end - first + 2)
        for content in (content for step in gone for content in step.makes):
            assert content.maker is not None
            changes[content.maker.index - first] -= content.size
            changes[min(content.last, end) - first + 1] += content.size
        steps = [member.step for member in self.members]
        inputs = {content for step in steps for content in step.needs}
        inputs -= {content for step in steps for content in step.makes}
        for content in inputs - {recipe.content for recipe in recipes}:
            if content.last < end:
                changes[max(content.last - first, 0)] += content.size
        steps, levels = self.flow.steps[first:end], self.flow.levels
        return {
            step.index: levels[step.index] + change
            for step, change in zip(steps, accumulate(changes))
            if step not in gone
        }
