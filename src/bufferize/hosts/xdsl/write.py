"""Writes a graph back into the xDSL ops that it was lifted from, touching only what changed.

All that can fail comes first. Then ops are made and placed, then given their operands, and the
old ones are dropped last.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from xdsl import ir

from bufferize.hosts import scalar_bodies
from bufferize.hosts.lifting import Lifted
from bufferize.hosts.xdsl import classes
from bufferize.hosts.xdsl.codec import Codec
from bufferize.ir.bodies import SealedBody
from bufferize.ir.graph import Block, Op, Value
from bufferize.ir.types import element_type


class Writer:
    def __init__(self, lifted: Lifted, codec: Codec) -> None:
        self.lifted = lifted
        self.codec = codec
        self._classes = classes.OpClasses({type(op.origin) for op in lifted.ops})
        self._body_holders = {
            op.origin: op.origin for op in lifted.ops if op.sealed and op.handle is op.origin
        }
        """For each sealed body that is already in use, by origin: the xDSL op that holds it."""

    def write(self) -> None:
        ops = [self.lifted.root, *self.lifted.root.walk()]
        blocks = [block for op in ops if op.regions for block in op.blocks()]
        touched = {op: self._encode(op) for op in ops if op.handle is None or op.changed}
        for block in blocks:
            for arg in block.args:
                self.codec.encode_type(arg.type)

        for block in blocks:
            self._write_args(block)
        for op, attributes in touched.items():
            if op.handle is None:
                self._build(op, attributes)
            else:
                self._update(op, attributes)
        for op in ops:
            self._connect(op)
        self._drop_old(set(blocks))
        for op in touched:
            # xDSL's `func` ops take all that MLIR's do, and verifying a call searches the module.
            if not op.name.startswith("func."):
                classes.unregister_if_rejected(op.handle)

    def ops_of_the_users_classes(self) -> list[Op]:
        """Those among the ops that `write` will make or change."""
        touched = (op for op in self.lifted.root.walk() if op.handle is None or op.changed)
        return [op for op in touched if not classes.is_stock(self._classes[op.name])]

    def _encode(self, op: Op) -> dict[str, Any]:
        """The attributes that passes have set. Result types are left in the codec's cache."""
        for result in op.results:
            self.codec.encode_type(result.type)
        encode = self.codec.encode
        return {name: None if x is None else encode(x) for name, x in op.attrs.items()}

    def _retype(self, value: Value) -> None:
        # The public way makes a new value, in time linear in the number of its siblings.
        value.handle._type = self.codec.encode_type(value.type)

    def _write_args(self, block: Block) -> None:
        if block.handle is None:
            block.handle, block.changed = ir.Block(), True
        for arg in block.args if block.changed else ():
            if arg.handle is None:
                type_ = self.codec.encode_type(arg.type)
                arg.handle = block.handle.insert_arg(type_, len(block.handle.args))
            else:
                self._retype(arg)

    def _build(self, op: Op, attributes: dict[str, Any]) -> None:
        origin = op.origin
        is_same_op = op.inherits and classes.name_of(origin) == op.name
        cls = type(origin) if is_same_op else self._classes[op.name]
        properties, others = {}, {}
        if is_same_op:
            properties, others = origin.properties, origin.attributes
        elif op.inherits:
            attributes = origin.attributes | origin.properties | attributes
            attributes.pop(classes.NAME_KEY, None)
        host = op.handle = cls.create(
            result_types=[self.codec.encode_type(result.type) for result in op.results],
            properties=properties,
            attributes=others,
            location=origin.location,
            regions=[self._body(op, op.sealed)] if op.sealed else [ir.Region() for _ in op.regions],
        )
        _set_attributes(host, attributes)
        if op.sealed and op.sealed.origin is not None:
            self._body_holders.setdefault(op.sealed.origin, host)
        for result, new in zip(op.results, host.results):
            if result.handle is not None:
                new.name_hint = result.handle.name_hint
            result.handle = new

    def _body(self, op: Op, body: SealedBody) -> ir.Region:
        """The first op to ask takes the ops of a dead origin; any other gets a copy."""
        holder = self._body_holders.get(body.origin)
        if holder is None and not body.ops:
            return ir.Region(self._assembled(op, body))
        region: ir.Region = holder.regions[0].clone() if holder else body.origin.detach_region(0)
        return region

    def _assembled(self, op: Op, body: SealedBody) -> ir.Block:
        types = [self.codec.encode_type(element_type(value.type)) for value in op.operands]
        block = ir.Block(arg_types=types)

        def copy(part: SealedBody, arguments: Sequence[Any]) -> list[Any]:
            values = dict(zip(part.arguments, arguments))
            *inner, end = part.ops
            block.add_ops([host.clone(values) for host in inner])
            return [values.get(operand, operand) for operand in end.operands]

        def move(part: SealedBody, arguments: Sequence[Any]) -> list[Any]:
            if part.is_repeated:
                return copy(part, arguments)
            for old, new in zip(part.arguments, arguments):
                new.name_hint = new.name_hint or old.name_hint
                old.replace_all_uses_with(new)
            *inner, end = part.ops
            for host in inner:
                host.detach()
                block.add_op(host)
            return list(end.operands)

        yielded = scalar_bodies.assemble(body, block.args, move)
        end = self._classes[scalar_bodies.YIELD]
        block.add_op(end.create(operands=yielded, location=op.origin.location))
        return block

    def _update(self, op: Op, attributes: dict[str, Any]) -> None:
        for result in op.results:
            self._retype(result)
        _set_attributes(op.handle, attributes)

    def _connect(self, op: Op) -> None:
        """Give the op its operands, successors and contents. Its own place is final by now."""
        host = op.handle
        operands = [operand.handle for operand in op.operands]
        if operands != list(host.operands):
            host.operands = operands
        if op.successors:
            host.successors = [block.handle for block in op.successors]
        if op.sealed and op.sealed.captures:
            _rebind_captures(host, op.sealed)
        for region, host_region in zip(op.regions, host.regions):
            # Appending each in turn puts them in order, and leaves the dead ones at the top.
            for block in region:
                if block.handle.parent is not None:
                    block.handle.parent.detach_block(block.handle)
                host_region.add_block(block.handle)
                _place_ops(block)

    def _drop_old(self, live_blocks: set[Block]) -> None:
        lifted = {block.handle for block, _ in self.lifted.blocks}
        for op in self.lifted.ops:
            host = op.origin
            if op.handle is not host:
                if host.parent is not None:
                    host.detach()
                host.operands = host.successors = ()
                for region in host.regions:
                    if lifted.isdisjoint(region.blocks):  # What is lifted gets its own turn.
                        region.drop_all_references()
        for block, args in self.lifted.blocks:
            if block not in live_blocks:
                block.handle.parent.detach_block(block.handle)
            elif block.changed:
                kept = set(block.args)
                for arg, host_arg in reversed(list(zip(args, block.handle.args))):
                    if arg not in kept:
                        block.handle.erase_arg(host_arg)


def _set_attributes(host: ir.Operation, attributes: dict[str, Any]) -> None:
    for name, value in attributes.items():
        is_property = name in host.properties or name in classes.property_names(type(host))
        table = host.properties if is_property else host.attributes
        if value is None:
            table.pop(name, None)
        else:
            table[name] = value


def _place_ops(block: Block) -> None:
    hosts = [op.handle for op in block.ops]
    if block.changed or any(host.parent is None for host in hosts):
        for host in hosts:
            if host.parent is not None:
                host.detach()
            block.handle.add_op(host)


def _rebind_captures(host: ir.Operation, body: SealedBody) -> None:
    stale = {old: value.handle for old, value in body.captures.items() if old is not value.handle}
    for inner in host.regions[0].walk() if stale else ():
        inner.operands = [stale.get(operand, operand) for operand in inner.operands]
