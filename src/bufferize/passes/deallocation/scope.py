"""The owners of one block, and how they are freed or handed over."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import TypeAlias

from bufferize.ir.attributes import Attribute, Integer
from bufferize.ir.graph import Block, Op, Value
from bufferize.ir.types import I1, INDEX, MemRef, Type
from bufferize.ops.buffers import BufferBuilder
from bufferize.ops.memref import HEAP, Allocation

Flag: TypeAlias = bool | Value
"""Whether a value owns its allocation: known, or an `i1`."""

_EQUAL = {"predicate": Integer(0)}


class FlagBuilder(BufferBuilder):
    """Folds what is known of flags, and records its ops so that a trial run can be undone."""

    __slots__ = ("journal",)

    def __init__(self, block: Block, before: Op | None, anchor: Op, journal: list[Op]) -> None:
        super().__init__(block, before, anchor)
        self.journal = journal

    def op(
        self,
        name: str,
        operands: Iterable[Value] = (),
        types: Sequence[Type] = (),
        attrs: Mapping[str, Attribute | None] | None = None,
    ) -> Op:
        op = super().op(name, operands, types, attrs)
        self.journal.append(op)
        return op

    def flag(self, flag: Flag) -> Value:
        return self.integer(int(flag), I1) if isinstance(flag, bool) else flag

    def both(self, one: Flag, other: Flag) -> Flag:
        if isinstance(one, bool):
            return other if one else False
        if isinstance(other, bool):
            return one if other else False
        return self.value("arith.andi", (one, other), I1)

    def either(self, one: Flag, other: Flag) -> Flag:
        if isinstance(one, bool):
            return True if one else other
        if isinstance(other, bool):
            return True if other else one
        return self.value("arith.ori", (one, other), I1)

    def negate(self, flag: Flag) -> Flag:
        if isinstance(flag, bool):
            return not flag
        return self.value("arith.xori", (flag, self.flag(True)), I1)

    def choose(self, condition: Value, one: Flag, other: Flag) -> Flag:
        if one is other:
            return one
        if one is True and other is False:
            return condition
        return self.value("arith.select", (condition, self.flag(one), self.flag(other)), I1)

    def same_allocation(self, one: Value, other: Value) -> Value:
        name = "memref.extract_aligned_pointer_as_index"
        pointers = [self.value(name, (buffer,), INDEX) for buffer in (one, other)]
        return self.value("arith.cmpi", pointers, I1, _EQUAL)

    def branch(
        self, condition: Value, types: Sequence[Type], *arms: Callable[[BufferBuilder], list[Value]]
    ) -> Op:
        op = self.op("scf.if", (condition,), types)
        for arm in arms:
            inside = BufferBuilder(self.region(op).block, None, self.anchor)
            inside.op("scf.yield", arm(inside))
        if len(arms) == 1:
            op.add_region([])
        return op

    def free(self, buffer: Value, flag: Flag, kind: Allocation) -> None:
        def arm(inside: BufferBuilder) -> list[Value]:
            kind.free(inside, buffer)
            return []

        if flag is True:
            arm(self)
        elif flag is not False:
            self.branch(flag, (), arm)


@dataclass
class Handed:
    """What goes along with one value that is passed to a block, a result or a caller."""

    flag: Flag = False
    kind: Allocation | None = None
    borrows: dict[Value, None] = field(default_factory=dict)
    """Bases that stay behind, and that it may point into."""
    siblings: dict[int, None] = field(default_factory=dict)
    """Positions of values passed with it, which may own what it points into."""
    exactly: Value | None = None
    """A base that stays behind, and that it certainly points into."""


class Ledger:
    """What is known of each base. One that is not listed owns and borrows nothing."""

    def __init__(self) -> None:
        self.flags: dict[Value, Flag] = {}
        self.kinds: dict[Value, Allocation] = {}
        self.borrows: dict[Value, Collection[Value]] = {}
        self.exactly: dict[Value, Value | None] = {}

    def enter(
        self,
        base: Value,
        flag: Flag,
        kind: Allocation | None = None,
        borrows: Collection[Value] = (),
        exactly: Value | None = None,
    ) -> None:
        self.flags[base], self.kinds[base] = flag, kind or HEAP
        self.borrows[base], self.exactly[base] = borrows, exactly

    def closure(self, bases: Iterable[Value], within: Callable[[Value], bool]) -> dict[Value, None]:
        """The bases and all that they keep alive, as far as `within` accepts them."""
        found: dict[Value, None] = {}
        pending = list(bases)
        while pending:
            base = pending.pop()
            if base not in found and base in self.flags and within(base):
                found[base] = None
                pending += self.borrows[base]
        return found

    def hand_over(
        self, leaving: Collection[Value], passed: Sequence[tuple[Value, Value]], at: FlagBuilder
    ) -> list[Handed]:
        """End the `leaving` bases: each goes to one of the passed (value, base), or is freed."""
        handed = [Handed() for _ in passed]
        certain: dict[Value, list[int]] = {}
        possible: dict[Value, list[int]] = {}
        for position, (_, base) in enumerate(passed):
            self._trace(base, position, handed[position], leaving, certain, possible)
        for base in leaving:
            flag: Flag = self.flags[base]
            if flag is False:
                continue
            holders = certain.get(base, []) + possible.get(base, [])
            if any(type(passed[position][0].type) is not MemRef for position in holders):
                continue  # It lives on inside a tensor, out of our reach.
            heirs = holders[:1] if base in certain else holders
            for position in heirs:
                takes: Flag = flag
                if base not in certain:
                    takes = at.both(flag, at.same_allocation(base, passed[position][0]))
                handed[position].flag = at.either(handed[position].flag, takes)
                handed[position].kind = same_kind(
                    handed[position].kind, self.kinds[base], at.anchor
                )
                flag = False if base in certain else at.both(flag, at.negate(takes))
            for earlier, later in pairwise(holders):
                handed[later].siblings[holders[0] if base in certain else earlier] = None
            at.free(base, flag, self.kinds[base])
        return handed

    def _trace(
        self,
        start: Value,
        position: int,
        handed: Handed,
        leaving: Collection[Value],
        certain: dict[Value, list[int]],
        possible: dict[Value, list[int]],
    ) -> None:
        seen = set()
        pending = [(start, True)]
        while pending:
            base, is_certain = pending.pop()
            if base in seen or base not in self.flags:
                continue
            seen.add(base)
            if base not in leaving:
                handed.borrows[base] = None
                handed.exactly = base if is_certain else handed.exactly
                continue
            (certain if is_certain else possible).setdefault(base, []).append(position)
            exactly = self.exactly[base]
            pending += [(other, is_certain and other is exactly) for other in self.borrows[base]]


def same_kind(one: Allocation | None, other: Allocation | None, at: Op) -> Allocation | None:
    if one is not None and other is not None and type(one).free is not type(other).free:
        raise at.error(
            "buffers that are freed in different ways meet here; copy one into a buffer of the"
            " other kind"
        )
    return one or other


class Scope:
    """The bases that one block has to free or hand over."""

    def __init__(self, ledger: Ledger) -> None:
        self.ledger = ledger
        self.holders: dict[Value, int] = {}
        """For each member, how many members borrow from it."""
        self.unused: set[Value] = set()
        """Members that are past their last use, and alive only for their borrowers."""

    def add(self, bases: Collection[Value]) -> None:
        holders = self.holders
        for base in bases:
            holders[base] = 0
        for base in bases:
            for lender in self.ledger.borrows[base]:
                if lender in holders:
                    holders[lender] += 1

    def is_sole_owner(self, base: Value) -> bool:
        return self.holders.get(base) == 0 and self.ledger.flags[base] is not False

    def remove(self, base: Value) -> list[Value]:
        """Returns the members that it borrowed from."""
        del self.holders[base]
        self.unused.discard(base)
        lenders = [lender for lender in self.ledger.borrows[base] if lender in self.holders]
        for lender in lenders:
            self.holders[lender] -= 1
        return lenders

    def release(self, bases: Iterable[Value], at: FlagBuilder) -> None:
        """Free those that are unused and not borrowed from, and then what only they kept alive."""
        pending = list(bases)[::-1]
        while pending:
            base = pending.pop()
            if base in self.unused and self.holders[base] == 0:
                at.free(base, self.ledger.flags[base], self.ledger.kinds[base])
                pending += self.remove(base)
