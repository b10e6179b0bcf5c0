"""What the commands tell their user, which all goes to stderr."""

import os
import sys
from contextlib import suppress


def say(text: object) -> None:
    """Print on stderr. A run does not fail because nobody listens."""
    with suppress(OSError):
        if sys.stderr is not None:
            print(text, file=sys.stderr, flush=True)


def has_terminal() -> bool:
    return os.isatty(2) and os.environ.get("TERM") != "dumb"


def clear_line() -> None:
    with suppress(OSError):
        os.write(2, b"\r\x1b[K")
