"""Minima, quotients and choices. Each is simplified by the facts, or else becomes an atom."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from enum import Enum, auto
from math import inf
from typing import NamedTuple

from bufferize.ir.graph import Value
from bufferize.ir.symbolic.facts import ANY, NATURAL, Facts, Range
from bufferize.ir.symbolic.polynomial import ONE, ZERO, Atom, Polynomial, variable
from bufferize.tuning import ASSUMED_SIZE


class Kind(Enum):
    UNKNOWN = auto()
    COUNTER = auto()
    """An induction variable, which lies between its two operands."""
    MINIMUM = auto()
    QUOTIENT = auto()
    """Rounded down."""
    CHOICE = auto()
    """One of its operands."""


class Definition(NamedTuple):
    kind: Kind
    operands: tuple[Polynomial, ...] = ()
    value: Value | None = None
    """What an unknown or a counter stands for: an integer, or with `axis` a dimension."""
    axis: int | None = None


class Condition(NamedTuple):
    """What is not negative if it is true, and if it is false."""

    if_true: tuple[Polynomial, ...] = ()
    if_false: tuple[Polynomial, ...] = ()

    @staticmethod
    def at_most(one: Polynomial, other: Polynomial) -> Condition:
        return Condition((other - one,), (one - other - 1,))

    def negated(self) -> Condition:
        return Condition(self.if_false, self.if_true)


TRUE = Condition((), (-ONE,))
FALSE = TRUE.negated()


class Algebra(Facts):
    def __init__(self) -> None:
        super().__init__()
        self.definitions: list[Definition] = []
        self.guesses: list[int] = []
        """A likely value of each atom, for choices that have to be made without a bound."""
        self._shared: dict[Definition, Atom] = {}

    def _define(self, definition: Definition, guess: int, range_: Range = ANY) -> Atom:
        self.definitions.append(definition)
        self.guesses.append(guess)
        return self.new_atom(range_)

    def _share(self, definition: Definition, guess: int) -> Atom:
        if definition not in self._shared:
            self._shared[definition] = self._define(definition, guess)
        return self._shared[definition]

    def guess(self, number: Polynomial) -> int:
        return number.evaluated(self.guesses.__getitem__)

    def leaves(self, numbers: Iterable[Polynomial]) -> list[Atom]:
        """The unknowns that they are computed from."""
        pending = [atom for number in numbers for atom in number.atoms()]
        seen = set(pending)
        for atom in pending:
            for operand in self.definitions[atom].operands:
                pending += [x for x in operand.atoms() if x not in seen]
                seen.update(operand.atoms())
        return [atom for atom in pending if self.definitions[atom].kind is Kind.UNKNOWN]

    # Numbers.

    def unknown(
        self, value: Value, axis: int | None = None, guess: int = ASSUMED_SIZE
    ) -> Polynomial:
        definition = Definition(Kind.UNKNOWN, (), value, axis)
        return variable(self._define(definition, guess, ANY if axis is None else NATURAL))

    def counter(self, value: Value, first: Polynomial, last: Polynomial) -> Polynomial:
        middle = (self.guess(first) + self.guess(last)) // 2
        atom = self._define(Definition(Kind.COUNTER, (first, last), value), middle)
        counter = variable(atom)
        relations = *_varying(counter - first, first), *_varying(last - counter, last)
        self.narrow(atom, Range(-self.largest(-first), self.largest(last)), *relations)
        return counter

    def minimum(self, numbers: Iterable[Polynomial]) -> Polynomial:
        kept: list[Polynomial] = []
        for number in map(self.canonical, numbers):
            if not any(self.proves(number - other) for other in kept):
                kept = [other for other in kept if not self.proves(other - number)] + [number]
        if len(kept) == 1:
            return kept[0]
        kept.sort(key=lambda number: sorted(number.terms.items()))
        atom = self._share(Definition(Kind.MINIMUM, tuple(kept)), min(map(self.guess, kept)))
        lows, highs = zip(*map(self.range, kept))
        relations = [x for number in kept for x in _varying(number - variable(atom), number)]
        self.narrow(atom, Range(min(lows), min(highs)), *relations)
        return variable(atom)

    def maximum(self, numbers: Iterable[Polynomial]) -> Polynomial:
        return -self.minimum(-number for number in numbers)

    def quotient(self, number: Polynomial, divisor: Polynomial) -> Polynomial | None:
        """Rounded down. The divisor is not 0, or the program would not get here."""
        number, divisor = self.canonical(number), self.canonical(divisor)
        if (exact := number.divided_by(divisor)) is not None:
            return exact
        if (by := divisor.constant) is not None and by > 0:
            # What is whole goes outside, so that (n + 2) / 2 is seen to be n / 2 + 1.
            wholes = {x: n // by for x, n in number.terms.items() if not x or n % by == 0}
            whole = Polynomial({term: n for term, n in wholes.items() if n})
            rest = number - whole * by
            return whole if rest.constant is not None else whole + self._fraction(rest, divisor)
        is_natural = by is None and self.proves(number) and self.proves(divisor)
        return self._fraction(number, divisor) if is_natural else None

    def _fraction(self, number: Polynomial, divisor: Polynomial) -> Polynomial:
        guess = self.guess(number) // max(self.guess(divisor), 1)
        atom = self._share(Definition(Kind.QUOTIENT, (number, divisor)), guess)
        (low, high), least = self.range(number), max(self.range(divisor).low, 1)
        low = 0 if divisor.constant is None else low if low == -inf else low // least
        remainder = number - divisor * variable(atom)
        range_ = Range(low, high if high == inf else high // least)
        self.narrow(atom, range_, remainder, divisor - remainder - 1)
        return variable(atom)

    def choice(self, numbers: Sequence[Polynomial], range_: Range) -> Polynomial:
        """Any one of them, given what is known of the one that it is."""
        if len(set(numbers)) == 1:
            self.assume_within(numbers[0], range_)
            return numbers[0]
        definition = Definition(Kind.CHOICE, tuple(numbers))
        atom = self._define(definition, max(map(self.guess, numbers)))
        self.narrow(atom, range_)
        return variable(atom)

    def select(self, condition: Condition, one: Polynomial, other: Polynomial) -> Polynomial:
        if (outcome := self.outcome(condition)) is not None:
            return one if outcome else other
        ranges, is_least, is_most = [], True, True
        for holds, taken, left in ((condition, one, other), (condition.negated(), other, one)):
            with self.scope():
                self.assume_true(holds)
                is_lower, is_higher = self.proves(left - taken), self.proves(taken - left)
                if is_lower and is_higher:
                    return left
                ranges.append(self.range(taken))
            is_least, is_most = is_least and is_lower, is_most and is_higher
        if is_least or is_most:
            return (self.minimum if is_least else self.maximum)((one, other))
        return self.choice((one, other), ranges[0].join(ranges[1]))

    # Conditions.

    def equal(self, one: Polynomial, other: Polynomial) -> Condition:
        return TRUE if self.proves_equal(one, other) else Condition((one - other, other - one))

    def both(self, one: Condition, other: Condition) -> Condition:
        for first, second in ((one, other), (other, one)):
            if (outcome := self.outcome(first)) is not None:
                return second if outcome else FALSE
        return Condition(tuple(dict.fromkeys(one.if_true + other.if_true)))

    def outcome(self, condition: Condition) -> bool | None:
        if any(self.proves(-natural - 1) for natural in condition.if_true):
            return False
        return any(self.proves(-natural - 1) for natural in condition.if_false) or None

    def assume_true(self, condition: Condition) -> None:
        naturals = condition.if_true
        for position, natural in enumerate(naturals):
            if len(naturals) == 1 or -natural not in naturals:
                self.assume(natural)
            elif naturals.index(-natural) > position:
                self.assume_equal(natural, ZERO)


def _varying(relation: Polynomial, side: Polynomial) -> list[Polynomial]:
    """A relation to a constant says no more than a range does."""
    return [relation] if side.constant is None else []
