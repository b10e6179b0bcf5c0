"""Lifts a host's ops into the graph, in one walk."""

from __future__ import annotations

from collections.abc import Iterable
from itertools import repeat
from sys import intern
from typing import Any

from bufferize.hosts import scalar_bodies
from bufferize.hosts.reader import Reader
from bufferize.ir.bodies import SealedBody
from bufferize.ir.graph import NO_ATTRS, Block, Op, Value, dismantle
from bufferize.ir.types import INDEX, Scalar
from bufferize.limits import MAX_NESTING

OUR_FAULT = "this is a fault in bufferize, or in a model or a hook given to it"
"""The remedy for a result that does not verify."""


class Lifted:
    """The graph of one op, and what write-back has to know about how it was. Hosts subclass it."""

    def __init__(self, codec: Reader, root: Any) -> None:
        self.codec = codec
        lifter = _Lifter(codec, root)
        self.ops = lifter.ops
        """Each op before those that it holds. Their `origin` is what they were lifted from."""
        self.blocks = lifter.blocks
        """Each block with its arguments."""
        self.used_early = lifter.resolve_forward_uses()
        """The host's values that are used above their definition."""
        self.root = self.ops[0]

    def write_back(self, verify_result: bool, disposable: bool) -> None:
        """Make the host's IR equal to the graph. The graph is of no further use.

        With `verify_result`, a result that is not valid is an error. The IR is then put back,
        unless it is `disposable`.
        """
        raise NotImplementedError

    def dismantle(self) -> None:
        """Free the graph, which is all cycles, without the garbage collector."""
        dismantle([*self.root.walk(), self.root])
        dismantle([op for op in self.ops if op.results or op.regions])
        del self.ops, self.blocks


class _Lifter:
    """Goes through the list of the host's ops, of which each block takes as many as it holds."""

    def __init__(self, codec: Reader, root: Any) -> None:
        self.ops: list[Op] = []
        self.blocks: list[tuple[Block, tuple[Value, ...]]] = []
        self._codec = codec
        self._hosts = codec.walk(root)
        # Every pass looks names up, and a host makes a new string for each op.
        self._names = list(map(intern, map(codec.name_of, self._hosts)))
        self._next = 0
        self._values: dict[Any, Value] = {}
        self._pending: dict[Any, Value] = {}
        self._lift_ops(1, 0, {}, may_seal=False)

    def _lift_ops(
        self, count: int, depth: int, targets: dict[Any, Block], may_seal: bool
    ) -> list[Op]:
        """The next ops of one block. `targets` are the blocks that they can jump to."""
        codec, values, lifted = self._codec, self._values, []
        for _ in range(count):
            position = self._next
            self._next, host = position + 1, self._hosts[position]
            operands = []
            for operand in list(host.operands):  # Much quicker than the bindings' own iteration.
                operands.append(values.get(operand) or self._forward(operand))
            op = Op(self._names[position], operands, codec, host, NO_ATTRS, host)
            results = host.results
            if size := len(results):
                self._define((results[0],) if size == 1 else list(results), op, op.results)
            if targets:
                op.successors = [targets[successor] for successor in host.successors]
            self.ops.append(op)
            lifted.append(op)
            if len(host.regions) and not (may_seal and self._seal(op)):
                self._lift_regions(op, depth + 1, may_seal or not depth)
        return lifted

    def _define(self, hosts: Iterable[Any], owner: Op | Block, defined: list[Value]) -> None:
        codec = self._codec
        for host in hosts:
            host_type = host.type
            type_ = codec.types.get(host_type) or codec.decode_type(host_type)
            value = self._values[host] = Value(type_, owner, host)
            defined.append(value)

    def _lift_regions(self, op: Op, depth: int, may_seal: bool) -> None:
        if depth > MAX_NESTING:
            raise op.error(
                f"regions are nested more than {MAX_NESTING} deep; move the inner ones into a"
                " function"
            )
        regions, ops_of = op.origin.regions, self._codec.ops_of
        for index in range(len(regions)):
            hosts = regions[index].blocks
            # Iterating over MLIR's blocks ends in a C++ exception, and indexing them is linear.
            if len(hosts) == 1:
                blocks, targets = [self._block(hosts[0])], {}
            else:
                targets = {host: self._block(host) for host in hosts}
                blocks = list(targets.values())
            op.add_region(blocks)
            for block in blocks:
                # Among branches, a body may capture a value that has not been lifted yet.
                count = len(ops_of(block.handle))
                block.fill(self._lift_ops(count, depth, targets, may_seal and not targets))

    def _block(self, host: Any) -> Block:
        block = Block()
        block.handle = host
        if arguments := list(self._codec.arguments_of(host)):
            self._define(arguments, block, block.args)
        self.blocks.append((block, tuple(block.args)))
        return block

    def _seal(self, op: Op) -> bool:
        """Summarise the body that comes next, if it works on scalars only."""
        first = self._next
        outline = scalar_bodies.outline(op.name, self._names, first)
        if outline is None:
            return False
        codec, values, inner_ops = (
            self._codec,
            self._values,
            self._hosts[first : first + outline.size],
        )
        arguments = list(codec.arguments_of(codec.block_of(inner_ops[0])))
        operands: list[Any] = []
        for inner in inner_ops:
            operands += list(inner.operands)
        mentioned = dict.fromkeys(operands, True)
        used = list(map(mentioned.pop, arguments, repeat(False)))
        captures = {}
        for operand in filter(values.__contains__, mentioned):
            outer = captures[operand] = values[operand]
            if type(outer.type) is not Scalar:
                return False
        for position in outline.constants:
            if type(codec.result_type(inner_ops[position])) is not Scalar:
                return False
        only_yields = outline.size == len(operands) == 1 and not mentioned
        forwards = used.index(True) if only_yields else None
        body = SealedBody(
            op.origin, inner_ops, captures, used, forwards, outline.pure, outline.indexed
        )
        body.arguments = arguments
        op.seal(body)
        self._next += outline.size
        return True

    def _forward(self, host: Any) -> Value:
        """A stand-in for a value that is defined further down, or outside the root."""
        if host not in self._pending:
            self._pending[host] = Value(INDEX, Block(), host)
        return self._pending[host]

    def resolve_forward_uses(self) -> list[tuple[Any, Value]]:
        """Returns those that are defined under the root."""
        used_early = []
        for host, stand_in in self._pending.items():
            value = self._values.get(host)
            if value is None:
                stand_in.type = self._codec.decode_type(host.type)
            else:
                stand_in.replace_with(value)
                used_early.append((host, value))
        return used_early
