"""Compile a memref program so that its allocations, copies and tasks come to our run time.

Only the worker process imports this: MLIR and LLVM may abort on what they are given.
"""

import ctypes
import sys
from collections.abc import Callable
from typing import Any

from bufferize.hosts.mlir import lowering, text
from bufferize.hosts.mlir.bindings import load, register_own_dialects
from bufferize.hosts.mlir.jit import retyping
from bufferize.hosts.mlir.jit.call import Code
from bufferize.hosts.mlir.jit.heap import PADDING
from bufferize.hosts.mlir.jit.outlining import outline_tasks
from bufferize.hosts.mlir.jit.preconditions import assert_on_buffers
from bufferize.hosts.mlir.jit.signature import CannotRun
from bufferize.hosts.mlir.tree import CAST, create_before, walk
from bufferize.ir.errors import BufferizeError

_RUNNABLE_DIALECTS = frozenset(
    "affine arith async builtin cf complex func index llvm math memref ptr scf ub vector".split()  # noqa: SIM905
)
_TO_COROUTINES = "async-func-to-async-runtime,async-to-async-runtime,convert-async-to-llvm"
_ALLOCATOR = ("malloc", "aligned_alloc", "free")
_CHECK_ALIGNMENT = "bufferize_check_alignment"
_LEAST_ALIGNMENT = 64


class Compiler:
    def __init__(self, package: str, runtime: dict[str, ctypes.c_void_p]) -> None:
        self.ir = load(package)
        self._engine = load(package, "execution_engine").ExecutionEngine
        self._runtime = runtime
        self._context = self.ir.Context()
        register_own_dialects(self._context)
        self._context.enable_multithreading(False)  # This process forks.
        self._context.allow_unregistered_dialects = True
        if sys.platform == "linux":
            ctypes.CDLL("libgcc_s.so.1", ctypes.RTLD_GLOBAL)  # Helpers for f16 and `powi`.

    def compile(self, code: Code) -> "Compiled":
        with self._context, self.ir.Location.unknown():
            try:
                module = text.load(code.source, self._context)
                alignment = self._lower(module.operation, code)
            except (self.ir.MLIRError, BufferizeError) as error:
                first = str(error).partition("\n")[0].replace("error: ", "", 1)
                raise CannotRun(f"it does not lower to LLVM: {first}") from None
            self._rename_allocator(module.operation)
            symbols = self.ir.SymbolTable(module.operation)
            try:
                engine = self._engine(module, opt_level=0)
            except RuntimeError:
                raise _does_not_lower(lowering.left_over(module.operation)) from None
        for name, address in self._runtime.items():
            if name in symbols and not len(symbols[name].regions[0].blocks):
                engine.raw_register_runtime(name, address)
        return Compiled(engine, alignment)

    def _lower(self, module: Any, code: Code) -> int:
        """Returns the alignment that the program's buffers need."""
        if code.check_bounds:
            assert_on_buffers(module)
        retyping.flatten_memory_spaces(module)
        lowering.to_loops(module, keep_copies=True)
        alignment = self._instrument(module)
        if any(op.name.startswith("async.") for op in walk(module)):
            outline_tasks(module)
            lowering.run(_TO_COROUTINES, module)
        retyping.tokens_to_pointers(module)
        lowering.to_llvm(module)
        return alignment

    def _instrument(self, module: Any) -> int:
        alignment, assumptions = _LEAST_ALIGNMENT, []
        padding = self.ir.IntegerAttr.get(self.ir.IntegerType.get_signless(64), PADDING)
        for op in walk(module):
            name = op.name
            if name.partition(".")[0] not in _RUNNABLE_DIALECTS:
                raise _does_not_lower(op)
            if name in ("memref.alloc", "memref.assume_alignment") and "alignment" in op.attributes:
                alignment = max(alignment, op.attributes["alignment"].value)
            if name == "memref.alloc":
                op.attributes["alignment"] = padding
            elif name == "memref.assume_alignment":
                assumptions.append(op)
            elif name == "memref.copy":
                self._hide_layout(op)
        if assumptions:
            self._check_alignments(module, assumptions)
        return alignment

    def _hide_layout(self, copy: Any) -> None:
        """Keep a dense copy from becoming a `memcpy`, which would hide an overlap."""
        ir, source = self.ir, copy.operands[0]
        old = source.type
        if not isinstance(old, ir.MemRefType):
            return
        dynamic = ir.ShapedType.get_dynamic_stride_or_offset()
        layout = ir.StridedLayoutAttr.get(dynamic, [dynamic] * old.rank)
        hidden = ir.MemRefType.get(old.shape, old.element_type, layout, old.memory_space)
        copy.operands[0] = create_before(copy, CAST, [hidden], [source]).result

    def _check_alignments(self, module: Any, assumptions: list[Any]) -> None:
        ir, index = self.ir, self.ir.IndexType.get()
        declared = ir.Module.parse(f"func.func private @{_CHECK_ALIGNMENT}(index, index)")
        module.regions[0].blocks[0].append(declared.body.operations[0])
        self._context.get_dialect_descriptor("arith")
        callee = {"callee": ir.FlatSymbolRefAttr.get(_CHECK_ALIGNMENT)}
        for op in assumptions:
            value = {"value": ir.IntegerAttr.get(index, op.attributes["alignment"].value)}
            parts = [
                create_before(
                    op, "memref.extract_aligned_pointer_as_index", [index], [*op.operands]
                ),
                create_before(op, "arith.constant", [index], [], value),
            ]
            create_before(op, "func.call", [], [part.result for part in parts], callee)

    def _rename_allocator(self, module: Any) -> None:
        symbols = self.ir.SymbolTable(module)
        for name in _ALLOCATOR:
            if name in symbols:
                function, ours = symbols[name], f"bufferize_{name}"
                self.ir.SymbolTable.replace_all_symbol_uses(name, ours, module)
                self.ir.SymbolTable.set_symbol_name(function, ours)


class Compiled:
    def __init__(self, engine: Any, alignment: int) -> None:
        self._engine = engine
        self.alignment = alignment
        # The address of a function's packed entry point, or 0 if it cannot be linked.
        self.lookup: Callable[[str], int] = engine.raw_lookup


def _does_not_lower(op: Any) -> CannotRun:
    cause = "LLVM rejects it" if op is None else f"{op.name} is left over"
    return CannotRun(f"it does not lower to LLVM for this CPU: {cause}")
