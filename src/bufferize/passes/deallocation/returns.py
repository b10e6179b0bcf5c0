"""What the returns of a function hand to its callers."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass
from typing import NamedTuple

from bufferize.ir import layouts
from bufferize.ir.graph import Op, Value
from bufferize.ir.types import I1, FunctionType
from bufferize.ops.buffers import BufferBuilder
from bufferize.ops.control import OWNED, Function
from bufferize.ops.flags import FlagBuilder
from bufferize.ops.memref import CLONE, HEAP, Allocation
from bufferize.ops.reasons import Cause, Reason
from bufferize.passes.deallocation.flow import Flow
from bufferize.passes.deallocation.joins import Join
from bufferize.passes.deallocation.scope import Handed

_OWN_BUFFER = Reason(Cause.RESULT)


@dataclass(frozen=True)
class Convention:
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
        lenders = map(self.args.get, self.flow.ledger.closure(join.borrows, bool))
        args = [position for position in lenders if position is not None]
        exactly = self.args.get(join.exactly) if join.exactly else None
        return join, Returned(False, join.kind, args, list(join.siblings), exactly)

    def return_flags(self, positions: list[int]) -> None:
        for end, handed in self.returns.items() if positions else ():
            at = self.flow.before(end)
            end.set_operands(end.operands + [at.flag(handed[k].flag) for k in positions])

    def settle(self, position: int, convention: Convention) -> Returned:
        """Make one result keep the convention."""
        (join, borrowed), flow, returns = self.result(position), self.flow, self.returns
        if join.is_dynamic if convention.flags is None else position in convention.flags:
            return borrowed._replace(owned=None, exactly=None)
        is_fresh = convention.fresh is None or position in convention.fresh
        if not join.may_own and (not is_fresh or borrowed.exactly in convention.returnable):
            return borrowed
        for end, handed in returns.items():
            buffer, at = end.operands[position], flow.before(end)
            kind = join.kind or HEAP
            # MLIR lowers a clone to a dense buffer, whatever layout its type has.
            is_dense = layouts.fits(buffer.memref._replace(layout=None), buffer.memref)
            cloner = CLONE if kind is HEAP and is_dense and not convention.final else kind
            end.set_operand(position, _owned(at, buffer, handed[position], cloner))
        return Returned(True, join.kind)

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


def sign(function: Op, returned: dict[int, Returned], convention: Convention) -> None:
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


def _owned(at: FlagBuilder, buffer: Value, handed: Handed, kind: Allocation) -> Value:
    """The buffer if it is owned, and else a copy of it."""

    def clone(builder: BufferBuilder) -> list[Value]:
        return [kind.clone(builder, buffer, _OWN_BUFFER)]

    if isinstance(handed.flag, bool):
        return buffer if handed.flag else clone(at)[0]
    return at.branch(handed.flag, (buffer.type,), lambda _: [buffer], clone).result
