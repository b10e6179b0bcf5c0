"""`cf`: branches between blocks, and assertions."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from bufferize.ir.attributes import segments
from bufferize.ir.builder import Builder
from bufferize.ir.graph import Block, Op, Value
from bufferize.ir.types import Attribute
from bufferize.ops.control import Jump
from bufferize.ops.model import OpModel

if TYPE_CHECKING:
    from bufferize.ops.sizing import Sizing


def split_edge(jump: Op, position: int, detour: Builder, passed: Sequence[Value]) -> None:
    """Lead an edge through a new block. That passes the values, which the jump has to drop."""
    detour.op("cf.br", passed).successors = [jump.successors[position]]
    detour.block.owner, detour.block.region = jump.block.owner, jump.block.region
    jump.block.region.append(detour.block)
    jump.set_successor(position, detour.block)


class Assertion(OpModel):
    """Stops the program unless its operand is true."""

    def infer_sizes(self, op: Op, sizing: Sizing) -> None:
        sizing.require_condition(op.operands[0])


class ConditionalJump(Jump):
    def infer_on_entry(self, op: Op, block: Block, sizing: Sizing) -> None:
        if_true, if_false = op.successors
        if if_true is not if_false:
            sizing.require_condition(op.operands[0], block is if_true)


class Switch(Jump):
    """Its first operand picks a successor, of which the first is the default."""


def _switch_segments(counts: list[int]) -> dict[str, Attribute]:
    default, *cases = counts
    return {
        "operandSegmentSizes": segments(1, default, sum(cases)),
        "case_operand_segments": segments(*cases),
    }


MODELS: dict[str, OpModel] = {
    "cf.br": Jump(lambda counts: {}),
    "cf.assert": Assertion(),
    "cf.cond_br": ConditionalJump(lambda counts: {"operandSegmentSizes": segments(1, *counts)}),
    "cf.switch": Switch(_switch_segments),
}
