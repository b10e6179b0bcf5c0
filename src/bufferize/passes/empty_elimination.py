"""Computes a tensor in the place where it is inserted later, instead of in a `tensor.empty`.

    %e = tensor.empty()                     %e = tensor.extract_slice %t[...]
    %f = linalg.fill outs(%e)        ->     %f = linalg.fill outs(%e)
    tensor.insert_slice %f into %t[...]     tensor.insert_slice %f into %t[...]

The contents of an empty tensor are arbitrary, so no value changes. Each use of a tensor is followed
at most once. An insertion is any op whose model gives a `Use` with a `source`.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence

from bufferize.analysis.decisions import Decisions
from bufferize.analysis.program import Analysis
from bufferize.analysis.records import Access, Node
from bufferize.ir.attributes import UNIT
from bufferize.ir.builder import Builder
from bufferize.ir.graph import Block, Op, Value
from bufferize.ops.builders import PAD_INTO, TensorBuilder
from bufferize.ops.model import SAME, Use
from bufferize.ops.registry import Models
from bufferize.passes.empty_to_alloc import EMPTY

Extractor = Callable[[Op, Op, Op], Value | None]
"""Given the insertion, the empty op and its user: the tensor to use instead, or None to decline."""

_MATERIALIZE = "bufferization.materialize_in_destination"


def eliminate_empty_tensors(analysis: Analysis, extract: Extractor | None = None) -> int:
    """Returns how many uses were replaced. No op is erased, and the analysis is then outdated."""
    models = analysis.models
    extract = extract or (lambda op, empty, user: build_extraction(op, empty, user, models))
    replaced = 0
    for decisions in analysis.decisions.values():
        followed: set[Node] = set()
        # Outer insertions come last. Once they have their place, inner ones can find theirs in it.
        for op, accesses in reversed(decisions.facts.accesses.items()):
            source = _inserted(op, accesses)
            if source is None or source.reason is not None:
                continue
            for use in _uses_of_empties(source, decisions, followed):
                assert use.value.op is not None
                tensor = extract(op, use.value.op, use.op)
                replaced += tensor is not None and _replace(use, tensor)
    return replaced


def _inserted(op: Op, accesses: list[Access]) -> Access | None:
    positions = [access.use.source for access in accesses if access.use.source is not None]
    if op.name == _MATERIALIZE:
        positions = [0]
    return next((access for access in accesses if access.use.index in positions), None)


def _uses_of_empties(source: Access, decisions: Decisions, followed: set[Node]) -> Iterator[Use]:
    """Follow a value back through all that may be computed in one buffer with it."""
    pending = [source]
    for access in pending:
        use, node = access.use, access.node
        maker = node.value.op
        if maker is None or use.op.operands[use.index] is not node.value:
            continue
        if maker.name == EMPTY:
            yield use
        elif node not in followed:
            followed.add(node)
            if node.slot is None:
                pending += [step for step in node.inputs if step.use.relation is SAME]
            elif node.slot.stable:
                pending.append(node.slot.init)


def _replace(use: Use, tensor: Value) -> bool:
    old, new = use.value.tensor, tensor.tensor
    if new != old:
        sizes = zip(new.shape or (), old.shape or ())
        is_alike = new.shape is None or len(new.shape) == len(old.shape or ())
        if (
            new[1:] != old[1:]
            or not is_alike
            or any(None not in (a, b) and a != b for a, b in sizes)
        ):
            return False
        at = Builder.behind(tensor.op) if tensor.op else Builder.ahead_of(use.op)
        tensor = at.value("tensor.cast", (tensor,), old)
    use.op.set_operand(use.index, tensor)
    return True


def build_extraction(insertion: Op, empty: Op, user: Op, models: Models) -> Value | None:
    """The default `Extractor`: the part of the destination that the insertion overwrites."""
    if insertion.name == _MATERIALIZE and not insertion.results:
        return _view_of_memref(insertion, empty, user)
    into = next(use for use in models.uses(insertion) if use.source is not None)
    assert into.source is not None and insertion.name != PAD_INTO
    destination = insertion.operands[into.index]
    needed = [destination, *(into.part.operands() if into.part else ())]
    point = insertion_point(empty, user, needed)
    if point is None or into.part is None:
        return None if point is None else destination
    builder = TensorBuilder(point.block, point, empty)
    return builder.extract(destination, into.part, insertion.operands[into.source].type)


def _view_of_memref(insertion: Op, empty: Op, user: Op) -> Value | None:
    """Only if the program says `restrict`, and leaves the memref alone until the insertion."""
    source, memref = insertion.operands
    point = insertion_point(empty, user, [memref])
    if point is None or insertion.attr("restrict") is None:
        return None
    first = _position(point)
    if any(first <= _position(other) < insertion.start for other, _ in memref.uses):
        return None
    insertion.set_attr("restrict", None)
    attrs = {"restrict": UNIT, "writable": UNIT}
    builder = Builder(point.block, point, empty)
    return builder.value("bufferization.to_tensor", (memref,), source.type, attrs)


def insertion_point(empty: Op, user: Op, needed: Sequence[Value]) -> Op | None:
    """An op before which all of `needed` exist and whose place `user` can see, if there is one.

    That is the empty op if possible. The ops must have been analysed, or added since.
    """
    after = [value.op.next if value.op else value.block.first for value in needed]
    for point in (empty, *after):
        if point and _sees(user, point.block, point.previous):
            if all(_sees(point, value.block, value.op) for value in needed):
                return point
    return None


def _sees(op: Op, block: Block, maker: Op | None) -> bool:
    """Whether `op` can use what `maker` defines, or else the arguments of `block`."""
    while op.parent is not None and op.parent.region is not block.region:
        op = op.parent.owner
    if op.parent is None:
        return not block.region  # It comes from outside the root.
    if op.parent is not block:
        return block is block.region[0]
    if maker is None or maker is op or _position(maker) != _position(op):
        return maker is None or _position(maker) < _position(op)
    if op.end or maker.end:
        return bool(op.end)
    while maker is not None and maker is not op and not maker.end:
        maker = maker.next
    return maker is op


def _position(op: Op) -> int:
    """The analysis has numbered the ops. A newer one has no `end`, and counts as the next."""
    newer = []
    while not op.start and op.next is not None:
        newer.append(op)
        op = op.next
    for other in newer:
        other.start = op.start
    return op.start
