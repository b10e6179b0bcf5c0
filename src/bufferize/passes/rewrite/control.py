"""Rewrites loops and branches. What stays in one buffer is no longer carried or returned."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeAlias

from bufferize.analysis.decisions import Decisions
from bufferize.analysis.records import Access, LoopSlot
from bufferize.ir import layouts
from bufferize.ir.graph import Block, Op, Value
from bufferize.ir.types import MemRef, Tensor, is_static
from bufferize.ops.control import Branching, Jump, Loop, RegionEdge, SharedOutputs
from bufferize.ops.model import tensor_positions
from bufferize.ops.reasons import Cause, Reason
from bufferize.ops.rewriter import Rewriter
from bufferize.ops.segments import drop_operands, drop_results, without
from bufferize.passes.rewrite.signatures import Signatures

_MEETS = Reason.layout("it meets a buffer with another layout or memory space")

CarriedAlone: TypeAlias = dict[Op, set[Value]]
"""For sequential loops, the arguments that they still carry, and whose buffers nothing else has."""


class ControlRewrite:
    def __init__(
        self,
        decisions: Decisions,
        signatures: Signatures,
        rewriter: Rewriter,
        rewrite_block: Callable[[Block], None],
    ) -> None:
        self.decisions = decisions
        self.signatures = signatures
        self.rewriter = rewriter
        self.rewrite_block = rewrite_block
        self.copied_in_place: set[Access] = set()
        """Yields that are copied into the carried buffer, not into a new one."""
        self.carried_alone: CarriedAlone = {}

    def branching(self, op: Op, model: Branching) -> None:
        rewriter, exits = self.rewriter, model.exits(op)
        dropped = set()
        for position in tensor_positions(op.results):
            result = op.results[position]
            buffers = [end.operands[position] for end in exits]
            if outer := self._only_buffer(op, buffers):
                rewriter.bind(result, outer)
                dropped.add(position)
                continue
            types = [buffer.memref for buffer in buffers] or [rewriter.dense_type(result.tensor)]
            rewriter.retype(result, layouts.joined(types, result.tensor.shape))
            for end in exits:
                self._convert_operand(end, position, result.memref)
        if dropped:
            for end in exits:
                drop_operands(end, dropped)
            drop_results(op, dropped)
            _erase_if_idle(op)

    def _only_buffer(self, op: Op, buffers: list[Value]) -> Value | None:
        """If all are the same elements in one shape, the first that exists outside the op."""
        subset = self.rewriter.subset
        for buffer in buffers[1:]:
            if buffer is not buffers[0] and not subset(buffer).same(subset(buffers[0])):
                return None
        for buffer in buffers:
            if not buffer.is_inside(op):
                return buffer
        return None

    def shared_outputs(self, op: Op, model: SharedOutputs) -> None:
        buffers = op.operands[len(op.operands) - len(op.results) :]
        for arg, result, buffer in zip(model.shared(op), op.results, buffers):
            self.rewriter.bind(arg, buffer)
            self.rewriter.bind(result, buffer)
        self.rewrite_block(op.body)
        model.drop_outputs(op)

    def jump(self, op: Op, model: Jump) -> None:
        for access in self.decisions.facts.accesses[op]:
            arg, buffer = access.targets[0].value, op.operands[access.use.index]
            if type(arg.type) is Tensor:
                self.rewriter.retype(arg, self._meeting_type(arg, buffer))
            self._convert_operand(op, access.use.index, arg.memref)

    def loop(self, op: Op, model: Loop) -> None:
        rewriter, slots = self.rewriter, self.decisions.facts.slots[op]
        edges = self.decisions.facts.edges[op]
        is_sequential = op not in self.decisions.facts.overlapping
        kept = self._kept(slots, edges, is_sequential)
        leaving: dict[Op, dict[int, LoopSlot]] = {edge.terminator: {} for edge in edges}
        for slot in slots:
            arg, init = slot.arg.value, op.operands[slot.init.use.index]
            if slot not in kept:
                rewriter.retype(arg, self._meeting_type(arg, init))
                self._convert_operand(op, slot.init.use.index, arg.memref)
            for edge, position in kept.get(slot, ()):
                leaving[edge.terminator][position] = slot
                for value in (edge.args[position], *edge.results[position : position + 1]):
                    self._stay(value, init)
        for edge in edges:
            self.rewrite_block(edge.terminator.block)
            self._hand_on(op, edge, leaving[edge.terminator])
        if rewriter.options.policy.drops_values_in_place:
            self._drop(op, model, edges, leaving, {slot.init.use.index for slot in kept})
        if is_sequential and len(kept) < len(slots):
            spare = [slot.arg.value for slot in slots if slot.exclusive and slot not in kept]
            self.carried_alone[op] = set(spare)
        if len(edges) == 1:
            _erase_if_idle(op)

    def _stay(self, value: Value, buffer: Value) -> None:
        """Upstream still carries such a value, and the signatures that it infers depend on that."""
        if self.rewriter.options.policy.drops_values_in_place:
            self.rewriter.bind(value, buffer)
        else:
            self.rewriter.retype(value, buffer.memref)
            self.rewriter.reshaped(value, buffer)

    def _kept(
        self, slots: list[LoopSlot], edges: list[RegionEdge], is_sequential: bool
    ) -> dict[LoopSlot, list[tuple[RegionEdge, int]]]:
        """The slots that stay in the initial value's buffer, each with its way round the loop."""
        kept = {slot: [step[:2] for step in slot.steps] for slot in slots if slot.stable}
        if (
            len(edges) > 1
            or len(kept) == len(slots)
            or not (self.decisions.facts.policy.precise_conflicts and is_sequential)
        ):
            return kept
        yields = self.decisions.facts.accesses[edges[0].terminator]
        handed_on = {self.decisions.storage(access.node) for access in yields}
        for slot, access in zip(slots, yields):
            is_free = slot.exclusive and self.decisions.storage(slot.arg) not in handed_on
            if access.reason and is_free and is_static(slot.arg.value.tensor.shape):
                kept[slot] = [(edges[0], access.use.index)]
                self.copied_in_place.add(access)
        return kept

    def _hand_on(self, op: Op, edge: RegionEdge, leaving: dict[int, LoopSlot]) -> None:
        rewriter, end = self.rewriter, edge.terminator
        for access in self.decisions.facts.accesses.get(end, ()):
            position = access.use.index - edge.first
            buffer, arg = end.operands[access.use.index], edge.args[position]
            if position in leaving:
                carried = op.operands[leaving[position].init.use.index]
                if buffer is carried:
                    continue
                if leaving[position].exclusive:
                    rewriter.move_before(end)
                    rewriter.copy(buffer, carried, access.reason or Reason(Cause.CARRIED))
                is_same = rewriter.subset(buffer).key == rewriter.subset(carried).key
                if not is_same or buffer.type != carried.type:
                    end.set_operand(access.use.index, carried)
                continue
            if type(arg.type) is Tensor:
                rewriter.retype(arg, buffer.memref)
            self._convert_operand(end, access.use.index, arg.memref)
            for result in edge.results[position : position + 1]:
                rewriter.retype(result, arg.memref)

    @staticmethod
    def _drop(
        op: Op,
        model: Loop,
        edges: list[RegionEdge],
        leaving: dict[Op, dict[int, LoopSlot]],
        inits: set[int],
    ) -> None:
        if not inits:
            return
        first = len(op.operands) - len(edges[-1].args)
        for edge in edges:
            end, positions = edge.terminator, set(leaving[edge.terminator])
            drop_operands(end, {edge.first + k for k in positions})
            edge.args[0].block.drop_args({edge.args[k] for k in positions})
            if edge.results:
                drop_results(op, positions)
        model.set_inits(op, without(op.operands, inits)[first:], first)

    def _meeting_type(self, arg: Value, first: Value) -> MemRef:
        """The type of a block argument, of whose incoming buffers only the first is known."""
        facts = self.decisions.facts
        if facts.nodes[arg] in self.signatures.strided(facts.scope):
            return layouts.with_any_layout(first.memref)
        if first.type == self.rewriter.laid_out_like(arg, first):
            return first.memref
        return layouts.joined(
            [first.memref, first.memref._replace(layout=None)], first.memref.shape
        )

    def _convert_operand(self, op: Op, position: int, type_: MemRef) -> None:
        self.rewriter.move_before(op)
        op.set_operand(position, self.rewriter.convert(op.operands[position], type_, _MEETS))


def _erase_if_idle(op: Op) -> None:
    """All that it did was to pass tensors along."""
    for region in op.regions:
        if len(region) != 1 or region[0].first is not region[0].last:
            return
    if not op.results:
        op.erase()
