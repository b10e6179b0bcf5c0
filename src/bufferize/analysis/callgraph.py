"""The functions under an op, and who calls whom."""

from __future__ import annotations

from collections.abc import Callable
from itertools import chain

from bufferize.ir import order
from bufferize.ir.graph import Block, Op, Value
from bufferize.ir.symbols import is_table
from bufferize.ir.types import FunctionType
from bufferize.ops.control import Call, Function, FunctionAddress
from bufferize.ops.registry import Models


class CallGraph:
    def __init__(self, root: Op, models: Models) -> None:
        self.functions: list[Op] = []
        """Declarations included."""
        self.modules: list[Op] = []
        """The scopes that are not functions."""
        self.ops: dict[Op, list[Op]] = {}
        """What each scope holds, but for the scopes in it."""
        self.callee: dict[Op, Op] = {}
        """For each direct call to a function under the root."""
        self.calls: dict[Op, list[Op]] = {}
        """For each function, the calls in it."""
        self.callers: dict[Op, list[Op]] = {}
        """For each function, the calls to it."""
        self.address_taken: set[Op] = set()
        self.addresses: dict[Op, list[Op]] = {}
        """For each function that is given as a value, the ops that do so."""
        self.mentioned: set[Op] = set()
        """Named by a user's op, which may call them in any way. Their address is taken too."""
        self.names: set[str] = set()
        """The names of all ops."""
        self._models = models
        self._groups: list[list[Op]] | None = None
        pending = [root]
        for scope in pending:
            self._add_scope(scope, pending)
        self._resolve()
        self.address_taken |= self.mentioned | self.addresses.keys()

    def is_function(self, op: Op) -> bool:
        return isinstance(self._models.unrestricted(op), Function)

    def names_of(self, kinds: type | tuple[type, ...]) -> set[str]:
        """Of the ops under the root for which a model of such a class is declared."""
        return {name for name in self.names if isinstance(self._models.named(name), kinds)}

    def _add_scope(self, scope: Op, pending: list[Op]) -> None:
        (self.functions if self.is_function(scope) else self.modules).append(scope)
        ops = self.ops[scope] = []
        owners = [scope]
        for owner in owners:
            for block in owner.blocks():
                op = block.first
                while op is not None:
                    if not op.regions:
                        ops.append(op)
                    elif is_table(op) or self.is_function(op):
                        pending.append(op)
                    else:
                        ops.append(op)
                        owners.append(op)
                    op = op.next

    def _resolve(self) -> None:
        named: dict[tuple[Block | None, str], Op] = {}
        for function in self.functions:
            named[function.parent, function.attr("sym_name")] = function
            self.callers[function] = []
        samples = {op.name: op for op in chain.from_iterable(self.ops.values())}
        self.names.update(samples)
        kinds = {name: self.call_model(op) for name, op in samples.items() if self._is_call(op)}
        takers = {x for x in samples if isinstance(self._models.named(x), FunctionAddress)}
        foreign = {name for name in samples if not self._models.is_built_in(name)}
        foreign -= {*kinds, *takers}
        for scope, ops in self.ops.items():
            table = scope.parent if scope in self.callers else next(iter(scope.blocks()), None)
            calls = self.calls[scope] = []
            for op in ops if kinds else ():
                if op.name in kinds:
                    calls.append(op)
                    if callee := named.get((table, kinds[op.name].callee(op) or "")):
                        self.callee[op] = callee
                        self.callers[callee].append(op)
            for op in ops if foreign else ():
                names = self._models.unrestricted(op).references(op) if op.name in foreign else ()
                self.mentioned.update(named[table, x] for x in names if (table, x) in named)
            for op in ops if takers else ():
                names = self._models.unrestricted(op).references(op) if op.name in takers else ()
                for function in (named[table, x] for x in names if (table, x) in named):
                    self.addresses.setdefault(function, []).append(op)

    def call_model(self, call: Op) -> Call:
        model = self._models.unrestricted(call)
        assert isinstance(model, Call)
        return model

    def callee_name(self, call: Op) -> str | None:
        """None for an indirect call."""
        return self.call_model(call).callee(call)

    def leading(self, call: Op) -> int:
        return self.call_model(call).leading

    def arguments(self, call: Op) -> list[Value]:
        return call.operands[self.leading(call) :]

    def _is_call(self, op: Op) -> bool:
        return isinstance(self._models.unrestricted(op), Call)

    @property
    def passes_functions(self) -> bool:
        """Whether any value may have a function type."""
        calls = (call for calls in self.calls.values() for call in calls if call not in self.callee)
        if any(isinstance(self._models.named(name), FunctionAddress) for name in self.names):
            return True
        signatures = set(map(Function.signature, self.functions))
        return any(self.callee_name(call) is None for call in calls) or any(
            isinstance(type_, FunctionType) for x in signatures for type_ in x.inputs
        )

    @property
    def foreign_functions(self) -> list[Op]:
        """The other ops with code that modules hold, such as `gpu.func` and `llvm.func`."""
        return [
            op
            for module in self.modules
            for op in self.ops[module]
            if op.parent_op is module and op.regions and op.regions[0]
        ]

    def is_internal(self, function: Op) -> bool:
        """Whether all its calls are in sight, so that its signature is ours to choose."""
        if not self.callers.get(function) or function in self.address_taken:
            return False
        return not Function.is_public(function) and not Function.is_declaration(function)

    def callees(self, function: Op) -> list[Op]:
        return list(filter(None, map(self.callee.get, self.calls[function])))

    def bottom_up(self) -> list[list[Op]]:
        """Groups of functions that call each other, each after the groups that it calls."""
        if self._groups is None:
            self._groups = order.components(self.functions, self.callees)
        return self._groups

    def is_recursive(self, group: list[Op]) -> bool:
        return len(group) > 1 or group[0] in map(self.callee.get, self.calls[group[0]])

    def settle(self, group: list[Op], update: Callable[[Op], bool]) -> None:
        """Update each function of a recursive group, and its callers again if that returns true."""
        callers: dict[Op, dict[Op, None]] = {function: {} for function in group}
        for function in group:
            for callee in filter(callers.__contains__, self.callees(function)):
                callers[callee][function] = None
        pending = dict.fromkeys(reversed(group))  # In a group, callers follow their callees.
        while pending:
            function, _ = pending.popitem()
            if update(function):
                pending.update(callers[function])
