"""The source lines that locations point at."""

from __future__ import annotations

import os
from collections.abc import Sequence

from bufferize.ir.errors import UNNAMED, Location
from bufferize.report.records import Input

# A location is the program's own claim, and a report is made to be passed on: it quotes source
# code, and no other file that a location may name.
_SUFFIXES = (".mlir", ".py")
_LARGEST_FILE = 256 << 20
_WIDTH = 160


def printable(text: str) -> str:
    """With escapes for whatever a terminal would act on."""
    if text.isprintable():
        return text
    return "".join([char if char.isprintable() else ascii(char)[1:-1] for char in text])


class Sources:
    def __init__(self, given: Input | None) -> None:
        self._given = given
        self._lines: dict[str, list[str]] = {}
        if given is not None:
            self._lines[given.name] = given.text.split("\n")

    def named(self, location: Location) -> Location:
        if self._given is not None and location.file == UNNAMED:
            return location._replace(file=self._given.name)
        return location

    def choose(self, locations: Sequence[Location]) -> Location | None:
        """The innermost frame in the user's own code, or else the innermost."""
        frames = [self.named(location) for location in locations]
        if len(frames) > 1:
            frames.sort(key=lambda x: (self.line(x) is None, "-packages" + os.sep in x.file))
        return frames[0] if frames else None

    def line(self, location: Location) -> str | None:
        if location.file not in self._lines:
            self._lines[location.file] = self._read(location.file)
        lines = self._lines[location.file]
        return lines[location.line - 1] if 0 < location.line <= len(lines) else None

    def excerpt(self, location: Location, width: int = _WIDTH) -> tuple[str, int] | None:
        """The line, cut to a readable width, and where the location's column is in that."""
        line = self.line(location)
        if line is None:
            return None
        # MLIR counts columns in bytes.
        bytes_before = line[: location.column].encode()[: max(location.column - 1, 0)]
        column = len(bytes_before.decode(errors="ignore"))
        start = column - width // 4 if column > width * 3 // 4 else 0
        before = ("..." if start else "") + line[start:column]
        after = line[column : start + width] + ("..." if len(line) > start + width else "")
        before, after = (printable(x.expandtabs(4)) for x in (before, after.rstrip()))
        return before + after, len(before)

    def _read(self, name: str) -> list[str]:
        beside_input = os.path.dirname(self._given.name) if self._given else ""
        for path in (name, os.path.join(beside_input, name)):
            try:
                is_source = os.path.isfile(path) and os.path.realpath(path).endswith(_SUFFIXES)
                if is_source and os.path.getsize(path) <= _LARGEST_FILE:
                    with open(path, encoding="utf-8-sig", errors="replace") as file:
                        return file.read().split("\n")
            except OSError:
                continue
        return []
