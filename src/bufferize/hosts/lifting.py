"""Lifts a host's ops into the graph, in one walk."""

from __future__ import annotations

from itertools import repeat
from sys import intern
from typing import Any

from bufferize.hosts import scalar_bodies
from bufferize.hosts.reader import Reader
from bufferize.ir.bodies import SealedBody
from bufferize.ir.graph import Block, Op, Value, dismantle
from bufferize.ir.types import INDEX, Scalar
from bufferize.limits import MAX_NESTING

OUR_FAULT = "this is a fault in bufferize, or in a model or a hook given to it"
"""The remedy for a result that does not verify."""


class Lifted:
    """The graph of one op, and what write-back has to know about how it was. Hosts subclass it."""

    def __init__(self, codec: Reader, root: Any) -> None:
        self.codec = codec
        self.ops: list[Op] = []
        """Each op before those that it holds. Their `origin` is what they were lifted from."""
        self.blocks: list[tuple[Block, list[Value]]] = []
        """Each block with its arguments."""
        self.used_early: list[tuple[Any, Value]] = []
        """The host's values that are used above their definition."""
        self._values: dict[Any, Value] = {}
        self._blocks: dict[Any, Block] = {}
        self._depths: dict[Block | None, int] = {None: 0}
        self._branching: set[Block] = set()
        self._pending: dict[Any, Value] = {}
        self._lift_all(codec.walk(root))
        self._resolve_forward_uses()
        for block, _ in self.blocks:
            block.changed = False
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
        del self.ops, self.blocks, self._values, self._blocks

    def _lift_all(self, hosts: list[Any]) -> None:
        codec, values, blocks, ops = self.codec, self._values, self._blocks, self.ops
        # Every pass looks names up, and a host makes a new string for each op.
        names, block_of = list(map(intern, map(codec.name_of, hosts))), codec.block_of
        types, position, total = codec.types, 0, len(hosts)
        while position < total:
            host = hosts[position]
            operands = []
            for operand in list(host.operands):  # Much quicker than the bindings' own iteration.
                operands.append(values.get(operand) or self._forward(operand))
            op = Op(names[position], operands, codec, host)
            op.handle, op.inherits = host, True
            results = host.results
            count = len(results)
            for result in (results[0],) if count == 1 else list(results) if count else ():
                host_type = result.type
                value = Value(types.get(host_type) or codec.decode_type(host_type), op, result)
                values[result] = value
                op.results.append(value)
            if position:  # The first is the root.
                block = blocks[block_of(host)]
                block.insert(op, None)
                if len(block.region) > 1:
                    op.successors = [blocks[successor] for successor in host.successors]
            ops.append(op)
            position += 1
            if len(host.regions):
                sealed = self._seal(op, hosts, names, position)
                position += sealed
                if not sealed:
                    self._add_regions(op, host)

    def _add_regions(self, op: Op, host: Any) -> None:
        depth = self._depths[op.parent] + 1
        if depth > MAX_NESTING:
            raise op.error(
                f"regions are nested more than {MAX_NESTING} deep; move the inner ones into a"
                " function"
            )
        regions = host.regions
        for index in range(len(regions)):
            hosts = regions[index].blocks
            # Iterating over MLIR's blocks ends in a C++ exception, and indexing them is linear.
            count = len(hosts)
            blocks = [self._block(x, depth) for x in ((hosts[0],) if count == 1 else hosts)]
            op.add_region(blocks)
            if count > 1 or op.parent in self._branching:
                self._branching.update(blocks)

    def _block(self, host: Any, depth: int) -> Block:
        block = self._blocks[host] = Block()
        block.handle = host
        codec = self.codec
        for argument in list(codec.arguments_of(host)):
            host_type = argument.type
            type_ = codec.types.get(host_type) or codec.decode_type(host_type)
            value = Value(type_, block, argument)
            self._values[argument] = value
            block.args.append(value)
        self._depths[block] = depth
        self.blocks.append((block, list(block.args)))
        return block

    def _seal(self, op: Op, hosts: list[Any], names: list[str], first: int) -> int:
        """Summarise the body that starts at `first`, and return how many ops it has, or 0."""
        # Among branches, a body may capture a value that has not been lifted yet.
        if not scalar_bodies.may_seal(op.name) or op.parent is None or op.parent in self._branching:
            return 0
        last = scalar_bodies.end_of_body(names, first)
        if last is None:
            return 0
        codec, inner_ops, inside = self.codec, hosts[first : last + 1], names[first:last]
        arguments = list(codec.arguments_of(codec.block_of(inner_ops[0])))
        operands: list[Any] = []
        for inner in inner_ops:
            operands += list(inner.operands)
        mentioned = dict.fromkeys(operands, True)
        used = list(map(mentioned.pop, arguments, repeat(False)))
        captures = {}
        for operand in filter(self._values.__contains__, mentioned):
            outer = captures[operand] = self._values[operand]
            if type(outer.type) is not Scalar:
                return 0
        if "arith.constant" in inside:
            for name, inner in zip(inside, inner_ops):
                if name == "arith.constant" and type(codec.result_type(inner)) is not Scalar:
                    return 0
        forwards = used.index(True) if not inside and len(operands) == 1 and not mentioned else None
        pure, indexed = scalar_bodies.ASSERT not in inside, scalar_bodies.INDEX in inside
        op.seal(SealedBody(op.origin, inner_ops, captures, used, forwards, pure, indexed))
        return len(inner_ops)

    def _forward(self, host: Any) -> Value:
        """A stand-in for a value that is defined further down, or outside the root."""
        if host not in self._pending:
            self._pending[host] = Value(INDEX, Block(), host)
        return self._pending[host]

    def _resolve_forward_uses(self) -> None:
        for host, stand_in in self._pending.items():
            value = self._values.get(host)
            if value is None:
                stand_in.type = self.codec.decode_type(host.type)
            else:
                stand_in.replace_with(value)
                self.used_early.append((host, value))
