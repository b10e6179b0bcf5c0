"""The bytes of an input, which may be gigabytes of weights that must not be copied."""

from __future__ import annotations

import codecs
import re
from mmap import MADV_DONTNEED, PAGESIZE, mmap
from typing import TypeAlias

Contents: TypeAlias = bytes | mmap

_BYTECODE = b"ML\xefR"
_PIECE_BYTES = 1 << 18  # It stays in the processor's cache from one look to the next.
_WEIGHTS = re.compile(rb'"0x[0-9A-Fa-f]{256}')


def is_bytecode(data: Contents) -> bool:
    return data[: len(_BYTECODE)] == _BYTECODE


def padded_for_mapping(bytecode: Contents) -> list[bytes | memoryview]:
    """LLVM maps a file, and so aligns it, only if it has four pages and does not end with one.

    The padding goes into the name of the producer, which follows one byte for the version.
    """
    padding = 4 * PAGESIZE + (0 if len(bytecode) % PAGESIZE else PAGESIZE // 2)
    producer = len(_BYTECODE) + 1
    return [bytecode[:producer], b" " * padding, memoryview(bytecode)[producer:]]


def is_text(data: Contents) -> bool:
    """Whether it is UTF-8, with no zero byte."""
    decode = codecs.getincrementaldecoder("utf-8")().decode
    try:
        for start in range(0, len(data), _PIECE_BYTES):
            end = start + _PIECE_BYTES
            if "\0" in decode(data[start:end], final=end >= len(data)):
                return False
    except UnicodeDecodeError:
        return False
    return True


def without_weights(data: Contents) -> bytes:
    """The same lines, with each long string of hex digits cut short. It hardly looks at those."""
    kept, start = [], 0
    while found := _WEIGHTS.search(data, start):
        end = _end_of_string(data, found.end())
        kept += [data[start : found.end()], b"..." * (end > found.end())]
        start = end
    return b"".join([*kept, data[start:]])


def _end_of_string(data: Contents, start: int) -> int:
    """Where it closes, or else where its line ends. A quote may be escaped: then it stays whole."""
    quote = data.find(b'"', start)
    end = len(data) if quote < 0 else quote
    if (line_end := data.find(b"\n", start, end)) >= 0:
        return line_end
    return start if data[end - 1 : end] == b"\\" else end


def release(data: Contents) -> None:
    """A mapped file leaves the memory of the process, until it is looked at again."""
    if isinstance(data, mmap):
        data.madvise(MADV_DONTNEED)
