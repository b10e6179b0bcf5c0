"""Finds the reads and writes of a class by where they are, for buffers with many slices in use.

A *cluster* is a stretch of time in which slices of one tensor are in use without a break. Its
slices are cut into *cells* wherever an axis has a gap, and each cell again, so that what lies in
one cell cannot harm what lies in another. Clusters that overlap in time get different *colours*. An
entry then has to be compared only with its own cell, the cells around that, and the other colours.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from heapq import heappush, heapreplace
from operator import itemgetter
from typing import NamedTuple, TypeAlias, TypeVar

from bufferize.analysis.exemptions import exposed
from bufferize.analysis.records import Access, AliasClass, Entry, Range
from bufferize.analysis.time_index import TimeIndex
from bufferize.ir.slices import Box, Coordinates, last_index
from bufferize.limits import MAX_CELL_DEPTH
from bufferize.tuning import SHORT_LIST, SLICES_PER_CELL

T = TypeVar("T")
Interval: TypeAlias = tuple[int, int, T]
"""The first and the last point or index of something."""
_Slice: TypeAlias = tuple[Box, list[Entry]]


class _Cell(NamedTuple):
    colour: int
    filed_under: tuple[Hashable, ...] = ()
    """The indexes, beside the colour's, that hold an entry of this cell."""
    rivals: tuple[Hashable, ...] = ()
    """The indexes that hold all of its cluster that such an entry may meet."""


_ANYWHERE = _Cell(-1)


class SubsetIndex:
    def __init__(
        self,
        ranges: Iterable[Range],
        writes: Iterable[Access],
        outlines: Mapping[Hashable, tuple[Coordinates, Box]],
    ) -> None:
        """`outlines`: for the key of each slice's subset, coordinates and a box that hold it."""
        self._cells: dict[Entry, _Cell] = {}
        self._buckets: dict[AliasClass, _Buckets] = defaultdict(_Buckets)
        timed: list[tuple[int, int, Entry, Hashable]] = [
            (write.point, write.point, write, write.subset.key) for write in writes
        ]
        timed += [(x[0], x[1], x, subset.key) for x in ranges if (subset := exposed(x))]
        by_tensor: dict[Coordinates, list[Interval[tuple[Box, Entry]]]] = defaultdict(list)
        for first, last, entry, key in timed:
            if key in outlines:
                coordinates, box = outlines[key]
                by_tensor[coordinates].append((first, last, (box, entry)))
        clusters = [cluster for entries in by_tensor.values() for cluster in _runs(entries)]
        for colour, cluster in _coloured(
            [cluster for cluster in clusters if len(cluster[2]) > SHORT_LIST]
        ):
            boxes: dict[Box, list[Entry]] = defaultdict(list)
            for box, entry in cluster:
                boxes[box].append(entry)
            self._divide(list(boxes.items()), _Cell(colour))

    def _divide(self, slices: list[_Slice], outer: _Cell) -> None:
        is_small = len(slices) <= SLICES_PER_CELL or len(outer.rivals) == MAX_CELL_DEPTH
        parts, across = ([], slices) if is_small else _best_cut(slices)
        everything, uncut = object(), object()
        colour, filed_under = outer.colour, (*outer.filed_under, everything)
        cell = _Cell(colour, filed_under + (uncut,) * bool(parts), (*outer.rivals, everything))
        for _, entries in across:
            self._cells.update(dict.fromkeys(entries, cell))
        inner = _Cell(colour, filed_under, (*outer.rivals, uncut))
        for part in parts:
            self._divide(part, inner)

    def near(self, entry: Entry, aliases: AliasClass) -> Sequence[TimeIndex[Access]]:
        """Parts of a class that hold all of it that the entry can harm, or be harmed by."""
        cell = self._cells.get(entry)
        if cell is None or aliases.size <= SHORT_LIST:
            return (aliases,)
        buckets = self._buckets[aliases]
        buckets.catch_up(aliases, self._cells)
        found = [buckets.cells[key] for key in cell.rivals if key in buckets.cells]
        return found + [index for colour, index in buckets.colours.items() if colour != cell.colour]


