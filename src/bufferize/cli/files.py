"""The commands' input and output. An output file is replaced whole, or not at all."""

from __future__ import annotations

import os
import stat
from collections.abc import Mapping
from contextlib import suppress
from typing import BinaryIO

from bufferize.ir.errors import BufferizeError, Location

MAX_BYTES = 1536 << 20
STANDARD = "-"

_PIECE_BYTES = 1 << 20
_STDIN, _STDOUT = 0, 1
_DESCRIPTORS = ("/dev/stdout", "/dev/stderr", "/dev/fd/")


def display_name(path: str) -> str:
    return "<stdin>" if path == STANDARD else path


def read(path: str) -> bytes:
    place = Location(display_name(path))
    try:
        with open(_STDIN if path == STANDARD else path, "rb", closefd=path != STANDARD) as file:
            data = _read_within_limit(file)
    except OSError as error:
        text = f"cannot read the input: {error.strerror}; name an MLIR file, or - for stdin"
        raise BufferizeError(text, place) from None
    if data is None:
        text = f"the input is larger than {MAX_BYTES >> 20} MiB; pass its weights as arguments"
        raise BufferizeError(text, place)
    return data


def _read_within_limit(file: BinaryIO) -> bytes | None:
    """A read reserves all that it asks for, so a pipe is read in pieces."""
    size = os.fstat(file.fileno()).st_size
    pieces: list[bytes] = []
    total = 0
    while max(size, total) <= MAX_BYTES:
        if not (piece := file.read(max(size - total, _PIECE_BYTES))):
            return b"".join(pieces)
        pieces.append(piece)
        total += len(piece)
    return None


def write(path: str, data: bytes) -> None:
    write_all({path: data})


def write_all(outputs: Mapping[str, bytes]) -> None:
    """No file is replaced unless all the outputs could be written."""
    drafts: dict[str, str] = {}
    try:
        for path, data in outputs.items():
            if not _is_stream(path):
                folder = os.path.dirname(os.path.realpath(path))
                drafts[path] = os.path.join(folder, f".bufferize-{os.urandom(6).hex()}")
                _draft(drafts[path], path, data)
        for path, data in outputs.items():
            if path not in drafts:
                target = _STDOUT if path == STANDARD else path
                with open(target, "wb", closefd=path != STANDARD) as stream:
                    stream.write(data)
        for path, draft in drafts.items():
            os.replace(draft, os.path.realpath(path))
    except BrokenPipeError:
        raise BufferizeError("the reader of the output closed it early") from None
    except OSError as error:
        text = f"cannot write the output: {error.strerror}; name a file that can be written"
        raise BufferizeError(text, Location("<stdout>" if path == STANDARD else path)) from None
    finally:
        for draft in drafts.values():
            with suppress(OSError):
                os.remove(draft)


def _is_stream(path: str) -> bool:
    """Whether it has to be opened as it is. For a directory, that gives the right error."""
    if path in (STANDARD, "") or path.endswith(os.sep) or path.startswith(_DESCRIPTORS):
        return True
    return os.path.exists(path) and not os.path.isfile(path)


def _draft(draft: str, path: str, data: bytes) -> None:
    with open(draft, "xb") as file:
        if os.path.exists(path):
            open(path, "ab").close()  # A file that is read-only stays as it is.
            os.chmod(file.fileno(), stat.S_IMODE(os.stat(path).st_mode))
        file.write(data)
