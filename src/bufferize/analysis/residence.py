"""Which tensors may lie in memory that the program has said something about.

What is said of a tensor holds for all that may share its buffer: its views and updates, and what
loops, branches and calls make of those.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property
from typing import TypeVar

from bufferize.analysis.callgraph import CallGraph
from bufferize.analysis.fresh_results import FreshResults
from bufferize.ir.graph import Op, Value
from bufferize.ir.types import Attribute, Tensor
from bufferize.ops.bufferization import AllocTensor
from bufferize.ops.control import Call, Function, Passing, Routing, SharedOutputs
from bufferize.ops.model import OpModel, touches_tensors
from bufferize.ops.registry import Models

T = TypeVar("T")


def may_state_residence(model: OpModel) -> bool:
    kind = type(model)
    return kind.memory_space is not OpModel.memory_space or kind.loads is not OpModel.loads


class Residence:
    def __init__(self, root: Op, models: Models) -> None:
        self._root = root
        self._models = models
        spaces: dict[Value, Attribute] = {}
        visible: dict[Value, None] = {}
        ops = root.walk()
        stating = {
            name for name in {op.name for op in ops} if may_state_residence(models.named(name))
        }
        for op in ops if stating else ():
            if op.name in stating and op.results and type(op.results[0].type) is Tensor:
                model = models.unrestricted(op)
                if (space := model.memory_space(op)) is not None:
                    spaces[op.result] = space
                if model.loads(op) is not None and not model.is_read_only(op):
                    visible[op.result] = None
        self.spaces = self._spread(spaces)
        """The memory space of each tensor that may be in one that the program states."""
        self.visible = self._spread(visible)
        """The tensors whose updates may write a memref of the program's."""
        self.fresh = FreshResults(models)
        """The results of calls that lie in none of their arguments."""

    def is_placed(self, op: Op) -> bool:
        """Whether the op takes or gives a tensor in a stated memory space."""
        spaces = self.spaces
        return bool(spaces) and any(value in spaces for value in (*op.operands, *op.results))

    def _spread(self, facts: dict[Value, T]) -> dict[Value, T]:
        reached = list(facts)
        for value in reached:
            for receiver in self._receivers.get(value, ()):
                if receiver not in facts:
                    facts[receiver] = facts[value]
                    reached.append(receiver)
        return facts

    @cached_property
    def _receivers(self) -> dict[Value, list[Value]]:
        """For each tensor, those that may get its buffer."""
        graph, receivers = CallGraph(self._root, self._models), defaultdict(list)
        for op in self._root.walk():
            for sources, targets in self._flows(op, graph):
                for source, target in zip(sources, targets):
                    if type(source.type) is Tensor:
                        receivers[source].append(target)
        return receivers

    def _flows(self, op: Op, graph: CallGraph) -> Iterator[Passing]:
        model = self._models.of(op)
        if not touches_tensors(op):
            return
        if isinstance(model, Routing):
            yield from model.flows(op)
        elif isinstance(model, Call):
            callee = graph.callee.get(op)
            if callee is not None and not Function.is_declaration(callee):
                yield op.operands[model.leading :], callee.body.args
                yield from ((end.operands, op.results) for end in self._models.returns(callee))
        elif isinstance(model, AllocTensor):  # A copy stays in the memory space of its source.
            yield from (([use.value], op.results) for use in self._models.uses(op))
        else:
            uses = self._models.uses(op)
            yield from (([use.value], [target]) for use in uses for target in use.targets)
            if isinstance(model, SharedOutputs):
                yield [use.value for use in uses], model.shared(op)
