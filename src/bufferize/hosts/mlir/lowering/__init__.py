"""From memrefs to the LLVM dialect: MLIR's stock passes, and what they need to be right.

    narrow   accesses to elements of fewer than 8 bits
    spaces   frees in a memory space
    stack    stack buffers in loops

`--check` runs the same two halves, and adds its instruments between them.
"""

from typing import Any

from bufferize.hosts.mlir import host, passes, tree
from bufferize.hosts.mlir.bindings import ir_of, package_of, place_of
from bufferize.hosts.mlir.lowering import narrow, spaces, stack
from bufferize.ir.errors import BufferizeError

TO_LOOPS = (
    "func.func(lower-vector-mask,lower-vector-multi-reduction),"
    "convert-linalg-to-loops,convert-vector-to-scf,memref-expand,expand-strided-metadata,lower-affine"
)
TO_LLVM = (
    "convert-scf-to-cf,convert-complex-to-standard,convert-math-to-funcs,convert-math-to-llvm,"
    "convert-math-to-libm,convert-vector-to-llvm,convert-to-llvm,reconcile-unrealized-casts"
)
_TRANSLATED = ("llvm.", "ptr.", "omp.", "builtin.module")
# Extra passes, each run only on a program with an op whose name starts with its key.
_EXPANSIONS = {
    "tm_tensor.": "func.func(tm-tensor-to-loops)",
    "memref.realloc": "expand-realloc",
    "bufferization.dealloc": "bufferization-lower-deallocations",
    "bufferization.clone": "convert-bufferization-to-memref",
}
# Whether LLVM would need a helper library for bf16 depends on the CPU.
_EXPAND_BF16 = (
    "math-extend-to-supported-types,"
    "arith-emulate-unsupported-floats{source-types=bf16 target-type=f32},"
    "arith-expand{include-bf16}"
)


def lower_to_llvm(module: Any) -> None:
    """Lower a bufferized module to the LLVM dialect, in place. If this raises, it is unchanged."""
    if not hasattr(module, "operation") or module.operation.name != "builtin.module":
        raise TypeError(f"lowering needs a module of MLIR's bindings, not {type(module).__name__}")
    host.verify(module.operation)
    copy = tree.copy_module(module)
    to_loops(copy.operation)
    to_llvm(copy.operation)
    if (op := left_over(copy.operation)) is not None:
        raise BufferizeError(
            f"'{op.name}' has no lowering to LLVM here; bufferize the module, and lower"
            " other dialects, first",
            place_of(op.location),
        )
    host.verify(copy.operation, "MLIR's lowering to LLVM does not take this op")
    tree.exchange_contents(module.operation, copy.operation)


def to_loops(module: Any) -> None:
    """The first half: what is left is loops over loads and stores of whole bytes."""
    ops = tree.walk(module)
    names = {op.name for op in ops}
    expansions = [x for key, x in _EXPANSIONS.items() if any(y.startswith(key) for y in names)]
    types = {value.type for op in ops for value in (*op.operands, *op.results)}
    if any(map(_holds_bf16, types)):
        expansions.append(_EXPAND_BF16)
    run(",".join([*expansions, TO_LOOPS]), module)
    narrow.widen_accesses(module)
    spaces.free_in_default_space(module)
    stack.hoist_out_of_loops(module)


def _holds_bf16(type_: Any) -> bool:
    while hasattr(type_, "element_type"):
        type_ = type_.element_type
    return isinstance(type_, ir_of(type_).BF16Type)


def to_llvm(module: Any) -> None:
    """The second half."""
    run(TO_LLVM, module)


def run(pipeline: str, module: Any) -> None:
    try:
        passes.run(f"builtin.module({pipeline})", module, verify_each=False)
    except ValueError:
        raise BufferizeError(
            f"the build of MLIR in '{package_of(module)}' lacks passes of the lowering to LLVM;"
            " lower the module with that build's own pipeline, or use the default bindings"
        ) from None


def left_over(module: Any) -> Any:
    """An op that keeps a lowered module from being translated, if there is one."""
    ops = [op for op in tree.walk(module) if not op.name.startswith(_TRANSLATED)]
    return min(ops, key=lambda op: op.name == tree.CAST, default=None)  # A cast is a symptom.
