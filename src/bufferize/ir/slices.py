"""Slices, and subsets: which elements of which buffer a value names."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple, TypeAlias

from bufferize.ir.attributes import DYNAMIC, Ints, segments
from bufferize.ir.builder import Extent
from bufferize.ir.graph import Op, Value
from bufferize.ir.layouts import kept_dims
from bufferize.ir.types import Attribute, Shape


def mixed(static: Sequence[int], dynamic: Iterator[Value]) -> tuple[Extent, ...]:
    """Join a static list with the operands that fill its gaps."""
    if DYNAMIC not in static:
        return tuple(static)
    return tuple([next(dynamic) if number == DYNAMIC else number for number in static])


def statics(extents: Iterable[Extent]) -> Shape:
    found: tuple[Any, ...] = tuple(extents)
    for extent in found:
        if type(extent) is not int:
            return tuple([x if isinstance(x, int) else None for x in found])
    return found


def dynamics(extents: Iterable[Extent]) -> list[Value]:
    return [extent for extent in extents if type(extent) is Value]


def static_list(extents: Iterable[Extent]) -> Ints:
    return _static_list(statics(extents))


@lru_cache(maxsize=256)
def _static_list(numbers: Shape) -> Ints:
    """Slices mostly differ in their offsets alone."""
    return Ints(tuple([DYNAMIC if number is None else number for number in numbers]))


class Slice(NamedTuple):
    offsets: tuple[Extent, ...]
    sizes: tuple[Extent, ...]
    strides: tuple[Extent, ...]

    @staticmethod
    def of(op: Op, first_operand: int) -> Slice:
        """Read MLIR's usual `static_offsets`, `static_sizes` and `static_strides`."""
        lists = op.ints("static_offsets"), op.ints("static_sizes"), op.ints("static_strides")
        if len(op.operands) == first_operand:
            return Slice(*lists)
        dynamic = iter(op.operands[first_operand:])
        return Slice(*[mixed(static, dynamic) for static in lists])

    @staticmethod
    def dense(offsets: Iterable[Extent], sizes: Iterable[Extent]) -> Slice:
        starts = tuple(offsets)
        return Slice(starts, tuple(sizes), (1,) * len(starts))

    def steps(self) -> list[Extent]:
        """The strides that matter: those of the dimensions that may have several elements."""
        if self.strides.count(1) == len(self.strides):
            return []
        pairs = zip(self.sizes, self.strides)
        return [_folded(step) for size, step in pairs if step != 1 and _folded(size) not in (0, 1)]

    def lies_in(self, shape: Shape) -> bool:
        """Whether it provably stays within a tensor of this shape."""
        for extents, whole in zip(zip(*self), shape):
            start, size, step = statics(map(_folded, extents))
            if start is None or size is None or step is None or whole is None:
                return False
            if size and not (0 <= start < whole and 0 <= start + (size - 1) * step < whole):
                return False
        return True

    def operands(self) -> list[Value]:
        return dynamics((*self.offsets, *self.sizes, *self.strides))

    def attrs(self, leading_operands: int) -> Mapping[str, Attribute]:
        return _slice_attrs(*self.statics(), leading_operands)

    def statics(self) -> tuple[Shape, Shape, Shape]:
        return statics(self.offsets), statics(self.sizes), statics(self.strides)


@lru_cache(maxsize=256)
def _slice_attrs(offsets: Shape, sizes: Shape, steps: Shape, leading: int) -> dict[str, Attribute]:
    counts = offsets.count(None), sizes.count(None), steps.count(None)
    return {
        "static_offsets": _static_list(offsets),
        "static_sizes": _static_list(sizes),
        "static_strides": _static_list(steps),
        "operandSegmentSizes": segments(*[1] * leading, *counts),
    }


class Span(NamedTuple):
    """The indices `start + sum(factor * value) + k * step`, for k below `size`."""

    start: int
    terms: tuple[tuple[Value, int], ...]
    size: Extent
    step: Extent


Box: TypeAlias = tuple[Span, ...]
Coordinates: TypeAlias = tuple[Hashable, ...]
"""Names the coordinates of a box: the key and the shape of the subset that it is a box in."""


class Subset:
    """An ordered set of elements. Two subsets with one `key` are the same elements."""

    __slots__ = ("axes", "box", "frame", "key", "shaped", "within")

    def __init__(self, key: Hashable, shaped: Hashable, within: Subset | None = None) -> None:
        self.key = key
        self.shaped = shaped
        """Equal between subsets of one key only if they also have one shape."""
        self.within = within
        """The subset that this one was sliced from."""
        self.frame: Coordinates = ()
        self.box: Box = ()
        self.axes: tuple[int, ...] | None = None
        """For each dimension of the value, its span in `box`. None after a reshape."""

    def same(self, other: Subset) -> bool:
        """Same elements, order and shape."""
        return self is other or (self.key == other.key and self.shaped == other.shaped)

    def ancestry(self) -> Iterator[Subset]:
        subset: Subset | None = self
        while subset is not None:
            yield subset
            subset = subset.within

    def covers(self, inner: Subset) -> bool:
        return any(
            subset.key == self.key
            or (self.box and subset.frame == self.frame and all(map(_covers, self.box, subset.box)))
            for subset in inner.ancestry()
        )

    def avoids(self, other: Subset) -> bool:
        """Whether the two provably have no element in common."""
        if self.within is None or other.within is None:
            return False
        if self.frame == other.frame and any(map(_avoids, self.box, other.box)):
            return True
        boxes = {subset.frame: subset.box for subset in [*self.ancestry()][::-1] if subset.box}
        return any(
            subset.frame in boxes and any(map(_avoids, boxes[subset.frame], subset.box))
            for subset in other.ancestry()
        )


