"""Which values had better not take the buffer of a donated argument.

Whether the caller frees a result has to be known statically. So a result that lies in an argument
on some paths only is copied on those paths, which costs more than the donation saves.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence

from bufferize.ir import order
from bufferize.ir.graph import Op, Value
from bufferize.ir.types import Tensor
from bufferize.limits import MAX_CHAIN_LENGTH
from bufferize.ops.control import Call, Function, Loop, Routing
from bufferize.ops.registry import Models
from bufferize.ops.use import Use


def returned_by_chance(
    function: Op, uses: Mapping[Op, Sequence[Use]], models: Models
) -> set[Value]:
    """The values whose buffer may be a result on some paths, but need not be on all.

    In `uses`, an op comes after those that it holds.
    """
    flow = _Handovers(models)
    for op, its_uses in uses.items():
        flow.add(op, its_uses)
    ends, sources_of = models.returns(function), flow.sources.__getitem__
    returned = [value for end in ends for value in end.operands]
    # A private function returns a flag, which it needs anyway for an argument that it passes on.
    is_public = Function.is_public(function)
    passed_on = [] if is_public else order.post_order(returned, flow.stated.__getitem__)
    if len(ends) == 1:
        returned = [x for x in order.post_order(returned, sources_of) if x in flow.meetings]
    found = set(order.post_order(returned, sources_of))
    return found.difference(x for x in passed_on if x.owner is function.body)


class _Handovers:
    def __init__(self, models: Models) -> None:
        self._models = models
        self.sources: defaultdict[Value, list[Value]] = defaultdict(list)
        """For each value, those whose buffer it may get."""
        self.stated: defaultdict[Value, list[Value]] = defaultdict(list)
        """Those of them that the program names."""
        self.meetings: set[Value] = set()
        """The values for which that depends on the path."""

    def add(self, op: Op, uses: Sequence[Use]) -> None:
        model = self._models.of(op)
        if isinstance(model, Routing) and not self._updates_in_place(op):
            for passed, received in model.flows(op):
                for source, target in zip(passed, received):
                    self._meet(target, [source])
        elif isinstance(model, Call) and op.results:
            first, *others = op.results  # One stands for all, which keeps this linear.
            self._meet(first, [use.value for use in uses])
            for other in others:
                self._meet(other, [first])
        else:
            dying = [use.value for use in uses if use.elementwise and not use.writes]
            for use in uses:
                for target in use.targets:
                    self.sources[target] += [use.value] if use.reads else [use.value, *dying]
                    self.stated[target].append(use.value)
                    if not use.writes and len(uses) > 1:
                        self.meetings.add(target)

    def _meet(self, target: Value, sources: list[Value]) -> None:
        self.sources[target] += sources
        self.stated[target] += sources
        self.meetings.add(target)

    def _updates_in_place(self, op: Op) -> bool:
        """Whether it is a loop in which each tensor can stay in its buffer."""
        model = self._models.of(op)
        if not isinstance(model, Loop) or len(edges := model.edges(op)) > 1:
            return False
        pairs = zip(edges[0].values, model.carried(op))
        return all(self._comes_from(new, old) for new, old in pairs if type(old.type) is Tensor)

    def _comes_from(self, value: Value, origin: Value) -> bool:
        reached = [value]
        for value in reached:
            if value is origin or len(reached) > MAX_CHAIN_LENGTH:
                return value is origin
            reached += () if value in self.meetings else self.sources[value]
        return False
