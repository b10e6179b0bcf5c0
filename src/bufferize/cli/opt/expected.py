"""`--verify-diagnostics`: compares messages with the `expected-*` comments of the input."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

from bufferize.ir.errors import BufferizeError, Location, Message

_COMMENT = re.compile(
    r"expected-(error|note|remark|warning)(-re)? *(?:@([+-]\d{1,9}|above|below|unknown))? *"
    r"\{\{(.*)\}\}\s*$"
)


class _Expectation(NamedTuple):
    severity: str
    line: int | None
    pattern: re.Pattern[str]
    text: str
    written_at: Location


def mismatches(source: str, name: str, messages: list[Message], strict: bool) -> list[Message]:
    """An error for each message that is missing and, if `strict`, for each that is unexpected."""
    expected = list(_expectations(source, name))
    by_place: dict[tuple[str, int | None], list[_Expectation]] = {}
    for item in expected:
        by_place.setdefault((item.severity, item.line), []).append(item)
    met, errors = set(), []
    for severity, location, text in messages:
        candidates = by_place.get((severity, location.line if location else None), ())
        matches = [item for item in candidates if item.pattern.search(text)]
        met.update(matches)
        if strict and not matches:
            errors.append(Message("error", location, f"unexpected {severity}: {text}"))
    return errors + [
        Message("error", x.written_at, f'expected {x.severity} "{x.text}" was not produced')
        for x in expected
        if x not in met
    ]


def _expectations(source: str, name: str) -> Iterator[_Expectation]:
    found = {
        number: match
        for number, line in enumerate(source.split("\n"), 1)
        if (match := _COMMENT.search(line))
    }
    for number, match in found.items():
        severity, is_pattern, where, text = match.groups()
        line: int | None = None
        if where in ("above", "below"):
            line = number
            while line in found:
                line += 1 if where == "below" else -1
        elif where != "unknown":
            line = number + int(where or 0)
        place = Location(name, number, match.start() + 1)
        yield _Expectation(severity, line, _pattern(text, bool(is_pattern), place), text, place)


def _pattern(text: str, has_patterns: bool, place: Location) -> re.Pattern[str]:
    pieces = re.split(r"\{\{(.*?)\}\}", text) if has_patterns else [text]
    try:
        return re.compile(
            "".join(f"(?:{piece})" if k % 2 else re.escape(piece) for k, piece in enumerate(pieces))
        )
    except re.error as error:
        raise BufferizeError(f"invalid regular expression: {error}; correct it", place) from None
