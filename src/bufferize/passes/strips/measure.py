"""Keeps the flow of each block until that block changes."""

from __future__ import annotations

from bufferize.ir.graph import Block
from bufferize.passes.strips.flow import Flow
from bufferize.passes.strips.program import Program


class Measures:
    def __init__(self, program: Program) -> None:
        self.program = program
        self._flows: dict[Block, Flow] = {}
        self.work = 0
        """The arithmetic of the ops that could be cut, with each block counted once."""
        for function in program.functions:
            for block in function.blocks():
                self.peak(block)
        for flow in self._flows.values():
            self.work += sum([step.tiling.work for step in flow.steps if step.tiling])

    def flow(self, block: Block) -> Flow:
        if block not in self._flows:
            for op in block.ops:
                if op.regions:
                    for inner in self.program.blocks_in(op):
                        self.peak(inner)
            flow = self._flows[block] = Flow(block, self.program)
            self.program.peaks[block] = flow.peak
        return self._flows[block]

    def has_flow(self, block: Block) -> bool:
        """The body of a loop over strips has none unless it was cut in turn."""
        return block in self._flows

    def peak(self, block: Block) -> int:
        peaks = self.program.peaks
        return peaks[block] if block in peaks else self.flow(block).peak

    def refresh(self, block: Block) -> None:
        """Measures the block again if one of its regions, callees or inputs has changed."""
        flow = self.flow(block)
        if flow.has_new_inputs() or any(
            step.inside != self.program.peak_inside(step.op) for step in flow.steps
        ):
            self.forget(block)
            self.flow(block)

    def forget(self, block: Block) -> None:
        del self._flows[block], self.program.peaks[block]
