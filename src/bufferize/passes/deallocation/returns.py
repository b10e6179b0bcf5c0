"""What the returns of a function hand to its callers."""

from __future__ import annotations

from collections.abc import Callable, Collection
from functools import partial
from typing import NamedTuple

from bufferize.ir import layouts
from bufferize.ir.graph import Op, Value
from bufferize.ir.types import I1, FunctionType
from bufferize.ops.buffers import BufferBuilder
from bufferize.ops.control import OWNED, Function
from bufferize.ops.flags import FlagBuilder
from bufferize.ops.memref import CLONE, HEAP, Allocation, is_freed_alike, same_kind
from bufferize.ops.reasons import Cause, Reason
from bufferize.ops.segments import append_operands
from bufferize.passes.deallocation.flow import Flow
from bufferize.passes.deallocation.joins import Join
from bufferize.passes.deallocation.scope import Handed

_OWN_BUFFER = Reason(Cause.RESULT)


class Convention(NamedTuple):
    """What a function promises about its memref results."""

    fresh: Collection[int] | None = None
    """The results that must be buffers of their own, which the caller frees. None means all."""
    returnable: Collection[int] = ()
    """Arguments that even those results may be, if they always are."""
    flags: Collection[int] | None = ()
    """The results that come with an `i1` that says whether the caller owns them. None means those
    that are owned only sometimes; without a flag, such a result is copied when it is not."""
    final: bool = False
    """Whether the program is to need no further pass: results that have no flag then say
    `bufferize.owned`, and a copy is spelled out instead of being a `bufferization.clone`."""

    def may_mix(self, positions: list[int]) -> bool:
        """Whether one of these results may be copied while another borrows."""
        if self.flags is None or (self.fresh is None and not self.flags):
            return False
        return any(position not in self.flags for position in positions)


class Returned(NamedTuple):
    """What a caller knows of one result."""

    owned: bool | None
    """None if a flag says so."""
    kind: Allocation | None = None
    args: Collection[int] = ()
    siblings: Collection[int] = ()
    exactly: int | None = None


class Exits(NamedTuple):
    """Those of a function that has been walked. The walk can still be undone."""

    flow: Flow
    returns: dict[Op, list[Handed]]
    args: dict[Value, int]

    def result(self, position: int) -> tuple[Join, Returned]:
        """What the returns have in common there, and what it borrows if it is not owned."""
        join = Join()
        for end, handed in self.returns.items():
            join.absorb(handed[position], end)
        lenders = map(self.args.get, self.flow.ownership.closure(join.borrows, bool))
        args = [position for position in lenders if position is not None]
        exactly = self.args.get(join.exactly) if join.exactly else None
        return join, Returned(False, join.kind, args, list(join.siblings), exactly)

    def return_flags(self, positions: list[int]) -> None:
        for end, handed in self.returns.items() if positions else ():
            at = self.flow.before(end)
            append_operands(end, [at.flag(handed[k].flag) for k in positions])

    def settle(
        self, position: int, convention: Convention, expected: Allocation | None
    ) -> Returned:
        """Make one result keep the convention. Callers may expect a kind of buffer already."""
        (join, borrowed), flow, returns = self.result(position), self.flow, self.returns
        kind = same_kind(join.kind, expected, flow.buffers.function)
        if join.is_dynamic if convention.flags is None else position in convention.flags:
            return borrowed._replace(owned=None, exactly=None)
        is_fresh = convention.fresh is None or position in convention.fresh
        if not join.may_own and (not is_fresh or borrowed.exactly in convention.returnable):
            return borrowed
        for end, handed in returns.items():
            buffer, at = end.operands[position], flow.before(end)
            if handed[position].flag is not True:
                kind = kind or flow.state.kind_of(buffer.memref, end)
                clone = partial(self._clone, buffer, kind, convention)
                end.set_operand(position, _owned(at, buffer, handed[position], clone))
        return Returned(True, kind)

    def _clone(
        self, buffer: Value, kind: Allocation, convention: Convention, at: BufferBuilder
    ) -> list[Value]:
        state, type_ = self.flow.state, buffer.memref
        # MLIR lowers a clone to a dense buffer, whatever layout its type has.
        is_dense = layouts.fits(type_._replace(layout=None), type_)
        if kind is HEAP and state.is_plain and is_dense and not convention.final:
            kind = CLONE
        elif kind is CLONE and not state.is_plain:
            kind = HEAP
        if not is_freed_alike(kind, state.kind_of(type_, at.anchor)):
            made = self.flow.buffers.allocations.items()
            samples = [x.op for x, model in made if x.op and model is kind]
            at = BufferBuilder(at.block, at.before, at.anchor, state.allocating_as(kind, samples))
        return [kind.clone(at, buffer, _OWN_BUFFER)]

    def widen(self, assumed: dict[int, Returned]) -> bool:
        """Add what the results turn out to borrow. Returns whether there was any."""
        has_grown = False
        for position, old in assumed.items():
            _, found = self.result(position)
            args = sorted({*old.args, *found.args})
            siblings = sorted({*old.siblings, *found.siblings})
            if len(args) + len(siblings) > len(old.args) + len(old.siblings):
                assumed[position], has_grown = old._replace(args=args, siblings=siblings), True
        return has_grown

    def assume_the_worst(self, assumed: dict[int, Returned]) -> None:
        """The results form a ring, through which each may point into any argument."""
        positions = list(assumed)
        for position, neighbour in zip(positions, positions[1:] + positions[:1]):
            args = range(len(self.args)) if position == positions[0] else ()
            siblings = [neighbour] if neighbour != position else []
            assumed[position] = assumed[position]._replace(args=args, siblings=siblings)


def update_signature(function: Op, returned: dict[int, Returned], convention: Convention) -> None:
    """Add the flags to the function's results, and say which of the others its callers own."""
    flags = (I1,) * sum(result.owned is None for result in returned.values())
    if not flags and not (returned and convention.final):
        return
    inputs, results = Function.signature(function)
    annotations = Function.annotations(function, "res_attrs", len(results) + len(flags))
    for position, result in returned.items():
        if convention.final and result.owned is not None:
            annotations[position][OWNED] = result.owned
    Function.annotate(function, "res_attrs", annotations)
    if flags:
        function.set_attr("function_type", FunctionType(inputs, results + flags))


def _owned(
    at: FlagBuilder, buffer: Value, handed: Handed, clone: Callable[[BufferBuilder], list[Value]]
) -> Value:
    """For a buffer that is not sure to be owned: itself if it is, and else a copy."""
    if isinstance(handed.flag, bool):
        return clone(at)[0]
    return at.branch(handed.flag, (buffer.type,), lambda _: [buffer], clone).result
