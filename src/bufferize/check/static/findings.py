"""What the static check reports."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple

from bufferize.ir.errors import Location
from bufferize.ir.graph import Op


class Finding(NamedTuple):
    function: str | None
    location: Location | None
    text: str

    def __str__(self) -> str:
        return f"{self.location}: {self.text}" if self.location else self.text


@dataclass(frozen=True)
class StaticResult:
    problems: list[Finding] = field(default_factory=list)
    unchecked: list[Finding] = field(default_factory=list)
    """The places where the checker could not follow the program, and why."""

    def __str__(self) -> str:
        lines = [*map(str, self.problems), *(f"not checked: {x}" for x in self.unchecked)]
        return "\n".join(lines) or "no fault in uses, frees or arena offsets"


class Undecided(Exception):
    """The rest of a function cannot be followed. The argument says why."""


class Findings:
    """Keeps the first finding of each sort for an op, which may be executed many times."""

    def __init__(self) -> None:
        self.function: str | None = None
        self._problems: dict[Op, Finding] = {}
        self._unchecked: dict[Op, Finding] = {}

    def problem(self, op: Op, text: str) -> None:
        self._problems.setdefault(op, Finding(self.function, op.location, text))

    def unchecked(self, op: Op, text: str) -> None:
        self._unchecked.setdefault(op, Finding(self.function, op.location, text))

    def result(self) -> StaticResult:
        return StaticResult(list(self._problems.values()), list(self._unchecked.values()))


def cite(op: Op) -> str:
    """Names an op other than the one that a finding is about."""
    location = op.location
    return f"`{op.name}` at {location}" if location else f"`{op.name}`"
