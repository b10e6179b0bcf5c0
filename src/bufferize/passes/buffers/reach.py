"""Where each buffer of a memref program may get to: other values, results, or out of sight."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from typing import NamedTuple

from bufferize.analysis.callgraph import CallGraph
from bufferize.ir import order
from bufferize.ir.dominance import BlockTree
from bufferize.ir.graph import Block, Op, Value
from bufferize.ir.types import MemRef, Scalar
from bufferize.ops.control import Branching, Call, Function, Jump, Loop, Return
from bufferize.ops.memref import Address, Allocation, Free, Store, exposes
from bufferize.ops.model import SEQUENTIAL, UNKNOWN_OP, OpModel
from bufferize.ops.registry import Models
from bufferize.passes.buffers.lifetimes import Lifetimes, is_tracked
from bufferize.passes.dead_code import remove_unreachable_blocks


class Summary(NamedTuple):
    """What a function does with its arguments, by position."""

    kept: frozenset[int] = frozenset()
    """Those that it frees, or that escape."""
    returned: list[list[int]] | None = None
    """For each result, those that it may lie in. None means any."""
    foreign: frozenset[int] = frozenset()
    """The results that may be neither an argument nor allocated by it, such as globals."""


class Reach:
    """Of one function, as it is now. As in `Lifetimes`, a base stands for its views."""

    def __init__(self, function: Op, program: Program) -> None:
        self.function = function
        self.models = program.models
        self.ops = function.walk()
        self.lifetimes = Lifetimes(function, self.models, lambda call: ())
        self.base = self.lifetimes.base
        self.sources = dict(self.lifetimes.sources)
        """For each base that is no allocation, the bases whose buffer it may be."""
        self.allocations: dict[Value, Allocation] = {}
        self.frees: dict[Value, list[Op]] = {}
        """For an allocation, the ops that do nothing but free it."""
        self.returns: list[Op] = []
        self._program = program
        self._lost: list[Value] = []
        self._foreign: set[Value] = set()
        for op in self.ops:
            if op.sealed is None:
                self._scan(op, self.models.unrestricted(op))
        self.escaped = set(self.origins(self._lost))
        """Bases that may be used unseen, or freed by other ops than `frees`."""

    def _scan(self, op: Op, model: OpModel) -> None:
        if isinstance(model, Allocation):
            self.allocations[op.result] = model
        elif isinstance(model, Return) and op.parent_op is self.function:
            self.returns.append(op)
        elif isinstance(model, Call):
            self._scan_call(op, op.operands[model.leading :])
        elif isinstance(model, Free) and self._frees_by_name(op):
            self.frees.setdefault(self.base(op.operands[0]), []).append(op)
        elif isinstance(model, Address):
            self._lost += self.bases(op.operands) if exposes(op) else ()
        elif isinstance(model, Free) or self._leaves_unseen(op, model):
            self._lost += self.bases(op.operands)
            self._lost += self.lifetimes.used_within(op)
        elif isinstance(model, Store) and op.name != "memref.copy":
            self._lost += self.bases(op.operands[:1])

    def _frees_by_name(self, op: Op) -> bool:
        is_plain = len(op.operands) == 1 and not op.results
        return is_plain and self.base(op.operands[0]) in self.allocations

    def _leaves_unseen(self, op: Op, model: OpModel) -> bool:
        if op.next is None:
            owner = self.models.unrestricted(op.block.owner)
            return not isinstance(model, Jump) and (
                bool(op.successors) or not isinstance(owner, (Branching, Loop))
            )
        # A token or a pointer may stand for the buffer, or for work on it that is still going on.
        types = (result.type for result in op.results)
        return model is UNKNOWN_OP and any(type(x) is Scalar and x.text[0] == "!" for x in types)

    def _scan_call(self, op: Op, arguments: list[Value]) -> None:
        kept, returned, foreign = self._program.summary(op)
        self._foreign.update(op.results if returned is None else (op.results[k] for k in foreign))
        self._lost += self.bases(arguments[k] for k in kept)
        if returned is None:  # All may be any argument. The first says so for the others.
            tracked = list(filter(is_tracked, op.results))
            self.sources.update(dict.fromkeys(tracked[1:], tracked[:1]))
        for result, positions in zip(op.results, returned or ()):
            if is_tracked(result):
                self.sources[result] = self.bases(arguments[k] for k in positions)

    def bases(self, values: Iterable[Value]) -> list[Value]:
        return [self.base(value) for value in values if is_tracked(value)]

    def origins(self, bases: Iterable[Value]) -> list[Value]:
        """The bases, and all whose buffer they may be."""
        return order.post_order(bases, lambda base: self.sources.get(base, ()))

    def returned(self, position: int) -> list[Value]:
        return self.origins(self.bases(end.operands[position] for end in self.returns))

    def highest(self, scores: Mapping[Value, int]) -> dict[Value, int]:
        """For each base, the highest score among the bases that it may get to, itself included."""
        found: dict[Value, int] = {}
        for start in sorted(scores, key=scores.__getitem__, reverse=True):
            pending = [start]
            while pending:
                base = pending.pop()
                if base not in found:
                    found[base] = scores[start]
                    pending += self.sources.get(base, ())
        return found

    def lowest(self, scores: Mapping[Value, int]) -> dict[Value, int]:
        negated = self.highest({base: -score for base, score in scores.items()})
        return {base: -score for base, score in negated.items()}

    def is_ours(self, buffer: Value) -> bool:
        """Whether it is a heap allocation that may move, and that nothing frees or hides."""
        model = self.allocations.get(buffer)
        is_free = buffer not in self.escaped and buffer not in self.frees
        return model is not None and model.on_heap and model.hoistable and is_free

    def is_foreign(self, base: Value) -> bool:
        """Whether it may be a buffer that is neither passed in nor allocated in sight."""
        if base.op is None or base in self.allocations:
            return False
        is_call = isinstance(self.models.unrestricted(base.op), Call)
        return base in self._foreign if is_call else not self.sources.get(base)

    def is_loop_body(self, block: Block) -> bool:
        """Of a sequential loop."""
        model = self.models.unrestricted(block.owner)
        return model.region_kind(block.owner) is SEQUENTIAL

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
        for end in self.returns:
            levels.update(dict.fromkeys(self.bases(end.operands), -1))
        return self.lowest(levels)

    def kept(self) -> frozenset[int]:
        return frozenset(k for k, arg in enumerate(self.function.body.args) if arg in self.escaped)

    def summarise(self) -> Summary:
        index = {arg: k for k, arg in enumerate(self.function.body.args)}
        results = list(map(self.returned, range(len(Function.signature(self.function).results))))
        return Summary(
            self.kept(),
            [[index[base] for base in origins if base in index] for origins in results],
            frozenset(k for k, origins in enumerate(results) if any(map(self.is_foreign, origins))),
        )


class Program:
    """The functions under a root, less their dead blocks, and what callers know of each."""

    def __init__(self, root: Op, models: Models) -> None:
        remove_unreachable_blocks([root, *root.walk()])
        self.models = models
        self.graph = CallGraph(root, models)
        self.recursive: set[Op] = set()
        self._summaries: dict[Op | None, Summary] = {}

    def summary(self, call: Op) -> Summary:
        return self._summaries.get(self.graph.callee.get(call), Summary())

    def bottom_up(self) -> Iterator[Op]:
        """The functions with a body. Each is summarised after the consumer has edited it."""
        for group in self.graph.bottom_up():
            if self.graph.is_recursive(group):
                self.recursive.update(group)
                self.graph.settle(group, self._note_kept)
                yield from group
                self.graph.settle(group, self._note_kept)
            elif not Function.is_declaration(group[0]):
                yield group[0]
                if self.graph.callers[group[0]]:
                    self._summaries[group[0]] = Reach(group[0], self).summarise()

    def _note_kept(self, function: Op) -> bool:
        old = self._summaries.get(function, Summary())
        self._summaries[function] = new = Summary(Reach(function, self).kept())
        return new != old


def reaches(root: Op, models: Models) -> Iterator[Reach]:
    program = Program(root, models)
    return (Reach(function, program) for function in program.bottom_up())


def is_dense(buffer: Value) -> bool:
    type_ = buffer.type
    return type(type_) is MemRef and type_.layout is None and type_.shape is not None
