"""Polynomials with integer factors. Equal expressions have one form, so `==` compares them."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import lru_cache
from math import prod
from typing import TypeAlias

Atom: TypeAlias = int
"""Names an integer that is not taken apart. A later atom has a higher number."""
Term: TypeAlias = tuple[Atom, ...]
"""A product, in rising order. The empty one is 1."""


class Polynomial:
    """It is never changed."""

    __slots__ = ("_hash", "terms")

    def __init__(self, terms: dict[Term, int]) -> None:
        self.terms = terms
        """The factor of each term. No factor is 0."""
        self._hash = 0

    @staticmethod
    @lru_cache(maxsize=256)
    def of(number: int) -> Polynomial:
        return Polynomial({(): number} if number else {})

    @property
    def constant(self) -> int | None:
        terms = self.terms
        return 0 if not terms else terms.get(()) if len(terms) == 1 else None

    def atoms(self) -> list[Atom]:
        """The latest first."""
        return sorted({atom for term in self.terms for atom in term}, reverse=True)

    def __eq__(self, other: object) -> bool:
        return type(other) is Polynomial and self.terms == other.terms

    def __hash__(self) -> int:
        self._hash = self._hash or hash(frozenset(self.terms.items()))
        return self._hash

    def __repr__(self) -> str:
        terms = ("*".join([str(n), *(f"x{x}" for x in term)]) for term, n in self.terms.items())
        return " + ".join(terms) or "0"

    def __add__(self, other: Polynomial | int) -> Polynomial:
        return self._plus(other, 1)

    def __sub__(self, other: Polynomial | int) -> Polynomial:
        return self._plus(other, -1)

    def __neg__(self) -> Polynomial:
        return self * -1

    def _plus(self, other: Polynomial | int, sign: int) -> Polynomial:
        if other is self and sign < 0:
            return ZERO
        terms = dict(self.terms)
        for term, factor in [((), other)] if isinstance(other, int) else other.terms.items():
            if total := terms.get(term, 0) + sign * factor:
                terms[term] = total
            else:
                terms.pop(term, None)
        return Polynomial(terms)

    def __mul__(self, other: Polynomial | int) -> Polynomial:
        if self is ONE and not isinstance(other, int):
            return other
        factor = other if isinstance(other, int) else other.constant
        if factor == 1:
            return self
        if factor is not None:
            return Polynomial({term: n * factor for term, n in self.terms.items() if factor})
        assert not isinstance(other, int)
        terms: dict[Term, int] = {}
        for left, one in self.terms.items():
            for right, another in other.terms.items():
                term = tuple(sorted(left + right))
                terms[term] = terms.get(term, 0) + one * another
        return Polynomial({term: n for term, n in terms.items() if n})

    def divided_by(self, divisor: Polynomial) -> Polynomial | None:
        """None unless it leaves no remainder."""
        if not divisor.terms:
            return None
        quotient, rest, leading = ZERO, self, max(divisor.terms, key=_degree_first)
        while rest.terms:
            top = max(rest.terms, key=_degree_first)
            term, (factor, left) = (
                without(top, leading),
                divmod(rest.terms[top], divisor.terms[leading]),
            )
            if term is None or left:
                return None
            step = Polynomial({term: factor})
            quotient, rest = quotient + step, rest - step * divisor
        return quotient

    def replaced(self, meanings: Mapping[Atom, Polynomial]) -> Polynomial:
        """With these in the place of some atoms."""
        total = Polynomial({x: n for x, n in self.terms.items() if meanings.keys().isdisjoint(x)})
        for term in [term for term in self.terms if term not in total.terms]:
            first, *others = (meanings.get(atom) or variable(atom) for atom in term)
            total += prod(others, start=first * self.terms[term])
        return total

    def evaluated(self, value: Callable[[Atom], int]) -> int:
        return sum(prod(map(value, term), start=factor) for term, factor in self.terms.items())


ZERO, ONE = Polynomial.of(0), Polynomial.of(1)


def variable(atom: Atom) -> Polynomial:
    return Polynomial({(atom,): 1})


def without(term: Term, part: Term) -> Term | None:
    """What is left of a product that `part` divides."""
    rest = list(term)
    for atom in part:
        if atom not in rest:
            return None
        rest.remove(atom)
    return tuple(rest)


def _degree_first(term: Term) -> tuple[int, Term]:
    """An order that multiplication keeps, so that long division ends."""
    return len(term), term[::-1]
