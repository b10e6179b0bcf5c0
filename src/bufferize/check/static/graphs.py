"""Strongly connected components, of call graphs and of control-flow graphs."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import TypeVar

Node = TypeVar("Node")


def components(
    roots: Iterable[Node], successors: Callable[[Node], Iterable[Node]]
) -> list[list[Node]]:
    """Each comes after those that it leads to, and starts with its first member reached."""
    found: list[list[Node]] = []
    depth: dict[Node, int | None] = {}  # On `path`, or None once its component is complete.
    path: list[Node] = []
    starts: list[int] = []  # Where the components on `path` may begin.
    visits: list[tuple[int | None, Iterable[Node]]] = [(None, iter(roots))]
    while visits:
        own, rest = visits[-1]
        for node in rest:
            if node not in depth:
                depth[node] = len(path)
                starts.append(len(path))
                visits.append((len(path), iter(successors(node))))
                path.append(node)
                break
            if (reached := depth[node]) is not None:
                while starts[-1] > reached:
                    starts.pop()
        else:
            visits.pop()
            if own is not None and starts[-1] == own:
                found.append(path[starts.pop() :])
                depth.update(dict.fromkeys(found[-1]))
                del path[own:]
    return found
