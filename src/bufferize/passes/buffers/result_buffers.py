"""Has a result computed in a buffer of the caller, in place of the allocations for it."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import cached_property
from math import prod
from typing import NamedTuple

from bufferize.analysis.buffers.aliases import is_dense
from bufferize.analysis.buffers.program import Buffers
from bufferize.ir import order
from bufferize.ir.graph import Block, Op, Value
from bufferize.ir.types import is_static
from bufferize.ops.arith import Select
from bufferize.ops.buffers import BufferBuilder
from bufferize.ops.control import Branching, Loop
from bufferize.ops.flags import FlagBuilder
from bufferize.ops.memref import BufferView
from bufferize.ops.reasons import Cause, Reason
from bufferize.ops.state import State
from bufferize.ops.use import RESHAPED, SAME

_NOT_BUILT_THERE = Reason(Cause.RESULT, "the result could not be computed in its out-parameter")


class Claim(NamedTuple):
    """The allocations that an out-parameter can stand in for. At most one of them runs."""

    buffers: list[Value]
    is_complete: bool = False
    """The result is one of them on every path."""


class ResultBuffers:
    """Of one function. Make all claims before delivering any.

    keeps_alignment: an allocation whose alignment the program states is not replaced.
    """

    def __init__(self, analysis: Buffers, state: State, keeps_alignment: bool = True) -> None:
        self.state = state
        self._keeps_alignment = keeps_alignment
        self.analysis = analysis
        self._claimed: set[Value] = set()

    def leaves(self, position: int) -> list[Value]:
        """The bases that control flow chooses the result from."""
        analysis = self.analysis
        returned = analysis.bases(end.operands[position] for end in analysis.returns)
        found = order.post_order(returned, lambda x: analysis.sources[x] if self._merges(x) else ())
        return [base for base in found if not self._merges(base)]

    def _merges(self, base: Value) -> bool:
        model = base.op and self.analysis.models.unrestricted(base.op)
        is_choice = model is None or isinstance(model, (Branching, Loop, Select))
        return is_choice and base in self.analysis.sources

    def claim(self, position: int) -> Claim:
        returns = self.analysis.returns
        if not returns or not is_dense(result := returns[0].operands[position]):
            return Claim([])
        leaves = self.leaves(position)
        buffers = self._exclusive([x for x in leaves if self._may_become(x, result)])
        is_complete = len(buffers) == len(leaves)
        if not is_static(result.shape):
            # Only a buffer that is sure to be the result is known to have the result's size.
            is_complete = is_complete and self._cut.isdisjoint(self.analysis.returned(position))
            buffers = buffers if is_complete else []
        elif not is_complete:
            # The copy on the other paths must not overwrite what another result lies in.
            origins = [x for x in self.analysis.returned(position) if x not in self._shared]
            origins = [x for x in origins if self.analysis.is_ours(x)]
            origins = [x for x in origins if not self.analysis.escapes.is_held(x)]
            buffers = self._exclusive([x for x in origins if self._may_become(x, result)])
        self._claimed.update(buffers)
        return Claim(buffers, is_complete)

    def _may_become(self, buffer: Value, result: Value) -> bool:
        is_free = self.analysis.may_be_callers(buffer) and buffer not in self._claimed
        if not is_free or not is_dense(buffer):
            return False
        op = buffer.op
        if self._keeps_alignment and op and op.inherits and op.attr("alignment"):
            return False
        has_sizes = self.state.dynamic_sizes(buffer) is not None
        if not has_sizes or buffer.memref._replace(shape=result.shape) != result.type:
            return False
        if buffer.shape == result.shape or not is_static(result.shape):
            return buffer.shape == result.shape or 0 not in buffer.shape
        counts = {prod(size or 0 for size in value.shape) for value in (buffer, result)}
        return len(counts) == 1 and 0 not in counts

    def _exclusive(self, buffers: list[Value]) -> list[Value]:
        """Some of them, such that a call makes at most one, once."""
        op_in: dict[Block, Op] = {}
        earlier: set[Block] = set()
        later: set[Block] = set()
        chosen = []
        for buffer in buffers:
            path = self._way_in(buffer)
            is_on_a_way = any(op.block in earlier or op.block in later for op in path)
            if path and not is_on_a_way and all(op_in.get(op.block, op) is op for op in path):
                chosen.append(buffer)
                for op in path:
                    op_in[op.block] = op
                    _extend(earlier, op.block, self._predecessors.__getitem__)
                    _extend(later, op.block, order.successors)
        return chosen

    @cached_property
    def _predecessors(self) -> dict[Block, list[Block]]:
        return order.predecessors(self.analysis.tree.blocks)

    def _way_in(self, buffer: Value) -> list[Op]:
        """Its op and the ops around that, or nothing if it may run more than once."""
        analysis, op, path = self.analysis, buffer.op, list[Op]()
        while op is not None and op is not analysis.function:
            may_repeat = bool(path) and analysis.models.unrestricted(op).region_kind(op).repeats
            if may_repeat or op.block in analysis.tree.cyclic:
                return []
            path.append(op)
            op = op.parent_op
        return path

    @cached_property
    def _shared(self) -> set[Value]:
        """The bases that may get to more than one result."""
        first: dict[Value, int] = {}
        last: dict[Value, int] = {}
        for end in self.analysis.returns:
            for position, base in enumerate(map(self.analysis.base, end.operands)):
                first[base] = min(position, first.get(base, position))
                last[base] = max(position, last.get(base, position))
        lowest, highest = self.analysis.lowest(first), self.analysis.highest(last)
        return {base for base in lowest if lowest[base] != highest[base]}

    @cached_property
    def _cut(self) -> set[Value]:
        """The bases of which control flow passes on a view that may be less than the whole."""
        analysis, parts, cut = self.analysis, set[Value](), set()
        for view, base in analysis.views.items():
            op = view.op
            model = op and analysis.models.unrestricted(op)
            is_whole = isinstance(model, BufferView) and model.relation in (SAME, RESHAPED)
            if op and not op.regions and (not is_whole or op.operands[0] in parts):
                parts.add(view)
                if any(user.next is None or user in analysis.makers for user, _ in view.uses):
                    cut.add(base)
        return cut

    def _may_be_reshaped(self, buffer: Value) -> bool:
        """Into other sizes of the same type, which takes two dynamic ones."""
        return buffer.shape.count(None) > 1 and self._reshapes

    @cached_property
    def _reshapes(self) -> bool:
        models = (x.op and self.analysis.models.unrestricted(x.op) for x in self.analysis.views)
        return any(isinstance(x, BufferView) and x.relation is RESHAPED for x in models)

    def deliver(self, position: int, claim: Claim, out: Value) -> None:
        """Make `out` hold the result whenever the function returns."""
        claimed = set(claim.buffers)
        for end in () if claim.is_complete else self.analysis.returns:
            result = end.operands[position]
            if not claimed or self.analysis.base(result) not in claimed:
                may_be_there = bool(claimed) and self.analysis.base(result) in self.analysis.sources
                at = FlagBuilder.at(self.state.ahead_of(end))
                copy_unless_there(at, result, out, may_be_there, _NOT_BUILT_THERE)
        for buffer in claim.buffers:
            assert buffer.op is not None
            has_its_sizes = buffer.type == out.type and not self._may_be_reshaped(buffer)
            buffer.replace_with(out if has_its_sizes else _shaped_like(buffer.op, out, self.state))
            buffer.op.erase()


def _extend(seen: set[Block], start: Block, neighbours: Callable[[Block], Iterable[Block]]) -> None:
    """Add the blocks that lie beyond `start`."""
    pending = list(neighbours(start))
    while pending:
        block = pending.pop()
        if block not in seen:
            seen.add(block)
            pending += neighbours(block)


def copy_unless_there(
    at: FlagBuilder, result: Value, out: Value, may_be_there: bool, reason: Reason
) -> None:
    def copy(builder: BufferBuilder) -> list[Value]:
        builder.copy(result, out, reason)
        return []

    if may_be_there:
        at.branch(at.flag(at.negate(at.same_allocation(result, out))), (), copy)
    else:
        copy(at)


def _shaped_like(allocation: Op, out: Value, state: State) -> Value:
    at = state.ahead_of(allocation)
    return at.dense_view(out, at.sizes(allocation.result))
