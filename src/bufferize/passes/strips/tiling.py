"""How each dimension of an op passes to its operands, as the op's model tells it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import lru_cache
from math import prod
from typing import Any, NamedTuple, TypeAlias, cast

from bufferize.ir.affine import COMPUTED, ZERO, AffineMap, Expression, Operator
from bufferize.ir.builder import Extent
from bufferize.ir.graph import Op, Value
from bufferize.ir.layouts import kept_dims
from bufferize.ir.slices import Slice
from bufferize.ir.types import Tensor
from bufferize.ops import linalg, linalg_loops
from bufferize.ops.kinds import DestinationStyle, SubsetInsertion, misfit
from bufferize.ops.registry import Models
from bufferize.ops.reshape import Reshape
from bufferize.ops.strided_view import REPEATED, StridedView
from bufferize.ops.tensor import Empty
from bufferize.ops.use import Use
from bufferize.passes.strips.windows import Gather, Link, Scatter

Extents: TypeAlias = tuple[int, ...]
Shape: TypeAlias = tuple[int | None, ...]
Largest: TypeAlias = Callable[[Value], Extents | None]
"""The largest shape that a tensor can have, if that is known."""


class Dimension(NamedTuple):
    """A loop of an op that can be cut."""

    number: int
    extent: int
    links: tuple[Link | None, ...]
    """For each operand. None for one that every strip needs whole."""
    axes: tuple[int, ...]
    """For each result, the axis that the loop runs along. Empty for a reduction."""
    is_dynamic: bool
    """Then `extent` is only a bound."""
    row_elements: int
    """Of the first result, for one index of the loop. All of them for a reduction."""
    is_innermost: bool
    """Whether a cut shortens that result's innermost loop, or has to load it again."""


def _dimension(
    number: int,
    extent: int,
    links: Sequence[Link | None],
    axes: tuple[int, ...],
    stated: Sequence[Shape],
    result: Extents,
) -> Dimension:
    """`stated` are the shapes in the types of the operands."""
    is_dynamic = any(link and shape[link.axis] is None for link, shape in zip(links, stated))
    row = prod([size for axis, size in enumerate(result) if axis not in axes[:1]])
    is_innermost = axes[:1] in ((), (len(result) - 1,))
    return Dimension(number, extent, tuple(links), axes, is_dynamic, row, is_innermost)


class Tiling(NamedTuple):
    dimensions: tuple[Dimension, ...]
    work: int
    """An estimate of the op's arithmetic: one unit for each input in each iteration."""
    reduces: bool

    def along(self, result: int, axis: int) -> Dimension | None:
        for dimension in self.dimensions:
            if dimension.axes and dimension.axes[result] == axis:
                return dimension
        return None


def tiling_of(op: Op, models: Models, largest: Largest) -> Tiling | None:
    """None unless the op can be computed in parts, later than it stands, and more than once."""
    model = models.of(op)
    if not op.results or not isinstance(model, (SubsetInsertion, DestinationStyle)):
        return None
    shapes: list[Extents] = []
    stated: list[Shape] = []
    for value in op.operands:
        type_ = value.type
        shape = largest(value) if type(type_) is Tensor else ()
        if shape is None or 0 in shape or (shape and value.tensor.encoding is not None):
            return None
        shapes.append(shape)
        stated.append(shape and value.shape)
    written: dict[Value, Use] = {}
    for use in models.uses(op):
        if use.must_be_in_place or use.escapes:
            return None
        for target in use.targets if use.writes else ():
            written[target] = use
    if len(written) != len(op.results) or not _is_pure(op, models):
        return None
    if isinstance(model, SubsetInsertion):
        return _of_insertion(op, model, shapes, stated, models)
    if (given := model.indexing_maps(op)) is None:
        return None
    is_trusted = isinstance(model, linalg.Structured)
    maps = cast(list[AffineMap], given) if is_trusted else _checked_maps(op, model, given)
    outs = tuple([written[result].index for result in op.results])
    accumulates = all([use.reads for use in written.values()])  # noqa: C419
    return _of_maps(tuple(maps), tuple(shapes), tuple(stated), outs, accumulates)


