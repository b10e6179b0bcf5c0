"""Orders over graphs, without recursion."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TypeVar

from bufferize.ir.graph import Block, Op

T = TypeVar("T")


def post_order(roots: Iterable[T], successors: Callable[[T], Iterable[T]]) -> list[T]:
    """Everything reachable from `roots`; but for cycles, each node after its successors."""
    seen: set[T] = set()
    order = []
    for root in roots:
        if root in seen:
            continue
        seen.add(root)
        path = [(root, iter(successors(root)))]
        while path:
            for node in path[-1][1]:
                if node not in seen:
                    seen.add(node)
                    path.append((node, iter(successors(node))))
                    break
            else:
                order.append(path.pop()[0])
    return order


def components(nodes: Sequence[T], successors: Callable[[T], Sequence[T]]) -> list[list[T]]:
    """The strongly connected components, each after all the others that it reaches."""
    edges = {node: successors(node) for node in nodes}
    predecessors: dict[T, list[T]] = {}
    for node, targets in edges.items():
        for successor in targets:
            predecessors.setdefault(successor, []).append(node)
    taken: set[T] = set()
    found = []
    for root in reversed(post_order(nodes, edges.__getitem__)):
        if root in taken:
            continue
        taken.add(root)
        members = [root]
        for member in members:
            for predecessor in predecessors.get(member, ()):
                if predecessor not in taken:
                    taken.add(predecessor)
                    members.append(predecessor)
        found.append(members)
    return found[::-1]


def successors(block: Block) -> Sequence[Block]:
    return () if block.last is None else block.last.successors


def reachable(region: list[Block]) -> list[Block]:
    """The blocks that can run, in reverse post-order: each after those that dominate it."""
    if len(region) <= 1:
        return region
    return post_order(region[:1], lambda block: successors(block)[::-1])[::-1]


def reachable_blocks(op: Op) -> list[Block]:
    """Those of all its regions."""
    if len(op.regions) == 1:
        return reachable(op.regions[0])
    return [block for region in op.regions for block in reachable(region)]


def predecessors(blocks: list[Block]) -> dict[Block, list[Block]]:
    found: dict[Block, list[Block]] = {block: [] for block in blocks}
    for block in blocks:
        for successor in successors(block):
            found[successor].append(block)
    return found


def cycles(blocks: list[Block]) -> list[list[Block]]:
    groups = components(blocks, successors)
    return [group for group in groups if len(group) > 1 or group[0] in successors(group[0])]


def in_cycles(blocks: list[Block]) -> set[Block]:
    return {block for cycle in cycles(blocks) for block in cycle}


def by_cycles(region: list[Block]) -> list[Block]:
    """As `reachable`, but the blocks of a cycle stand together, ahead of all that it leads to."""
    if len(region) <= 1:
        return region
    rank = {block: k for k, block in enumerate(reachable(region))}
    groups = components(list(rank), successors)[::-1]
    return [block for group in groups for block in sorted(group, key=rank.__getitem__)]


def reverse(edges: Mapping[T, Iterable[T]]) -> dict[T, list[T]]:
    found: dict[T, list[T]] = {}
    for node, targets in edges.items():
        for target in targets:
            found.setdefault(target, []).append(node)
    return found


def highest(scores: Mapping[T, int], edges: Mapping[T, Iterable[T]]) -> dict[T, int]:
    """For each node, the highest score among the nodes that lead to it, itself included."""
    found: dict[T, int] = {}
    for start in sorted(scores, key=scores.__getitem__, reverse=True):
        pending = [start]
        while pending:
            node = pending.pop()
            if node not in found:
                found[node] = scores[start]
                pending += edges.get(node, ())
    return found


def lowest(scores: Mapping[T, int], edges: Mapping[T, Iterable[T]]) -> dict[T, int]:
    negated = highest({node: -score for node, score in scores.items()}, edges)
    return {node: -score for node, score in negated.items()}
