"""Inequalities over atoms, and the bounds that follow from them.

A fact holds from when it is assumed to the end of its scope. Each change starts a new *time*, and
earlier times can still be asked about, so one walk over a program serves all later questions.

A bound comes from the ranges of the atoms. It is improved by adding inequalities that cancel a
term, as in Fourier-Motzkin elimination, for a limited number of steps. So it may be loose.
"""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain
from math import inf
from typing import NamedTuple

from bufferize.ir.symbolic.polynomial import Atom, Polynomial, Term, variable, without
from bufferize.limits import MAX_ELIMINATIONS, MAX_RELATIONS, MAX_SUBSTITUTIONS


class Range(NamedTuple):
    """Both ends are included. Each is an integer or infinite."""

    low: float = -inf
    high: float = inf

    def join(self, other: Range) -> Range:
        return Range(min(self.low, other.low), max(self.high, other.high))

    def meet(self, other: Range) -> Range:
        return Range(max(self.low, other.low), min(self.high, other.high))

    def plus(self, other: Range) -> Range:
        return Range(self.low + other.low, self.high + other.high)

    def times(self, other: Range) -> Range:
        corners = [one * another if one and another else 0 for one in self for another in other]
        return Range(min(corners), max(corners))


ANY, NATURAL = Range(), Range(0)


class _Known(NamedTuple):
    """Of one atom."""

    range: Range
    equals: Polynomial | None = None
    """In terms of earlier atoms."""
    relations: tuple[Polynomial, ...] = ()
    """None of them is negative. The latest come first."""