def last_index(span: Span) -> int | None:
    if isinstance(span.size, int) and isinstance(span.step, int) and span.step > 0:
        return span.start + (span.size - 1) * span.step
    return None


def _covers(outer: Span, inner: Span) -> bool:
    if outer == inner:
        return True
    outer_last, inner_last = last_index(outer), last_index(inner)
    if outer_last is None or inner_last is None or outer.terms != inner.terms:
        return False
    return outer.step == 1 and outer.start <= inner.start and inner_last <= outer_last


def _avoids(one: Span, other: Span) -> bool:
    one_last, other_last = last_index(one), last_index(other)
    if one_last is None or other_last is None or one.terms != other.terms:
        return False
    if one_last < other.start or other_last < one.start:
        return True
    step = one.step
    return isinstance(step, int) and step == other.step and (one.start - other.start) % step != 0


def _folded(extent: Extent) -> Extent:
    if isinstance(extent, int):
        return extent
    constant = extent.constant
    return extent if constant is None else constant


class Subsets:
    """Makes subsets, so that equal ones get equal keys however they were reached."""

    def __init__(self) -> None:
        self._keys: dict[tuple[Coordinates, Box], int] = {}
        self._known: dict[tuple[Subset, Slice, Shape], Subset] = {}
        self._boxes: dict[Slice, tuple[Box, tuple[Extent, ...]]] = {}

    @staticmethod
    def root(value: Value) -> Subset:
        shape = getattr(value.type, "shape", None)
        return Subset(value, value if shape is None or None in shape else shape)

    @staticmethod
    def reshaped(source: Subset, result: Value) -> Subset:
        subset = Subsets.root(result)
        subset.key, subset.within = source.key, source.within
        subset.frame, subset.box = source.frame, source.box
        return subset

    def sliced(self, source: Subset, part: Slice, shape: Shape) -> Subset:
        """The elements that `part` picks from `source`, as a value of the given shape."""
        key = source, part, shape
        subset = self._known.get(key)
        if subset is None:
            subset = self._known[key] = self._sliced(source, part, shape)
        return subset

    def outlines(self) -> dict[Hashable, tuple[Coordinates, Box]]:
        """For the key of each slice, the box that holds it in the first tensor that was sliced."""
        found: dict[Hashable, tuple[Coordinates, Box]] = {}
        for (frame, box), key in self._keys.items():
            found[key] = found.get(frame[0], (frame, box))
        return found

    def _sliced(self, source: Subset, part: Slice, shape: Shape) -> Subset:
        known = self._boxes.get(part)
        if known is None:
            known = self._boxes[part] = _box_of(part)
        spans, sizes = known
        if sizes == source.shaped and all(span.step == 1 for span in spans):
            whole = Subset(source.key, (sizes, shape) if None in shape else shape, source.within)
            whole.frame, whole.box = source.frame, source.box
            return whole
        axes = kept_dims(part.sizes, shape)
        if len(axes) < len(sizes):
            sizes = tuple([sizes[axis] for axis in axes])
        frame: Coordinates
        if source.axes is None or (composed := _compose(source.box, source.axes, spans)) is None:
            frame, box = (source.key, source.shaped), spans
        else:
            frame, box = source.frame, composed
            axes = tuple([source.axes[axis] for axis in axes])
        subset = Subset(self._keys.setdefault((frame, box), len(self._keys)), sizes, source)
        subset.frame, subset.box, subset.axes = frame, box, axes
        return subset


def _box_of(part: Slice) -> tuple[Box, tuple[Extent, ...]]:
    """Its spans, and their sizes."""
    spans = []
    for offset, size, step in zip(*part):
        start = offset if type(offset) is int else _folded(offset)
        size = size if type(size) is int else _folded(size)
        step = 1 if size == 1 or step == 1 else _folded(step)
        if isinstance(start, int):
            spans.append(Span(start, (), size, step))
        else:
            spans.append(Span(0, ((start, 1),), size, step))
    return tuple(spans), tuple([span.size for span in spans])


def _compose(around: Box, axes: tuple[int, ...], spans: Box) -> Box | None:
    """A slice of a slice, in the coordinates of the first one's source."""
    box = list(around)
    for axis, inner in zip(axes, spans):
        outer = box[axis]
        scale = outer.step
        # With a step of 0, different elements of a copy of the source would get one name.
        if not isinstance(scale, int) or not isinstance(inner.step, int) or scale == 0:
            return None
        terms = outer.terms + tuple([(value, factor * scale) for value, factor in inner.terms])
        step = 1 if inner.size == 1 else inner.step * scale
        box[axis] = Span(outer.start + inner.start * scale, terms, inner.size, step)
    return tuple(box)
