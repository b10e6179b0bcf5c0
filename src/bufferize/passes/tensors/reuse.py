"""Give each open destination the buffer of an input that dies there, or else a new one.

A new one is made right before its user: exporters share one `tensor.empty` between all layers,
which would keep its buffer alive throughout.
"""

from __future__ import annotations

from bufferize.ir.graph import Op, Value
from bufferize.ops.tensor import Empty
from bufferize.ops.use import Use
from bufferize.passes.tensors.builder import PassBuilder
from bufferize.passes.tensors.liveness import EMPTY, Content, LivenessEstimate


def assign_destinations(liveness: LivenessEstimate) -> None:
    taken: set[Content] = set()
    for op, uses in liveness.uses.items():
        for use in uses:
            if use in liveness.open:
                free = [x for x in liveness.choices(use) if liveness.content[x] not in taken]
                if free:
                    taken.add(liveness.content[free[0]])
                    use.redirect(free[0])
                else:
                    _give_own_buffer(liveness, use)
            elif use.writes and op.parent is not None and _is_shared_empty(liveness, use.value):
                _give_own_buffer(liveness, use)


def _is_shared_empty(liveness: LivenessEstimate, value: Value) -> bool:
    content = liveness.content.get(value)
    is_empty = content is not None and content.kind is EMPTY and content.value is value
    return is_empty and content not in liveness.confined


def own_empty(liveness: LivenessEstimate, use: Use) -> Op:
    """Make the use's operand a `tensor.empty` that nothing else uses, and return that op."""
    maker = use.value.op
    if maker is None or len(use.value.uses) > 1 or not isinstance(liveness.models.of(maker), Empty):
        use.redirect(PassBuilder(liveness.models, use.op).empty_like(use.value))
    assert use.value.op is not None
    return use.value.op


def _give_own_buffer(liveness: LivenessEstimate, use: Use) -> None:
    if use.value.tensor.shape is not None:
        empty, user = own_empty(liveness, use), liveness.models.outside_closed(use.op)
        if empty.next is not user:
            user.block.insert(empty, user)
