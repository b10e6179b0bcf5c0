"""What these passes know of the whole program, and what they have done to it so far."""

from __future__ import annotations

from functools import cached_property
from math import inf, prod
from typing import cast

from bufferize.analysis.arguments import argument_modes
from bufferize.analysis.callgraph import CallGraph
from bufferize.analysis.residence import Residence
from bufferize.analysis.sizes.program import Bounds
from bufferize.cost.profile import estimated_bytes
from bufferize.ir.builder import Extent
from bufferize.ir.graph import Block, Op, Value
from bufferize.ir.types import Tensor, element_bytes
from bufferize.ops.control import Function
from bufferize.ops.options import Args
from bufferize.passes.job import Job
from bufferize.passes.savings import Savings
from bufferize.passes.strips.tiling import Sizes, Tiling, tiling_of


class Program:
    def __init__(self, job: Job, savings: Savings) -> None:
        self.models = job.models
        self.savings = savings
        self.graph = CallGraph(job.root, job.models)
        self.peaks: dict[Block, int] = {}
        """Of the blocks that have been measured."""
        self._job = job
        self._residence = Residence(job.root, job.models)
        self._tilings: dict[Op, Tiling | None] = {}
        self._bounded = self._bounds()
        """The largest shape of each dynamic tensor that has one."""
        self._updated_arguments = {
            function.body.args[position]
            for function in self.functions
            for position, mode in argument_modes(function, job.options).items()
            if mode is not Args.PRESERVE
        }

    @cached_property
    def functions(self) -> list[Op]:
        """Those with a body, each after those that it calls."""
        groups = self.graph.bottom_up()
        return [x for group in groups for x in group if not Function.is_declaration(x)]

    @property
    def entries(self) -> list[Op]:
        return [x for x in self.functions if Function.is_public(x) or not self.graph.callers[x]]

    def blocks_in(self, op: Op) -> list[Block]:
        """Those that run when the op does."""
        if op.regions:
            return [] if self.graph.is_function(op) else list(op.blocks())
        callee = self.graph.callee.get(op)
        return [] if callee is None else list(callee.blocks())

    def bytes_at(self, op: Op, for_results: int) -> int:
        """What an op adds to the live bytes while it runs, given what its results take."""
        if not op.regions and op not in self.graph.callee:
            return for_results
        inside = max([self.peaks.get(block, 0) for block in self.blocks_in(op)], default=0)
        if self.models.of(op).region_kind(op).repeats and op.regions:
            return for_results + inside
        return max(for_results, inside)

    def largest(self, tensor: Value) -> Sizes | None:
        shape = tensor.tensor.shape
        if shape is None or None in shape:
            return self._bounded.get(tensor)
        return cast(Sizes, shape)

    def note_like(self, new: Value, old: Value) -> None:
        """A new tensor is no larger than an old one along its dynamic axes."""
        if None in new.shape and (largest := self.largest(old)) is not None:
            pairs = zip(new.shape, largest)
            self._bounded[new] = tuple([most if size is None else size for size, most in pairs])

    def _bounds(self) -> dict[Value, Sizes]:
        ops = [op for function in self.functions for op in (function, *self.graph.ops[function])]
        values = [x for op in ops for x in (*op.results, *(y for b in op.blocks() for y in b.args))]
        dynamic = [x for x in values if type(x.type) is Tensor and None in (x.type.shape or ())]
        if not dynamic:
            return {}
        bounds = Bounds(self.graph, self.models, self._job.arena and self._job.arena.bound)
        shapes = {value: bounds.largest(value).shape for value in dynamic}
        return {
            value: tuple(map(int, shape)) for value, shape in shapes.items() if inf not in shape
        }

    def bytes_of(self, tensor: Value) -> int:
        shape = tensor.tensor.shape
        if shape is None or None not in shape or (largest := self.largest(tensor)) is None:
            return estimated_bytes(tensor.type)
        return prod(largest) * (element_bytes(tensor.tensor.element) or 8)

    def tiling(self, op: Op) -> Tiling | None:
        if op not in self._tilings:
            is_free = not self._residence.is_placed(op)
            self._tilings[op] = tiling_of(op, self.models, self.largest) if is_free else None
        return self._tilings[op]

    def is_named(self, value: Value) -> bool:
        """Whether it is an argument whose updates stay in its buffer."""
        if value.op is not None:
            return False
        return value in self._updated_arguments or not self.graph.is_function(value.block.owner)

    def has_loads(self, block: Block) -> bool:
        """Whether a tensor may lie in memory that ops with effects change or free."""
        owner = block.owner
        while self._loading and not self.graph.is_function(owner):
            owner = owner.block.owner
        return owner in self._loading

    @cached_property
    def _loading(self) -> set[Op]:
        return {
            function
            for function in self.functions
            for op in self.graph.ops[function]
            if op.results and type(op.results[0].type) is Tensor and self.models.of(op).loads(op)
        }

    def note_strip(self, strip: Value, axis: int, most: int, count: Extent) -> None:
        if not isinstance(count, int):
            self.savings.short_strips.append((strip, axis, most))
