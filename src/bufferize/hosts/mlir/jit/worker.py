"""The process that compiles programs, and forks once for each call.

It has one thread, so forking is safe whatever the user's process does. Each call starts from
the program's initial globals, and may crash without losing the compiled code.
"""

import contextlib
import ctypes
import fcntl
import functools
import os
import resource
import signal
import sys
from collections.abc import Callable, Iterator
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from typing import Any, NoReturn

from bufferize.hosts.mlir.jit import memref
from bufferize.hosts.mlir.jit.call import COMPILE_LIMIT_S, Call, Code, Outcome, perform
from bufferize.hosts.mlir.jit.compiler import Compiler
from bufferize.hosts.mlir.jit.heap import Heap
from bufferize.hosts.mlir.jit.signature import CannotRun

_MEMORY_LIMIT = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // 2


class Server:
    # Set in the forked process of a call.
    _heap: Heap
    _answers: Connection

    def __init__(self, package: str) -> None:
        word = ctypes.c_int64
        self._callbacks = {
            "bufferize_malloc": self._callback(Heap.allocate, word, word),
            "bufferize_free": self._callback(Heap.free, None, word),
            "memrefCopy": self._callback(memref.copy, None, word, word, word),
        }
        addresses = {
            name: ctypes.cast(callback, ctypes.c_void_p)
            for name, callback in self._callbacks.items()
        }
        # A check takes turns between a reference and a candidate.
        self._compile = functools.lru_cache(maxsize=2)(Compiler(package, addresses).compile)

    def answer(self, code: Code, call: Call) -> Outcome | CannotRun:
        signal.alarm(COMPILE_LIMIT_S)
        try:
            compiled = self._compile(code)
            entry = compiled.lookup(call.function)
        except CannotRun as refusal:
            return refusal
        finally:
            signal.alarm(0)
        if not entry:
            return CannotRun("it calls a function that neither it nor the C library defines")
        reader, self._answers = Pipe(duplex=False)
        child = os.fork()
        if child == 0:
            self._run(call, entry, compiled.alignment)
        self._answers.close()
        answer: Outcome | CannotRun | None = None
        with reader, contextlib.suppress(EOFError, OSError):
            answer = reader.recv()
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        return answer or Outcome(crash=_describe_exit(status, call))

    def _run(self, call: Call, entry: int, alignment: int) -> NoReturn:
        signal.setitimer(signal.ITIMER_REAL, call.timeout)
        self._heap = Heap(call.garbage, alignment, _MEMORY_LIMIT)
        self._finish(self._guarded(lambda heap: perform(call, entry, heap)))

    def _callback(self, function: Callable[..., Any], *types: Any) -> Any:
        return ctypes.CFUNCTYPE(*types)(functools.partial(self._guarded, function))

    def _guarded(self, function: Callable[..., Any], *arguments: int) -> Any:
        """No exception can pass through native code, so one ends the call right here."""
        try:
            return function(self._heap, *arguments)
        except CannotRun as refusal:
            self._finish(refusal)
        except Exception as error:
            self._finish(Outcome(crash=f"makes an invalid memref ({error})"))

    def _finish(self, answer: Outcome | CannotRun) -> NoReturn:
        try:
            self._answers.send(answer)
        finally:
            os._exit(0)


def _describe_exit(status: int, call: Call) -> str:
    if status == -signal.SIGALRM:
        return f"does not finish in {call.timeout:g} s"
    if status < 0:
        return f"crashes with {signal.Signals(-status).name}"
    return f"exits with status {status}"


@contextlib.contextmanager
def _dying_with(client: Connection) -> Iterator[None]:
    """Native code does not notice a killed client, so the closing socket sends us all SIGIO."""
    flags = fcntl.fcntl(client, fcntl.F_GETFL)
    fcntl.fcntl(client, fcntl.F_SETOWN, -os.getpgrp())
    fcntl.fcntl(client, fcntl.F_SETFL, flags | os.O_ASYNC)
    if client.poll():
        raise EOFError
    yield
    fcntl.fcntl(client, fcntl.F_SETFL, flags)


def main(package: str, descriptor: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    server, client = Server(package), Connection(descriptor)
    with contextlib.suppress(EOFError, ConnectionError):
        while True:
            request = client.recv()
            with _dying_with(client):
                answer = server.answer(*request)
            client.send(answer)
    os._exit(0)


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
