"""`linalg.pack` and `linalg.unpack`, which have no form on memrefs and are spelled out."""

from __future__ import annotations

from bufferize.ir.affine import AffineMap
from bufferize.ir.builder import Builder, Extent
from bufferize.ir.graph import Op, Value
from bufferize.ir.layouts import has_strides
from bufferize.ir.slices import mixed
from bufferize.ir.types import INDEX, is_static
from bufferize.ops.builders import loop_indices, read_element
from bufferize.ops.kinds import DestinationStyle
from bufferize.ops.model import OpModel
from bufferize.ops.rewriter import Rewriter


class Tiling:
    """How the dimensions of a plain buffer and of its packed form correspond."""

    def __init__(self, op: Op, plain: Value, packed: Value, dynamic_tiles: list[Value]) -> None:
        self.plain, self.packed = plain, packed
        self.rank = len(plain.shape)
        self.outer = op.ints("outer_dims_perm") or tuple(range(self.rank))
        self.inner = op.ints("inner_dims_pos")
        tiles = mixed(op.ints("static_inner_tiles"), iter(dynamic_tiles))
        self.tiles: dict[int, Extent] = dict(zip(self.inner, tiles))

    def packed_dims(self, dim: int) -> list[int]:
        """Where a plain dimension's outer index is, and then its index within the tile."""
        inner = [self.rank + self.inner.index(dim)] if dim in self.tiles else []
        return [self.outer.index(dim), *inner]

    def as_transpose(self, rewriter: Rewriter) -> tuple[Value, list[int]] | None:
        """If all tiles are whole: the plain buffer cut into them, and where each dimension goes."""
        if not is_static(self.plain.shape) or not is_static(self.packed.shape):
            return None
        order: list[int] = []
        groups = []
        for dim, size in enumerate(self.plain.shape):
            parts = self.packed_dims(dim)
            outer, *tile = (self.packed.shape[part] or 0 for part in parts)
            if outer * (tile[0] if tile else 1) != size:
                return None
            groups.append(list(range(len(order), len(order) + len(parts))))
            order += parts
        sizes = [self.packed.shape[part] or 0 for part in order]
        plain = self.plain
        if not has_strides(plain.memref):
            return None
        return (rewriter.expand(plain, groups, sizes) if self.tiles else plain), order


def _pack(op: Op, rewriter: Rewriter) -> None:
    source, into, *rest = op.operands
    _, _, has_border, *_ = op.ints("operandSegmentSizes")
    border = rest.pop(0) if has_border else None
    tiling = Tiling(op, source, into, rest)
    if whole := tiling.as_transpose(rewriter):
        cut, order = whole
        rewriter.transpose(cut, into, [order.index(dim) for dim in range(len(order))])
        rewriter.replace(op)
        return
    sizes = rewriter.sizes(source)

    def body(inside: Builder, _: list[Value]) -> Value:
        position = loop_indices(inside, len(into.shape))
        indices, conditions = [], []
        for dim, size in enumerate(sizes):
            outer, *inner = (position[part] for part in tiling.packed_dims(dim))
            if inner:
                outer = inside.index(
                    inside.add(inside.multiply(outer, tiling.tiles[dim]), inner[0])
                )
            if inner and border is not None:
                conditions.append(inside.compare("ult", outer, size))
                choice = (conditions[-1], outer, inside.integer(0))
                outer = inside.value("arith.select", choice, INDEX)
            indices.append(outer)
        element = read_element(inside, source, indices)
        for inside_source in conditions:
            assert border is not None
            element = inside.value("arith.select", (inside_source, element, border), border.type)
        return element

    rewriter.generic([], into, [AffineMap.identity(len(into.shape))], body)
    rewriter.replace(op)


def _unpack(op: Op, rewriter: Rewriter) -> None:
    source, into, *rest = op.operands
    tiling = Tiling(op, into, source, rest)
    if whole := tiling.as_transpose(rewriter):
        rewriter.transpose(source, *whole)
        rewriter.replace(op)
        return

    def body(inside: Builder, _: list[Value]) -> Value:
        indices: dict[int, Value] = {}
        for dim, index in enumerate(loop_indices(inside, tiling.rank)):
            outer, *inner = tiling.packed_dims(dim)
            indices[outer] = index
            if inner:
                operands = (index, inside.index(tiling.tiles[dim]))
                indices[outer] = inside.value("arith.divui", operands, INDEX)
                indices[inner[0]] = inside.value("arith.remui", operands, INDEX)
        return read_element(inside, source, [indices[dim] for dim in sorted(indices)])

    rewriter.generic([], into, [AffineMap.identity(tiling.rank)], body)
    rewriter.replace(op)


class Pack(DestinationStyle):
    def ignores_layout(self, op: Op) -> bool:
        """It rearranges its source anyway."""
        return True


MODELS: dict[str, OpModel] = {
    "linalg.pack": Pack([1], overwrites=True, pure=True, rewrite=_pack),
    "linalg.unpack": DestinationStyle([1], overwrites=True, pure=True, rewrite=_unpack),
}
