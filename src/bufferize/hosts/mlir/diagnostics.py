"""Turns MLIR's diagnostics into our messages."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from bufferize.hosts.mlir.bindings import place_of
from bufferize.ir.errors import BufferizeError, Location, Message

INVALID_INPUT = "correct the input, which is not valid MLIR"


def messages_of(diagnostic: Any) -> list[Message]:
    """The diagnostic, and then its notes."""
    return [
        Message(x.severity.name.lower(), place_of(x.location), x.message)
        for x in (diagnostic, *diagnostic.notes)
        if not x.message.startswith("see current operation")
    ]


def error_of(messages: list[Message]) -> BufferizeError:
    first, *others = messages
    return BufferizeError(first.text, first.location, others)


def as_error(failure: Any, remedy: str, fallback: Location | None = None) -> BufferizeError:
    """Turn an `MLIRError` into ours."""
    if not failure.error_diagnostics:
        return BufferizeError(f"{failure.message}; {remedy}", fallback)
    messages = messages_of(failure.error_diagnostics[0])
    first, *notes = (x._replace(location=x.location or fallback) for x in messages)
    text = first.text.partition("\n")[0].rstrip(".")
    return BufferizeError(f"{text}; {remedy}", first.location, notes)


@contextmanager
def handling(context: Any, handler: Callable[[Any], bool]) -> Iterator[None]:
    """Within the block, `handler` sees each diagnostic first, and says whether it took it."""
    attached = context.attach_diagnostic_handler(handler)
    try:
        yield
    finally:
        attached.detach()


@contextmanager
def collecting(context: Any, messages: list[Message]) -> Iterator[None]:
    """Within the block, diagnostics are added to `messages` instead of being printed."""

    def collect(diagnostic: Any) -> bool:
        messages.extend(messages_of(diagnostic))
        return True

    with handling(context, collect):
        yield
