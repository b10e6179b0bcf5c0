"""Lifts one function without its module, whose other symbols are lifted when they are looked up.

So a script that takes the functions in turn does not pay for the whole module in each turn.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cached_property
from typing import Any

from bufferize import api
from bufferize.hosts.mlir import isolation
from bufferize.hosts.mlir.bindings import ir_of
from bufferize.ir.graph import Op
from bufferize.ir.symbols import Unlifted


@contextmanager
def editing_apart(function: Any, next_suffix: dict[str, int]) -> Iterator[Op]:
    """As `api.editing`. `next_suffix` is that of `Unlifted`, and serves from turn to turn."""
    with ExitStack() as edits:
        yield _Siblings(function.parent, next_suffix, edits).lift(function)


class _Siblings(Unlifted):
    def __init__(self, module: Any, next_suffix: dict[str, int], edits: ExitStack) -> None:
        self.next_suffix = next_suffix
        self._module = module
        self._edits = edits
        self._lifted: dict[str, Op | None] = {}
        """None under a name that its symbol has given up."""

    @cached_property
    def _symbols(self) -> Any:
        return ir_of(self._module).SymbolTable(self._module)

    def __contains__(self, name: str) -> bool:
        return self.lookup(name) is not None if name in self._lifted else name in self._symbols

    def lookup(self, name: str) -> Op | None:
        if name not in self._lifted and name in self._symbols:
            return self.lift(self._symbols[name].operation)
        op = self._lifted.get(name)
        return op if op is not None and op.parent is not None else None

    def refresh(self) -> None:
        ops = [op for op in self._lifted.values() if op is not None]
        self._lifted = dict.fromkeys(self._lifted) | {op.attr("sym_name"): op for op in ops}

    def lift(self, symbol: Any) -> Op:
        holder = self._edits.enter_context(isolation.alone(symbol))
        module = self._edits.enter_context(api.editing(holder, verified=True, verify_result=False))
        module.note = self
        (op,) = module.body.ops
        self._lifted[op.attr("sym_name")] = op
        return op
