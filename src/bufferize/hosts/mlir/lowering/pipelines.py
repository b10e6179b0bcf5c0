"""MLIR's stock passes, in the order that takes memrefs to the LLVM dialect."""

from typing import Any

from bufferize.hosts.mlir import passes
from bufferize.hosts.mlir.bindings import package_of
from bufferize.ir.errors import BufferizeError

TO_LOOPS = (
    "func.func(lower-vector-mask,lower-vector-multi-reduction),"
    "convert-linalg-to-loops,convert-vector-to-scf,memref-expand,expand-strided-metadata,lower-affine"
)
TO_LLVM = (
    "convert-scf-to-cf,convert-complex-to-standard,convert-math-to-funcs,convert-math-to-llvm,"
    "convert-math-to-libm,convert-vector-to-llvm,convert-to-llvm,reconcile-unrealized-casts"
)


def run(pipeline: str, module: Any) -> None:
    try:
        passes.run(f"builtin.module({pipeline})", module, verify_each=False)
    except BufferizeError as failure:
        (_, place, text), *notes = failure.messages
        problem = f"{text}; MLIR's lowering does not take this op, so write it in another way"
        raise BufferizeError(problem, place, notes) from None
    except ValueError:
        raise BufferizeError(
            f"the build of MLIR in '{package_of(module)}' lacks passes of the lowering to LLVM;"
            " lower the module with that build's own pipeline, or use the default bindings"
        ) from None
