"""Which values are views of which, and where each is used last."""

from __future__ import annotations

from collections.abc import Callable, Iterable

from bufferize.ir import order
from bufferize.ir.graph import Block, Op, Value
from bufferize.ir.types import MemRef, Tensor
from bufferize.ops.control import Branching, Call, Loop, Routing
from bufferize.ops.memref import Address, BufferOp, BufferView, Free, Store, exposes
from bufferize.ops.model import OpModel
from bufferize.ops.registry import Models


def is_tracked(value: Value) -> bool:
    """Tensors count too: around ops that stay on them, they are views of buffers."""
    return type(value.type) is MemRef or type(value.type) is Tensor


class Lifetimes:
    """A `base` is a value that is not certainly a view of another. It stands for its views."""

    def __init__(
        self, function: Op, models: Models, freed_by: Callable[[Op], Iterable[int]]
    ) -> None:
        self.models = models
        self.views: dict[Value, Value] = {}
        self.last_use: dict[Block, dict[Value, Op]] = {}
        """For each base that a block uses, the last op in it that does so, or holds one."""
        self.makers: dict[Op, OpModel] = {}
        """The ops that have results or block arguments that are bases, or hold such ops."""
        self.unmanaged: set[Value] = set()
        """Bases that the program frees itself, or that escape."""
        self._freed_by = freed_by
        self.sources: dict[Value, list[Value]] = {}
        """For a base that is no allocation, the bases whose buffer it may be."""
        self._scan_regions(function)
        self._spread_unmanaged()

    def _spread_unmanaged(self) -> None:
        pending, seen = list(self.unmanaged), set()
        while pending:
            sources = self.sources.get(pending.pop(), ())
            if id(sources) not in seen:  # The results of one op share their list.
                seen.add(id(sources))
                self.unmanaged.update(sources)
                pending += sources

    def base(self, value: Value) -> Value:
        return self.views.get(value, value)

    def used_within(self, op: Op) -> set[Value]:
        return {base for block in op.blocks() for base in self.last_use[block]}

    def _scan_regions(self, op: Op) -> None:
        for region in op.regions:
            for block in order.reachable(region):
                self._scan(block)

    def _scan(self, block: Block) -> None:
        last_use = self.last_use[block] = {}
        views, pinned = self.views, []
        op = block.first
        while op is not None:
            is_involved = bool(op.regions)
            for value in op.results:
                is_involved = (
                    is_involved or type(value.type) is MemRef or type(value.type) is Tensor
                )
            for value in op.operands:
                if type(value.type) is MemRef or type(value.type) is Tensor:
                    last_use[views.get(value, value)] = op
                    is_involved = True
            if is_involved:
                model = self.models.unrestricted(op)
                if op.regions or op.results or op.sealed is None:
                    self._scan_op(op, model, last_use)
                if isinstance(model, Address) and exposes(op):
                    pinned.append(self.base(op.operands[0]))
            op = op.next
        for base in pinned:
            if base.block is block and len(block.region) == 1:
                last_use[base] = block.terminator
            else:
                self.unmanaged.add(base)

    def _scan_op(self, op: Op, model: OpModel, last_use: dict[Value, Op]) -> None:
        if isinstance(model, BufferView):
            self.views[op.results[0]] = self.base(op.operands[0])
            return
        if type(model) is BufferOp:  # What it gives, such as a global, belongs to no function.
            return
        is_maker = any(map(is_tracked, op.results))
        if op.regions:
            known = len(self.makers)
            self._scan_regions(op)
            for block in op.blocks():
                is_maker = is_maker or len(self.makers) > known or any(map(is_tracked, block.args))
                for base in self.last_use[block]:
                    if base.block.owner is not op:
                        last_use[base] = op
            if not is_maker:
                return
        if is_maker:
            self.makers[op] = model
        if isinstance(model, Store):
            if op.name != "memref.copy" and is_tracked(op.operands[0]):
                self.unmanaged.add(self.base(op.operands[0]))
        elif isinstance(model, Free):
            self.unmanaged.update(self.base(value) for value in op.operands if is_tracked(value))
        elif isinstance(model, Routing):
            self._scan_routing(op, model)
        else:
            if isinstance(model, Call):
                freed = (op.operands[model.leading + k] for k in self._freed_by(op))
                self.unmanaged.update(map(self.base, freed))
            bases = [self.base(value) for value in op.operands if is_tracked(value)]
            self.sources.update(dict.fromkeys(filter(is_tracked, op.results), bases))

    def _scan_routing(self, op: Op, model: Routing) -> None:
        for flow in model.flows(op):
            for source, target in zip(*flow):
                if is_tracked(target):
                    self.sources.setdefault(target, []).append(self.base(source))
        if isinstance(model, Branching):
            for result in filter(is_tracked, op.results):
                bases = self.sources[result] = list(dict.fromkeys(self.sources.get(result, ())))
                if len(bases) == 1 and bases[0].block.owner is not op:
                    self.views[result] = bases[0]
        elif isinstance(model, Loop) and len(hops := model.hops(op)) == 1:
            inits = op.operands[model.first_init(op) :]
            for init, value, arg, result in zip(inits, hops[0].values, hops[0].args, op.results):
                if is_tracked(arg) and self.base(value) is arg:
                    self.views[result] = self.base(init)
