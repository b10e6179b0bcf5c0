"""Compile a memref program so that its allocations and copies come to our run-time functions.

Only the worker process imports this: MLIR and LLVM may abort on what they are given.
"""

import ctypes
import re
import sys
from collections.abc import Callable
from typing import Any

from bufferize.hosts.mlir.bindings import load, register_own_dialects
from bufferize.hosts.mlir.jit import LOWERING, TO_LOOPS, wide_calls
from bufferize.hosts.mlir.jit.call import Code
from bufferize.hosts.mlir.jit.heap import PADDING
from bufferize.hosts.mlir.jit.signature import CannotRun
from bufferize.hosts.mlir.tree import create_before, walk

# Extra passes, each run only on a program that mentions its key.
_EXPANSIONS = {
    "tm_tensor.": "func.func(tm-tensor-to-loops)",
    "memref.realloc": "expand-realloc",
    "bufferization.dealloc": "bufferization-lower-deallocations",
    "bufferization.clone": "convert-bufferization-to-memref",
    # Whether LLVM would need a helper library for bf16 depends on the CPU.
    "bf16": "math-extend-to-supported-types,"
    "arith-emulate-unsupported-floats{source-types=bf16 target-type=f32},"
    "arith-expand{include-bf16}",
}
# Unlike a `memref.cast`, nothing folds this away before the lowering, where it vanishes.
_REINTERPRET = "builtin.unrealized_conversion_cast"
_BOUNDS_CHECKS = "builtin.module(generate-runtime-verification{verbose-level=0})"
_RENAMED = {"malloc": "bufferize_malloc", "free": "bufferize_free"}


