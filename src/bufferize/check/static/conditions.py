"""Sets of paths, as reduced ordered binary decision diagrams.

Equal functions are equal numbers, so a condition can hold exactly if it is true as an `int`. The
newest variable is at the top: code mostly asks about recent choices, and then touches few nodes.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Final, TypeAlias

from bufferize.check.static.findings import Undecided

Condition: TypeAlias = int
NEVER: Final = 0
ALWAYS: Final = 1


class Conditions:
    def __init__(self) -> None:
        self.variables = 0
        self.steps_left = 0
        self._nodes: list[tuple[int, Condition, Condition]] = [(-1, 0, 0), (-1, 1, 1)]
        """A variable, and what holds if it is true and if it is false."""
        self._numbers: dict[tuple[int, Condition, Condition], Condition] = {}
        self._choices: dict[tuple[Condition, Condition, Condition], Condition] = {}

    def spend(self, steps: int = 1) -> None:
        self.steps_left -= steps
        if self.steps_left < 0:
            raise Undecided("its paths differ in too many ways")

    def unknown(self) -> Condition:
        """A choice that is independent of all others."""
        self.variables += 1
        return self._node(self.variables - 1, ALWAYS, NEVER)

    def _node(self, variable: int, high: Condition, low: Condition) -> Condition:
        if high == low:
            return high
        node = (variable, high, low)
        number = self._numbers.setdefault(node, len(self._nodes))
        if number == len(self._nodes):
            self._nodes.append(node)
        return number

    def choose(self, test: Condition, then: Condition, otherwise: Condition) -> Condition:
        if test <= ALWAYS:
            return then if test else otherwise
        if then == test:
            then = ALWAYS
        if otherwise == test:
            otherwise = NEVER
        if then == otherwise:
            return then
        if then == ALWAYS and otherwise == NEVER:
            return test
        key = (test, then, otherwise)
        found = self._choices.get(key)
        if found is None:
            self.spend()
            a, b, c = self._nodes[test], self._nodes[then], self._nodes[otherwise]
            top = max(a[0], b[0], c[0])
            a = a if a[0] == top else (top, test, test)
            b = b if b[0] == top else (top, then, then)
            c = c if c[0] == top else (top, otherwise, otherwise)
            high, low = self.choose(a[1], b[1], c[1]), self.choose(a[2], b[2], c[2])
            found = self._choices[key] = self._node(top, high, low)
        return found

    def both(self, one: Condition, other: Condition) -> Condition:
        return self.choose(one, other, NEVER) if one < other else self.choose(other, one, NEVER)

    def either(self, one: Condition, other: Condition) -> Condition:
        return self.choose(one, ALWAYS, other) if one < other else self.choose(other, ALWAYS, one)

    def unless(self, one: Condition, other: Condition) -> Condition:
        return self.choose(other, NEVER, one)

    def negate(self, condition: Condition) -> Condition:
        return self.choose(condition, NEVER, ALWAYS)

    def differ(self, one: Condition, other: Condition) -> Condition:
        return self.choose(one, self.negate(other), other)

    def any(self, conditions: Iterable[Condition]) -> Condition:
        found = NEVER
        for condition in conditions:
            found = self.either(found, condition)
        return found

    def forget(self, condition: Condition, first: int) -> Condition:
        """When it can hold for some values of the variables from number `first` on."""
        found, seen, pending = NEVER, {condition}, [condition]
        while pending and found != ALWAYS:
            node = pending.pop()
            variable, *branches = self._nodes[node]
            if variable < first:
                found = self.either(found, node)
            else:
                pending += [branch for branch in branches if branch not in seen]
                seen.update(branches)
        self.spend(len(seen))
        return found

    def substitute(self, condition: Condition, given: Mapping[Condition, Condition]) -> Condition:
        """`given` has a value for each `unknown` that the condition depends on."""
        done = {NEVER: NEVER, ALWAYS: ALWAYS}

        def visit(node: Condition) -> Condition:
            if node not in done:
                variable, high, low = self._nodes[node]
                test = given[self._node(variable, ALWAYS, NEVER)]
                done[node] = self.choose(test, visit(high), visit(low))
            return done[node]

        return visit(condition)

    def pick(self, options: list[Condition]) -> list[Condition]:
        """Share out the paths, so that each takes any one of the options that it may take."""
        picked, later = [], NEVER
        for option in reversed(options):
            rivalry = self.both(option, later)
            picked.append(self.unless(option, rivalry and self.both(rivalry, self.unknown())))
            later = self.either(later, option)
        shares, taken = [], NEVER
        for option in reversed(picked):
            shares.append(self.unless(option, taken))
            taken = self.either(taken, option)
        return shares
