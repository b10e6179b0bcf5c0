"""Runs a bufferized program of static shapes on random inputs: to count, or to time it."""

import ctypes
from functools import partial
from typing import Any

import numpy as np
from jobs import best_of
from mlir import ir
from mlir.dialects import arith, memref
from mlir.execution_engine import ExecutionEngine
from mlir.runtime import get_ranked_memref_descriptor

from bufferize import lower_to_llvm
from bufferize.hosts.mlir.jit import Executable
from bufferize.hosts.mlir.jit.signature import signatures
from bufferize.hosts.mlir.tree import walk


def _inputs(module: Any) -> list[np.ndarray]:
    """Small and positive, which keeps all results finite and all indices in range."""
    rng, arrays = np.random.default_rng(0), []
    for slot in signatures(module)["main"].inputs:
        low, high = (0.01, 0.5) if np.issubdtype(slot.dtype, np.floating) else (0, 2)
        arrays.append(np.array(rng.uniform(low, high, slot.shape), slot.dtype))
    return arrays


def count(module: Any) -> dict[str, float]:
    """The heap's peak, the allocations and the bytes copied. Each copy gets to print its size."""
    module.context.load_all_available_dialects()
    for op in [op for op in walk(module.operation) if op.name in ("memref.copy", "linalg.copy")]:
        with op.location, ir.InsertionPoint(op):
            ir.Operation.create("vector.print", operands=[_bytes_of(op.operands[0])])
    outcome = Executable(module).call("main", _inputs(module))
    if outcome.problems:
        raise RuntimeError("; ".join(outcome.problems))
    return {
        "peak": outcome.peak_bytes,
        "copied": sum(outcome.printed),
        "allocations": outcome.allocations,
    }


def _bytes_of(buffer: Any) -> Any:
    index, element = ir.IndexType.get(), buffer.type.element_type
    size = arith.constant(index, 8 if element == index else (element.width + 7) // 8)
    for axis in range(buffer.type.rank):
        size = arith.muli(size, memref.dim(buffer, arith.constant(index, axis)))
    return size


def seconds(module: Any) -> float:
    """Of one call at `-O2`, on inputs that are as they were each time."""
    timed = ir.Module.parse(_with_caller(module), ir.Context())
    lower_to_llvm(timed)
    engine, inputs = ExecutionEngine(timed, opt_level=2), _inputs(module)
    arrays = [array.copy() for array in inputs]
    pointers = [ctypes.pointer(ctypes.pointer(get_ranked_memref_descriptor(x))) for x in arrays]
    call = partial(engine.invoke, "timed", *pointers)
    call()  # This one compiles.
    return best_of(lambda: list(map(np.copyto, arrays, inputs)), lambda _: call(), runs=20)


def _with_caller(module: Any) -> str:
    """The module, and a function @timed that calls @main and frees its results."""
    type_ = next(op for op in module.body if op.attributes["sym_name"].value == "main").type
    slots = signatures(module)["main"].results
    arguments = ", ".join(f"%a{k}" for k in range(len(type_.inputs)))
    parameters = ", ".join(f"%a{k}: {each}" for k, each in enumerate(type_.inputs))
    results = f"%r:{len(slots)} = " if slots else ""
    owned = [k for k, slot in enumerate(slots) if slot.owned is not False]
    frees = "\n".join(f"memref.dealloc %r#{k} : {type_.results[k]}" for k in owned)
    caller = f"""func.func @timed({parameters}) attributes {{llvm.emit_c_interface}} {{
        {results}func.call @main({arguments}) : {type_}
        {frees}
        return }}"""
    return str(module).replace("func.func", f"{caller} func.func", 1)
