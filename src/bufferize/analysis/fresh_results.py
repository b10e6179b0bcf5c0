"""Which results of calls lie in no argument. A quick estimate, for use before the analysis."""

from __future__ import annotations

from bufferize.analysis.arguments import stated_mode
from bufferize.ir.graph import Op, Value
from bufferize.ir.symbols import SymbolTables
from bufferize.limits import MAX_CHAIN_LENGTH
from bufferize.ops.control import Call, Function, RegionBranch
from bufferize.ops.options import Args
from bufferize.ops.registry import Models


class FreshResults:
    def __init__(self, models: Models) -> None:
        self._models = models
        self._symbols = SymbolTables()
        self._known: dict[Value, bool] = {}

    def __contains__(self, result: Value) -> bool:
        returned = self._sources(result)
        return returned is not None and all(map(self._is_fresh, returned))

    def _is_fresh(self, start: Value) -> bool:
        if start not in self._known:
            reached = {start: None}
            pending = [start]
            for value in pending:
                sources = self._sources(value) if len(pending) <= MAX_CHAIN_LENGTH else None
                if sources is None:
                    return self._known.setdefault(start, False)
                pending += [x for x in dict.fromkeys(sources) if x not in reached]
                reached.update(dict.fromkeys(sources))
        return self._known.setdefault(start, True)

    def _sources(self, value: Value) -> list[Value] | None:
        """The values whose buffer it may be. None if that may be an argument's or a stranger's."""
        op = value.op or value.block.owner
        model = self._models.of(op)
        if isinstance(model, RegionBranch):
            pairs = (pair for flow in model.flows(op) for pair in zip(*flow))
            return [source for source, target in pairs if target is value] or None
        if value.op is None or model.loads(op) is not None or model.is_read_only(op):
            return None
        if isinstance(model, Call):
            return self._returned(op, model, value.position)
        return [use.value for use in self._models.uses(op) if value in use.targets]

    def _returned(self, call: Op, model: Call, position: int) -> list[Value] | None:
        callee = self._symbols.lookup(call, model.callee(call) or "")
        if callee is None or not isinstance(self._models.of(callee), Function):
            return None
        # Any result may lie in a donated argument, which those of a public function may be.
        modes = map(stated_mode, callee.attr("arg_attrs") or ())
        if Args.DONATE in modes or Function.is_public(callee):
            return None
        return [end.operands[position] for end in self._models.returns(callee)]
