"""Groups the values of one loop body that would share a buffer if nothing were copied.

A group is disturbed if it is written, or takes in a value from outside its loop.
"""

from __future__ import annotations

from bufferize.analysis.records import Access, Node


def group(node: Node) -> Node:
    """The one member that stands for the node's group."""
    while (parent := node.kin) is not None:
        node.kin = node = parent.kin or parent
    return node


def join(one: Node, other: Node) -> Node:
    one, other = group(one), group(other)
    if one is not other:
        other.kin = one
        one.disturbed = one.disturbed or other.disturbed
    return one


def disturb(node: Node) -> None:
    group(node).disturbed = True


def link(access: Access) -> None:
    for target in access.targets:
        if access.node.loop is not target.loop:
            disturb(target)
        elif access.writes:
            join(access.node, target).disturbed = True
        else:
            join(access.node, target)
