"""What these passes know of the whole program, and what they have done to it so far."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from itertools import chain
from math import inf, prod
from typing import cast

from bufferize.analysis.arguments import argument_modes
from bufferize.analysis.callgraph import CallGraph
from bufferize.analysis.residence import Residence
from bufferize.analysis.sizes.function import Sizes
from bufferize.analysis.sizes.program import Bounds
from bufferize.cost.profile import estimated_bytes
from bufferize.ir.builder import Extent
from bufferize.ir.graph import Block, Op, Value
from bufferize.ir.symbolic.polynomial import Polynomial
from bufferize.ir.types import Tensor, element_bytes, is_static
from bufferize.ops.control import Function
from bufferize.ops.options import Args
from bufferize.passes.job import Job
from bufferize.passes.savings import Savings
from bufferize.passes.strips.tiling import Extents, Tiling, tiling_of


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
        self._bounded: dict[Value, Extents] = {}
        """The largest shape of each dynamic tensor that has one."""
        self._symbolic: dict[Value, Sequence[Polynomial]] = {}
        self._measure_dynamic_tensors()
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

    @cached_property
    def entries(self) -> list[Op]:
        return [x for x in self.functions if Function.is_public(x) or not self.graph.callers[x]]

    def blocks_in(self, op: Op) -> list[Block]:
        """Those that run when the op does."""
        if op.regions:
            return [] if self.graph.is_function(op) else list(op.blocks())
        callee = self.graph.callee.get(op)
        return [] if callee is None else list(callee.blocks())

    def peak_inside(self, op: Op) -> int:
        if not op.regions and op not in self.graph.callee:
            return 0
        return max([self.peaks.get(block, 0) for block in self.blocks_in(op)], default=0)

    def largest(self, tensor: Value) -> Extents | None:
        shape = tensor.tensor.shape
        if shape is None or None in shape:
            return self._bounded.get(tensor)
        return cast(Extents, shape)

    def note_like(self, new: Value, old: Value) -> None:
        """A new tensor is no larger than an old one along its dynamic axes."""
        if None in new.shape and (largest := self.largest(old)) is not None:
            pairs = zip(new.shape, largest)
            self._bounded[new] = tuple([most if size is None else size for size, most in pairs])

    def are_alike(self, one: Value, other: Value) -> bool:
        """Whether two tensors have one type, and provably the same dynamic sizes."""
        if one.type != other.type or is_static(one.tensor.shape):
            return one.type == other.type
        return one in self._symbolic and self._symbolic[one] == self._symbolic.get(other)

    def _measure_dynamic_tensors(self) -> None:
        bounds = None
        for function in self.functions:
            ops = (function, *self.graph.ops[function])
            values = (x for op in ops for x in chain(op.results, *(b.args for b in op.blocks())))
            dynamic = [x for x in values if type(x.type) is Tensor and None in (x.type.shape or ())]
            if dynamic:
                supposed = self._job.arena and self._job.arena.bound
                bounds = bounds or Bounds(self.graph, self.models, supposed)
                sizes = Sizes.of(function, self.models)
                for value in dynamic:
                    self._symbolic[value] = sizes.shape(value)
                    if inf not in (largest := bounds.largest(value).shape):
                        self._bounded[value] = tuple(map(int, largest))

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
