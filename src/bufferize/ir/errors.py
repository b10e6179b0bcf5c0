"""Places in the user's source, and errors that point at them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

UNNAMED = "-"
"""What MLIR calls a source that is not a file."""


class Location(NamedTuple):
    file: str
    line: int = 0
    column: int = 0

    def __str__(self) -> str:
        return f"{self.file}:{self.line}:{self.column}" if self.line else self.file


class Message(NamedTuple):
    severity: str
    location: Location | None
    text: str

    def __str__(self) -> str:
        return f"{self.location or 'bufferize'}: {self.severity}: {self.text}"


class BufferizeError(Exception):
    """The program cannot be bufferized as asked. The module has not been changed."""

    def __init__(
        self,
        text: str,
        location: Location | None = None,
        notes: Sequence[Message] = (),
        anchor: object = None,
    ) -> None:
        self.messages = [Message("error", location, text), *notes]
        self.anchor = anchor
        """The host's op that the error is about, if there is one."""
        super().__init__("\n".join(map(str, self.messages)))

    def renamed(self, old: str, new: str) -> BufferizeError:
        """The same error, with places in the file `old` said to be in `new`."""
        first, *notes = (
            x._replace(location=x.location._replace(file=new))
            if x.location and x.location.file == old
            else x
            for x in self.messages
        )
        return type(self)(first.text, first.location, notes, self.anchor)


class UsageError(BufferizeError, ValueError):
    """An option does not fit the program."""
