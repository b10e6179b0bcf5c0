"""Give each open destination the buffer of an input that dies there, or else a new one.

A new one is made right before its user: exporters share one `tensor.empty` between all layers,
which would keep its buffer alive throughout.
"""

from __future__ import annotations

from bufferize.ir.graph import Op, Value
from bufferize.ops.model import Use
from bufferize.ops.tensor import Empty
from bufferize.passes.tensors.builder import PassBuilder
from bufferize.passes.tensors.survey import Content, Kind, Survey


def assign_destinations(survey: Survey) -> None:
    taken: set[Content] = set()
    for op, uses in survey.uses.items():
        for use in uses:
            if use in survey.open:
                free = [x for x in survey.choices(use) if survey.content[x] not in taken]
                if free:
                    taken.add(survey.content[free[0]])
                    use.redirect(free[0])
                else:
                    _give_own_buffer(survey, use)
            elif use.writes and op.parent is not None and _is_shared_empty(survey, use.value):
                _give_own_buffer(survey, use)


def _is_shared_empty(survey: Survey, value: Value) -> bool:
    content = survey.content.get(value)
    is_empty = content is not None and content.kind is Kind.EMPTY and content.value is value
    return is_empty and content not in survey.confined


def own_empty(survey: Survey, use: Use) -> Op:
    """Make the use's operand a `tensor.empty` that nothing else uses, and return that op."""
    maker = use.value.op
    if maker is None or len(use.value.uses) > 1 or not isinstance(survey.models.of(maker), Empty):
        use.redirect(PassBuilder(survey.models, use.op).empty_like(use.value))
    assert use.value.op is not None
    return use.value.op


def _give_own_buffer(survey: Survey, use: Use) -> None:
    if use.value.tensor.shape is not None:
        empty, builder = own_empty(survey, use), PassBuilder(survey.models, use.op)
        if empty.next is not builder.before:
            builder.block.insert(empty, builder.before)
