"""Run memref programs under MLIR's JIT, on NumPy arrays, with every allocation tracked.

No native code runs in this process. A worker, started on first use, compiles and runs it.

    signature, elements, call   what crosses to the worker, and back
    client, worker              the two ends
    compiler                    the lowering, with our run time in it
    preconditions, retyping,    what it does to a program first
    outlining
    heap, memref, tasks         that run time: the allocator, descriptors and copies, and `async`
    printing                    what stands in for `vector.print`
    kernels                     calls from the program to Python functions in this process
"""

import importlib.util
import io
from collections.abc import Sequence
from typing import Any

from bufferize.hosts.mlir.bindings import DEFAULT_PACKAGE, package_of
from bufferize.hosts.mlir.jit.call import Call, Code, Outcome
from bufferize.hosts.mlir.jit.client import ask_worker
from bufferize.hosts.mlir.jit.kernels import Kernel
from bufferize.hosts.mlir.jit.signature import CannotRun, Parameter, signatures


class Executable:
    """A snapshot of a bufferized module, whose functions can be called.

    With `check_bounds`, an index out of range or sizes that do not match fail an assertion.
    """

    def __init__(
        self, module: Any, *, check_bounds: bool = False, kernels: Sequence[Kernel] = ()
    ) -> None:
        self._kernels = kernels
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
        if not importlib.util.find_spec(self._package):
            raise CannotRun(
                "this build of MLIR has no JIT; install bufferize without --no-deps, to borrow one"
            )
        if function not in self.signatures:
            raise CannotRun(f"there is no function @{function}")
        signature = self.signatures[function]
        if any(parameter.kind == "tensor" for parameter in signature.arguments + signature.results):
            raise CannotRun(f"@{function} still takes or returns tensors")
        if len(inputs) != len(signature.inputs):
            raise CannotRun(f"@{function} takes {len(signature.inputs)} inputs, not {len(inputs)}")
        accepted = [
            parameter.accept(value, f"argument {index} of @{function}")
            for index, (parameter, value) in enumerate(zip(signature.inputs, inputs))
        ]
        shapes = _other_shapes(signature.arguments, out_shapes)
        call = Call(function, signature, accepted, shapes, garbage, timeout)
        return ask_worker(self._package, self._code, call, self._kernels)


def _other_shapes(
    arguments: Sequence[Parameter], out_shapes: Sequence[tuple[int, ...]]
) -> list[tuple[int, ...]]:
    given, shapes = iter(out_shapes), []
    for parameter in arguments:
        if parameter.role == "value":
            continue
        static = tuple(size for size in parameter.shape or () if size is not None)
        shape = next(given, static) if parameter.role == "out" else static
        if parameter.shape is not None:
            shape = shape[: len(parameter.shape)]  # Without the lanes of vectors.
        if not parameter.fits(shape):
            raise CannotRun("the shape of an out-parameter or arena is not known")
        shapes.append(shape)
    return shapes
