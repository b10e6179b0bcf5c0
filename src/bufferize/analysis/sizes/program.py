"""Upper bounds of sizes over all calls of a program's entry points.

A function is walked once for each call of it, with the sizes that it is given there. Where that
would be endless, or too much work, it is walked once with arguments of any size.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import reduce
from math import inf

from bufferize.analysis.callgraph import CallGraph
from bufferize.analysis.sizes.function import Largest, Sizes
from bufferize.analysis.sizes.walk import Measure, measures
from bufferize.ir import order
from bufferize.ir.graph import Op, Value
from bufferize.ir.symbolic.algebra import Algebra, Definition
from bufferize.ir.symbolic.polynomial import Atom, Polynomial, variable
from bufferize.limits import INLINED_OPS, INLINED_OPS_PER_OP, MAX_INLINED_NESTING
from bufferize.ops.control import Function
from bufferize.ops.registry import Models
from bufferize.ops.sizing import is_ranked


class Bounds:
    """Of the values that the program has now, tensors or memrefs.

    supposed: a bound, which nothing checks, of the dynamic dimensions of the entry points'
        arguments, and of each size that does not follow from those.
    given: the very sizes of some of those dimensions.
    """

    def __init__(
        self,
        graph: CallGraph,
        models: Models,
        supposed: int | None = None,
        given: Mapping[Measure, int] | None = None,
    ) -> None:
        self.graph, self.models, self.supposed = graph, models, supposed
        self.given = given or {}
        defined = (x for x in graph.functions if not Function.is_declaration(x))
        is_asked_for = supposed is not None or given or any(map(Function.max_shapes, defined))
        self.ops_left = INLINED_OPS_PER_OP * sum(map(len, graph.ops.values()))
        self.ops_left += INLINED_OPS if is_asked_for else 0
        self.recursive = {
            x for group in graph.bottom_up() if graph.is_recursive(group) for x in group
        }
        self._runs: dict[Op, list[_Run]] = {function: [] for function in graph.functions}
        unfollowed: set[Op] = set()
        for function in [x for group in reversed(graph.bottom_up()) for x in group]:
            is_covered = graph.is_internal(function) and self._runs[function]
            if not Function.is_declaration(function) and (function in unfollowed or not is_covered):
                runs = [_Run.alone(function, self)]
                for run in runs:
                    self._runs[run.function].append(run)
                    runs += run.calls.values()
                    unfollowed |= run.unfollowed

    def _runs_of(self, inner: Value | Op) -> list[_Run]:
        owner = inner.block.owner
        while owner not in self._runs:
            owner = owner.block.owner
        return self._runs[owner]

    def largest(self, value: Value) -> Largest:
        """Of a ranked tensor or memref in a function."""
        return reduce(Largest.join, [run.largest(value) for run in self._runs_of(value)])

    def likely_elements(self, value: Value) -> int:
        """A bound if there is one, or else a guess."""
        return max(run.likely_elements(value) for run in self._runs_of(value))

    def most_trips(self, loop: Op) -> float:
        """Infinite for what is no sequential loop."""
        return max(run.trips.get(loop, inf) for run in self._runs_of(loop))

    def is_exact(self, value: Value) -> bool:
        """Whether it always has its largest size."""
        counts = {run.elements(value).constant for run in self._runs_of(value)}
        return len(counts) == 1 and None not in counts

    def unbounded_cause(self, value: Value) -> Definition:
        """For a value with no bound, the unknown that is most to blame."""
        run = next(x for x in self._runs_of(value) if x.largest(value).elements == inf)
        algebra, limits = run.algebra, run.largest(value).shape
        unknowns = algebra.leaves(x for x, most in zip(run.shape(value), limits) if most == inf)
        with algebra.at(run.time_of(value.owner)):
            ranges = {atom: algebra.range(variable(atom)) for atom in unknowns}
        worst = max(unknowns, key=lambda atom: (ranges[atom].high, -ranges[atom].low))
        return algebra.definitions[worst]


class _Run(Sizes):
    """One call of a function."""

    def __init__(self, function: Op, bounds: Bounds, caller: _Run | None, depth: int) -> None:
        super().__init__(function, bounds.models, caller.algebra if caller else Algebra())
        self._bounds = bounds
        self._depth = depth
        """How many regions and calls lie around its body."""
        self._is_derived: dict[Atom, bool] = caller._is_derived if caller else {}
        """Whether an atom follows from the dimensions of the entry point's arguments."""
        self.calls: dict[Op, _Run] = {}
        self.unfollowed: set[Op] = set()
        """The functions that it calls, and that have to be walked alone."""

    @staticmethod
    def alone(function: Op, bounds: Bounds) -> _Run:
        run, stated = _Run(function, bounds, None, 0), Function.max_shapes(function)
        run.take_arguments()
        for measure in [x for arg in function.body.args for x in measures(arg)]:
            (arg, axis), size = measure, run.get(measure)
            if measure in bounds.given:
                run.set(measure, Polynomial.of(bounds.given[measure]))
            elif axis is not None or arg in stated:
                run._is_derived.update(dict.fromkeys(size.atoms(), True))
                if bounds.supposed is not None and arg not in stated:
                    run.algebra.assume(-size + bounds.supposed)
        run.run()
        return run

    def on_call(self, op: Op) -> None:
        bounds, callee = self._bounds, self._bounds.graph.callee.get(op)
        if callee is None or Function.is_declaration(callee):
            return
        depth, owner = self._depth + 1, op.block.owner
        while owner is not self.function:
            depth, owner = depth + 1, owner.block.owner
        is_affordable = bounds.ops_left > 0 and depth <= MAX_INLINED_NESTING
        has_sizes = any(map(measures, (*op.operands, *op.results)))
        self.calls.pop(op, None)
        if not (has_sizes and is_affordable) or callee in bounds.recursive:
            self.unfollowed.add(callee)
            return
        bounds.ops_left -= len(bounds.graph.ops[callee])
        run = self.calls[op] = _Run(callee, bounds, self, depth)
        for measure, number in self.pairs(bounds.graph.arguments(op), callee.body.args):
            run.set(measure, number)
        self.receive(run.run(op.results))

    def on_definition(self, values: Sequence[Value]) -> None:
        supposed = self._bounds.supposed
        if supposed is None:
            return
        for size in [x for value in values if is_ranked(value.type) for x in self.shape(value)]:
            if not self._follows_from_arguments(size):
                self.require(-size + supposed)

    def _follows_from_arguments(self, size: Polynomial) -> bool:
        known, definitions = self._is_derived, self.algebra.definitions

        def parts(atom: Atom) -> list[Atom]:
            return [x for operand in definitions[atom].operands for x in operand.atoms()]

        for atom in order.post_order(size.atoms(), lambda x: () if x in known else parts(x)):
            if atom not in known:
                known[atom] = bool(definitions[atom].operands) and all(map(known.get, parts(atom)))
        return all(map(known.get, size.atoms()))
