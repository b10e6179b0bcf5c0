"""The commands' input and output. An output file is replaced whole, or not at all."""

from __future__ import annotations

import io
import os
import stat
from collections.abc import Callable, Mapping
from contextlib import suppress
from mmap import ACCESS_READ, mmap
from typing import BinaryIO, TypeAlias

from bufferize.hosts.mlir.contents import Contents
from bufferize.ir.errors import BufferizeError, Location

Output: TypeAlias = bytes | Callable[[BinaryIO], None]
"""Its contents, or a function that writes them, so that they need not be held."""

MAX_BYTES = 4 << 30
LARGE_BYTES = 16 << 20
"""From this size on, an input is likely to be mostly weights, of which no copy should be made."""
STANDARD = "-"

_PIECE_BYTES = 1 << 20
_STDIN, _STDOUT = 0, 1
_DESCRIPTORS = ("/dev/stdout", "/dev/stderr", "/dev/fd/")


def display_name(path: str) -> str:
    return "<stdin>" if path == STANDARD else path


def read(path: str) -> Contents:
    """A large file is mapped, not read."""
    place = Location(display_name(path))
    try:
        with open(_STDIN if path == STANDARD else path, "rb", closefd=path != STANDARD) as file:
            data = _contents(file)
    except OSError as error:
        text = f"cannot read the input: {error.strerror}; name an MLIR file, or - for stdin"
        raise BufferizeError(text, place) from None
    if data is None:
        text = f"the input is larger than {MAX_BYTES >> 30} GiB; pass its weights as arguments"
        raise BufferizeError(text, place)
    return data


def _contents(file: BinaryIO) -> Contents | None:
    """None if they are past the limit, which for a pipe shows only as it is read."""
    size = os.fstat(file.fileno()).st_size
    if size > MAX_BYTES:
        return None
    if size >= LARGE_BYTES and file.tell() == 0:
        return mmap(file.fileno(), 0, access=ACCESS_READ)
    gathered = io.BytesIO()  # Unlike a join, it never holds the contents twice.
    while piece := file.read(_PIECE_BYTES):
        gathered.write(piece)
        if gathered.tell() > MAX_BYTES:
            return None
    return gathered.getvalue()


def write(path: str, *parts: Output) -> None:
    def put_all(file: BinaryIO) -> None:
        for part in parts:
            _put(part, file)

    write_all({path: put_all})


def write_all(outputs: Mapping[str, Output]) -> None:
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
                    _put(data, stream)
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


def _draft(draft: str, path: str, data: Output) -> None:
    with open(draft, "xb") as file:
        if os.path.exists(path):
            open(path, "ab").close()  # A file that is read-only stays as it is.
            os.chmod(file.fileno(), stat.S_IMODE(os.stat(path).st_mode))
        _put(data, file)


def _put(data: Output, file: BinaryIO) -> None:
    if isinstance(data, bytes):
        file.write(data)
    else:
        data(file)