class _Buckets:
    """The entries of one class, by colour and by cell."""

    def __init__(self) -> None:
        self.colours: dict[int, TimeIndex[Access]] = defaultdict(TimeIndex)
        self.cells: dict[Hashable, TimeIndex[Access]] = defaultdict(TimeIndex)
        self._filed = (0, 0)

    def catch_up(self, aliases: AliasClass, cells: Mapping[Entry, _Cell]) -> None:
        for protected in aliases.ranges[self._filed[0] :]:
            for index in self._holding(cells.get(protected, _ANYWHERE)):
                index.ranges.append(protected)
        for write in aliases.writes[self._filed[1] :]:
            for index in self._holding(cells.get(write, _ANYWHERE)):
                index.writes.append(write)
        self._filed = len(aliases.ranges), len(aliases.writes)

    def _holding(self, cell: _Cell) -> list[TimeIndex[Access]]:
        return [self.colours[cell.colour], *map(self.cells.__getitem__, cell.filed_under)]


def _runs(intervals: Iterable[Interval[T]]) -> list[Interval[list[T]]]:
    """Joins the intervals that overlap."""
    runs: list[Interval[list[T]]] = []
    for first, last, item in sorted(intervals, key=itemgetter(0)):
        if runs and first <= runs[-1][1]:
            start, end, items = runs[-1]
            items.append(item)
            if last > end:
                runs[-1] = start, last, items
        else:
            runs.append((first, last, [item]))
    return runs


def _coloured(intervals: Iterable[Interval[T]]) -> Iterator[tuple[int, T]]:
    """Numbers them, with few numbers, so that those with one number do not overlap."""
    busy_until: list[tuple[int, int]] = []
    for first, last, item in sorted(intervals, key=itemgetter(0)):
        if busy_until and busy_until[0][0] < first:
            colour = busy_until[0][1]
            heapreplace(busy_until, (last, colour))
        else:
            colour = len(busy_until)
            heappush(busy_until, (last, colour))
        yield colour, item


def _best_cut(slices: list[_Slice]) -> tuple[list[list[_Slice]], list[_Slice]]:
    """Disjoint groups of the slices, and those that lie across them."""
    best: tuple[list[list[_Slice]], list[_Slice]] = [], slices
    largest = len(slices)
    for axis in range(len(slices[0][0])):
        for is_interleaved in (False, True) if largest > SLICES_PER_CELL else ():
            parts, across = _cut(slices, axis, is_interleaved)
            size = max(map(len, [across, *parts]))
            if size < largest:
                best, largest = (parts, across), size
    return best


def _cut(
    slices: list[_Slice], axis: int, is_interleaved: bool
) -> tuple[list[list[_Slice]], list[_Slice]]:
    """Along one axis: by the indices that each spans, or by their remainder under its step."""
    across: list[_Slice] = []
    comparable: dict[Hashable, list[Interval[_Slice]]] = defaultdict(list)
    for item in slices:
        span = item[0][axis]
        first, last = span.start, last_index(span)
        if last is None or not isinstance(span.step, int):
            across.append(item)
        elif is_interleaved:
            comparable[span.terms, span.step].append((first % span.step, first % span.step, item))
        else:
            comparable[span.terms].append((first, last, item))
    *others, most = sorted(comparable.values(), key=len) or [[]]
    across += [item for intervals in others for _, _, item in intervals]
    extent = max((x[1] for x in most), default=0) - min((x[0] for x in most), default=0)
    across += [item for first, last, item in most if 2 * (last - first) > extent]
    narrow = (x for x in most if 2 * (x[1] - x[0]) <= extent)
    return [items for _, _, items in _runs(narrow)], across
