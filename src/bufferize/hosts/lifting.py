"""Lifts a host's ops into the graph, in one walk.

MLIR and xDSL name the parts of an op alike. A `Reader` stands for the few that they do not.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from sys import intern
from typing import Any, Protocol

from bufferize.hosts import scalar_bodies
from bufferize.ir.graph import Block, Op, SealedBody, Source, Value
from bufferize.ir.types import INDEX, Scalar, Type
from bufferize.limits import MAX_NESTING

OUR_FAULT = "this is a fault in bufferize, or in a model or a hook given to it"
"""The remedy for a result that does not verify."""


class Reader(Source, Protocol):
    types: dict[Any, Type]
    """What `decode_type` has returned so far."""
    walk: Callable[[Any], list[Any]]
    """An op and all that it holds, each before its own nested ops."""
    name_of: Callable[[Any], str]
    block_of: Callable[[Any], Any]
    arguments_of: Callable[[Any], Iterable[Any]]

    def decode_type(self, host: Any) -> Type: ...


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
        self._sealed_ops: dict[Op, list[Any]] = {}
        """The host's ops in each sealed body."""
        self._lift_all(codec.walk(root))
        self._resolve_forward_uses()
        for block, _ in self.blocks:
            block.changed = False
        self.root = self.ops[0]
        codec.open_body = self._open_body

    def write_back(self, verify_result: bool, disposable: bool) -> None:
        """Make the host's IR equal to the graph. The graph is of no further use.

        With `verify_result`, a result that is not valid is an error. The IR is then put back,
        unless it is `disposable`.
        """
        raise NotImplementedError

    def dismantle(self) -> None:
        """Free the graph, which is all cycles, without the garbage collector."""
        for op in dict.fromkeys(self.ops + self.root.walk()):
            op.dismantle()
        del self.codec.open_body, self.ops, self.blocks, self._values, self._blocks

    def _open_body(self, op: Op) -> None:
        assert op.sealed is not None and op.sealed.origin is op.origin
        captures, hosts = op.sealed.captures, self._sealed_ops.pop(op)
        op.unseal()
        op.add_region([self._block(self.codec.block_of(hosts[0]), 0)])
        self._values.update(captures)
        self._lift_all(hosts)
        for inner in op.body.ops if captures else ():
            inner.changed = True  # What it captures may have been replaced.

    def _lift_all(self, hosts: list[Any]) -> None:
        codec, values, blocks, types = self.codec, self._values, self._blocks, self.codec.types
        # Every pass looks names up, and a host makes a new string for each op.
        names, block_of = list(map(intern, map(codec.name_of, hosts))), codec.block_of
        position = 0
        while position < len(hosts):
            host = hosts[position]
            operands = []
            for operand in list(host.operands):  # Much quicker than the bindings' own iteration.
                operands.append(values.get(operand) or self._forward(operand))
            op = Op(names[position], operands, codec, host)
            op.handle, op.inherits = host, True
            results = host.results
            for result in list(results) if len(results) else ():
                host_type = result.type
                value = Value(types.get(host_type) or codec.decode_type(host_type), op, result)
                values[result] = value
                op.results.append(value)
            if self.ops:  # The first is the root.
                block = blocks[block_of(host)]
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
        arguments = self.codec.arguments_of(self.codec.block_of(hosts[first]))
        local = {argument: k for k, argument in enumerate(list(arguments))}
        used = [False] * len(local)
        captures = {}
        argument = None
        for position in range(first, last + 1):
            inner = hosts[position]
            for operand in list(inner.operands):
                argument = local.get(operand)
                if argument is not None:
                    used[argument] = True
                elif (outer := self._values.get(operand)) is not None:
                    if type(outer.type) is not Scalar:
                        return 0
                    captures[operand] = outer
            if names[position] == "arith.constant" and not self._is_scalar(inner.results[0]):
                return 0
        inside = names[first:last]
        forwards = argument if first == last and len(hosts[last].operands) == 1 else None
        pure, indexed = scalar_bodies.ASSERT not in inside, scalar_bodies.INDEX in inside
        op.seal(SealedBody(op.origin, captures, used, forwards, pure, indexed))
        self._sealed_ops[op] = hosts[first : last + 1]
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
