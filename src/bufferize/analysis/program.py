"""The analysis of everything under an op: callees first, and recursion to a fixed point."""

from __future__ import annotations

from bufferize.analysis import summaries
from bufferize.analysis.arguments import preserved_arguments
from bufferize.analysis.callgraph import CallGraph
from bufferize.analysis.decisions import CopyRule, Decisions, copy_before_write
from bufferize.analysis.memory import writes_unseen
from bufferize.analysis.overlaps import Overlaps
from bufferize.analysis.records import TensorSummary
from bufferize.ir.graph import Op
from bufferize.ops.control import Call, Function
from bufferize.ops.model import OpModel, tensor_positions
from bufferize.ops.options import Options
from bufferize.ops.registry import Models


class Analysis:
    def __init__(
        self, root: Op, models: Models, options: Options, copy_rule: CopyRule | None = None
    ) -> None:
        self.root = root
        self.models = models
        self.options = options
        self.graph = CallGraph(root, models)
        self.decisions: dict[Op, Decisions] = {}
        """For each scope that has a body."""
        self.summaries: dict[Op, TensorSummary] = {}
        self._unproved: set[Op] = set()
        """The functions of a recursion whose summaries are only hoped for."""
        self._copy_rule = copy_rule
        self._overlaps = Overlaps(self.graph, models)
        self._has_loads = any(
            type(models.named(name)).loads is not OpModel.loads for name in self.graph.names
        )
        self.groups = self.graph.bottom_up()
        for group in self.groups:
            if self.graph.is_recursive(group):
                self._solve(group)
            else:
                self.summaries[group[0]] = self._summarise(group[0])
        for module in self.graph.modules:
            if self.graph.ops[module]:
                self._decide(module)

    def release(self, scope: Op) -> None:
        """Free the decisions of one scope now, so that what comes next has their memory."""
        if (decisions := self.decisions.pop(scope, None)) is not None:
            decisions.facts.dismantle()

    def crosses_boundary(self, function: Op) -> bool:
        """Whether the function's signature is bufferized too."""
        return isinstance(self.models.of(function), Function)

    def summary_of(self, call: Op) -> TensorSummary | None:
        callee = self.graph.callee.get(call)
        return None if callee is None else self.summaries[callee]

    def _decide(self, scope: Op) -> Decisions:
        options, copy_rule = self.options, self._copy_rule
        is_mentioned = options.policy.guards_unknown_ops and scope in self.graph.mentioned
        if self.crosses_boundary(scope) and not is_mentioned:
            read_only = preserved_arguments(scope, options)
        else:
            read_only = tensor_positions(scope.body.args)
        is_skipped = options.unanalysed_functions and (
            scope.attr("sym_name") in options.unanalysed_functions
        )
        if options.copy_before_write or is_skipped:
            copy_rule = copy_rule or copy_before_write
        if scope in self.decisions:  # From an earlier round of a recursion.
            self.decisions[scope].facts.dismantle()
        decisions = self.decisions[scope] = Decisions(
            scope,
            self.models,
            options,
            self.summary_of,
            read_only_args=read_only,
            has_loads=self._has_loads,
            overlaps=self._overlaps,
            copy_rule=copy_rule,
        )
        return decisions

    def _summarise(self, function: Op) -> TensorSummary:
        if Function.is_declaration(function):
            return summaries.of_declaration(function)
        decisions = self._decide(function)
        if not self.graph.callers[function] and self.options.policy.chooses_signatures:
            return summaries.of_nothing(function)
        return summaries.summarise(decisions, self._has_loads and self._changes_memory(function))

    def _changes_memory(self, function: Op) -> bool:
        for op in self.graph.ops[function]:
            model = self.models.of(op)
            summary = self.summary_of(op) if isinstance(model, Call) else None
            if summary is not None:
                if summary.changes_memory:
                    return True
            elif isinstance(model, Call) or model.changes(op) or writes_unseen(op, model):
                return True
        return False

    def _solve(self, group: list[Op]) -> None:
        """Start from functions that do nothing, and add to that until nothing more turns up."""
        self.summaries.update({function: summaries.of_nothing(function) for function in group})
        self.graph.settle(group, self._widen)
        if not self.options.policy.chooses_signatures:
            return
        hopes = {
            function: summaries.threaded(function, self.summaries[function]) for function in group
        }
        if self._unproved or any(hope != self.summaries[x] for x, hope in hopes.items()):
            self.summaries.update(hopes)
            self.graph.settle(group, self._widen)

    def _widen(self, function: Op) -> bool:
        old, is_first = self.summaries[function], function not in self.decisions
        found = self._summarise(function)
        self._unproved.discard(function)
        if is_first and self.options.policy.chooses_signatures:
            # That a result is an argument can only be proved by assuming it of the inner calls.
            new = summaries.threaded(function, found)
            if new != found:
                self._unproved.add(function)
        else:
            new = summaries.join(old, found)
        self.summaries[function] = new
        return new != old
