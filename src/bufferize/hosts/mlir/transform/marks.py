"""Finds the ops that a script has marked, since a remark cannot hand ops to Python."""

from typing import Any

from bufferize.hosts.mlir import tree
from bufferize.ir.symbols import TABLE_OPS

_GUESSES = 64  # Members of a module that are tried in turn, before the whole payload is searched.


class MarkFinder:
    """A `transform.foreach` takes the functions in order, so the search goes on where it ended."""

    def __init__(self, root: Any) -> None:
        self._root = root
        self._path: list[int] = []
        """Positions from the root down. An op itself may be erased before the next search."""

    def find(self, mark: str, count: int) -> list[Any]:
        """`count` is how many there are at most."""
        found = self._search_on(mark) if count and self._path else []
        if len(found) < count:
            found = tree.marked(self._root, mark)
            self._path = self._path_to(found[0]) if found else []
        return found

    def _search_on(self, mark: str) -> list[Any]:
        """Those in the next member that has any."""
        table = self._root
        for position in self._path[:-1]:
            table = _member(table, position)
        for position in range(self._path[-1], self._path[-1] + _GUESSES):
            member = _member(table, position)
            if member is not None and (found := tree.marked(member, mark)):
                self._path[-1] = position
                return found
        return []

    def _path_to(self, op: Any) -> list[int]:
        path: list[int] = []
        while op != self._root:
            parent = op.parent
            is_member = parent.name in TABLE_OPS
            path = [list(tree.children(parent)).index(op), *path] if is_member else []
            op = parent
        return path


def _member(table: Any, position: int) -> Any:
    if table is None or table.name not in TABLE_OPS:
        return None
    try:
        return table.regions[0].blocks[0].operations[position].operation
    except IndexError:
        return None
