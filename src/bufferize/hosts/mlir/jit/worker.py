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
import threading
from collections.abc import Callable, Iterator
from dataclasses import replace
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from typing import Any, NoReturn

from bufferize.hosts.mlir.jit import kernels, memref, printing, tasks
from bufferize.hosts.mlir.jit.call import COMPILE_LIMIT_S, Call, Code, Outcome, perform
from bufferize.hosts.mlir.jit.compiler import Compiled, Compiler
from bufferize.hosts.mlir.jit.heap import AFTER_FREEING, Heap
from bufferize.hosts.mlir.jit.signature import CannotRun, OutOfMemory

_MEMORY_LIMIT = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // 2
_STACK_BYTES = 256 << 20
_DEEPEST_WAITS = 200_000  # In frames: a task that waits runs the next one inside its call.
_BAD_ACCESS = tuple(f"crashes with {name}" for name in ("SIGSEGV", "SIGBUS"))
_HEAP_FUNCTIONS: dict[str, Callable[..., int | None]] = {
    "bufferize_malloc": Heap.allocate,
    "bufferize_aligned_alloc": Heap.allocate_frame,
    "bufferize_free": Heap.free,
    "bufferize_check_alignment": Heap.check_alignment,
    "memrefCopy": memref.copy,
}


class Server:
    # Set in the forked process of a call.
    _heap: Heap
    _scheduler: tasks.Scheduler
    _answers: Connection

    def __init__(self, package: str, kernel_calls: Connection) -> None:
        self._printed: list[float] = []  # It grows only in the forked process.
        self._caller = kernels.Caller(kernel_calls, self._printed)
        self._callbacks = {
            name: self._callback(function, state)
            for functions, state in (
                (_HEAP_FUNCTIONS, lambda: self._heap),
                (tasks.FUNCTIONS, lambda: self._scheduler),
                (kernels.FUNCTIONS, lambda: self._caller),
            )
            for name, function in functions.items()
        }
        self._callbacks |= printing.callbacks(self._printed.append)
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
        answer = self._fork(call, compiled, entry, locks=True)
        if isinstance(answer, Outcome) and answer.crash in _BAD_ACCESS:
            # If it gets further with freed memory left open, that is what it touched.
            again = self._fork(call, compiled, entry, locks=False)
            if isinstance(again, Outcome) and again.crash not in _BAD_ACCESS:
                if not any(AFTER_FREEING in fault for fault in again.faults):
                    again.faults.insert(0, f"reads a buffer {AFTER_FREEING}")
                return replace(again, crash=again.crash and again.faults[0])
        return answer

    def _fork(self, call: Call, compiled: Compiled, entry: int, locks: bool) -> Outcome | CannotRun:
        reader, self._answers = Pipe(duplex=False)
        child = os.fork()
        if child == 0:
            self._heap = Heap(call.garbage, compiled.alignment, _MEMORY_LIMIT, locks)
            self._scheduler = tasks.Scheduler()
            self._run(call, entry)
        self._answers.close()
        answer: Outcome | CannotRun | None = None
        with reader, contextlib.suppress(EOFError, OSError):
            answer = reader.recv()
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        if answer is None and status == -signal.SIGKILL:
            return OutOfMemory("the system has killed it")
        return answer or Outcome(crash=_describe_exit(status, call))

    def _run(self, call: Call, entry: int) -> NoReturn:
        def work() -> None:
            outcome = self._guarded(perform, call, entry, self._heap, self._scheduler)
            complaints = list(self._caller.complaints)
            self._finish(replace(outcome, printed=self._printed, complaints=complaints))

        signal.setitimer(signal.ITIMER_REAL, call.timeout)
        try:
            threading.stack_size(_STACK_BYTES)  # Only a new thread can choose its stack.
            thread = threading.Thread(target=work)
            thread.start()
            thread.join()
        finally:
            self._finish(CannotRun("there is no memory for its stack; raise `ulimit -v`"))

    def _callback(self, function: Callable[..., int | None], state: Callable[[], Any]) -> Any:
        """A C function on words. `function` takes the state of the current call before those."""
        # The C signature has as many words: one more for the result, one less for the state.
        words = [ctypes.c_int64] * function.__code__.co_argcount
        return ctypes.CFUNCTYPE(*words)(
            lambda *given: self._guarded(function, state(), *given) or 0
        )

    def _guarded(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """No exception can pass through native code, so one ends the call right here."""
        try:
            return function(*arguments)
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


def main(package: str, descriptor: int, kernel_calls: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    sys.setrecursionlimit(_DEEPEST_WAITS)
    server, client = Server(package, Connection(kernel_calls)), Connection(descriptor)
    with contextlib.suppress(EOFError, ConnectionError):
        while True:
            request = client.recv()
            with _dying_with(client):
                answer = server.answer(*request)
            client.send(answer)
    os._exit(0)


if __name__ == "__main__":
    main(sys.argv[1], *map(int, sys.argv[2:]))