def _checked_maps(op: Op, model: object, given: Any) -> list[AffineMap]:
    """A user's, as maps. An axis that is needed whole depends on no loop, like a constant."""
    kind = type(model).__name__
    if not isinstance(given, Sequence) or len(given) != len(op.operands):
        problem = f"`indexing_maps` should have one map for each of its {len(op.operands)} operands"
        raise misfit(op, kind, problem)
    dims = 0
    for position, (map_, value) in enumerate(zip(given, op.operands)):
        axes = map_.results if isinstance(map_, AffineMap) else map_
        rank = len(value.shape) if type(value.type) is Tensor else 0
        if not isinstance(axes, Sequence) or len(axes) != rank:
            raise misfit(op, kind, f"indexing map {position} should have {rank} results")
        if isinstance(map_, AffineMap):
            dims = max(dims, map_.dims)
        elif all(loop is None or (type(loop) is int and loop >= 0) for loop in axes):
            dims = max([dims, *(loop + 1 for loop in axes if loop is not None)])
        else:
            raise misfit(op, kind, f"indexing map {position} should hold loops, from 0 on, or None")
    return [
        map_
        if isinstance(map_, AffineMap)
        else AffineMap(dims, tuple([ZERO if loop is None else loop for loop in map_]))
        for map_ in given
    ]


def _is_pure(op: Op, models: Models) -> bool:
    if models.of(op).has_effects(op):
        return False
    if not op.regions:
        return True
    if len(op.blocks()) != 1:
        return False
    queries = linalg_loops.index_queries(op.body)
    return not any(
        x.regions or (x not in queries and x.next and models.of(x).has_effects(x))
        for x in op.body.ops
    )


@lru_cache(maxsize=1024)
def _of_maps(
    maps: tuple[AffineMap, ...],
    shapes: tuple[Extents, ...],
    stated: tuple[Shape, ...],
    outs: tuple[int, ...],
    accumulates: bool,
) -> Tiling | None:
    extents: dict[int, int] = {}
    varying = set()
    for map_, shape, sizes in zip(maps, shapes, stated):
        for axis, (dim, size) in enumerate(zip(map_.results, shape)):
            if dim >= 0:
                extents[dim] = min(size, extents.get(dim, size))
            if sizes[axis] is None:
                varying.add(dim)
    if any(map_.dims != len(extents) for map_ in maps):
        return None
    written = [maps[out].results for out in outs]
    loops = [dim for dim in range(len(extents)) if extents[dim] > 1]
    reductions = [dim for dim in loops if not all(dim in results for results in written)]
    is_ordered = accumulates and not any(COMPUTED in results for results in written)
    dimensions = []
    for dim in loops:
        axes = tuple([results.index(dim) for results in written if dim in results])
        # Each element keeps the order of its terms only if the outermost reduction is cut.
        if dim in reductions and (axes or dim != reductions[0] or not is_ordered):
            continue
        links = _links(maps, dim, extents, varying)
        if links is not None:
            dimensions.append(_dimension(dim, extents[dim], links, axes, stated, shapes[outs[0]]))
    inputs = sum(bool(map_.results) for map_ in maps) - len(outs)
    return Tiling(tuple(dimensions), prod(extents.values()) * max(inputs, 1), bool(reductions))


def _links(
    maps: Sequence[AffineMap], dim: int, extents: dict[int, int], varying: set[int]
) -> tuple[Link | None, ...] | None:
    links: list[Link | None] = []
    for map_ in maps:
        axes = [axis for axis, index in enumerate(map_.expressions) if dim in index.dims()]
        if not axes:
            links.append(None)
            continue
        factors = _linear(map_.expressions[axes[0]])
        if len(axes) > 1 or factors is None:
            return None
        stride, constant = factors.pop(dim), factors.pop(None, 0)
        if stride <= 0 or varying & factors.keys():
            return None
        # The op keeps its map, so a strip has to hold all that the other terms reach.
        others = [max(n, 0) * (extents[x] - 1) for x, n in factors.items() if x is not None]
        links.append(Gather(axes[0], stride, 0, constant + sum(others) + 1))
    return tuple(links)


