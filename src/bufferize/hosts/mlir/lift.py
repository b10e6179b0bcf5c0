"""Lifts MLIR ops into the graph, in one walk."""

from __future__ import annotations

from typing import Any

from bufferize.hosts import MAX_NESTING, scalar_bodies
from bufferize.hosts.mlir.codec import Codec
from bufferize.ir.graph import Block, Op, SealedBody, Value
from bufferize.ir.types import INDEX, Scalar


class Lifted:
    """The graph of one op, and what write-back has to know about how it was."""

    def __init__(self, codec: Codec, root: Any) -> None:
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
        self._lift_all(self._walk(root))
        self.root = self.ops[0]

    def _walk(self, root: Any) -> list[Any]:
        found: list[Any] = []
        append, advance = found.append, self.codec.ir.WalkResult.ADVANCE

        def visit(op: Any) -> Any:
            append(op)
            return advance

        root.walk(visit, self.codec.ir.WalkOrder.PRE_ORDER)
        return found

    def _lift_all(self, hosts: list[Any]) -> None:
        codec, values, blocks, types = self.codec, self._values, self._blocks, self.codec.types
        names: list[str] = [host.name for host in hosts]
        position = 0
        while position < len(hosts):
            host = hosts[position]
            operands = [values.get(x) or self._forward(x) for x in host.operands]
            op = Op(names[position], operands, codec, host)
            op.handle, op.inherits = host, True
            for result in host.results:
                host_type = result.type
                value = Value(types.get(host_type) or codec.decode_type(host_type), op, result)
                values[result] = value
                op.results.append(value)
            if position:
                block = blocks[host.block]
                block.insert(op, None)
                if len(block.region) > 1:
                    op.successors = [blocks[successor] for successor in host.successors]
            self.ops.append(op)
            position += 1
            if len(host.regions):
                sealed = self._seal(op, hosts, names, position)
                position += sealed
                if not sealed:
                    self._add_regions(op, host)
        self._resolve_forward_uses()
        for block, _ in self.blocks:
            block.changed = False

    def _add_regions(self, op: Op, host: Any) -> None:
        depth = self._depths[op.parent] + 1
        if depth > MAX_NESTING:
            raise op.error(
                f"regions are nested more than {MAX_NESTING} deep; move the inner ones into a"
                " function"
            )
        regions = host.regions
        for index in range(len(regions)):
            op.add_region([self._block(block, depth) for block in regions[index].blocks])
        for block in op.blocks():
            if len(block.region) > 1 or op.parent in self._branching:
                self._branching.add(block)

    def _block(self, host: Any, depth: int) -> Block:
        block = self._blocks[host] = Block()
        block.handle = host
        for argument in host.arguments:
            value = Value(self.codec.decode_type(argument.type), block, argument)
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
        last = first
        while names[last] != scalar_bodies.YIELD:
            if not scalar_bodies.is_scalar_op(names[last]):
                return 0
            last += 1
        local = {argument: k for k, argument in enumerate(hosts[first].block.arguments)}
        used = [False] * len(local)
        captures = {}
        argument = None
        for position in range(first, last + 1):
            inner = hosts[position]
            for operand in inner.operands:
                argument = local.get(operand)
                if argument is not None:
                    used[argument] = True
                elif (outer := self._values.get(operand)) is not None:
                    if type(outer.type) is not Scalar:
                        return 0
                    captures[operand] = outer
            if names[position] == "arith.constant" and not self._is_scalar(inner.result):
                return 0
        inside = names[first:last]
        forwards = argument if first == last and len(hosts[last].operands) == 1 else None
        pure, indexed = scalar_bodies.ASSERT not in inside, scalar_bodies.INDEX in inside
        op.seal(SealedBody(op.origin, captures, used, forwards, pure, indexed))
        return last + 1 - first

    def _is_scalar(self, value: Any) -> bool:
        return type(self.codec.decode_type(value.type)) is Scalar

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
