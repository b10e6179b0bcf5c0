"""Refuses text on which MLIR's parser or printer would overflow its stack or never end.

Each check is a few passes of `bytes` methods. Only a refusal takes the time to find its place.
"""

from __future__ import annotations

import re
from bisect import bisect_left
from collections.abc import Callable, Iterator
from itertools import accumulate, pairwise

from bufferize.ir.errors import BufferizeError, Location

MAX_DEPTH = 1000
"""Of brackets and of aliases within aliases; also the most operators or dimensions in a row."""
MAX_DIGITS = 4000
MAX_EXPANSION = 4 << 20
"""How many bytes an alias may grow by when the aliases in it are written out."""

# A pattern with one possible first byte is found ten times as fast.
_STRING = re.compile(rb'"[^"\\\n]*+(?:\\.[^"\\\n]*+)*+"')
_NOT_SYNTAX = re.compile(_STRING.pattern + rb"|//[^\n]*+")
_NAME = rb"[A-Za-z_][\w$.-]*+"
_ALIAS = re.compile(rb"[#!]" + _NAME)
_DEFINITIONS = [re.compile(rb"(%s%s)\s*+=\s*+" % (sign, _NAME)) for sign in (b"#", b"!")]


def _keeping(old: bytes, new: bytes) -> Callable[[bytes], bytes]:
    table, others = bytes.maketrans(old, new), bytes(set(range(256)) - set(old))
    return lambda syntax: syntax.translate(table, others)


_bracket_steps = _keeping(b"([{<)]}>", b"\x01" * 4 + b"\xff" * 4)
_operators = _keeping(b"+-*,=:", b"+++,,,")
_DIGITS = bytes.maketrans(b"123456789", b"0" * 9)


def check(data: bytes, name: str) -> None:
    syntax = (_NOT_SYNTAX if b"//" in data else _STRING).sub(b"", data)
    for is_past_limit, problem in _LIMITS:
        if is_past_limit(syntax):
            raise BufferizeError(problem, _first_place(data, name, is_past_limit))
    if refusal := _bad_alias(syntax):
        offset, problem = refusal
        raise BufferizeError(problem, Location(name, syntax.count(b"\n", 0, offset) + 1, 1))


def _first_place(data: bytes, name: str, is_past_limit: Callable[[bytes], bool]) -> Location:
    spaced = _NOT_SYNTAX.sub(lambda match: b" " * len(match[0]), data)
    end = 1 << 12
    while not is_past_limit(spaced[:end]) and end < len(spaced):
        end *= 2
    # Far into a large file, the search would take longer than a refusal may.
    if end > 4 << 20:
        return Location(name)
    offset = bisect_left(range(end), True, key=lambda k: is_past_limit(spaced[: k + 1]))
    return Location(name, data.count(b"\n", 0, offset) + 1, offset - data.rfind(b"\n", 0, offset))


def _steps(syntax: bytes) -> memoryview:
    plain = syntax.replace(b"->", b"").replace(b">=", b"").replace(b"<=", b"")
    return memoryview(_bracket_steps(plain)).cast("b")


def _depth(syntax: bytes) -> int:
    return max(accumulate(_steps(syntax)), default=0)


def _has_long_expression(syntax: bytes) -> bool:
    spelled = syntax.replace(b"div", b"+").replace(b"mod", b"+")
    return b"+" * (MAX_DEPTH + 1) in _operators(spelled)


_LIMITS: tuple[tuple[Callable[[bytes], bool], str], ...] = (
    (
        lambda syntax: _depth(syntax) > MAX_DEPTH,
        f"brackets are nested more than {MAX_DEPTH} deep; flatten the program",
    ),
    (
        _has_long_expression,
        f"an affine expression has more than {MAX_DEPTH} operators; compute it in several steps",
    ),
    (
        lambda syntax: b"x" * (MAX_DEPTH + 1) in syntax.translate(None, b"0123456789? "),
        f"a shape has more than {MAX_DEPTH} dimensions; collapse some",
    ),
    (
        lambda syntax: b"0" * (MAX_DIGITS + 1) in syntax.translate(_DIGITS),
        f"a number has more than {MAX_DIGITS} digits; put such data in a dense attribute",
    ),
)


def _bad_alias(syntax: bytes) -> tuple[int, str] | None:
    """Where the first alias past a limit is defined, and what is wrong with it."""
    depths: dict[bytes, int] = {}
    sizes: dict[bytes, int] = {}
    for match, value in _definitions(syntax):
        inner = [name for name in _ALIAS.findall(value) if name in depths]
        depth = max([depths[name] for name in inner], default=0) + _depth(value)
        # Locations stay aliases when they are printed.
        growth = 0 if value.startswith(b"loc") else sum([sizes[name] for name in inner])
        if depth > MAX_DEPTH:
            return match.start(), f"aliases are nested more than {MAX_DEPTH} deep; flatten them"
        if growth > MAX_EXPANSION:
            problem = f"an alias expands to more than {MAX_EXPANSION >> 20} MiB; flatten it"
            return match.start(), problem
        depths.setdefault(match[1], depth)
        sizes.setdefault(match[1], len(value) + growth)
    return None


def _definitions(syntax: bytes) -> Iterator[tuple[re.Match[bytes], bytes]]:
    """Each with its value, which ends with the line that closes its brackets."""
    matches = [match for pattern in _DEFINITIONS for match in pattern.finditer(syntax)]
    for match, following in pairwise([*sorted(matches, key=re.Match.start), None]):
        assert match is not None
        limit = following.start() if following else len(syntax)
        end, unclosed = match.end(), 0
        while end < limit and (unclosed > 0 or end == match.end()):
            start, end = end, syntax.find(b"\n", end, limit) + 1 or limit
            unclosed += sum(_steps(syntax[start:end]))
        yield match, syntax[match.end() : end]
