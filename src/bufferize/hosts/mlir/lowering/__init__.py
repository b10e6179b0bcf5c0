"""From memrefs to the LLVM dialect: MLIR's stock passes, and what they need to be right.

    pipelines       the stock passes
    narrow, floats  elements of fewer than 8 bits, and floats that a CPU lacks
    spaces          frees in a memory space
    stack           stack buffers in loops
    pointers        accesses through a `!ptr.ptr`
    copies          copies that need no library
    weights, blobs  large constants, as plain bytes
    outlining       loop nests as functions, which keeps LLVM fast
    linking         how functions of our own get into a module

`--check` runs the two halves of `lower`, and adds its instruments between them.
"""

from typing import Any

from bufferize.hosts.mlir import host, tree
from bufferize.hosts.mlir.bindings import place_of
from bufferize.hosts.mlir.lowering import copies, floats, narrow, pointers, spaces, stack, weights
from bufferize.hosts.mlir.lowering.pipelines import TO_LLVM, TO_LOOPS, run
from bufferize.ir.errors import BufferizeError

__all__ = ["left_over", "lower", "lower_to_llvm", "run", "to_llvm", "to_loops"]

_TRANSLATED = ("llvm.", "ptr.", "omp.", "builtin.module")
_SYMPTOMS = (tree.CAST, "bufferization.to_tensor", "bufferization.to_buffer")
# Extra passes, each run only on a program with the op that is its key.
_EXPANSIONS = {
    "math.clampf": "math-expand-ops{ops=clampf}",
    "memref.realloc": "expand-realloc",
    "bufferization.dealloc": "bufferization-lower-deallocations",
    "bufferization.clone": "convert-bufferization-to-memref",
}


def lower_to_llvm(module: Any) -> None:
    """Lower a bufferized module to the LLVM dialect, in place. If this raises, it is unchanged."""
    if not hasattr(module, "operation") or module.operation.name != "builtin.module":
        raise TypeError(f"lowering needs a module of MLIR's bindings, not {type(module).__name__}")
    host.verify(module.operation)
    copy = tree.copy_module(module)
    detached = weights.detach(copy.operation)
    lower(copy.operation)
    weights.embed(copy.operation, detached)
    tree.exchange_contents(module.operation, copy.operation)


def lower(module: Any) -> None:
    """To code that needs no library of MLIR's. If this raises, the module is of no more use."""
    to_loops(module)
    to_llvm(module)
    if (op := left_over(module)) is not None:
        raise BufferizeError(
            f"'{op.name}' has no lowering to LLVM here; lower it to loops or to a call first, with"
            " a pass of its dialect or the `rewrite` of its model",
            place_of(op.location),
        )
    host.verify(module, "MLIR's lowering to LLVM does not take this op; write it in another way")
    copies.supply_unranked(module)


def to_loops(module: Any, *, keep_copies: bool = False) -> None:
    """The first half: what is left is loops over loads and stores of whole bytes.

    keep_copies: the caller has a `memrefCopy`, and wants to see strided copies arrive there.
    """
    _expand(module)
    if not keep_copies:
        copies.strided_to_linalg(module)
    floats.emulate(module, floats.used_in(module))
    run(TO_LOOPS, module)
    narrow.widen_accesses(module)
    spaces.free_in_default_space(module)
    stack.hoist_out_of_loops(module)
    pointers.access_through_llvm(module)


def to_llvm(module: Any) -> None:
    """The second half."""
    run(TO_LLVM, module)


def _expand(module: Any) -> None:
    names = {op.name for op in tree.walk(module)}
    if any(name.startswith("tm_tensor.") for name in names):
        _expand_tm_tensor(module)
    if expansions := [passes for name, passes in _EXPANSIONS.items() if name in names]:
        run(",".join(expansions), module)


def _expand_tm_tensor(module: Any) -> None:
    """torch-mlir's pass never frees the temporaries that it makes."""
    known = {op.result for op in tree.walk(module) if op.name == "memref.alloc"}
    run("func.func(tm-tensor-to-loops)", module)
    for op in tree.walk(module):
        if op.name == "memref.alloc" and op.result not in known:
            with op.context, op.location:
                tree.create_before(op.block.operations[-1], "memref.dealloc", [], [op.result])


def left_over(module: Any) -> Any:
    """An op that keeps a lowered module from being translated, if there is one."""
    ops = [op for op in tree.walk(module) if not op.name.startswith(_TRANSLATED)]
    return min(ops, key=lambda op: op.name in _SYMPTOMS, default=None)
