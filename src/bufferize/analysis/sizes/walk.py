"""The walk over one function, which hands sizes along its control flow.

It takes time in proportion to the function, but for loops whose sizes change: each of those is
walked again a few times.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from functools import reduce
from math import inf

from bufferize.analysis.sizes.carried import Induction, Passed
from bufferize.analysis.sizes.hindsight import Hindsight
from bufferize.ir.dominance import Tree
from bufferize.ir.graph import Block, Op, Value
from bufferize.ir.symbolic.algebra import Algebra
from bufferize.ir.symbolic.facts import Range
from bufferize.ir.symbolic.polynomial import Polynomial
from bufferize.ir.types import is_integer
from bufferize.limits import MAX_FAILED_INDUCTIONS
from bufferize.ops.control import Branching, Call, Function, Jump, Loop
from bufferize.ops.registry import Models
from bufferize.ops.sizing import is_ranked

Measure = tuple[Value, int | None]
"""An integer, or a dynamic dimension."""
Handover = dict[Measure, Passed]
"""What one edge gives to block arguments or to results."""


def measures(value: Value) -> list[Measure]:
    if is_ranked(value.type):
        return [(value, axis) for axis, size in enumerate(value.shape) if size is None]
    return [(value, None)] if is_integer(value.type) else []


class Walk(Hindsight):
    def __init__(self, function: Op, models: Models, algebra: Algebra) -> None:
        super().__init__(models, algebra)
        self.function = function
        self.times: dict[Op | Block, int] = {}
        """Behind each op, and at the top of each block."""
        self.trips: dict[Op, float] = {}
        """Of each loop, at most."""
        self._inductions: dict[Measure, Induction] = {}
        self._failures: Counter[Block] = Counter()

    def run(self, results: Sequence[Value] = ()) -> list[Handover]:
        """Returns what each return hands to `results`. All that it assumes is forgotten again."""
        ends, self.is_walking = set(self.models.returns(self.function)), True
        returned = self._region(self.function.regions[0], ends, results)
        self.is_walking = False
        return returned

    def on_call(self, op: Op) -> None:
        """One function alone knows nothing of what others return."""

    def on_definition(self, values: Sequence[Value]) -> None:
        """Called once all is known that their op or their block tells of them."""

    # Handing over.

    def get(self, measure: Measure) -> Polynomial:
        value, axis = measure
        return self.number(value) if axis is None else self.shape(value)[axis]

    def set(self, measure: Measure, number: Polynomial) -> None:
        value, axis = measure
        if axis is None:
            self.numbers[value] = number
        else:
            sizes = self.shape(value)
            self.shapes[value] = [*sizes[:axis], number, *sizes[axis + 1 :]]

    def pairs(
        self, values: Sequence[Value], targets: Sequence[Value]
    ) -> Iterator[tuple[Measure, Polynomial]]:
        for value, target in zip(values, targets):
            for _, axis in measures(target):
                yield (target, axis), self.algebra.canonical(self.get((value, axis)))

    def _handed(self, values: Sequence[Value], targets: Sequence[Value]) -> Handover:
        pairs = self.pairs(values, targets)
        return {measure: Passed(number, self.algebra.range(number)) for measure, number in pairs}

    def _merged(self, edges: Sequence[Handover]) -> Handover:
        found = {}
        for measure in edges[0] if edges else ():
            numbers, ranges = zip(*[edge[measure] for edge in edges])
            range_ = reduce(Range.join, ranges)
            found[measure] = Passed(self.algebra.choice(numbers, range_), range_)
        return found

    def receive(self, edges: Sequence[Handover]) -> None:
        for measure, passed in self._merged(edges).items():
            self.set(measure, passed.number)

    # Blocks and branches.

    def _block(self, block: Block) -> None:
        self.on_definition(block.args)
        self.times[block] = self.algebra.now
        for op in block.ops:
            model = self.models.unrestricted(op)
            if isinstance(model, Call):
                self.on_call(op)
            elif isinstance(model, Loop):
                self._loop(op, model)
            elif op.regions and not isinstance(model, Function):
                self._nest(op, model.exits(op) if isinstance(model, Branching) else ())
            self.infer(op)
            self.on_definition(op.results)
            self.times[op] = self.algebra.now

    def _reset(self, block: Block) -> None:
        """A walk on a wrong guess may have left what does not hold."""
        if block in self.times:
            self._forget([*block.args, *(result for op in block.ops for result in op.results)])

    def _forget(self, values: list[Value]) -> None:
        for table in (self.numbers, self.shapes, self.conditions, self.contents):
            for value in values:
                table.pop(value, None)

    def _enter(self, block: Block, by: Op) -> None:
        self.models.unrestricted(by).infer_on_entry(by, block, self)

    def _nest(self, op: Op, ends: Collection[Op]) -> None:
        edges, ends = [], set(ends)
        for region in filter(None, op.regions):
            with self.algebra.scope():
                self._reset(region[0])
                self._enter(region[0], op)
                edges += self._region(region, ends, op.results)
        self.receive(edges)

    def _region(
        self, region: list[Block], ends: Collection[Op], results: Sequence[Value]
    ) -> list[Handover]:
        """Returns what each of the terminators `ends` hands to the results."""
        tree = Tree.of(region) if len(region) > 1 else Tree(region[0], {})
        while True:
            with self.algebra.scope():
                exits = self._blocks(tree, ends, results)
            if exits is not None:
                return exits
            self._fail(region[0], [arg for block in region[1:] for arg in block.args])
            self._forget([result for op in region[0].ops for result in op.results])

    def _blocks(
        self, tree: Tree, ends: Collection[Op], results: Sequence[Value]
    ) -> list[Handover] | None:
        """Down the dominator tree. None if a guess about a cycle was wrong."""
        exits, holds = [], True
        sources: dict[Block, list[Block]] = {}
        for block in tree.blocks if tree.parent else ():
            for target in block.terminator.successors:
                sources.setdefault(target, []).append(block)
        incoming: dict[Block, list[Handover]] = {}
        marks: dict[Block, int] = {}
        for block in tree.blocks:
            if block in tree.parent:
                self.algebra.forget(marks[tree.parent[block]])
                self._arrive(block, sources[block], incoming.get(block, []), tree)
            self._block(block)
            marks[block] = self.algebra.mark()
            for target, values in self._jumps(block):
                with self.algebra.scope():
                    self._enter(target, block.terminator)
                    if tree.dominates(target, block):
                        holds &= self._confirm(values, target.args)
                    else:
                        incoming.setdefault(target, []).append(self._handed(values, target.args))
            if block.last in ends:
                exits.append(self._handed(block.terminator.operands, results))
        return exits if holds else None

    def _jumps(self, block: Block) -> list[tuple[Block, Sequence[Value]]]:
        end = block.last
        if end is None or not isinstance(model := self.models.unrestricted(end), Jump):
            return []
        return [(to, values) for to, (values, _) in zip(end.successors, model.flows(end))]

    def _arrive(
        self, block: Block, sources: list[Block], incoming: list[Handover], tree: Tree
    ) -> None:
        """The arguments stay unknown in an irreducible cycle, and behind a jump with no model."""
        self._reset(block)
        latches = [source for source in sources if tree.dominates(block, source)]
        if len(sources) == 1:
            self._enter(block, sources[0].terminator)
        if len(incoming) + len(latches) < len(sources) or not all(map(self._jumps, latches)):
            return
        if latches:
            self._begin_iteration(self._merged(incoming), inf)
        else:
            self.receive(incoming)

    # Loops.

    def _loop(self, op: Op, model: Loop) -> None:
        carried, inits = model.carried(op), op.operands[model.first_init(op) :]
        starts = self._handed(inits, carried)
        trips = self.trips[op] = model.most_trips(op, self)
        while True:
            with self.algebra.scope():
                exits = self._iteration(op, model, starts, trips)
            if exits is not None:
                break
            self._fail(op.body, carried)
        self.receive([*exits, self._handed(inits, op.results)] if model.may_skip(op) else exits)

    def _iteration(
        self, op: Op, model: Loop, starts: Handover, trips: float
    ) -> list[Handover] | None:
        """Returns what it may hand to the results. None if a guess was wrong."""
        edges, leaving = model.edges(op), []
        for block in op.blocks():
            self._reset(block)
        self._begin_iteration(starts, trips)
        for edge in edges:
            self._enter(edge.terminator.block, op)
            self._block(edge.terminator.block)
            if edge.results:
                leaving.append(self._leaving(self._handed(edge.values, edge.results), starts))
            if edge is not edges[-1]:
                for measure, number in self.pairs(edge.values, edge.args):
                    self.set(measure, number)
        return leaving if self._confirm(edges[-1].values, model.carried(op)) else None

    def _leaving(self, handed: Handover, starts: Handover) -> Handover:
        """Of what changes, only the range has a meaning behind the loop."""
        algebra, found = self.algebra, {}
        kept = [x.number for measure, x in starts.items() if self._inductions[measure].is_invariant]
        outer = {algebra.canonical(number): number for number in kept}
        for (value, axis), (number, range_) in handed.items():
            number = outer.get(number) or algebra.unknown(value, axis, algebra.guess(number))
            found[value, axis] = Passed(number, range_)
        return found

    def _begin_iteration(self, starts: Handover, trips: float) -> None:
        for measure, start in starts.items():
            induction = self._inductions.setdefault(measure, Induction(*measure))
            self.set(measure, induction.enter(self.algebra, start, trips))

    def _confirm(self, values: Sequence[Value], carried: Sequence[Value]) -> bool:
        guessed = [(x, n) for x, n in self.pairs(values, carried) if x in self._inductions]
        outcomes = [self._inductions[x].confirm(self.algebra, number) for x, number in guessed]
        return all(outcomes)

    def _fail(self, top: Block, carried: Sequence[Value]) -> None:
        self._failures[top] += 1
        if self._failures[top] >= MAX_FAILED_INDUCTIONS:
            for measure in (x for value in carried for x in measures(value)):
                if measure in self._inductions:
                    self._inductions[measure].give_up()
