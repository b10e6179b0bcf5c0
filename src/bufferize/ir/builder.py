"""Creates ops at a place in the graph."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Literal, Self

from bufferize.ir.attributes import Integer
from bufferize.ir.graph import Block, Op, Value
from bufferize.ir.types import I1, INDEX, Attribute, Type

Extent = int | Value
"""A size, offset or stride: static, or given by a value."""
Predicate = Literal["eq", "sle", "ult", "ule"]
_PREDICATES = {"eq": Integer(0), "sle": Integer(3), "ult": Integer(6), "ule": Integer(7)}


class Builder:
    """Inserts ops into `block` before `before`, with the location of `anchor`."""

    __slots__ = ("anchor", "before", "block")

    def __init__(self, block: Block, before: Op | None, anchor: Op) -> None:
        self.block = block
        self.before = before
        self.anchor = anchor

    @classmethod
    def ahead_of(cls, op: Op) -> Self:
        return cls(op.block, op, op)

    @classmethod
    def behind(cls, op: Op) -> Self:
        return cls(op.block, op.next, op)

    def op(
        self,
        name: str,
        operands: Iterable[Value] = (),
        types: Sequence[Type] = (),
        attrs: Mapping[str, Attribute | None] | None = None,
    ) -> Op:
        op = Op(name, [*operands], self.anchor.source, self.anchor.origin)
        if attrs:
            op.attrs = attrs
        for type_ in types:
            op.results.append(Value(type_, op))
        self.block.insert(op, self.before)
        return op

    def value(
        self,
        name: str,
        operands: Iterable[Value],
        type_: Type,
        attrs: Mapping[str, Attribute | None] | None = None,
    ) -> Value:
        """Create an op with one result, and return that."""
        return self.op(name, operands, (type_,), attrs).results[0]

    def region(self, op: Op, arg_types: Iterable[Type] = ()) -> Builder:
        """Give `op` one more region, of one block, and return a builder for its contents."""
        block = Block(arg_types)
        op.add_region([block])
        return Builder(block, None, self.anchor)

    def integer(self, number: int, type_: Type = INDEX) -> Value:
        """A constant, made once per block."""
        block = self.block
        if block.constants is None:
            block.constants = {}
        known = block.constants.get((number, type_))
        op = None if known is None else known.op
        if known is None or op is None or op.parent is not block:
            value = bool(number) if type_ == I1 else Integer(number, type_)
            top = Builder(block, block.first, self.anchor)
            known = top.value("arith.constant", (), type_, {"value": value})
            block.constants[number, type_] = known
        else:  # Other ops may have come above it, and this builder too.
            self.before = op.next if self.before is op else self.before
            block.insert(op, block.first)
        return known

    def index(self, extent: Extent) -> Value:
        return self.integer(extent) if isinstance(extent, int) else extent

    def compare(self, predicate: Predicate, left: Value, right: Extent) -> Value:
        attrs = {"predicate": _PREDICATES[predicate]}
        return self.value("arith.cmpi", (left, self.index(right)), I1, attrs)

    def add(self, left: Extent, right: Extent) -> Extent:
        if isinstance(left, int) and isinstance(right, int):
            return left + right
        if left == 0 or right == 0:
            return right if left == 0 else left
        return self.value("arith.addi", (self.index(left), self.index(right)), INDEX)

    def subtract(self, left: Extent, right: Extent) -> Extent:
        if isinstance(left, int) and isinstance(right, int):
            return left - right
        if right == 0:
            return left
        return self.value("arith.subi", (self.index(left), self.index(right)), INDEX)

    def at_least_zero(self, extent: Extent) -> Extent:
        if isinstance(extent, int):
            return max(extent, 0)
        return self.value("arith.maxsi", (extent, self.integer(0)), INDEX)

    def divide(self, size: Extent, parts: int) -> Extent:
        if isinstance(size, int):
            return size // parts
        return size if parts == 1 else self.value("arith.divui", (size, self.integer(parts)), INDEX)

    def multiply(self, left: Extent, right: Extent) -> Extent:
        if isinstance(left, int) and isinstance(right, int):
            return left * right
        if left == 1 or right == 1:
            return right if left == 1 else left
        return self.value("arith.muli", (self.index(left), self.index(right)), INDEX)
