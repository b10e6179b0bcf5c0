"""The loops of a structured op, for the passes that run it on a part of them."""

from __future__ import annotations

from collections.abc import Sequence

from bufferize.ir.affine import AffineMap
from bufferize.ir.builder import Builder, Extent
from bufferize.ir.graph import Block, Op
from bufferize.ir.types import INDEX


def named_maps(op: Op) -> Sequence[AffineMap] | None:
    """Of a named contraction, convolution, pool or reduction, with its strides and dilations."""
    if op.name != "linalg.reduce":
        # MLIR leaves them here when it verifies the op.
        maps: Sequence[AffineMap] | None = op.attr("linalg.memoized_indexing_maps")
        return maps
    rank, reduced, count = len(op.operands[0].shape), op.ints("dimensions"), len(op.results)
    kept = AffineMap(rank, tuple([dim for dim in range(rank) if dim not in reduced]))
    return [AffineMap.identity(rank)] * count + [kept] * count


def index_queries(body: Block) -> list[Op]:
    """The ops that ask for the position in the iteration space."""
    return [op for op in body.ops if op.name == "linalg.index"]


def is_indexed(op: Op) -> bool:
    return op.sealed.indexed if op.sealed else bool(index_queries(op.body))


def shift_indices(body: Block, dim: int, start: Extent) -> bool:
    """Let a body count one loop from `start`. Returns whether it asks for that loop at all."""
    queries = [op for op in index_queries(body) if op.attr("dim").value == dim]
    for query in queries:
        builder = Builder.ahead_of(query)
        index = builder.value(query.name, (), INDEX, {"dim": query.attr("dim")})
        query.result.replace_with(builder.index(builder.add(index, start)))
        query.erase()
    return bool(queries)
