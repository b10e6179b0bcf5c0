"""Scalar bodies that are in the graph are folded away again, so that later passes skip them."""

from __future__ import annotations

from bufferize.ir.graph import Block, Op, SealedBody
from bufferize.ops import linalg


class FoldedBodies:
    def __init__(self) -> None:
        self._bodies: dict[Op, Block] = {}

    def fold(self, op: Op) -> None:
        """The op's one block has to be pure, and to work on scalars only."""
        body = self._bodies[op] = op.body
        ops = body.ops
        local, end = {body, *ops}, ops[-1]
        captures = {x: x for user in ops for x in user.operands if x.owner not in local}
        only = end.operands[0] if len(ops) == len(end.operands) == 1 else None
        forwards = only.position if only is not None and only.owner is body else None
        used = [bool(arg.uses) for arg in body.args]
        op.regions = ()
        op.seal(SealedBody(None, captures, used, forwards, True, linalg.is_indexed(body)))

    def unfold(self) -> None:
        """Has to come before write-back, since no host has these bodies."""
        for op, body in self._bodies.items():
            if op.sealed is not None:
                op.unseal()
                op.add_region([body])
            else:  # The op has been erased.
                for inner in body.ops:
                    inner.erase()
        self._bodies = {}
