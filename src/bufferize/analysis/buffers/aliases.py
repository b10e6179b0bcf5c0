"""Which values of one function may be which buffers.

A *base* is a value that is not certainly a view of another. It stands for its views. Its *sources*
are the bases whose buffer it may be: what a branch yields, a loop carries or a callee returns.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property

from bufferize.analysis.buffers.summaries import BufferSummary, Origins
from bufferize.ir import order
from bufferize.ir.dominance import BlockTree
from bufferize.ir.graph import Block, Op, Value
from bufferize.ir.types import MemRef, Tensor
from bufferize.ops.control import Branching, Call, Loop, Return, Routing
from bufferize.ops.memref import Allocation, BufferOp, BufferView, Free, Reallocation
from bufferize.ops.model import SEQUENTIAL, OpModel, RegionKind
from bufferize.ops.registry import Models


def is_tracked(value: Value) -> bool:
    """Tensors count too: around ops that stay on them, they are views of buffers."""
    return type(value.type) is MemRef or type(value.type) is Tensor


def is_dense(buffer: Value) -> bool:
    type_ = buffer.type
    return type(type_) is MemRef and type_.layout is None and type_.shape is not None


class Aliases:
    """The bases of one function, with their views and their sources.

    summary_of: gives None for a callee that is out of sight.
    separates_placed: each buffer in an arena is a base, so that what is stored in it is its own.
    """

    def __init__(
        self,
        function: Op,
        models: Models,
        summary_of: Callable[[Op], BufferSummary | None],
        separates_placed: bool = False,
    ) -> None:
        self._separates_placed = separates_placed
        self.placed: set[Value] = set()
        self.function = function
        self.models = models
        self.summary_of = summary_of
        self.ops: list[Op] = []
        """Those that can run, each behind the ops that hold it and that define its operands."""
        self.views: dict[Value, Value] = {}
        self.sources: dict[Value, list[Value]] = {}
        self.allocations: dict[Value, Allocation] = {}
        self.frees: dict[Value, list[Op]] = {}
        """For an allocation, the ops that do nothing but free it."""
        self.freed: list[Value] = []
        """The bases that the program may free in any other way."""
        self.yielded: list[Value] = []
        """The bases that leave a region through a terminator whose meaning is not known."""
        self.exits: list[Op] = []
        """The terminators that leave the function."""
        self.returns: list[Op] = []
        """Those of them that give its results."""
        self.makers: dict[Op, OpModel] = {}
        """The ops that have results or block arguments that are bases, or hold such ops."""
        self._foreign: set[Value] = set()
        self._scan_regions(function)

    def base(self, value: Value) -> Value:
        return self.views.get(value, value)

    def bases(self, values: Iterable[Value]) -> list[Value]:
        return [self.views.get(value, value) for value in values if is_tracked(value)]

    def origins(self, bases: Iterable[Value]) -> list[Value]:
        """The bases, and all whose buffer they may be."""
        return order.post_order(bases, lambda base: self.sources.get(base, ()))

    def reached_from(self, bases: Iterable[Value]) -> set[Value]:
        """The bases, and all that may be their buffer."""
        return set(order.post_order(bases, lambda base: self.targets.get(base, ())))

    def returned_bases(self) -> list[Value]:
        return self.bases(value for end in self.returns for value in end.operands)

    def neighbours(self, base: Value) -> list[Value]:
        """Its sources, and the bases that it is a source of."""
        return [*self.sources.get(base, ()), *self.targets.get(base, ())]

    def sharing_its_fate(self, base: Value) -> list[Value]:
        """Any of its aliases may be the one that owns the buffer, if that can have an owner."""
        return self.neighbours(base) if base in self.of_new_buffers else self.sources.get(base, [])

    def returned(self, position: int) -> list[Value]:
        return self.origins(self.bases(end.operands[position] for end in self.returns))

    def highest(self, scores: Mapping[Value, int]) -> dict[Value, int]:
        """For each base, the highest score among the bases that it may get to, itself included."""
        return order.highest(scores, self.sources)

    def lowest(self, scores: Mapping[Value, int]) -> dict[Value, int]:
        return order.lowest(scores, self.sources)

    def is_foreign(self, base: Value) -> bool:
        """Whether it may be a buffer that is neither passed in nor allocated in sight."""
        if base.op is None or base in self.allocations:
            return False
        is_call = isinstance(self.models.unrestricted(base.op), Call)
        return base in self._foreign if is_call else not self.sources.get(base)

    def may_be_new(self, base: Value) -> bool:
        """Whether a buffer on the heap may begin its life in this function as this value."""
        model = base.op and self.models.unrestricted(base.op)
        if isinstance(model, Allocation):
            return model.on_heap
        return type(base.type) is MemRef and isinstance(model, (Call, Reallocation))

    def kind_of(self, block: Block) -> RegionKind:
        return self.models.unrestricted(block.owner).region_kind(block.owner)

    def is_loop_body(self, block: Block) -> bool:
        """Of a sequential loop."""
        return self.kind_of(block) is SEQUENTIAL

    @cached_property
    def targets(self) -> dict[Value, list[Value]]:
        """The reverse of `sources`."""
        return order.reverse(self.sources)

    @cached_property
    def of_new_buffers(self) -> set[Value]:
        """The bases that may point into a buffer on the heap that begins its life here."""
        made = filter(self.may_be_new, (result for op in self.makers for result in op.results))
        return self.reached_from(made)

    @cached_property
    def tree(self) -> BlockTree:
        return BlockTree(self.function, [op for op in self.ops if op.regions])

    @cached_property
    def outermost(self) -> dict[Value, int]:
        """The least nesting that each base gets to. What a loop carries has left its body."""
        nesting = self.tree.nesting
        levels = {buffer: nesting[buffer.block] for buffer in self.allocations}
        for base in self.sources:
            is_carried = base.op is None and self.is_loop_body(base.block)
            levels[base] = nesting[base.block] - is_carried
        levels.update(dict.fromkeys(self.returned_bases(), -1))
        return self.lowest(levels)

    def result_origins(self) -> dict[int, Origins]:
        first_result: dict[Value, int] = {}
        found = {}
        for position in range(len(self.returns[0].operands) if self.returns else 0):
            origins = self.returned(position)
            new = filter(self.may_be_new, origins)
            siblings = {first_result.setdefault(base, position) for base in new} - {position}
            found[position] = Origins(
                tuple([base.position for base in origins if base.owner is self.function.body]),
                tuple(sorted(siblings)),
                any(map(self.is_foreign, origins)),
            )
        return found

    def _scan_regions(self, op: Op) -> None:
        for block in order.reachable_blocks(op):
            self._scan(block)

    def _scan(self, block: Block) -> None:
        model_of, ops, views = self.models.unrestricted, self.ops, self.views
        op = block.first
        while op is not None:
            ops.append(op)
            if op.regions:
                self._scan_nest(op, model_of(op))
            elif op.sealed is None or op.results:
                model = model_of(op)
                if isinstance(model, BufferView) and op.results and not self._separates_placed:
                    views[op.results[0]] = views.get(op.operands[0], op.operands[0])
                elif op.results or isinstance(model, (Free, Routing, Call)):
                    for value in op.results + op.operands:
                        if type(value.type) is MemRef or type(value.type) is Tensor:
                            self._scan_op(op, model)
                            break
            op = op.next
        end = block.last
        if (
            end is not None
            and not end.successors
            and (end.operands or block.owner is self.function)
        ):
            self._scan_exit(end, block.owner)

    def _scan_exit(self, end: Op, owner: Op) -> None:
        model_of = self.models.unrestricted
        if owner is self.function:
            self.exits.append(end)
        if owner is self.function and isinstance(model_of(end), Return):
            self.returns.append(end)
        elif not isinstance(model_of(owner), Routing) or owner is self.function:
            self.yielded += self.bases(end.operands)

    def _scan_op(self, op: Op, model: OpModel) -> None:
        if isinstance(model, BufferView):
            if self._separates_placed and model.is_placement(op):
                self.placed.add(op.result)
                self.sources[op.result], self.makers[op] = [self.base(op.operands[0])], model
            else:
                self.views[op.results[0]] = self.base(op.operands[0])
            return
        if isinstance(model, Allocation):
            self.allocations[op.results[0]] = self.makers[op] = model
            return
        if isinstance(model, Free) and len(op.operands) == 1 and not op.results:
            base = self.base(op.operands[0])
            if base in self.allocations:
                self.frees.setdefault(base, []).append(op)
                return
        if isinstance(model, BufferOp) and not model.derives(op):
            return  # What it gives, such as a global, belongs to no function.
        if any(map(is_tracked, op.results)):
            self.makers[op] = model
        if isinstance(model, Free):
            self.freed += self.bases(op.operands)
        elif isinstance(model, Routing):
            self._follow(op, model)
        elif isinstance(model, Call):
            self._scan_call(op, op.operands[model.leading :])
        else:
            self._may_be_any(op.results, self.bases(op.operands))

    def _scan_nest(self, op: Op, model: OpModel) -> None:
        first, known = len(self.ops), len(self.makers)
        self._scan_regions(op)
        made = list(filter(is_tracked, op.results))
        for block in op.blocks():
            made += filter(is_tracked, block.args)
        if made or len(self.makers) > known:
            self.makers[op] = model
        if made and isinstance(model, Routing):
            self._follow(op, model)
        elif made:
            inner = self.ops[first:]
            blocks = {other.block for other in inner}
            used = self.bases(value for other in (op, *inner) for value in other.operands)
            self._may_be_any(made, [x for x in dict.fromkeys(used) if x.block not in blocks])

    def _may_be_any(self, values: Sequence[Value], bases: list[Value]) -> None:
        """Of the bases, or of each other. Each value stands for the ones before it.

        No tensor stands for a memref to another memref, since overlaps follow only memrefs.
        """
        behind: list[Value] = []
        for value in filter(is_tracked, values):
            sources = self.sources.setdefault(value, [])
            sources += bases
            if type(value.type) is MemRef:
                sources += behind
                behind = []
            else:
                behind += [base for base in bases if type(base.type) is MemRef]
            bases = [value]

    def _scan_call(self, op: Op, arguments: list[Value]) -> None:
        summary = self.summary_of(op) or BufferSummary()
        self.freed += self.bases(arguments[k] for k in summary.freed)
        unknown, known = [], []
        for position, result in enumerate(op.results):
            origins = summary.origins.get(position)
            if not is_tracked(result):
                continue
            if origins is None or origins.is_foreign:
                self._foreign.add(result)
            if origins is None:
                unknown.append(result)
            else:
                known.append(result)
                passed = self.bases(arguments[k] for k in origins.arguments)
                self.sources[result] = passed + [op.results[k] for k in origins.siblings]
        if unknown:
            self._may_be_any(unknown, self.bases(arguments) + known)

    def _follow(self, op: Op, model: Routing) -> None:
        for flow in model.flows(op):
            for source, target in zip(*flow):
                if is_tracked(target):
                    self.sources.setdefault(target, []).append(self.base(source))
        if isinstance(model, Branching):
            for result in filter(is_tracked, op.results):
                bases = self.sources[result] = list(dict.fromkeys(self.sources.get(result, ())))
                if len(bases) == 1 and bases[0].block.owner is not op:
                    self.views[result] = bases[0]
        elif isinstance(model, Loop) and len(edges := model.edges(op)) == 1:
            inits = op.operands[model.first_init(op) :]
            for init, value, arg, result in zip(inits, edges[0].values, edges[0].args, op.results):
                if is_tracked(arg) and self.base(value) is arg:
                    self.views[result] = self.base(init)
