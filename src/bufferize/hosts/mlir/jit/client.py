"""Starts the workers that compile and run programs, asks them, and stops them."""

import atexit
import contextlib
import os
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Sequence
from multiprocessing import Pipe
from multiprocessing.connection import wait

from bufferize.hosts.mlir.jit.call import COMPILE_LIMIT_S, Call, Code, Outcome
from bufferize.hosts.mlir.jit.kernels import Kernel
from bufferize.hosts.mlir.jit.signature import CannotRun

_LOG_TAIL_BYTES = 400


class _Worker:
    def __init__(self, package: str) -> None:
        self._connection, theirs = Pipe()
        # Kernels need their own pipe: any input on the first one stops a running call.
        self._kernel_calls, callers = Pipe()
        descriptors = [theirs.fileno(), callers.fileno()]
        # What the program prints, such as the message of a failed assertion.
        self._log = tempfile.TemporaryFile("w+b", buffering=0)  # noqa: SIM115
        settings = {"PYTHONPATH": os.pathsep.join(sys.path), "OPENBLAS_NUM_THREADS": "1"}
        with theirs, callers:
            self._process = subprocess.Popen(
                [sys.executable, "-uPm", f"{__package__}.worker", package, *map(str, descriptors)],
                pass_fds=descriptors,
                stdin=subprocess.DEVNULL,
                stdout=self._log,
                stderr=self._log,
                env=os.environ | settings,
                process_group=0,  # So that stopping it also stops the call that it is running.
            )

    def ask(self, code: Code, call: Call, kernels: Sequence[Kernel]) -> Outcome | CannotRun:
        self._log.seek(0)  # The worker shares this position.
        self._log.truncate()
        try:
            self._connection.send((code, call))
            while self._connection not in wait([self._connection, self._kernel_calls]):
                number, given = self._kernel_calls.recv()
                self._kernel_calls.send(kernels[number](given))
            answer: Outcome | CannotRun = self._connection.recv()
        except (EOFError, ConnectionError):
            status = self._process.wait()
            if status == -signal.SIGALRM:
                raise CannotRun(f"LLVM does not compile it in {COMPILE_LIMIT_S} s") from None
            raise CannotRun(f"the compiler died with status {status}{self._last_words()}") from None
        if isinstance(answer, CannotRun):
            return type(answer)(f"{answer}{self._last_words()}")
        if answer.crash:
            answer.crash += self._last_words()
        return answer

    def _last_words(self) -> str:
        self._log.seek(max(self._log.seek(0, os.SEEK_END) - _LOG_TAIL_BYTES, 0))
        lines = self._log.read().decode(errors="replace").strip().splitlines()
        return f" ({lines[-1].strip()})" if lines else ""

    def stop(self) -> None:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()
        self._connection.close()
        self._kernel_calls.close()
        self._log.close()


# Keyed by our process id too: a forked copy of this process needs workers of its own.
_workers: dict[tuple[int, str], _Worker] = {}
_turn = threading.Lock()


def ask_worker(package: str, code: Code, call: Call, kernels: Sequence[Kernel]) -> Outcome:
    key = (os.getpid(), package)
    with _turn:
        if key not in _workers:
            _workers[key] = _Worker(package)
        try:
            answer = _workers[key].ask(code, call, kernels)
        except BaseException:
            # It died, we were interrupted, or a kernel raised: the two ends are out of step.
            _workers.pop(key).stop()
            raise
    if isinstance(answer, CannotRun):
        raise answer
    return answer


@atexit.register
def _stop_workers() -> None:
    for (owner, _), worker in _workers.items():
        if owner == os.getpid():
            worker.stop()
