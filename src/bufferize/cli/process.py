"""Runs a command as a process: one line for each failure, and no time spent on teardown.

MLIR's reader and printer can overflow their stack or abort on a damaged file, and Python cannot
interrupt them. So the command runs in a forked child, and the parent speaks for it if it dies.
"""

from __future__ import annotations

import fcntl
import gc
import os
import select
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import NoReturn

from bufferize.cli.console import clear_line, has_terminal, say
from bufferize.ir.errors import BufferizeError, UsageError

_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
_GRACE_SECONDS = 0.5  # For the child to clean up after a signal, before it is killed.
_POLL_SECONDS = 0.2
_SIGNALLED = 128  # As in a shell, the exit status after a signal is this plus its number.
_OPTIONAL = {"numpy": "--check or --emit", "jinja2": "--report"}
"""What an installation with --no-deps may lack."""
FAULT = "this is a fault in bufferize, or in a model given to it"

_to_parent: int | None = None


@contextmanager
def guarded(error: BufferizeError, cpu_seconds: float) -> Iterator[None]:
    """If the block crashes, or takes longer than this, the command ends with the error."""
    if _to_parent is None:
        yield
        return
    # What LLVM prints as it aborts is of no use to the user.
    stderr, nowhere = os.dup(2), os.open(os.devnull, os.O_WRONLY)
    os.write(_to_parent, b"\0" + os.fsencode(str(error)))
    os.dup2(nowhere, 2)
    signal.setitimer(signal.ITIMER_PROF, cpu_seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        os.dup2(stderr, 2)
        os.write(_to_parent, b"\0")
        os.close(stderr)
        os.close(nowhere)


def exit_after(name: str, command: Callable[[], int]) -> NoReturn:
    global _to_parent
    gc.disable()
    _fill_closed_streams()
    signal.pthread_sigmask(signal.SIG_BLOCK, _STOP_SIGNALS)
    from_child, _to_parent = os.pipe()
    lifeline, held_by_parent = os.pipe()
    if child := os.fork():
        os.close(_to_parent)
        os._exit(_watch(name, child, from_child))
    os.close(from_child)
    os.close(held_by_parent)
    # If the parent is killed, this pipe closes, and the signal for that ends the child.
    with suppress(OSError):
        fcntl.fcntl(lifeline, fcntl.F_SETOWN, os.getpid())
        fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)
    os._exit(_work(name, command))


def _fill_closed_streams() -> None:
    """So that no file of ours takes the place of a standard stream. Using one still fails."""
    while (spare := os.open(os.devnull, os.O_RDONLY)) <= 2:
        pass
    os.close(spare)


def _on_stop(handler: Callable[[int, object], None]) -> None:
    for number in _STOP_SIGNALS:
        if signal.getsignal(number) is not signal.SIG_IGN:
            signal.signal(number, handler)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, _STOP_SIGNALS)


def _work(name: str, command: Callable[[], int]) -> int:
    stops: list[int] = []

    def stop(number: int, _: object) -> None:
        # A terminal signals both processes, and the clean-up must not be interrupted in turn.
        stops.append(number)
        if len(stops) == 1:
            raise KeyboardInterrupt

    try:
        _on_stop(stop)
        status = command()
    except BaseException as error:
        # The bindings turn an interrupt in a callback into some other exception.
        status = _SIGNALLED + stops[0] if stops else _report(name, error)
    stops.append(0)  # From here on, a signal raises nothing.
    for stream in (sys.stdout, sys.stderr):
        with suppress(OSError, AttributeError):
            stream.flush()
    return status


def _report(name: str, error: BaseException) -> int:
    if isinstance(error, SystemExit):
        return error.code if isinstance(error.code, int) else int(error.code is not None)
    if isinstance(error, UsageError):
        say(error)
        return 2
    if isinstance(error, BufferizeError):
        say(error)
    elif isinstance(error, MemoryError):
        say(f"{name}: error: out of memory; split the module")
    elif isinstance(error, ModuleNotFoundError) and error.name in _OPTIONAL:
        say(f"{name}: error: {_OPTIONAL[error.name]} needs {error.name}; pip install {error.name}")
    elif sys.flags.dev_mode:
        sys.excepthook(type(error), error, error.__traceback__)
    else:
        say(f"{name}: error: {error!r}; {FAULT} (PYTHONDEVMODE=1 shows where)")
    return 1


def _read_to_end(pipe: int) -> bytes:
    """Wakes now and then, since Python misses a signal that comes just before it blocks."""
    chunks: list[bytes] = []
    while not chunks or chunks[-1]:
        if select.select([pipe], [], [], _POLL_SECONDS)[0]:
            chunks.append(os.read(pipe, 1 << 16))
    return b"".join(chunks)


def _watch(name: str, child: int, from_child: int) -> int:
    stops: list[int] = []

    def stop(number: int, _: object) -> None:
        stops.append(number)
        os.kill(child, signal.SIGKILL if len(stops) > 1 else number)
        signal.setitimer(signal.ITIMER_REAL, _GRACE_SECONDS)

    signal.signal(signal.SIGALRM, stop)
    _on_stop(stop)
    last_words = os.fsdecode(_read_to_end(from_child).rpartition(b"\0")[2])
    # Once the child is collected, its number may be another process's.
    signal.pthread_sigmask(signal.SIG_BLOCK, (*_STOP_SIGNALS, signal.SIGALRM))
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    if 0 <= status < _SIGNALLED:
        return status
    if has_terminal():
        clear_line()
    if stops or status > 0:
        say(f"{name}: interrupted")
        return _SIGNALLED + stops[0] if stops else status
    if status == -signal.SIGKILL:
        say(f"{name}: error: killed, perhaps for lack of memory; split the module")
    else:
        say(last_words or f"{name}: error: {signal.strsignal(-status)}; {FAULT}")
    return 1
