"""The owners of one block, and how they are freed or handed over."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from itertools import pairwise

from bufferize.analysis.buffers.escapes import Escapes
from bufferize.ir import order
from bufferize.ir.graph import Value
from bufferize.ir.types import MemRef, Tensor
from bufferize.ops.flags import Flag, FlagBuilder
from bufferize.ops.memref import HEAP, Allocation, same_kind
from bufferize.passes.deallocation.deferral import Deferred
from bufferize.tuning import SHORT_LIST


class Handed:
    """What goes along with one value that is passed to a block, a result or a caller."""

    def __init__(self) -> None:
        self.flag: Flag = False
        self.kind: Allocation | None = None
        self.borrows: dict[Value, None] = {}
        """Bases that stay behind, and that it may point into."""
        self.siblings: dict[int, None] = {}
        """Positions of values passed with it, which may own what it points into."""
        self.exactly: Value | None = None
        """A base that stays behind, and that it certainly points into."""


class Ownership:
    """What is known of each base. One that is not listed owns and borrows nothing."""

    def __init__(self, escapes: Escapes) -> None:
        self.escapes = escapes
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

    def free(self, base: Value, flag: Flag, at: FlagBuilder) -> None:
        kind, deferral = self.kinds[base], self.escapes.deferred.get(base)
        at.free(base, flag, kind if deferral is None else Deferred(kind, deferral))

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
        self,
        leaving: Collection[Value],
        passed: Sequence[tuple[Value, Value]],
        at: FlagBuilder,
        may_relay: bool = True,
    ) -> list[Handed]:
        """End the `leaving` bases: each goes to one of the passed (value, base), or is freed.

        With `may_relay`, a value need not list what its siblings keep alive for it.
        """
        relays = self._relays(leaving, passed) if may_relay and len(passed) > SHORT_LIST else ()
        handed = [Handed() for _ in passed]
        certain: dict[Value, list[int]] = {}
        possible: dict[Value, list[int]] = {}
        for position, (_, base) in enumerate(passed):
            self._trace(base, position, handed[position], leaving, relays, certain, possible)
        if relays:
            compared = [x for x in possible if x not in certain and self.flags[x] is not False]
            possible.update(self._claimants(compared, leaving, passed))
        for base in leaving:
            flag: Flag = self.flags[base]
            if flag is False:
                continue
            is_comparable = base not in self.escapes.shifted  # Else its free is deferred.
            receivers = certain.get(base, []) + (possible.get(base, []) if is_comparable else [])
            if any(type(passed[position][0].type) is not MemRef for position in receivers):
                continue  # It lives on inside a tensor, out of our reach.
            new_owners = receivers[:1] if base in certain else receivers
            for position in new_owners:
                takes: Flag = flag
                if base not in certain:
                    takes = at.both(flag, at.same_allocation(base, passed[position][0]))
                handed[position].flag = at.either(handed[position].flag, takes)
                handed[position].kind = same_kind(
                    handed[position].kind, self.kinds[base], at.anchor
                )
                flag = False if base in certain else at.both(flag, at.negate(takes))
            for earlier, later in pairwise(receivers):
                handed[later].siblings[receivers[0] if base in certain else earlier] = None
            self.free(base, flag, at)
        return handed

    def _relays(
        self, leaving: Collection[Value], passed: Sequence[tuple[Value, Value]]
    ) -> set[Value]:
        """The passed bases that become siblings of their borrowers, and go on borrowing."""
        if any(type(value.type) is Tensor for value, _ in passed):
            return set()
        bases = (x for _, x in passed if x in leaving and x not in self.escapes.shifted)
        return {x for x in bases if isinstance(self.flags[x], Value) and self.borrows[x]}

    def _claimants(
        self, owners: list[Value], leaving: Collection[Value], passed: Sequence[tuple[Value, Value]]
    ) -> Iterator[tuple[Value, list[int]]]:
        """For each owner, the positions of all values that may point into it, relayed or not."""
        borrowers = order.reverse({base: self.borrows[base] for base in leaving})
        positions: dict[Value, list[int]] = {}
        for position, (_, base) in enumerate(passed):
            positions.setdefault(base, []).append(position)
        for owner in owners:
            reaching = order.post_order([owner], lambda base: borrowers.get(base, ()))
            yield owner, sorted(k for base in reaching for k in positions.get(base, ()))

    def _trace(
        self,
        start: Value,
        position: int,
        handed: Handed,
        leaving: Collection[Value],
        relays: Collection[Value],
        certain: dict[Value, list[int]],
        possible: dict[Value, list[int]],
    ) -> None:
        """Note for each leaving base whether the value at `position` must or may point into it."""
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
            if is_certain or base not in relays:
                exactly = self.exactly[base]
                pending += [(x, is_certain and x is exactly) for x in self.borrows[base]]


class Scope:
    """The bases that one block has to free or hand over."""

    def __init__(self, ownership: Ownership) -> None:
        self.ownership = ownership
        self.members: dict[Value, int] = {}
        """For each member, how many members outside its ring borrow from it."""
        self.unused: set[Value] = set()
        """Members that are past their last use, and alive only for their borrowers."""
        self._rings: dict[Value, deque[Value]] = {}
        """Members that may each point into all the others. They can only end together."""

    def add(self, bases: Collection[Value]) -> None:
        members, borrows = self.members, self.ownership.borrows
        for base in bases:
            members[base] = 0
        borrowers = [base for base in bases if borrows[base]]
        if len(borrowers) > 1:
            self._find_rings(dict.fromkeys(borrowers))
        for base in borrowers:
            for lender in self._lenders(base):
                members[lender] += 1

    def _find_rings(self, bases: dict[Value, None]) -> None:
        lenders = {base: [x for x in self.ownership.borrows[base] if x in bases] for base in bases}
        if any(lenders.values()):
            for component in order.components(list(bases), lenders.__getitem__):
                if len(component) > 1:
                    ring = deque(component)
                    self._rings.update(dict.fromkeys(component, ring))

    def _lenders(self, base: Value) -> list[Value]:
        lenders = [lender for lender in self.ownership.borrows[base] if lender in self.members]
        if base in self._rings:
            return [x for x in lenders if self._rings.get(x) is not self._rings[base]]
        return lenders

    def is_sole_owner(self, base: Value) -> bool:
        is_alone = self.members.get(base) == 0 and base not in self._rings
        is_alone &= not self.ownership.escapes.is_held(base)
        return is_alone and self.ownership.flags[base] is not False

    def remove(self, base: Value) -> list[Value]:
        """Returns the members that it borrowed from."""
        del self.members[base]
        self.unused.discard(base)
        lenders = self._lenders(base) if self.ownership.borrows[base] else []
        for lender in lenders:
            self.members[lender] -= 1
        return lenders

    def retire(self, bases: Iterable[Value]) -> None:
        """These members have had their last use."""
        self.unused.update(bases)

    def shed(self, bases: Iterable[Value]) -> list[Value]:
        """Remove those that are unused and not borrowed from, and what only they kept alive."""
        pending, removed = list(bases)[::-1], []
        while pending:
            base = pending.pop()
            if base in self.unused and self.members[base] == 0:
                for member in self._if_over(self._rings[base]) if base in self._rings else (base,):
                    removed.append(member)
                    pending += self.remove(member)
        return removed

    def _if_over(self, ring: deque[Value]) -> Iterable[Value]:
        for _ in range(len(ring)):
            if ring[0] not in self.unused or self.members[ring[0]]:
                return ()  # The next look starts at this member.
            ring.rotate()
        return ring

    def release(self, bases: Iterable[Value], at: FlagBuilder) -> None:
        for base in self.shed(bases):
            self.ownership.free(base, self.ownership.flags[base], at)
