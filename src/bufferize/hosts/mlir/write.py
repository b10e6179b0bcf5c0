"""Writes a graph back into the MLIR ops that it was lifted from, touching only what changed.

New ops are built first and old ones erased last, since erasing what is still used is a crash.
A value that lives on under a rebuilt op hands its users over in between.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from itertools import compress
from typing import Any

from bufferize.hosts import scalar_bodies
from bufferize.hosts.lifting import Lifted
from bufferize.hosts.mlir import unregistered
from bufferize.hosts.mlir.codec import Codec
from bufferize.ir.bodies import SealedBody
from bufferize.ir.graph import Block, Op
from bufferize.ir.types import element_type


class Writer:
    """Needs the context and a location to be entered."""

    def __init__(self, lifted: Lifted, codec: Codec) -> None:
        self.lifted = lifted
        self.codec = codec
        self.ir = codec.ir
        self._create = self.ir.Operation.create
        self._context = lifted.root.handle.context
        self._is_registered: dict[str, bool] = {}
        """For the names that have come up, whose dialects are loaded."""
        self._encoded: dict[int, dict[str, Any]] = {}
        """By the identity of their mapping, the attributes that new ops share."""
        self._live_blocks: set[Block] = set()
        self._unresolved: list[tuple[Op, int]] = []
        self._superseded: list[tuple[Any, Any]] = []
        self._recaptured: list[tuple[Any, SealedBody]] = []
        self._body_holders = {
            op.origin: op.origin
            for op in lifted.ops
            if op.sealed and op.sealed.is_shared and op.handle is op.origin
        }
        """For each shared body that is spoken for, by origin: the op that has it."""
        self._scratch = self._create(
            "builtin.unrealized_conversion_cast", [self.ir.IndexType.get()], regions=1, ip=False
        )
        """Lends a value to uses that come before their definition, and takes dead blocks."""
        self._stand_in = self._scratch.result

    def write(self) -> None:
        root = self.lifted.root
        if root.changed:
            self._update(root)
        self._write_regions(root)
        for op, position in self._unresolved:
            op.handle.operands[position] = op.operands[position].handle
        for host, body in self._recaptured:
            self._rebind_captures(host, body)
        for old, new in self._superseded:
            old.replace_all_uses_with(new)
        self._erase_old()

    def _write_regions(self, op: Op) -> None:
        for index, region in enumerate(op.regions):
            for block in region:
                self._live_blocks.add(block)
                if block.handle is None:
                    self._build_block(block, op.handle.regions[index])
                if block.changed:
                    self._update_args(block)
        for region in op.regions:
            for block in region:
                self._write_block(block)

    def _build_block(self, block: Block, region: Any) -> None:
        block.handle = self.ir.Block.create_at_start(self._scratch.regions[0])
        block.handle.append_to(region)
        block.changed = True

    def _update_args(self, block: Block) -> None:
        location = block.owner.origin.location
        for arg in block.args:
            type_ = self.codec.encode_type(arg.type)
            if arg.handle is None:
                arg.handle = block.handle.add_argument(type_, location)
            else:
                arg.handle.set_type(type_)

    def _write_block(self, block: Block) -> None:
        ops = block.ops
        # Appending every op in turn puts them in order, and leaves the dead ones at the top.
        relink = block.changed or not all(map(_has_handle, ops))
        append = block.handle.append
        for op in ops:
            if op.handle is None:
                self._build(op)
            elif op.changed:
                self._update(op)
            if relink:
                append(op.handle)
            if op.regions:
                self._write_regions(op)

    def _operands(self, op: Op) -> list[Any]:
        operands: list[Any] = []
        for operand in op.operands:
            handle = operand.handle
            if handle is None:
                self._unresolved.append((op, len(operands)))
                handle = self._stand_in
            operands.append(handle)
        return operands

    def _attributes(self, op: Op) -> dict[str, Any]:
        if op.inherits:
            name = op.origin.name
            attributes = self.codec.host_attributes(op.origin, name, op.attrs)
            if not (self._is_registered.get(name) or self._load_dialect(name)):
                # They cannot be made properties again, but any parser takes them as such.
                attributes = unregistered.properties(self.ir, op.origin) | attributes
        elif id(op.attrs) in self._encoded:
            return self._encoded[id(op.attrs)]
        else:
            attributes = self._encoded[id(op.attrs)] = {}
        for name, value in op.attrs.items() if op.attrs else ():
            if value is None:
                attributes.pop(name, None)
            else:
                attributes[name] = self.codec.encode(value)
        return attributes

    def _build(self, op: Op) -> None:
        if op.name not in self._is_registered:
            self._load_dialect(op.name)
        types = []
        for result in op.results:
            types.append(self.codec.encode_type(result.type))
        host = op.handle = self._create(
            op.name,
            types,
            self._operands(op),
            self._attributes(op) if op.inherits or op.attrs else None,
            [block.handle for block in op.successors] if op.successors else None,
            1 if op.sealed else len(op.regions),
            op.origin.location,
            False,
        ).operation
        if types:
            for result, new in zip(op.results, (host.result,) if len(types) == 1 else host.results):
                if result.handle is not None:
                    self._superseded.append((result.handle, new))
                result.handle = new
        if op.sealed:
            self._give_body(op, op.sealed)
        elif op.regions:
            for index, region in enumerate(op.regions):
                for block in region:
                    if block.handle is not None:
                        block.handle.append_to(host.regions[index])

    def _load_dialect(self, op_name: str) -> bool:
        """Returns whether the op is registered."""
        if not self._context.is_registered_operation(op_name):
            try:
                self._context.get_dialect_descriptor(op_name.partition(".")[0])
            except ValueError:
                # Setting it, even to what it is, aborts while one of MLIR's passes runs.
                if not self._context.allow_unregistered_dialects:
                    self._context.allow_unregistered_dialects = True
        self._is_registered[op_name] = self._context.is_registered_operation(op_name)
        return self._is_registered[op_name]

    def _give_body(self, op: Op, body: SealedBody) -> None:
        """The first op to ask takes the ops of a dead origin; any other gets a copy."""
        host, origin = op.handle, body.origin
        holder = host
        if body.is_shared and origin is not None:
            holder = self._body_holders.setdefault(origin, host)
        if holder is not host:
            twin = holder.clone(False).operation
            twin.regions[0].blocks[0].append_to(host.regions[0])
            twin.erase()
        elif body.ops:
            origin.regions[0].blocks[0].append_to(host.regions[0])
        else:
            self._assemble_body(op, body)
        if body.captures:
            self._recaptured.append((host, body))

    def _assemble_body(self, op: Op, body: SealedBody) -> None:
        location, types = op.origin.location, []
        for value in op.operands:
            types.append(self.codec.encode_type(element_type(value.type)))
        block = self.ir.Block.create_at_start(op.handle.regions[0], types, [location] * len(types))

        yielded = scalar_bodies.assemble(body, list(block.arguments), partial(_move_ops, block))
        end = self._create(scalar_bodies.YIELD, None, yielded, None, None, 0, location, False)
        block.append(end)

    def _rebind_captures(self, host: Any, body: SealedBody) -> None:
        stale = {old: value.handle for old, value in body.captures.items() if old != value.handle}

        def rebind(inner: Any) -> Any:
            for position, operand in enumerate(list(inner.operands)):
                if operand in stale and inner != host:
                    inner.operands[position] = stale[operand]
            return self.ir.WalkResult.ADVANCE

        if stale:
            host.walk(rebind, self.ir.WalkOrder.PRE_ORDER)

    def _update(self, op: Op) -> None:
        host = op.handle
        slots = host.operands
        for position, operand in enumerate(self._operands(op)):
            slots[position] = operand
        for result in op.results:
            result.handle.set_type(self.codec.encode_type(result.type))
        for name, value in op.attrs.items():
            if value is not None:
                host.attributes[name] = self.codec.encode(value)
            elif name in host.attributes:
                del host.attributes[name]
        if op.sealed and op.sealed.captures:
            self._recaptured.append((host, op.sealed))

    def _erase_old(self) -> None:
        lifted = self.lifted
        for host, value in lifted.used_early:
            if value.op is not None and value.op.handle is None:
                host.replace_all_uses_with(self._scratch.result)
        for block, _ in lifted.blocks:
            if block not in self._live_blocks and block.owner.handle is block.owner.origin:
                block.handle.append_to(self._scratch.regions[0])
        for op in reversed(lifted.ops):
            if op.handle is not op.origin:
                op.origin.erase()
        for block, args in lifted.blocks:
            if block.changed and block in self._live_blocks:
                kept = set(block.args)
                for index in reversed(range(len(args))):
                    if args[index] not in kept:
                        block.handle.erase_argument(index)
        self._scratch.erase()


def _has_handle(op: Op) -> bool:
    return op.handle is not None


def _move_ops(block: Any, part: SealedBody, arguments: Sequence[Any]) -> list[Any]:
    """Returns what they yield."""
    if part.is_repeated:
        return _copy_ops(block, part, arguments)
    for old, new in compress(zip(part.arguments, arguments), part.used):
        old.replace_all_uses_with(new)
    for host in part.ops[:-1]:
        block.append(host)
    return list(part.ops[-1].operands)


def _copy_ops(block: Any, part: SealedBody, arguments: Sequence[Any]) -> list[Any]:
    values = dict(zip(part.arguments, arguments))
    *inner, end = part.ops
    for host in inner:
        block.append(twin := host.clone(False))
        for position, operand in enumerate(host.operands):
            twin.operands[position] = values.get(operand, operand)
        values.update(zip(host.results, twin.results))
    return [values.get(operand, operand) for operand in end.operands]
