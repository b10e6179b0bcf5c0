"""The layouts of memref views, computed as MLIR's verifiers compute them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from functools import lru_cache, reduce
from math import prod

from bufferize.ir.affine import AffineMap, Expression, Operator
from bufferize.ir.record import Opaque
from bufferize.ir.types import Attribute, MemRef, Shape, Shaped, Strided, element_bytes

Groups = Sequence[Sequence[int]]
"""For each dimension of the smaller rank, the dimensions of the larger that it stands for."""

_IDENTITIES = (None, Strided((1,), 0))
_INDEX_LIMIT = 1 << 63


def times(left: int | None, right: int | None) -> int | None:
    if left == 0 or right == 0:
        return 0
    return None if left is None or right is None else left * right


@lru_cache(maxsize=4096)
def dense_strides(shape: Shape) -> Shape:
    strides: list[int | None] = []
    running: int | None = 1
    for size in reversed(shape):
        strides.append(running)
        # MLIR gives up on the strides above an empty dimension.
        running = running * size if running and size else None
    return tuple(strides[::-1])


def as_layout(attribute: Attribute | None) -> Strided | AffineMap | Opaque | None:
    """The layout of a host's type, given its attribute. None is the identity."""
    if isinstance(attribute, AffineMap) and attribute == AffineMap.identity(attribute.dims):
        return None
    assert attribute is None or isinstance(attribute, (Strided, AffineMap, Opaque)), attribute
    return attribute


def stated_layout(attribute: Attribute) -> Strided | AffineMap | Opaque | None:
    """For a type that is yet to be made, an identity with unused symbols is the identity too."""
    if isinstance(attribute, AffineMap) and attribute.results == tuple(range(attribute.dims)):
        return None
    return as_layout(attribute)


def strided(type_: MemRef) -> Strided:
    """The strides and offset of a ranked memref, as far as its type tells them."""
    assert type_.shape is not None
    if type_.layout is None:
        return Strided(dense_strides(type_.shape), 0)
    return as_strided(type_) or unknown_layout(type_.shape)


def as_strided(type_: MemRef) -> Strided | None:
    """A layout other than the identity, if it is strided. So is a map that is one linear sum."""
    layout = type_.layout
    if isinstance(layout, AffineMap):
        return _linear(layout.expressions[0], layout.dims) if len(layout.results) == 1 else None
    return layout if isinstance(layout, Strided) else None


def _linear(address: Expression, rank: int) -> Strided | None:
    strides: dict[int, int | None] = {}
    offset: int | None = 0
    for term in address.terms:
        factors = term.operands if term.operator is Operator.MUL else (term,)
        dims = [x.number for x in factors if x.operator is Operator.DIM]
        if any(x.operands or x.number < 0 for x in factors) or len(dims) > 1:
            return None
        numbers = [x.constant for x in factors if x.operator is not Operator.DIM]
        scale = reduce(times, numbers) if numbers else 1
        if not dims:
            offset = None if offset is None or scale is None else offset + scale
        elif dims[0] in strides:
            return None
        else:
            strides[dims[0]] = scale
    is_whole = len(strides) == rank
    return Strided(tuple(strides[dim] for dim in range(rank)), offset) if is_whole else None


def has_strides(type_: MemRef) -> bool:
    return type_.layout is None or as_strided(type_) is not None


@lru_cache(maxsize=256)
def is_addressable(type_: Shaped) -> bool:
    """Whether its bytes, strides and offset fit in an `index`, as far as they are static."""
    layout = type_.layout if isinstance(type_, MemRef) else None
    numbers = [*layout.strides, layout.offset] if isinstance(layout, Strided) else []
    numbers.append(prod(filter(None, type_.shape or ())) * (element_bytes(type_.element) or 1))
    return max(map(abs, filter(None, numbers))) < _INDEX_LIMIT


def is_contiguous(type_: MemRef) -> bool:
    """Whether its elements provably lie in one row, in order. The offset may be any."""
    if type_.layout is None or type_.shape is None:
        return type_.layout is None
    steps = zip(type_.shape, strided(type_).strides, dense_strides(type_.shape))
    return strided(type_).strides[-1:] in ((), (1,)) and all(
        size == 1 or (have is not None and have == want) for size, have, want in steps
    )


def overlaps_itself(type_: MemRef) -> bool:
    """Whether the layout gives reason to think that two elements have one address."""
    if type_.layout is None or type_.shape is None:
        return False
    layout = as_strided(type_)
    if layout is None:
        results = type_.layout.expressions if isinstance(type_.layout, AffineMap) else ()
        named = {dim for result in results for dim in result.dims()}
        return any(size != 1 and dim not in named for dim, size in enumerate(type_.shape))
    # From the innermost on, each stride has to step over all that the smaller ones reach.
    known = [(abs(x), n or 2) for x, n in zip(layout.strides, type_.shape) if x is not None]
    reach = 0
    for stride, size in sorted(known):
        if size > 1 and stride <= reach:
            return True
        reach += stride * (size - 1)
    return False


def unknown_layout(shape: Shape) -> Strided:
    return Strided((None,) * len(shape), None)


