"""The source lines that a page links to, each with an anchor of our own making."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from bufferize.ir.errors import Location
from bufferize.report.sources import Sources

_WIDTH = 2000  # Any line that a person would read is whole. One that holds weights is not.
_CONTEXT_LINES, _CONTEXT_WIDTH = 2, 400
_MOST_WITH_CONTEXT = 2000  # With more links, the page shows only the linked lines.


class Link(NamedTuple):
    anchor: str
    place: Location


class Line(NamedTuple):
    number: int
    text: str | None
    anchor: str | None
    follows_gap: bool


class Listing:
    def __init__(self, sources: Sources) -> None:
        self._sources = sources
        self._links: dict[str, dict[int, Link]] = {}
        self._count = 0

    def link(self, locations: Sequence[Location]) -> Link | None:
        place = self._sources.choose(locations)
        if place is None:
            return None
        lines = self._links.setdefault(place.file, {})
        if place.line not in lines:
            self._count += 1
            lines[place.line] = Link(f"s{self._count}", place)
        return Link(lines[place.line].anchor, place)

    def files(self) -> list[tuple[str, list[Line]]]:
        """Of the links that have been asked for so far."""
        return [(file, list(self._lines(file, links))) for file, links in self._links.items()]

    def _lines(self, file: str, links: dict[int, Link]) -> Iterator[Line]:
        reach = _CONTEXT_LINES if self._count <= _MOST_WITH_CONTEXT else 0
        previous = 0
        for number in sorted({n + k for n in links for k in range(-reach, reach + 1)}):
            link = links.get(number)
            place, width = (
                (link.place, _WIDTH) if link else (Location(file, number), _CONTEXT_WIDTH)
            )
            excerpt = self._sources.excerpt(place, width)
            if link or excerpt:
                text = excerpt[0] if excerpt else None
                yield Line(number, text, link.anchor if link else None, 0 < previous < number - 1)
                previous = number
