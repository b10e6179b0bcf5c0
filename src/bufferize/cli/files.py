"""The commands' input and output. An output file is replaced whole, or not at all."""

from __future__ import annotations

import os
import stat
import sys

from bufferize.ir.errors import BufferizeError, Location

MAX_BYTES = 1536 << 20
STANDARD = "-"


def display_name(path: str) -> str:
    return "<stdin>" if path == STANDARD else path


def read(path: str) -> bytes:
    place = Location(display_name(path))
    try:
        with open(
            sys.stdin.fileno() if path == STANDARD else path, "rb", closefd=path != STANDARD
        ) as file:
            status = os.fstat(file.fileno())
            size = status.st_size if stat.S_ISREG(status.st_mode) else MAX_BYTES
            data = file.read(size + 1) if size <= MAX_BYTES else None
    except OSError as error:
        text = f"cannot read the input: {error.strerror}; name an MLIR file, or - for stdin"
        raise BufferizeError(text, place) from None
    if data is None or len(data) > MAX_BYTES:
        text = f"the input is larger than {MAX_BYTES >> 20} MiB; pass its weights as arguments"
        raise BufferizeError(text, place)
    return data


def write(path: str, data: bytes) -> None:
    try:
        if path == STANDARD:
            with open(sys.stdout.fileno(), "wb", closefd=False) as stream:
                stream.write(data)
        elif os.path.exists(path) and not os.path.isfile(path):
            with open(path, "wb") as device:
                device.write(data)
        else:
            _replace(os.path.realpath(path), data)
    except BrokenPipeError:
        raise BufferizeError("the reader of the output closed it early") from None
    except OSError as error:
        text = f"cannot write the output: {error.strerror}; name a file that can be written"
        raise BufferizeError(text, Location("<stdout>" if path == STANDARD else path)) from None


def _replace(path: str, data: bytes) -> None:
    draft = os.path.join(os.path.dirname(path), f".bufferize-{os.getpid()}")
    try:
        with open(draft, "xb") as file:
            if os.path.exists(path):
                open(path, "ab").close()  # A file that is read-only stays as it is.
                os.chmod(file.fileno(), stat.S_IMODE(os.stat(path).st_mode))
            file.write(data)
        os.replace(draft, path)
    finally:
        if os.path.exists(draft):
            os.remove(draft)
