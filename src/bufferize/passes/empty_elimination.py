"""Computes a tensor in the place where it is inserted later, instead of in a `tensor.empty`.

    %e = tensor.empty()                     %e = tensor.extract_slice %t[...]
    %f = linalg.fill outs(%e)        ->     %f = linalg.fill outs(%e)
    tensor.insert_slice %f into %t[...]     tensor.insert_slice %f into %t[...]

The contents of an empty tensor are arbitrary, so no value changes. Each use of a tensor is followed
at most once. An insertion is any op whose model gives a `Use` with a `source`.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import NamedTuple

from bufferize.analysis.decisions import Decisions
from bufferize.analysis.program import Analysis
from bufferize.analysis.records import Access, Node
from bufferize.ir.attributes import UNIT
from bufferize.ir.builder import Builder
from bufferize.ir.graph import Op, Value
from bufferize.ir.slices import Slice
from bufferize.ir.types import MemRef, Tensor
from bufferize.ops.builders import TensorBuilder
from bufferize.ops.registry import Models
from bufferize.ops.tensor import Empty
from bufferize.ops.use import SAME, Use
from bufferize.passes.empty_placement import Placement

Extractor = Callable[[Op, Op, Op], Value | None]
"""Given the insertion, the empty op and its user: the tensor to use instead, or None to decline."""


class _Roles(NamedTuple):
    """Of an insertion: the positions of its two tensors, and the slice."""

    source: int
    destination: int
    part: Slice | None


def eliminate_empty_tensors(analysis: Analysis, extract: Extractor | None = None) -> int:
    """Returns how many uses were replaced. No op is erased, and the analysis is then outdated."""
    models = analysis.models
    extract = extract or (lambda op, empty, user: build_extraction(op, empty, user, models))
    with Placement(analysis.root, models).in_use():
        return sum(_eliminate(decisions, extract) for decisions in analysis.decisions.values())


def _eliminate(decisions: Decisions, extract: Extractor) -> int:
    replaced = 0
    followed: set[Node] = set()
    for source in _inserted_values(decisions):
        for use in _uses_of_empties(source, decisions, followed):
            assert use.value.op is not None
            tensor = extract(source.op, use.value.op, use.op)
            replaced += tensor is not None and _replace(use, tensor)
    return replaced


def _inserted_values(decisions: Decisions) -> Iterator[Access]:
    """A chain of insertions comes in its order, and before those that compute what it inserts."""
    models = decisions.facts.models
    insertions = {
        op: roles
        for op, accesses in decisions.facts.accesses.items()
        if accesses and (roles := _roles(op, models))
    }
    for last in reversed(list(insertions)):
        chain = []
        op: Op | None = last
        while op in insertions:
            source, destination, _ = insertions.pop(op)
            chain += [x for x in decisions.facts.accesses[op] if x.use.index == source]
            op = op.operands[destination].op
        yield from (source for source in reversed(chain) if source.reason is None)


def _roles(op: Op, models: Models) -> _Roles | None:
    """None for an op that is no insertion."""
    if models.unrestricted(op).is_copy(op):
        return _Roles(0, 1, None)
    uses = models.uses(op)
    return next((_Roles(x.source, x.index, x.part) for x in uses if x.source is not None), None)


def _uses_of_empties(source: Access, decisions: Decisions, followed: set[Node]) -> Iterator[Use]:
    """Follow a value back through all that may be computed in one buffer with it."""
    pending = [source]
    for access in pending:
        use, node = access.use, access.node
        maker = node.value.op
        if maker is None or use.op.operands[use.index] is not node.value:
            continue
        if isinstance(decisions.facts.models.unrestricted(maker), Empty):
            yield use
        elif node not in followed:
            followed.add(node)
            if node.slot is None:
                pending += [step for step in node.inputs if step.use.relation is SAME]
            elif node.slot.stable:
                pending.append(node.slot.init)


def _may_cast(source: Tensor, target: Tensor) -> bool:
    if source.element != target.element or source.encoding != target.encoding:
        return False
    if source.shape is None:
        return True
    shape = target.shape or ()
    sizes_agree = all(None in (a, b) or a == b for a, b in zip(source.shape, shape))
    return len(source.shape) == len(shape) and sizes_agree


def _replace(use: Use, tensor: Value) -> bool:
    old = use.value.tensor
    if tensor.type != old:
        if not _may_cast(tensor.tensor, old):
            return False
        at = Builder.behind(tensor.op) if tensor.op else Builder.ahead_of(use.op)
        tensor = at.value("tensor.cast", (tensor,), old)
    use.op.set_operand(use.index, tensor)
    return True


def build_extraction(insertion: Op, empty: Op, user: Op, models: Models) -> Value | None:
    """The default `Extractor`: the part of the destination that the insertion overwrites.

    Pure ops move up if that makes the destination or the slice known in time.
    """
    roles = _roles(insertion, models)
    assert roles is not None, f"{insertion.name} is no insertion"
    source, destination = insertion.operands[roles.source], insertion.operands[roles.destination]
    part = roles.part
    placement = Placement.around(user, models)
    if not placement.may_write_early(destination, part, empty.result, user, insertion):
        return None
    if type(destination.type) is MemRef:
        return _view_of_memref(placement, insertion, empty, user)
    needed = [destination, *(part.operands() if part else ())]
    placement.bring_forward(user, needed)
    point = placement.insertion_point(empty, user, needed)
    if point is None or part is None:
        return None if point is None else destination
    return TensorBuilder(point.block, point, empty).extract(destination, part, source.tensor)


def _view_of_memref(placement: Placement, insertion: Op, empty: Op, user: Op) -> Value | None:
    """Only if the program says `restrict`, and leaves the memref alone until the insertion."""
    source, memref = insertion.operands[:2]
    point = placement.insertion_point(empty, user, [memref])
    if point is None or insertion.attr("restrict") is None:
        return None
    first, last = placement.position(point), placement.position(insertion)
    if any(first <= placement.position(other) < last for other, _ in memref.uses):
        return None
    insertion.set_attr("restrict", None)
    attrs = {"restrict": UNIT, "writable": UNIT}
    builder = Builder(point.block, point, empty)
    return builder.value("bufferization.to_tensor", (memref,), source.type, attrs)
