"""Turns MLIR's diagnostics into our messages."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from bufferize.hosts.mlir.bindings import source_locations
from bufferize.ir.errors import BufferizeError, Message


def messages_of(diagnostic: Any) -> list[Message]:
    """The diagnostic, and then its notes."""
    return [
        Message(x.severity.name.lower(), next(iter(source_locations(x.location)), None), x.message)
        for x in (diagnostic, *diagnostic.notes)
        if not x.message.startswith("see current operation")
    ]


def error_of(messages: list[Message]) -> BufferizeError:
    first, *others = messages
    return BufferizeError(first.text, first.location, others)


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
