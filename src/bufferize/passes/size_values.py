"""Finds a value of the program that equals a size, or builds one from those that there are."""

from __future__ import annotations

from bisect import bisect_left, insort

from bufferize.analysis.sizes.function import Sizes
from bufferize.ir.builder import Extent
from bufferize.ir.graph import Block, Op, Value
from bufferize.ir.symbolic.algebra import Kind
from bufferize.ir.symbolic.polynomial import Atom, Polynomial, variable
from bufferize.ir.types import INDEX
from bufferize.limits import MAX_WITNESSES_TRIED
from bufferize.ops.builders import ShapedBuilder
from bufferize.ops.control import RegionBranch, SharedOutputs
from bufferize.ops.scf import Grid


class SizeValues:
    """In one function, none of whose integers may be moved or erased meanwhile.

    What it builds stands as early as it can, and so outside the loops that it does not depend on.
    """

    def __init__(self, sizes: Sizes) -> None:
        self._sizes = sizes
        self._order: dict[Op | Block, int] = {}
        for op in sizes.function.walk():
            self._order.setdefault(op.block, len(self._order))
            self._order[op] = len(self._order)
        self._witnesses: dict[Polynomial, list[Value]] = {}
        """The values that equal each size, in the order of the program."""
        self._anchors: dict[Op, Op | Block] = {}
        """For each op that was built, the op or the top of the block that it follows."""
        self._tails: dict[Op | Block, Op] = {}
        """The last op that was built behind each of those."""
        for value in sorted((x for x in sizes.numbers if x.owner in self._order), key=self._place):
            self._witnesses.setdefault(sizes.numbers[value], []).append(value)

    def _anchor(self, value: Value) -> Op | Block:
        return self._anchors.get(value.op, value.op) if value.op else value.block

    def _place(self, value: Value) -> int:
        return self._order[self._anchor(value)]

    def _is_visible(self, value: Value, user: Op) -> bool:
        """No region is looked out of that may be isolated from what is above it."""
        while user.block is not value.block:
            if value.block is user.block.region[0]:
                return True
            user = user.block.owner
            if not isinstance(self._sizes.models.of(user), (RegionBranch, SharedOutputs, Grid)):
                return False
        return self._place(value) < self._order[user]

    def find(self, size: Polynomial, user: Op) -> Value | None:
        """An early one that the op can use, of type `index` if there is such a one."""
        witnesses = self._witnesses.get(size, [])
        end = bisect_left(witnesses, self._order[user], key=self._place)
        tried = witnesses[: min(end, MAX_WITNESSES_TRIED)]
        tried += witnesses[max(end - MAX_WITNESSES_TRIED, MAX_WITNESSES_TRIED) : end]
        visible = [value for value in tried if self._is_visible(value, user)]
        return min(visible, key=lambda value: value.type != INDEX, default=None)

    def can_build(self, size: Polynomial, user: Op) -> bool:
        if self.find(size, user):
            return True
        for atom in size.atoms():
            kind, operands, _, _ = self._sizes.algebra.definitions[atom]
            parts = [x for operand in operands for x in operand.atoms()]
            if not self._is_at_hand(atom, user) and not (
                kind is Kind.MINIMUM and all(self._is_at_hand(x, user) for x in parts)
            ):
                return False
        return True

    def _is_at_hand(self, atom: Atom, user: Op) -> bool:
        """A dimension of an argument can be asked for at any time."""
        _, _, value, axis = self._sizes.algebra.definitions[atom]
        if value is not None and axis is not None and value.owner is self._sizes.function.body:
            return self._is_visible(value, user)
        return self.find(variable(atom), user) is not None

    def build(self, size: Polynomial, user: Op) -> Extent:
        """For a size of which `can_build` holds."""
        if size.constant is not None:
            return size.constant
        if found := self.find(size, user):
            return found if found.type == INDEX else self._add(size, "arith.index_cast", found)
        *others, (term, factor) = size.terms.items()
        if others:
            name, parts = "arith.addi", (Polynomial(dict(others)), Polynomial({term: factor}))
        elif factor != 1 or len(term) > 1:
            name, parts = "arith.muli", (variable(term[0]), Polynomial({term[1:]: factor}))
        else:
            return self._build_atom(term[0], user)
        return self._add(size, name, *(self.build(part, user) for part in parts))

    def build_natural(self, size: Polynomial, user: Op) -> Extent:
        """The same, but 0 in place of less."""
        extent, algebra = self.build(size, user), self._sizes.algebra
        if isinstance(extent, int):
            return max(extent, 0)
        with algebra.at(self._sizes.time_of(user)):
            is_natural = algebra.proves(size)
        return extent if is_natural else self._add(None, "arith.maxsi", extent, 0)

    def _build_atom(self, atom: Atom, user: Op) -> Extent:
        _, operands, value, axis = self._sizes.algebra.definitions[atom]
        if value is not None and axis is not None:
            at, anchor = self._behind([value])
            return self._note(variable(atom), at.index(at.dim(value, axis)), anchor)
        # A constant comes last, so that each step has a value to stand behind.
        first, *others, last = sorted(operands, key=lambda x: x.constant is not None)
        least = self.build(first, user)
        for other in others:
            least = self._add(None, "arith.minsi", least, self.build(other, user))
        return self._add(variable(atom), "arith.minsi", least, self.build(last, user))

    def _add(self, size: Polynomial | None, name: str, *operands: Extent) -> Value:
        at, anchor = self._behind([x for x in operands if isinstance(x, Value)])
        return self._note(size, at.value(name, list(map(at.index, operands)), INDEX), anchor)

    def _behind(self, values: list[Value]) -> tuple[ShapedBuilder, Op | Block]:
        anchor = self._anchor(max(values, key=self._place))
        last = self._tails.get(anchor, anchor)
        if isinstance(last, Block):
            return ShapedBuilder(last, last.first, last.owner), anchor
        return ShapedBuilder.behind(last), anchor

    def _note(self, size: Polynomial | None, value: Value, anchor: Op | Block) -> Value:
        assert value.op is not None
        self._anchors[value.op], self._tails[anchor] = anchor, value.op
        if size is not None:
            self._sizes.numbers[value] = size
            insort(self._witnesses.setdefault(size, []), value, key=self._place)
        return value
