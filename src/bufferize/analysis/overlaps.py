"""The `Overlap` of each function that asks, which takes a tensor that is made of a memref."""

from __future__ import annotations

from functools import cached_property
from typing import TYPE_CHECKING

from bufferize.analysis.buffers.program import Program
from bufferize.analysis.callgraph import CallGraph
from bufferize.ir.graph import Op
from bufferize.ir.symbols import SymbolTables
from bufferize.ops.registry import Models

if TYPE_CHECKING:
    from bufferize.analysis.overlap import Overlap


class Overlaps:
    def __init__(self, graph: CallGraph, models: Models) -> None:
        self.graph = graph
        self._models = models
        self._symbols = SymbolTables()

    def of(self, scope: Op) -> Overlap:
        from bufferize.analysis.overlap import Overlap

        return Overlap(scope, self._program, self._symbols)

    @cached_property
    def _program(self) -> Program:
        program = Program(self.graph, self._models)
        for _ in program.bottom_up() if program.has_holders else ():
            pass  # It learns what each function does with its arguments.
        return program
