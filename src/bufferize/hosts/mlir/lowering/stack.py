"""Makes the stack buffers of loops once.

An iteration of `scf.for` ends the life of its `memref.alloca`s, but MLIR's lowering never pops
them, and itself makes one for each n-D vector transfer. A long loop would overflow the stack.
"""

from typing import Any

from bufferize.hosts.mlir import tree

_SCOPES = ("scf.for", "scf.forall", "scf.parallel")
_BRANCHES = ("scf.if", "scf.index_switch")


def hoist_out_of_loops(module: Any) -> None:
    for op in tree.walk(module):
        if op.name == "memref.alloca" and not len(op.operands):
            _hoist(op)


def _hoist(alloca: Any) -> None:
    scope = alloca.parent
    while scope.name in _BRANCHES:
        scope = scope.parent
    if scope.name in _SCOPES:
        while scope.name.startswith("scf."):
            scope = scope.parent
        alloca.move_before(next(tree.children(scope)))