class Compiler:
    def __init__(self, package: str, runtime: dict[str, ctypes.c_void_p]) -> None:
        self.ir = load(package)
        self._passes = load(package, "passmanager").PassManager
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
                module = self.ir.Module.parse(code.source)
                if code.check_bounds:
                    self._run(_BOUNDS_CHECKS, module)
                wide_calls.narrow(module, code.private_entry)
                alignment = self._prepare(module)
                self._run(LOWERING, module)
            except self.ir.MLIRError as error:
                raise CannotRun(f"it does not lower to LLVM: {_first_error(error)}") from None
            self._rename_allocator(module)
            try:
                engine = self._engine(module, opt_level=0)
            except RuntimeError:
                raise CannotRun(f"it does not lower to LLVM: {self._leftover(module)}") from None
        for name, address in self._runtime.items():
            engine.raw_register_runtime(name, address)
        return Compiled(engine, alignment)

    def _run(self, pipeline: str, module: Any) -> None:
        try:
            manager = self._passes.parse(pipeline)
        except ValueError:
            raise CannotRun(
                f"this build of MLIR lacks a pass of {pipeline}; name another with --mlir"
            ) from None
        manager.enable_verifier(False)
        manager.run(module.operation)

    def _expand(self, module: Any) -> None:
        """Spell out what the stock lowering, as these wheels build it, cannot take."""
        text = module.operation.get_asm(large_elements_limit=0, assume_verified=True)
        for mention, passes in _EXPANSIONS.items():
            if mention in text:
                self._run(f"builtin.module({passes})", module)
        if re.search(r"[x<]i[1-7][,>]", text):
            self._run(f"builtin.module({TO_LOOPS})", module)
            for op in walk(module.operation):
                if op.name in ("memref.load", "memref.store"):
                    self._widen_access(op)

    def _widen_access(self, op: Any) -> None:
        """Load or store a whole byte. The default wheels abort on anything narrower."""
        ir, position = self.ir, int(op.name == "memref.store")
        buffer = op.operands[position]
        narrow, byte = buffer.type.element_type, ir.IntegerType.get_signless(8)
        if not isinstance(narrow, ir.IntegerType) or narrow.width >= 8:
            return
        wide = ir.MemRefType.get(
            buffer.type.shape, byte, buffer.type.layout, buffer.type.memory_space
        )
        op.operands[position] = create_before(op, _REINTERPRET, [wide], [buffer]).result
        if op.name == "memref.store":
            op.operands[0] = create_before(op, "arith.extui", [byte], [op.operands[0]]).result
        else:
            loaded = create_before(op, "memref.load", [byte], list(op.operands)).result
            op.result.replace_all_uses_with(
                create_before(op, "arith.trunci", [narrow], [loaded]).result
            )
            op.erase()

    def _prepare(self, module: Any) -> int:
        """Rewrite `module` for measuring. Returns the alignment that its allocations need."""
        self._expand(module)
        alignment = 64
        padding = self.ir.IntegerAttr.get(self.ir.IntegerType.get_signless(64), PADDING)
        ops = walk(module.operation)
        self._strip_memory_spaces(ops)
        for op in ops:
            if op.name == "memref.alloc":
                if "alignment" in op.attributes:
                    alignment = max(alignment, op.attributes["alignment"].value)
                op.attributes["alignment"] = padding
            elif op.name == "memref.copy":
                self._hide_layout(op)
        return alignment

    def _strip_memory_spaces(self, ops: list[Any]) -> None:
        """The JIT has one kind of memory, and the lowering knows few spaces."""
        for op in ops:
            values = list(op.results)
            for region in op.regions:
                for block in region:
                    values += block.arguments
            for value in values:
                value.set_type(self._without_space(value.type))
            key = {"func.func": "function_type", "memref.global": "type"}.get(op.name)
            if key:
                stripped = self._without_space(op.attributes[key].value)
                op.attributes[key] = self.ir.TypeAttr.get(stripped)

    def _without_space(self, type_: Any) -> Any:
        ir = self.ir
        if isinstance(type_, ir.MemRefType) and type_.memory_space is not None:
            element = self._without_space(type_.element_type)
            return ir.MemRefType.get(type_.shape, element, type_.layout)
        if isinstance(type_, ir.UnrankedMemRefType) and type_.memory_space is not None:
            return ir.Type.parse(f"memref<*x{type_.element_type}>")
        if isinstance(type_, ir.FunctionType):
            sides = (type_.inputs, type_.results)
            return ir.FunctionType.get(*([self._without_space(t) for t in side] for side in sides))
        return type_

    def _hide_layout(self, copy: Any) -> None:
        """Keep a dense copy from becoming a `memcpy`, which would hide an overlap."""
        ir, source = self.ir, copy.operands[0]
        if not isinstance(source.type, ir.MemRefType):
            return
        dynamic = ir.ShapedType.get_dynamic_stride_or_offset()
        layout = ir.StridedLayoutAttr.get(dynamic, [dynamic] * source.type.rank)
        hidden = ir.MemRefType.get(source.type.shape, source.type.element_type, layout)
        copy.operands[0] = create_before(copy, _REINTERPRET, [hidden], [source]).result

    def _rename_allocator(self, module: Any) -> None:
        symbols = self.ir.SymbolTable(module.operation)
        for old, new in _RENAMED.items():
            if old in symbols:
                self.ir.SymbolTable.replace_all_symbol_uses(old, new, module.operation)
                self.ir.SymbolTable.set_symbol_name(symbols[old], new)

    def _leftover(self, module: Any) -> str:
        names = (op.name for op in walk(module.operation))
        left = {name for name in names if not name.startswith(("llvm.", "builtin.module"))}
        causes = left - {_REINTERPRET} or left
        return f"{', '.join(sorted(causes))} is left over" if causes else "LLVM rejects it"


class Compiled:
    def __init__(self, engine: Any, alignment: int) -> None:
        self._engine = engine
        self.alignment = alignment
        # The address of a function's packed entry point, or 0 if it cannot be linked.
        self.lookup: Callable[[str], int] = engine.raw_lookup


def _first_error(error: Any) -> str:
    for diagnostic in error.error_diagnostics:
        return f"{diagnostic.location}: {diagnostic.message}"
    return str(error)
