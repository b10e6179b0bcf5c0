"""One line on a terminal that says what a long run is doing. It leaves no trace."""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from bufferize.cli import console

QUIET_SECONDS = 2.0
_TICK_SECONDS = 0.2


@contextmanager
def showing(name: str) -> Iterator[Callable[[str], None]]:
    """Yields a function that takes the name of the stage that begins."""
    if not console.has_terminal():
        yield lambda stage: None
        return
    import threading

    start, stages, done = time.monotonic(), ["starting"], threading.Event()

    def draw() -> None:
        if done.wait(QUIET_SECONDS):
            return
        with suppress(OSError):
            while not done.is_set():
                line = f"{name}: {stages[-1]}... {time.monotonic() - start:.0f} s"
                os.write(2, f"\r{line}\x1b[K".encode())
                done.wait(_TICK_SECONDS)
        console.clear_line()

    thread = threading.Thread(target=draw, daemon=True)
    thread.start()
    try:
        yield stages.append
    finally:
        done.set()
        thread.join()
