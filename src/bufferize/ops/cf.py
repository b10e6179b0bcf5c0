"""`cf`: branches between blocks."""

from __future__ import annotations

from bufferize.ir.attributes import segments
from bufferize.ir.types import Attribute
from bufferize.ops.control import Jump
from bufferize.ops.model import OpModel


def _switch_segments(counts: list[int]) -> dict[str, Attribute]:
    default, *cases = counts
    return {
        "operandSegmentSizes": segments(1, default, sum(cases)),
        "case_operand_segments": segments(*cases),
    }


MODELS: dict[str, OpModel] = {
    "cf.br": Jump(lambda counts: {}),
    "cf.cond_br": Jump(lambda counts: {"operandSegmentSizes": segments(1, *counts)}),
    "cf.switch": Jump(_switch_segments),
}