def with_any_layout(type_: MemRef) -> MemRef:
    return type_ if type_.shape is None else type_._replace(layout=unknown_layout(type_.shape))


def with_rows(type_: MemRef) -> MemRef:
    """With any offset, and any strides but for a last one of 1. Its rank is at least 1."""
    return type_._replace(layout=Strided((*[None] * (len(type_.shape or ()) - 1), 1), None))


def kept_dims(sizes: Sequence[object], shape: Shape) -> tuple[int, ...]:
    """Which dimensions of a slice remain in a result of lower rank. Only unit ones go."""
    kept: list[int] = []
    surplus = len(sizes) - len(shape)
    if not surplus:
        return tuple(range(len(sizes)))
    for dim, size in enumerate(sizes):
        if surplus and size == 1 and (len(kept) == len(shape) or shape[len(kept)] != 1):
            surplus -= 1
        else:
            kept.append(dim)
    return tuple(kept)


def hides_dropped_dims(source: MemRef, sizes: Shape, shape: Shape) -> bool:
    """Whether the stock lowering would take a slice of lower rank for one of another type.

    Of unit dimensions that have the same stride, or an unknown one, it drops the first. So does
    the verifier.
    """
    if 1 not in shape:
        return False
    strides, kept = strided(source).strides, kept_dims(sizes, shape)
    to_drop = Counter(stride for dim, stride in enumerate(strides) if dim not in kept)
    remaining = []
    for size, stride in zip(sizes, strides):
        if size == 1 and to_drop[stride]:
            to_drop[stride] -= 1
        else:
            remaining.append((size, stride))
    return remaining != [(sizes[dim], strides[dim]) for dim in kept]


@lru_cache(maxsize=256)
def sliced(source: MemRef, offsets: Shape, sizes: Shape, steps: Shape, shape: Shape) -> MemRef:
    whole = strided(source)
    offset = whole.offset
    for start, stride in zip(offsets, whole.strides):
        shift = times(start, stride)
        offset = None if offset is None or shift is None else offset + shift
    layout = Strided(_slice_strides(whole.strides, sizes, steps, shape), offset)
    return MemRef(shape, source.element, layout, source.space)


@lru_cache(maxsize=256)
def _slice_strides(strides: Shape, sizes: Shape, steps: Shape, shape: Shape) -> Shape:
    return tuple([times(strides[dim], steps[dim]) for dim in kept_dims(sizes, shape)])


def expanded(source: MemRef, groups: Groups, shape: Shape) -> MemRef:
    if source.layout in _IDENTITIES:
        return MemRef(shape, source.element, None, source.space)
    layout = strided(source)
    strides: list[int | None] = [1] * len(shape)
    for group, stride in zip(groups, layout.strides):
        for dim in reversed(group):
            strides[dim] = stride
            stride = times(stride, shape[dim])
    return MemRef(shape, source.element, Strided(tuple(strides), layout.offset), source.space)


def collapsed(source: MemRef, groups: Groups, shape: Shape) -> MemRef | None:
    """None unless each group of dimensions is provably contiguous."""
    if source.layout in _IDENTITIES:
        return MemRef(shape, source.element, None, source.space)
    assert source.shape is not None
    layout = strided(source)
    strides = []
    for group in groups:
        inner = list(group)
        while len(inner) > 1 and source.shape[inner[-1]] == 1:
            inner.pop()
        known = source.shape[inner[-1]] is not None or len(inner) == 1
        stride = layout.strides[inner[-1]] if known else None
        strides.append(stride)
        for dim in reversed(group[1:]):
            stride = times(stride, source.shape[dim])
            outer = layout.strides[dim - 1]
            if source.shape[dim - 1] != 1 and (stride is None or outer != stride):
                return None
    return MemRef(shape, source.element, Strided(tuple(strides), layout.offset), source.space)


def _implies(known: Shape, wanted: Shape) -> bool:
    return all(want is None or want == have for have, want in zip(known, wanted))


def fits(source: MemRef, target: MemRef) -> bool:
    """Whether a buffer of type `source` provably has the layout and space that `target` states."""
    if source.space != target.space:
        return False
    if target.shape is None:
        return True
    if source.shape is None:
        return target.layout == unknown_layout(target.shape)
    if source.layout == target.layout:
        return True
    if not has_strides(source):
        return False
    have, want = strided(source), strided(target)
    if not isinstance(target.layout, Strided) and (target.layout or None in want.strides):
        return False
    return _implies((*have.strides, have.offset), (*want.strides, want.offset))


def joined(types: Sequence[MemRef], shape: Shape | None) -> MemRef:
    """The most exact type that buffers of all these types fit, in the first one's space."""
    first = types[0]
    if shape is None or all(type_.layout == first.layout for type_ in types):
        return first._replace(shape=shape)
    layouts = [strided(type_) for type_ in types]
    rows = [(*layout.strides, layout.offset) for layout in layouts]
    *strides, offset = (column[0] if len(set(column)) == 1 else None for column in zip(*rows))
    dense = MemRef(shape, first.element, None, first.space)
    result = dense._replace(layout=Strided(tuple(strides), offset))
    return dense if fits(result, dense) else result
