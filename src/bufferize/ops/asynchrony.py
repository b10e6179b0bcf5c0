"""Models of ops that begin work which outlasts them, and of the ops that wait for it."""

from __future__ import annotations

from collections.abc import Sequence

from bufferize.ir.builder import Builder
from bufferize.ir.graph import Op, Value
from bufferize.ir.types import is_reference, may_be_handle
from bufferize.ops.buffers import BufferBuilder
from bufferize.ops.kinds import misfit
from bufferize.ops.model import (
    ASYNCHRONOUS,
    PARALLEL,
    Event,
    OpModel,
    RegionKind,
    Tag,
    Use,
    tensor_positions,
)
from bufferize.ops.rewriter import Rewriter


class _Synchronising(OpModel):
    """One of a pair of ops that name the same event."""

    def __init__(self, on: int | str | None = None) -> None:
        self.on = on

    def _events(self, op: Op, tokens: Sequence[Value]) -> Sequence[Event]:
        if self.on is None:
            return tokens
        if isinstance(self.on, str):
            return [self.on]
        if not -len(op.operands) <= self.on < len(op.operands):
            problem = f"it has {len(op.operands)} operands, so none at position {self.on}"
            raise misfit(op, type(self).__name__, problem)
        return [Tag(op.operands[self.on])]

    def describe(self, op: Op) -> Sequence[Use]:
        inner = [arg for block in op.blocks() for arg in block.args]
        if tensor_positions([*op.results, *inner]):
            raise misfit(op, type(self).__name__, "it returns a tensor, or a region takes one")
        holds = bool(self.starts(op))
        return [Use(op, index, True, holds=holds) for index in tensor_positions(op.operands)]

    def rewrite(self, op: Op, rewriter: Rewriter) -> None:
        """It is the same on memrefs."""


class Start(_Synchronising):
    """Begins work on its buffers, which goes on until a `Wait` for it.

    on: how the two find each other. By default its results are tokens, which the `Wait` takes, and
        its work comes after that of the tokens among its operands. A number is the position of a
        tag or a barrier among its operands, and a string names a queue.
    """

    def starts(self, op: Op) -> Sequence[Event]:
        tokens = [result for result in op.results if may_be_handle(result.type)]
        if self.on is None and not tokens:
            problem = "it returns no token; name its tag or its queue with `on`"
            raise misfit(op, type(self).__name__, problem)
        return self._events(op, tokens)

    def region_kind(self, op: Op) -> RegionKind:
        return ASYNCHRONOUS

    def wait(self, op: Op, builder: Builder) -> bool:
        """Build a wait for its work, if one can be added to any program. Returns whether it did."""
        return False

    def afterwards(self, ops: Sequence[Op], builder: BufferBuilder) -> BufferBuilder | None:
        """A builder for code that runs when the work of all these ops is over, with no wait."""
        return None


class Wait(_Synchronising):
    """Returns once the work of a `Start` is over.

    on: as for `Start`. On a tag it completes one piece of work, and on a queue all of them.
    """

    def awaits(self, op: Op) -> Sequence[Event]:
        return self._events(op, [value for value in op.operands if may_be_handle(value.type)])


class Launch(Start):
    """Runs its region any number of times in parallel. With a token or `on`, it is a `Start`."""

    def starts(self, op: Op) -> Sequence[Event]:
        return self._events(op, [result for result in op.results if is_reference(result.type)])

    def region_kind(self, op: Op) -> RegionKind:
        return ASYNCHRONOUS if self.starts(op) else PARALLEL
