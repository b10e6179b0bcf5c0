"""Bodies that work on scalars only. The graph holds a summary of each, and not its ops."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Final

PRODUCED: Final = -1
"""In a splice, stands for what the producer yields."""


class SealedBody:
    """Its ops are those of a host's op, or those of two other bodies, or it has none."""

    __slots__ = (
        *("arguments", "captures", "forwards", "indexed", "is_repeated", "is_shared"),
        *("ops", "origin", "pure", "used"),
    )
    arguments: Sequence[Any]
    """Of a lifted body, those of the host's block."""

    def __init__(
        self,
        origin: Any,
        ops: Sequence[Any],
        captures: dict[Any, Any],
        used: Sequence[bool],
        forwards: int | None,
        pure: bool = True,
        indexed: bool = False,
    ) -> None:
        self.origin = origin
        """The host's op that holds the body as it was lifted, or a `Splice`, or None."""
        self.ops = ops
        """Of a lifted body, the host's ops, down to the yield."""
        self.captures = captures
        """For each outer value of the host that the body mentions, the `Value` it now means."""
        self.used = used
        """Whether each block argument is used."""
        self.forwards = forwards
        """The argument that the body yields, if it does nothing else."""
        self.pure = pure
        self.indexed = indexed
        """Whether the body asks for its position in the iteration space."""
        self.is_shared = False
        """Whether its op has been cloned, so that no splice may take its ops away."""
        self.is_repeated = False
        """Whether several splices have it, and nothing else. Each gets copies of its ops."""

    def parts(self) -> list[SealedBody]:
        """The lifted bodies that it is made of."""
        splice = self.origin
        return splice.producer.parts() + splice.reader.parts() if type(splice) is Splice else [self]

    @staticmethod
    def forwarding() -> SealedBody:
        """Of a fill or a transpose: it has two arguments, and yields the first."""
        return SealedBody(None, (), {}, (True, False), 0)


class Splice:
    """One body and then another, which is given what the first yields.

    For each argument of the two, it has the position among the arguments of the joint body.
    """

    __slots__ = ("producer", "producer_args", "reader", "reader_args")

    def __init__(
        self,
        producer: SealedBody,
        producer_args: list[int],
        reader: SealedBody,
        reader_args: list[int],
    ) -> None:
        self.producer = producer
        self.producer_args = producer_args
        """The last argument, which is its unread output, is left out."""
        self.reader = reader
        self.reader_args = reader_args

    def body(self, arguments: int) -> SealedBody:
        producer, reader = self.producer, self.reader
        used = [False] * arguments
        for position, is_used in zip(self.reader_args, reader.used):
            if is_used and position != PRODUCED:
                used[position] = True
        for position, is_used in zip(self.producer_args, producer.used):
            if is_used:
                used[position] = True
        forwards = None
        if producer.forwards is not None and reader.forwards is not None:
            forwards = self.reader_args[reader.forwards]
            forwards = self.producer_args[producer.forwards] if forwards == PRODUCED else forwards
        captures, indexed = producer.captures | reader.captures, producer.indexed or reader.indexed
        return SealedBody(self, (), captures, used, forwards, True, indexed)