def _linear(index: Expression) -> dict[int | None, int] | None:
    """The factor of each dimension, and under None the constant."""
    factors: dict[int | None, int] = {}
    for term in index.terms:
        parts = term.operands if term.operator is Operator.MUL else (term,)
        dims = [part.number for part in parts if part.operator is Operator.DIM]
        numbers = [part.number for part in parts if part.operator is Operator.CONSTANT]
        if len(dims) > 1 or len(dims) + len(numbers) < len(parts):
            return None
        key = dims[0] if dims else None
        factors[key] = factors.get(key, 0) + prod(numbers)
    return factors


def _of_insertion(
    op: Op, model: SubsetInsertion, shapes: list[Extents], stated: list[Shape], models: Models
) -> Tiling:
    part, whole, dimensions = model.part(op), shapes[model.destination], []
    source, into = op.operands[model.source], op.operands[model.destination]
    for inner, axis in enumerate(kept_dims(part.sizes, source.shape)):
        steps, rows = _steps(part, axis), source.shape[inner]
        links: list[Link | None] = [None] * len(op.operands)
        if steps is not None and rows is not None and into.shape[axis] is not None:
            links[model.source] = Scatter(inner, rows, *steps)
        elif steps == (1, 0) and _is_made_with(into, axis, part.sizes[axis], models):
            links[model.source] = Gather(inner)
        if links[model.source] is not None and whole[axis] > 1:
            links[model.destination] = Gather(axis)
            dimensions.append(_dimension(axis, whole[axis], links, (axis,), stated, whole))
    return Tiling(tuple(dimensions), prod(shapes[model.source]), False)


def _is_made_with(tensor: Value, axis: int, size: Extent, models: Models) -> bool:
    """Whether it is a new tensor, of that dynamic size along the axis."""
    op = tensor.op
    if op is None or tensor.shape[axis] is not None or not isinstance(models.of(op), Empty):
        return False
    return op.operands[tensor.shape[:axis].count(None)] is size


def _steps(part: Slice, axis: int) -> tuple[int, int] | None:
    """The stride and the offset of a slice along an axis, if they are static and go forward."""
    stride, offset = part.strides[axis], part.offsets[axis]
    if isinstance(stride, int) and isinstance(offset, int) and stride > 0:
        return stride, offset
    return None


def view_link(use: Use, axis: int, models: Models) -> Link | None:
    """How an axis of a view lies in its source. None if a strip of it is no view of a strip."""
    op, model, source = use.op, models.of(use.op), use.value.tensor.shape
    if source is None:
        return None
    if use.part is not None:
        outer = kept_dims(use.part.sizes, op.result.shape)[axis]
        steps = _steps(use.part, outer)
        return steps and Gather(outer, *steps)
    if isinstance(model, StridedView):
        outer = op.ints("axes")[axis]
        return None if outer == REPEATED else Gather(outer)
    if not isinstance(model, Reshape) or not (groups := model.groups(op)):
        return None
    splits = model.splits(op)
    joint = next(k for k, group in enumerate(groups) if axis in group) if splits else axis
    shape = op.result.shape if splits else source
    parts = [dim for dim in groups[joint] if shape[dim] != 1] or [groups[joint][0]]
    inner = [shape[dim] for dim in parts[1:]]
    if None in inner:
        return None
    rows = prod(size or 0 for size in inner)
    if splits:
        return Gather(joint, rows, 0, rows) if parts[0] == axis else None
    return Gather(parts[0]) if rows == 1 else Scatter(parts[0], _ANY_EXTENT, rows, 0, rows)


_ANY_EXTENT = 1 << 63
"""A reshape has all rows of its source, so the limits of a window need no clipping."""
