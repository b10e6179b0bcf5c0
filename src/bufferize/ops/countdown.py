"""Builds code that runs behind `async` tasks, without a wait for them.

A countdown is an atomic count of who still needs something: a function, and the tasks that it has
started. Whoever ends last cleans up.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from bufferize.ir.attributes import integer, segments
from bufferize.ir.graph import Value
from bufferize.ir.types import I64, MemRef, Scalar
from bufferize.ops.buffers import BufferBuilder
from bufferize.ops.flags import FlagBuilder

_TASK = "async.execute"
_TOKEN = Scalar("!async.token")
_ADD = {"kind": integer(1)}


def can_follow(value: Value) -> bool:
    """Whether it is a token that a new task can depend on."""
    return value.type == _TOKEN


def follow(at: BufferBuilder, tokens: Sequence[Value]) -> BufferBuilder:
    """A builder for a new task, which runs when the work of all the tokens is over."""
    attrs = {"operandSegmentSizes": segments(len(tokens), 0)}
    inside = at.inside(at.op(_TASK, tokens, [_TOKEN], attrs))
    inside.before = inside.op("async.yield")
    return inside


class Countdown:
    """It starts at one, for the function that makes it."""

    def __init__(self, at: BufferBuilder, clean_up: Callable[[BufferBuilder], None]) -> None:
        self._count = at.allocate(MemRef((), I64))
        self._clean_up, self._state = clean_up, at.state
        at.op("memref.store", (at.integer(1, I64), self._count))

    def retain_until(self, token: Value) -> None:
        """The release comes before the token's users see it ready, so it outlasts no wait."""
        op, uses = token.op, list(token.uses)
        assert op is not None
        self._add(self._state.ahead_of(op), 1)
        if op.name == _TASK:
            self.release(self._state.ahead_of(op.body.terminator))
            return
        self.release(inside := follow(self._state.behind(op), [token]))
        for user, position in uses:
            user.set_operand(position, inside.block.owner.result)

    def release(self, at: BufferBuilder) -> None:
        def finish(inside: BufferBuilder) -> list[Value]:
            self._clean_up(inside)
            inside.state.free(inside, self._count)
            return []

        is_last = at.compare("eq", self._add(at, -1), at.integer(1, I64))
        FlagBuilder.at(at).branch(is_last, (), finish)

    def _add(self, at: BufferBuilder, amount: int) -> Value:
        """Returns the count from before."""
        return at.value("memref.atomic_rmw", (at.integer(amount, I64), self._count), I64, _ADD)
