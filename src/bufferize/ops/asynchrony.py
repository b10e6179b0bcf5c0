"""Models of ops that begin work which outlasts them, and of the ops that wait for it."""

from __future__ import annotations

from collections.abc import Sequence

from bufferize.ir.builder import Builder
from bufferize.ir.graph import Op, Value
from bufferize.ir.types import Type, is_reference, may_be_handle
from bufferize.ops.kinds import Sizes, allocate_results, misfit
from bufferize.ops.model import (
    ASYNCHRONOUS,
    PARALLEL,
    Event,
    OpModel,
    RegionKind,
    Tag,
    tensor_positions,
)
from bufferize.ops.reasons import Cause, Reason
from bufferize.ops.rewriter import Rewriter
from bufferize.ops.segments import drop_operands, drop_results
from bufferize.ops.use import Use

_LEAVES = Reason(Cause.RESULT, "it leaves the region of a launch")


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
        is_asynchronous = bool(self.starts(op))
        return [
            Use(op, index, reads=True, escapes=is_asynchronous)
            for index in tensor_positions(op.operands)
        ]

    def rewrite(self, op: Op, rewriter: Rewriter) -> None:
        """It is the same on memrefs."""


class Start(_Synchronising):
    """Begins work on its buffers, which goes on until a `Wait` for it.

    on: how the two find each other. By default its results are tokens, which the `Wait` takes, and
        its work comes after that of the tokens among its operands. A number is the position of a
        tag or a barrier among its operands, and a string names a queue.
    """

    def starts(self, op: Op) -> Sequence[Event]:
        tokens = handles(op.results)
        if self.on is None and not tokens:
            problem = "it returns no token; name its tag or its queue with `on`"
            raise misfit(op, type(self).__name__, problem)
        return self._events(op, tokens)

    def region_kind(self, op: Op) -> RegionKind:
        return ASYNCHRONOUS

    def wait(self, op: Op, builder: Builder) -> bool:
        """Build a wait for its work, if one can be added to any program. Returns whether it did."""
        return False


class Wait(_Synchronising):
    """Returns once the work of a `Start` is over.

    on: as for `Start`. On a tag it completes one piece of work, and on a queue all of them.
    """

    def awaits(self, op: Op) -> Sequence[Event]:
        return self._events(op, handles(op.operands))


class Launch(Start):
    """Runs its region any number of times in parallel. With a token or `on`, it is a `Start`.

    The tensor arguments of its region are its tensor operands, in order. Its tensor results are
    the tensors that the region's terminator takes, which all runs must agree on.

    sizes: the dynamic sizes of all those results, in order. They are needed before the region runs.
    """

    def __init__(
        self,
        on: int | str | None = None,
        *,
        sizes: Sizes = lambda op, rewriter: (),
    ) -> None:
        super().__init__(on)
        self.sizes = sizes

    def starts(self, op: Op) -> Sequence[Event]:
        return self._events(op, [result for result in op.results if is_reference(result.type)])

    def region_kind(self, op: Op) -> RegionKind:
        return ASYNCHRONOUS if self.starts(op) else PARALLEL

    def describe(self, op: Op) -> Sequence[Use]:
        is_asynchronous, args = bool(self.starts(op)), _tensor_arguments(op)
        if args and _types(args) != _types(_tensors(op.operands)):
            raise misfit(op, "Launch", "the tensors that its region takes are not its operands")
        if results := _tensors(op.results):
            if is_asynchronous:
                raise misfit(op, "Launch", "it returns a tensor before its work is over")
            ends = _ends(op)
            if not ends or any(_types(_tensors(x.operands)) != _types(results) for x in ends):
                raise misfit(
                    op, "Launch", "the tensors that it returns are not those of its region"
                )
        return [
            Use(op, index, reads=True, escapes=is_asynchronous)
            for index in tensor_positions(op.operands)
        ]

    def enter(self, op: Op, rewriter: Rewriter) -> None:
        for arg, use in zip(_tensor_arguments(op), rewriter.uses):
            rewriter.retype(arg, op.operands[use.index].memref)

    def rewrite(self, op: Op, rewriter: Rewriter) -> None:
        """What a run makes ends with it, so the results are buffers from outside."""
        buffers = allocate_results(op, rewriter, self.sizes, "Launch")
        if not buffers:
            return
        for end in _ends(op):
            rewriter.move_before(end)
            for position, buffer in zip(rewriter.yielded[end], buffers):
                rewriter.copy(end.operands[position], buffer, _LEAVES)
            drop_operands(end, set(rewriter.yielded[end]))
        drop_results(op, set(tensor_positions(op.results)))


def handles(values: Sequence[Value]) -> list[Value]:
    return [value for value in values if may_be_handle(value.type)]


def _tensors(values: Sequence[Value]) -> list[Value]:
    return [values[position] for position in tensor_positions(values)]


def _types(values: Sequence[Value]) -> list[Type]:
    return [value.type for value in values]


def _tensor_arguments(op: Op) -> list[Value]:
    return _tensors([arg for region in op.regions if region for arg in region[0].args])


def _ends(op: Op) -> list[Op]:
    return [x.last for x in op.blocks() if x.last is not None and not x.last.successors]
