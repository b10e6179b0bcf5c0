"""What a check found."""

from dataclasses import dataclass, field
from typing import Literal

from bufferize.check.static import StaticResult

Verdict = Literal["ok", "failed", "cannot run"]
_MOST_LISTED = 10


@dataclass(slots=True)
class FunctionCheck:
    name: str
    runs: int = 0
    problems: list[str] = field(default_factory=list)
    obstacle: str | None = None  # Why it could not be run.
    notes: list[str] = field(default_factory=list)  # What weakens an "ok".
    # The largest of all runs. The peak is of heap memory, by requested size, results included.
    peak_bytes: int = 0
    allocations: int = 0

    @property
    def verdict(self) -> Verdict:
        if self.problems:
            return "failed"
        return "cannot run" if self.obstacle or not self.runs else "ok"

    def __str__(self) -> str:
        details = {
            "ok": f"{self.runs} run(s), peak {self.peak_bytes:,} bytes, "
            f"{self.allocations:,} allocation(s)",
            "failed": "; ".join(self.problems),
            "cannot run": self.obstacle,
        }
        return "; ".join([f"@{self.name}: {self.verdict}: {details[self.verdict]}", *self.notes])


@dataclass(frozen=True, slots=True)
class CheckResult:
    """True only if every function ran and was right, and the static check found no fault.

    `str` gives one line for each function, and then what the static check has to add.
    """

    functions: list[FunctionCheck]
    static: StaticResult | None = None

    @property
    def verdict(self) -> Verdict:
        if self.static and self.static.problems:
            return "failed"
        verdicts = {function.verdict for function in self.functions}
        return "failed" if "failed" in verdicts else "ok" if verdicts == {"ok"} else "cannot run"

    @property
    def ok(self) -> bool:
        return self.verdict == "ok"

    @property
    def peak_bytes(self) -> int:
        return max((function.peak_bytes for function in self.functions), default=0)

    def __bool__(self) -> bool:
        return self.ok

    def __str__(self) -> str:
        lines = list(map(str, self.functions))
        runs = lines or ["cannot run: the top-level module defines no public function"]
        return "\n".join([*runs, *self._static_lines()])

    def _static_lines(self) -> list[str]:
        if self.static is None:
            return []
        lines = []
        by_label = {"failed": self.static.problems, "not checked": self.static.unchecked}
        for label, found in by_label.items():
            lines += [f"static: {label}: {finding}" for finding in found[:_MOST_LISTED]]
            if len(found) > _MOST_LISTED:
                lines.append(f"static: {label}: and {len(found) - _MOST_LISTED:,} more")
        if self.verdict == "cannot run":
            found_none = "no fault found in uses, frees or arena offsets"
            lines.append(f"static: {found_none}; not tried: the values of what cannot run")
        return lines
