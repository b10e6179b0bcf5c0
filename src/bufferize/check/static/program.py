"""Checks all functions of a module, callees first."""

from __future__ import annotations

from bufferize.check.static import arithmetic, calls, control, effects, returns, tasks
from bufferize.check.static.arenas import arena_arguments
from bufferize.check.static.calls import Summary
from bufferize.check.static.conditions import ALWAYS, Conditions
from bufferize.check.static.findings import Findings, StaticResult, Undecided
from bufferize.check.static.graphs import components
from bufferize.check.static.machine import Machine, Rule, can_point, pointing_at
from bufferize.check.static.meanings import Meanings, Role
from bufferize.check.static.memory import Buffer, Kind, Memory
from bufferize.ir.attributes import Symbol
from bufferize.ir.graph import Op
from bufferize.ir.types import I1, MemRef

_STEPS = 100_000
_STEPS_PER_OP = 200
"""The budget of a function. A step executes an op, or makes a node of a decision diagram."""
_TOKENS = ("!async.", "!gpu.async.token", "!nvgpu.device.async.token")
_MODULES = ("builtin.module", "gpu.module")

_RULES: dict[Role, Rule] = {
    **dict.fromkeys(Role, effects.unknown),
    Role.ACCESS: effects.access,
    Role.INSPECT: effects.inspect,
    Role.ARITHMETIC: arithmetic.compute,
    Role.VIEW: effects.view,
    Role.SHIFT: effects.shift,
    Role.ADDRESS: effects.address,
    Role.DERIVE: effects.derive,
    Role.ALLOCATE: effects.allocate,
    Role.ALLOCATE_ON_STACK: effects.allocate_on_stack,
    Role.GLOBAL: effects.get_global,
    Role.FREE: effects.free,
    Role.FREE_UNLESS_RETAINED: effects.free_unless_retained,
    Role.REALLOCATE: effects.reallocate,
    Role.LOAD: effects.load,
    Role.STORE: effects.store,
    Role.START: tasks.start,
    Role.LAUNCH: tasks.launch,
    Role.WAIT: tasks.wait,
    Role.JOIN_GROUP: tasks.join_group,
    Role.TASK_SCOPE: tasks.task_scope,
    Role.BRANCH: effects.branch_that_may_free,
    Role.STACK_SCOPE: control.stack_scope,
    Role.LOOP: control.loop,
    Role.WHILE: control.while_loop,
    Role.PARALLEL: control.parallel,
}


def check_program(root: Op, meanings: Meanings) -> StaticResult:
    findings, pending = Findings(), [root]
    for module in pending:
        members = module.body.ops if module.name in _MODULES else [module]
        functions = []
        for op in members:
            if op.name in _MODULES:
                pending.append(op)
            elif meanings.of(op).role is Role.FUNCTION:
                functions.append(op)
            elif any(type(x.type) is MemRef for one in (op, *op.walk()) for x in one.results):
                findings.function = None
                findings.unchecked(op, f"`{op.name}` has buffers, but is in no known function")
        _Module(module, functions, meanings, findings).check()
    return findings.result()


class _Module:
    def __init__(
        self, module: Op, functions: list[Op], meanings: Meanings, findings: Findings
    ) -> None:
        self._globals = Buffer(Kind.GLOBAL, module, -1, ALWAYS)
        self._meanings = meanings
        self._findings = findings
        self._conditions = Conditions()
        self._by_name = {function.attr("sym_name"): function for function in functions}
        self._ops = {function: function.walk() for function in functions if function.regions[0]}
        self._callees = {
            function: {x: None for op in ops if (x := self._callee(op)) and x in self._ops}
            for function, ops in self._ops.items()
        }
        self._called = {callee for callees in self._callees.values() for callee in callees}
        self._arenas = arena_arguments(self._ops, self._callee)
        self._summaries: dict[Op, Summary] = {}
        """A function that could not be followed has none."""
        self._rules = {**_RULES, Role.CALL: self._call}

    def _callee(self, op: Op) -> Op | None:
        symbol = op.attr("callee") if self._meanings.of(op).role is Role.CALL else None
        return self._by_name.get(symbol.name) if isinstance(symbol, Symbol) else None

    def _call(self, machine: Machine, op: Op) -> None:
        callee = self._callee(op)
        if callee not in self._ops:
            calls.call_external(machine, op, callee)
        elif callee in self._summaries:
            calls.call(machine, op, self._summaries[callee])
        else:
            calls.call_unfollowed(machine, op)

    def check(self) -> None:
        for group in components(self._ops, self._callees.__getitem__):
            self._summaries.update({function: self._blank(function) for function in group})
            size = sum(len(self._ops[function]) for function in group)
            self._conditions.steps_left = _STEPS + _STEPS_PER_OP * size
            is_recursive = len(group) > 1 or group[0] in self._callees[group[0]]
            callers: dict[Op, list[Op]] = {function: [] for function in group}
            for caller in group if is_recursive else ():
                for callee in self._callees[caller].keys() & callers.keys():
                    callers[callee].append(caller)
            pending = dict.fromkeys(group)
            while pending:
                function, _ = pending.popitem()
                if function in self._summaries and self._learn(function):
                    pending = {**dict.fromkeys(callers[function]), **pending}

    def _blank(self, function: Op) -> Summary:
        summary, buffers = Summary([]), 0
        for argument in function.body.args:
            if can_point(argument):
                kind = Kind.WORK if str(argument.type).startswith(_TOKENS) else Kind.ARGUMENT
                buffer = Buffer(kind, function, buffers, ALWAYS)
                buffer.in_arena = argument in self._arenas
                summary.parameters.append(buffer)
                buffers += 1
            else:
                is_flag = argument.type == I1
                summary.parameters.append(self._conditions.unknown() if is_flag else None)
        return summary

    def _learn(self, function: Op) -> bool:
        """Check a function. Returns whether its callers have to know more than before."""
        self._findings.function = function.attr("sym_name")
        summary = self._summaries[function]
        before = summary.snapshot()
        memory = Memory(self._conditions, self._findings, self._globals)
        machine = Machine(memory, self._meanings, self._rules)
        try:
            self._execute(machine, function, summary)
        except (Undecided, RecursionError) as error:
            why = error if isinstance(error, Undecided) else "its conditions are nested too deeply"
            text = f"@{self._findings.function} is not followed from here on: {why}"
            self._findings.unchecked(machine.op or function, text)
            del self._summaries[function]
            return True
        return summary.snapshot() != before

    def _execute(self, machine: Machine, function: Op, summary: Summary) -> None:
        first_variable = self._conditions.variables
        for argument, parameter in zip(function.body.args, summary.parameters):
            if isinstance(parameter, Buffer):
                parameter.revive()
                machine.memory.buffers.append(parameter)
                machine.values[argument] = pointing_at(parameter)
            elif parameter is not None:
                machine.values[argument] = parameter

        def leave(end: Op) -> None:
            returns.check_return(machine, function, end)
            if function in self._called:
                returns.summarise(machine, end, summary, first_variable)

        control.run_blocks(machine, function.regions[0], leave)
        if returns.is_public(function):
            returns.check_arguments_kept(machine, summary)
