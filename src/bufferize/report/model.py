"""The `Report`, and the types of its parts. What renders it is imported when it is asked for."""

from __future__ import annotations

from bufferize.report.records import (
    AliasedResult,
    Arena,
    Buffer,
    Call,
    Caveat,
    Change,
    Copy,
    Figure,
    Findings,
    Frame,
    Function,
    Input,
    Savings,
    Stats,
)

__all__ = [
    "AliasedResult",
    "Arena",
    "Buffer",
    "Call",
    "Caveat",
    "Change",
    "Copy",
    "Figure",
    "Frame",
    "Function",
    "Input",
    "Report",
    "Savings",
    "Stats",
]


class Report(Findings):
    """What `bufferize.run` found out, with the ways to show that."""

    def with_input(self, text: str, name: str = "<string>") -> Report:
        """For a module that was parsed from a string: the same report, able to quote it."""
        return self._replace(input=Input(name, text))

    def remarks(self) -> str:
        """The warnings and the hint, as the command prints them."""
        from bufferize.report import text

        return text.remarks(self)

    def summary(self) -> str:
        """What `--stats` prints."""
        from bufferize.report import text

        return text.summary(self)

    def explain(self, color: bool = False) -> str:
        """What `--explain` prints."""
        from bufferize.report import text

        return text.explanation(self, color)

    def to_json(self) -> str:
        from bufferize.report import serial

        return serial.to_json(self)

    def to_html(self, title: str = "Buffers") -> str:
        """One page that needs no other file."""
        from bufferize.report import page

        return page.whole(self, title)

    def _repr_html_(self) -> str:
        from bufferize.report import page

        return page.pictures(self)

    def __str__(self) -> str:
        return self.summary()

    def __repr__(self) -> str:
        stats = self.stats
        return f"<Report: peak {stats.peak_bytes} bytes, {stats.copied_bytes} bytes copied>"
