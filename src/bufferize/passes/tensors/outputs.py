"""Spares a `linalg.generic` with several outputs the buffers and copies that it has no use for.

An output that nothing needs is dropped, as is the position beside the maximum in a softmax. Of two
that start from one tensor, the second takes its old elements from the first, and so is no copy.
"""

from __future__ import annotations

from bufferize.ir.affine import AffineMap
from bufferize.ir.attributes import segments
from bufferize.ir.graph import Block, Op, Value
from bufferize.ir.types import Attribute
from bufferize.ops import linalg
from bufferize.ops.registry import Models
from bufferize.passes.dead_code import has_tensor_result, remove_unused
from bufferize.passes.tensors.builder import PassBuilder


def prune_outputs(ops: list[Op], models: Models) -> None:
    for op in ops:
        if len(op.results) < 2 or not op.parent or not isinstance(models.of(op), linalg.Generic):
            continue
        if op.attr("library_call") is None and models.is_pure(op):
            _drop_unused(op, models)
            _read_once(op, models)


def _opened(op: Op) -> Block:
    if op.sealed is not None:
        op.source.open_body(op)
    return op.body


def _read_once(op: Op, models: Models) -> None:
    first_reader: dict[Value, int] = {}
    for use in models.uses(op):
        if use.elementwise and use.reads and use.writes:
            first = first_reader.setdefault(use.value, use.index)
            if first != use.index:
                args = _opened(op).args
                args[use.index].replace_with(args[first])
                op.set_operand(use.index, PassBuilder(models, op).empty_like(use.value))


def _drop_unused(op: Op, models: Models) -> None:
    kept = {k for k, result in enumerate(op.results) if result.uses}
    if len(kept) in (0, len(op.results)):
        return
    body, inputs = _opened(op), len(op.operands) - len(op.results)
    kept = _needed_for(kept, body, inputs)
    maps: tuple[AffineMap, ...] = op.attr("indexing_maps")
    positions = [*range(inputs), *(inputs + k for k in sorted(kept))]
    bounded = {dim for position in positions for dim in maps[position].results}
    if len(kept) == len(op.results) or not bounded.issuperset(range(maps[0].dims)):
        return
    end, makers = body.terminator, [value.op for value in op.operands if value.op]
    end.set_operands([end.operands[k] for k in sorted(kept)])
    remove_unused(body.ops, models, lambda inner: inner.parent is body)
    body.drop_args(set(body.args) - {body.args[position] for position in positions})
    attrs: dict[str, Attribute | None] = {
        "indexing_maps": tuple([maps[position] for position in positions]),
        "operandSegmentSizes": segments(inputs, len(kept)),
        "linalg.memoized_indexing_maps": None,
    }
    op.become(op.name, [op.operands[position] for position in positions], attrs)
    op.set_results([op.results[k] for k in sorted(kept)])
    remove_unused(makers, models, has_tensor_result)


def _needed_for(outputs: set[int], body: Block, inputs: int) -> set[int]:
    """These outputs, and those whose old elements go into them."""
    yielded, needed = body.terminator.operands, set(outputs)
    pending = [yielded[k] for k in outputs]
    pending += [value for op in body.ops[:-1] if not op.results for value in _inputs(op)]
    seen: set[Value] = set()
    for value in pending:
        if value not in seen and value.block is body:
            seen.add(value)
            if value.op is not None:
                pending += _inputs(value.op)
            elif value.position >= inputs:
                needed.add(value.position - inputs)
                pending.append(yielded[value.position - inputs])
    return needed


def _inputs(op: Op) -> list[Value]:
    return [value for inner in (op, *op.walk()) for value in inner.inputs()]