class Facts:
    def __init__(self) -> None:
        self.now = 0
        self._asked: int | None = None
        self._known: list[_Known] = []
        self._history: dict[Atom, tuple[list[int], list[_Known]]] = {}
        """For each atom that has changed: since which times it has been what."""
        self._trail: list[tuple[Atom, _Known]] = []
        self._equated: set[Atom] = set()
        """The atoms that equal others at some time."""

    def new_atom(self, range_: Range) -> Atom:
        self._known.append(_Known(range_))
        return len(self._known) - 1

    # Time.

    def mark(self) -> int:
        return len(self._trail)

    def forget(self, mark: int) -> None:
        """All that has been assumed since the mark."""
        while len(self._trail) > mark:
            self._record(*self._trail.pop())

    @contextmanager
    def scope(self) -> Iterator[None]:
        mark = self.mark()
        yield
        self.forget(mark)

    @contextmanager
    def at(self, time: int) -> Iterator[None]:
        """Questions are about that time. Nothing may be assumed meanwhile."""
        outer, self._asked = self._asked, time
        yield
        self._asked = outer

    def _of(self, atom: Atom) -> _Known:
        if self._asked is None or atom not in self._history:
            return self._known[atom]
        times, states = self._history[atom]
        return states[bisect_right(times, self._asked) - 1]

    def _record(self, atom: Atom, known: _Known) -> None:
        times, states = self._history.setdefault(atom, ([0], [self._known[atom]]))
        self.now += 1
        times.append(self.now)
        states.append(known)
        self._known[atom] = known

    def _change(self, atom: Atom, known: _Known) -> None:
        if known != self._known[atom]:
            self._trail.append((atom, self._known[atom]))
            self._record(atom, known)

    # Assumptions.

    def narrow(self, atom: Atom, range_: Range, *relations: Polynomial) -> None:
        """The relations are looked at only where this atom is to be cancelled."""
        old, equals, earlier = self._known[atom]
        kept = (*relations, *(x for x in earlier if x not in relations))[:MAX_RELATIONS]
        new = old.meet(range_)
        # A contradiction means that the code cannot run. It teaches nothing.
        self._change(atom, _Known(new if new.low <= new.high else old, equals, kept))

    def assume(self, natural: Polynomial) -> None:
        """That it is not negative."""
        if self.interval(natural).low >= 0:
            return
        natural = self.canonical(natural)
        atoms = natural.atoms()
        is_a_range = len(atoms) == 1 and natural.terms.keys() <= {(), (atoms[0],)}
        for atom in atoms:
            range_ = ANY
            if factor := natural.terms.get((atom,)):
                room = _floor(self.largest(natural - variable(atom) * factor), abs(factor))
                range_ = Range(low=-room) if factor > 0 else Range(high=room)
            is_limited = any(n < 0 and atom in term for term, n in natural.terms.items())
            is_related = not is_a_range and (is_limited or atom == atoms[0])
            self.narrow(atom, range_, *[natural] * is_related)

    def assume_within(self, number: Polynomial, range_: Range) -> None:
        if range_.low > -inf:
            self.assume(number - int(range_.low))
        if range_.high < inf:
            self.assume(-number + int(range_.high))

    def assume_equal(self, one: Polynomial, other: Polynomial) -> None:
        zero = self.canonical(one - other)
        self.assume(zero)
        self.assume(-zero)
        for atom in zero.atoms()[:1]:
            factor = zero.terms.get((atom,), 0)
            equals = (variable(atom) * factor - zero).divided_by(Polynomial.of(factor))
            if equals is not None and atom not in equals.atoms():
                self._equated.add(atom)
                self._change(atom, self._known[atom]._replace(equals=equals))

    # Questions.

    def canonical(self, number: Polynomial) -> Polynomial:
        """In terms of the earliest atoms that are known to be equal."""
        if self._equated.isdisjoint(chain(*number.terms)):
            return number
        for _ in range(MAX_SUBSTITUTIONS):
            equated = self._equated.intersection(chain(*number.terms))
            meanings = {atom: equals for atom in equated if (equals := self._of(atom).equals)}
            if not meanings:
                break
            number = number.replaced(meanings)
        return number

    def interval(self, number: Polynomial) -> Range:
        """A quick and loose `range`."""
        low: float = 0
        high: float = 0
        for term, factor in number.terms.items():
            least, most = self._of(term[0]).range if term else (1, 1)
            for atom in term[1:]:
                least, most = Range(least, most).times(self._of(atom).range)
            low += factor * (least if factor > 0 else most)
            high += factor * (most if factor > 0 else least)
        return Range(low, high)

    def range(self, number: Polynomial) -> Range:
        return Range(-self.largest(-number), self.largest(number))

    def proves(self, natural: Polynomial) -> bool:
        """That it is not negative."""
        return self.largest(-natural, enough=0) <= 0

    def proves_equal(self, one: Polynomial, other: Polynomial) -> bool:
        return one == other or (self.proves(one - other) and self.proves(other - one))

    def largest(self, number: Polynomial, enough: float = -inf) -> float:
        """An upper bound. The search stops at one that is low enough."""
        best = self.interval(number).high
        if best <= enough or number.constant is not None:
            return best
        multiples = {self.canonical(number): 1}
        """Each is at least this many times the number."""
        pending = list(multiples)
        for bound in pending:
            best = min(best, _floor(self.interval(bound).high, multiples[bound]))
            if best <= enough:
                break
            for larger, times in self._eliminations(bound):
                if len(pending) >= MAX_ELIMINATIONS:
                    break
                if larger not in multiples:
                    multiples[larger] = times * multiples[bound]
                    pending.append(larger)
        return best

    def _eliminations(self, number: Polynomial) -> Iterator[tuple[Polynomial, int]]:
        """Upper bounds of multiples of the number, each without one of its terms."""
        for atom in number.atoms():
            for relation in map(self.canonical, self._of(atom).relations):
                for part, theirs in relation.terms.items():
                    for term, ours in number.terms.items() if atom in part else ():
                        rest = without(term, part) if ours * theirs < 0 else None
                        if rest is not None and self._is_natural(rest):
                            slack = relation * Polynomial({rest: abs(ours)})
                            yield number * abs(theirs) + slack, abs(theirs)

    def _is_natural(self, term: Term) -> bool:
        return all(self._of(atom).range.low >= 0 for atom in term)


def _floor(number: float, divisor: int) -> float:
    return number if abs(number) == inf else number // divisor
