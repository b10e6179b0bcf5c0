"""What a check found."""

from dataclasses import dataclass, field
from typing import Literal

Verdict = Literal["ok", "failed", "cannot run"]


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
    """True only if every function ran and was right. `str` gives one line for each."""

    functions: list[FunctionCheck]

    @property
    def verdict(self) -> Verdict:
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
        lines = map(str, self.functions)
        return "\n".join(lines) or "cannot run: the top-level module defines no public function"
