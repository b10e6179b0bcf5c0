"""Groups the values of one loop body that would share a buffer if nothing were copied.

A group is clobbered if it is written, or takes in a value from outside its loop.
"""

from __future__ import annotations

from bufferize.analysis.records import Access, Node


def group(node: Node) -> Node:
    """The one member that stands for the node's group."""
    while (parent := node.group_parent) is not None:
        node.group_parent = node = parent.group_parent or parent
    return node


def join(one: Node, other: Node) -> Node:
    one, other = group(one), group(other)
    if one is not other:
        other.group_parent = one
        one.clobbered = one.clobbered or other.clobbered
    return one


def clobber(node: Node) -> None:
    group(node).clobbered = True


def link(access: Access) -> None:
    for target in access.targets:
        if access.node.loop is not target.loop:
            clobber(target)
        elif access.writes:
            join(access.node, target).clobbered = True
        else:
            join(access.node, target)
