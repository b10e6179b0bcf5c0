"""What a run is asked to do about memory, and what it has done. `strips` does the work."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal, NamedTuple, Protocol

from bufferize.ir.graph import Op, Value


class Effort(NamedTuple):
    target: int
    """The bytes below which nothing is changed."""
    work_share: float
    """How much arithmetic may be added, for each unit that the program has."""
    is_thorough: bool
    """Whether a cut with a lower peak beats one with fewer ops, even if both meet the target."""


class Change(NamedTuple):
    """One loop over strips, or one tensor that is computed again."""

    kind: Literal["cut", "recomputation"]
    function: str
    text: str
    ops: list[Op]
    """As they were, in order. The last gives the result."""
    before: int
    after: int
    """Estimates of the most bytes that the block has live there."""
    work: int
    """The arithmetic that it adds."""

    def within(self, outside: int) -> Change:
        """As seen from around the loop that holds it, where that many more bytes are live."""
        return self._replace(before=self.before + outside, after=self.after + outside)


class SavingStages(Protocol):
    def recompute_masks(self) -> None: ...

    def cut_strips(self) -> None: ...

    def recompute_activations(self) -> None: ...

    def reserve_strips(self) -> None: ...


class Savings:
    """Of one job."""

    def __init__(self, effort: Effort) -> None:
        self.effort = effort
        self.whole_peak = 0
        """What the program takes with whole tensors: an estimate, unless that was measured."""
        self.peak = 0
        """What it takes once the job is done."""
        self.stages: SavingStages | None = None
        self.changes: list[Change] = []
        self.work = 0
        """The program's arithmetic, as far as its ops tell it."""
        self.spare_work = 0
        """How much may still be added."""
        self.reached = 0
        """The peak that the passes expect."""
        self.short_strips: list[tuple[Value, int, int]] = []
        """Those whose size varies from turn to turn, each with that axis and the largest size."""

    @contextmanager
    def tentatively(self) -> Iterator[None]:
        """Forgets what is done meanwhile, in a loop that is built only to be measured."""
        spare_work, changes, strips = self.spare_work, len(self.changes), len(self.short_strips)
        yield
        self.spare_work = spare_work
        del self.changes[changes:], self.short_strips[strips:]

    @property
    def added_share(self) -> float:
        return sum([change.work for change in self.changes]) / max(self.work, 1)
