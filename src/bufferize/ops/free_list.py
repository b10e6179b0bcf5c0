"""Builds the code of a list of buffers, which grows at run time and frees them all at its end.

The list is one cell that holds a view of the entries so far. Their storage doubles whenever their
number is a power of two, so its capacity need not be kept.
"""

from __future__ import annotations

from collections.abc import Callable

from bufferize.ir.graph import Value
from bufferize.ir.types import INDEX, MemRef
from bufferize.ops.buffers import BufferBuilder
from bufferize.ops.flags import FlagBuilder
from bufferize.ops.memref import Allocation


class ListAllocation(Allocation):
    """The kind of a list, where that is itself on a list."""

    def __init__(self, entries: Allocation) -> None:
        self.entries = entries

    def free(self, builder: BufferBuilder, buffer: Value) -> None:
        destroy(builder, buffer, self.entries)


def type_for(entry: MemRef) -> MemRef:
    return MemRef((), MemRef((None,), entry))


def create(at: BufferBuilder, entry: MemRef) -> Value:
    list_ = at.allocate(type_for(entry))
    at.op("memref.store", (at.allocate(MemRef((None,), entry), [0]), list_))
    return list_


def append(at: BufferBuilder, list_: Value, buffer: Value) -> None:
    entries, count = _open(at, list_)

    def grow(inside: BufferBuilder) -> list[Value]:
        larger = inside.allocate(entries.memref, [inside.add(inside.multiply(count, 2), 1)])
        _for_each(
            inside, entries, count, lambda body, x, k: body.op("memref.store", (x, larger, k))
        )
        inside.state.free(inside, entries)
        return [larger]

    lower_bits = at.value("arith.andi", (count, at.index(at.subtract(count, 1))), INDEX)
    is_full, branches = at.compare("eq", lower_bits, 0), FlagBuilder.at(at)
    storage = branches.branch(is_full, (entries.type,), grow, lambda _: [entries]).result
    longer = at.reinterpret(storage, 0, [at.add(count, 1)], [1], dense=True)
    at.op("memref.store", (buffer, longer, count))
    at.op("memref.store", (longer, list_))


def destroy(at: BufferBuilder, list_: Value, kind: Allocation | None) -> None:
    """Free the list, and its entries too if their kind is given."""
    entries, count = _open(at, list_)
    if kind is not None:
        _for_each(at, entries, count, lambda body, entry, _: kind.free(body, entry))
    at.state.free(at, entries)
    at.state.free(at, list_)


def _open(at: BufferBuilder, list_: Value) -> tuple[Value, Value]:
    entries = at.value("memref.load", (list_,), list_.memref.element)
    return entries, at.index(at.dim(entries, 0))


def _for_each(
    at: BufferBuilder,
    entries: Value,
    count: Value,
    build: Callable[[BufferBuilder, Value, Value], object],
) -> None:
    loop = at.op("scf.for", (at.integer(0), count, at.integer(1)))
    body = at.inside(loop, (INDEX,))
    [position] = body.block.args
    build(body, body.value("memref.load", (entries, position), entries.memref.element), position)
    body.op("scf.yield")
