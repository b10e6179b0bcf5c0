"""Symbol look-up in constant time."""

from __future__ import annotations

from abc import ABC, abstractmethod

from bufferize.ir.graph import Op

TABLE_OPS = frozenset({"builtin.module", "gpu.module"})


def is_table(op: Op) -> bool:
    return op.name in TABLE_OPS


def enclosing_table(op: Op) -> Op | None:
    """The nearest op around `op` that is a symbol table."""
    parent = op.parent_op
    while parent is not None and not is_table(parent):
        parent = parent.parent_op
    return parent


class Unlifted(ABC):
    """The note of a module that stands for a larger one: the symbols that were left behind."""

    next_suffix: dict[str, int]
    """For each name that was found taken, where the search for a free one goes on."""

    @abstractmethod
    def __contains__(self, name: str) -> bool: ...

    @abstractmethod
    def lookup(self, name: str) -> Op | None: ...

    @abstractmethod
    def refresh(self) -> None:
        """Those that were looked up may have been renamed."""


class SymbolTable:
    """The symbols of one module. It stays valid as long as they come and go through it."""

    def __init__(self, module: Op) -> None:
        self.module = module
        self._symbols: dict[str, Op] = {}
        self._unlifted = module.note if isinstance(module.note, Unlifted) else None
        self._next_suffix: dict[str, int] = {}
        if self._unlifted is not None:
            self._unlifted.refresh()
            self._next_suffix = self._unlifted.next_suffix
        self._last_inserted: Op | None = None
        for op in module.body.ops:
            name = op.attr("sym_name")
            if isinstance(name, str):
                self._symbols[name] = op

    def lookup(self, name: str) -> Op | None:
        return self._own(name) or (self._unlifted.lookup(name) if self._unlifted else None)

    def _own(self, name: str) -> Op | None:
        op = self._symbols.get(name)
        return op if op is not None and op.parent is not None else None

    def insert(self, op: Op) -> str:
        """Put `op` at the top of the module, renamed if its name is taken. Returns the name."""
        stem: str = op.attr("sym_name")
        name = stem
        while self._own(name) or name in (self._unlifted or ()):
            suffix = self._next_suffix.get(stem, 0)
            self._next_suffix[stem] = suffix + 1
            name = f"{stem}_{suffix}"
        op.set_attr("sym_name", name)
        self._symbols[name] = op
        body, previous = self.module.body, self._last_inserted
        body.insert(op, previous.next if previous and previous.parent else body.first)
        self._last_inserted = op
        return name

    def erase(self, op: Op) -> None:
        self._symbols.pop(op.attr("sym_name"), None)
        op.erase()


class SymbolTables:
    """One table per module, each built when first needed."""

    def __init__(self) -> None:
        self._tables: dict[Op, SymbolTable] = {}

    def of(self, module: Op) -> SymbolTable:
        table = self._tables.get(module)
        if table is None:
            table = self._tables[module] = SymbolTable(module)
        return table

    def around(self, op: Op) -> SymbolTable | None:
        module = enclosing_table(op)
        return None if module is None else self.of(module)

    def lookup(self, user: Op, name: str) -> Op | None:
        """The symbol that `name` means where `user` stands."""
        table = self.around(user)
        return None if table is None else table.lookup(name)

    def invalidate(self, module: Op | None = None) -> None:
        """Forget one module's table, or all, after symbols were added or renamed directly."""
        if module is None:
            self._tables.clear()
        else:
            self._tables.pop(module, None)
