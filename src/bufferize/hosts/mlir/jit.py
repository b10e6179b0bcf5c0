"""Run memref programs under MLIR's JIT, on NumPy arrays, with every allocation tracked.

No native code runs in this process. A worker, started on first use, compiles and runs it.
"""

import atexit
import contextlib
import importlib.util
import io
import os
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Sequence
from multiprocessing import Pipe
from typing import Any

from bufferize.hosts.mlir.bindings import DEFAULT_PACKAGE, load, package_of
from bufferize.hosts.mlir.jit_call import COMPILE_LIMIT_S, Call, Code, Outcome
from bufferize.hosts.mlir.jit_signature import CannotRun, Slot, signatures

TO_LOOPS = (
    "func.func(lower-vector-mask,lower-vector-multi-reduction),"
    "convert-linalg-to-loops,convert-vector-to-scf,memref-expand,expand-strided-metadata,lower-affine"
)
# The stock passes that take our output to the LLVM dialect.
LOWERING = (
    f"builtin.module({TO_LOOPS},convert-scf-to-cf,convert-complex-to-standard,"
    "convert-math-to-funcs,convert-math-to-llvm,convert-math-to-libm,convert-vector-to-llvm,"
    "convert-to-llvm,reconcile-unrealized-casts)"
)


class Executable:
    """A snapshot of a bufferized module, whose functions can be called.

    With `check_bounds`, an index out of range or sizes that do not match fail an assertion.
    """

    def __init__(self, module: Any, *, check_bounds: bool = False) -> None:
        self.signatures = signatures(module)
        self._package = package_of(module)
        code = io.BytesIO()
        if importlib.util.find_spec(self._package + "._mlir_libs._mlirExecutionEngine"):
            module.operation.write_bytecode(code)
        else:
            # A build without a JIT borrows the default one. Bytecode is not portable.
            self._package = DEFAULT_PACKAGE
            module.operation.print(file=code, binary=True, print_generic_op_form=True)
        self._code = Code(code.getvalue(), check_bounds)

    def call(
        self,
        function: str,
        inputs: Sequence[object],
        *,
        out_shapes: Sequence[tuple[int, ...]] = (),
        garbage: int = 0xFF,
        timeout: float = 600,
    ) -> Outcome:
        """Call `function`, making its out-parameters and arena, and freeing its owned results.

        `out_shapes` are needed if an out-parameter has a dynamic size. Fresh memory is filled
        with the byte `garbage`. A crash is an outcome; `CannotRun` means that there was no run.
        """
        if function not in self.signatures:
            raise CannotRun(f"there is no function @{function}")
        signature = self.signatures[function]
        if any(slot.kind == "tensor" for slot in signature.arguments + signature.results):
            raise CannotRun(f"@{function} still takes or returns tensors")
        if len(inputs) != len(signature.inputs):
            raise CannotRun(f"@{function} takes {len(signature.inputs)} inputs, not {len(inputs)}")
        accepted = [
            slot.accept(value, f"argument {index} of @{function}")
            for index, (slot, value) in enumerate(zip(signature.inputs, inputs))
        ]
        shapes = _other_shapes(signature.arguments, out_shapes)
        call = Call(function, signature, accepted, shapes, garbage, timeout)
        return _ask_worker(self._package, self._code, call)


def copy_module(module: Any) -> Any:
    """A copy in the same context, to bufferize without changing the original."""
    ir = load(package_of(module))
    original = module.operation
    copy = ir.Module.create(original.location)
    for index in range(len(original.attributes)):
        named = original.attributes[index]
        copy.operation.attributes[named.name] = named.attr
    for op in original.regions[0].blocks[0]:
        op.operation.clone(ir.InsertionPoint(copy.body))
    return copy


def _other_shapes(
    arguments: Sequence[Slot], out_shapes: Sequence[tuple[int, ...]]
) -> list[tuple[int, ...]]:
    given, shapes = iter(out_shapes), []
    for slot in arguments:
        if slot.role == "value":
            continue
        static = tuple(size for size in slot.shape or () if size is not None)
        shape = next(given, static) if slot.role == "out" else static
        if not slot.fits(shape):
            raise CannotRun("the shape of an out-parameter or arena is not known")
        shapes.append(shape)
    return shapes


class _Worker:
    def __init__(self, package: str) -> None:
        self._connection, theirs = Pipe()
        # What the program prints, such as the message of a failed assertion.
        self._log = tempfile.TemporaryFile("w+b", buffering=0)  # noqa: SIM115
        settings = {"PYTHONPATH": os.pathsep.join(sys.path), "OPENBLAS_NUM_THREADS": "1"}
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-uPm", __name__ + "_worker", package, str(theirs.fileno())],
                pass_fds=[theirs.fileno()],
                stdin=subprocess.DEVNULL,
                stdout=self._log,
                stderr=self._log,
                env=os.environ | settings,
                process_group=0,  # So that stopping it also stops the call that it is running.
            )

    def ask(self, code: Code, call: Call) -> Outcome | CannotRun:
        self._log.seek(0)  # The worker shares this position.
        self._log.truncate()
        try:
            self._connection.send((code, call))
            answer: Outcome | CannotRun = self._connection.recv()
        except (EOFError, ConnectionError):
            status = self._process.wait()
            if status == -signal.SIGALRM:
                raise CannotRun(f"LLVM does not compile it in {COMPILE_LIMIT_S} s") from None
            raise CannotRun(f"the compiler died with status {status}{self._last_words()}") from None
        if isinstance(answer, CannotRun):
            return CannotRun(f"{answer}{self._last_words()}")
        if answer.crash:
            answer.crash += self._last_words()
        return answer

    def _last_words(self) -> str:
        self._log.seek(max(self._log.seek(0, os.SEEK_END) - 400, 0))
        lines = self._log.read().decode(errors="replace").strip().splitlines()
        return f" ({lines[-1].strip()})" if lines else ""

    def stop(self) -> None:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()
        self._connection.close()
        self._log.close()


# Keyed by our process id too: a forked copy of this process needs workers of its own.
_workers: dict[tuple[int, str], _Worker] = {}
_turn = threading.Lock()


def _ask_worker(package: str, code: Code, call: Call) -> Outcome:
    key = (os.getpid(), package)
    with _turn:
        if key not in _workers:
            _workers[key] = _Worker(package)
        try:
            answer = _workers[key].ask(code, call)
        except BaseException:  # It died, or we were interrupted and are out of step with it.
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
