"""Gives mutants to both checkers, and counts."""

from collections import Counter, defaultdict
from random import Random

import support
from generator.program import Program, Recipe

from bufferize.api import make_reference
from bufferize.check import compare
from bufferize.check.static import check_memory
from mutants.mutations import KINDS, mutants, offset_shifted

_COLUMNS = ("static", "static: not checked", "dynamic", "either")


def generated(seed):
    return Program(Recipe.from_seed(seed, [])).text


class Tally:
    def __init__(self, seed=0, each=1, dynamic=True):
        self.counts = defaultdict(Counter)
        self.missed = []  # The mutants that the static checker passes in silence.
        self.skipped = 0
        self._random = Random(seed)
        self._each = each
        self._dynamic = dynamic

    def add(self, program):
        original, reference = support.parse(program), support.parse(program)
        make_reference(reference)
        for arena in (False, True):
            output = support.bufferized(original, arena=arena)
            kinds = [kind for kind in KINDS if (kind is offset_shifted) == arena]
            faulty = [(x, y) for x in kinds for y in mutants(output, x, self._random, self._each)]
            if faulty and not self._is_clean(original, output, reference):
                self.skipped += 1
                continue
            for kind, mutant in faulty:
                self._judge(kind.__name__.replace("_", " "), original, mutant, reference)

    def _is_clean(self, original, output, reference):
        """Else a finding would say nothing about the mutation."""
        if check_memory(output, original=original).problems:
            return False
        return not self._dynamic or compare(original, output, reference).ok

    def _judge(self, kind, original, mutant, reference):
        result = check_memory(mutant, original=original)
        static = bool(result.problems)
        dynamic = self._dynamic and compare(original, mutant, reference).verdict == "failed"
        outcomes = (static, not static and bool(result.unchecked), dynamic, static or dynamic)
        self.counts[kind].update({"mutants": 1, **dict(zip(_COLUMNS, map(int, outcomes)))})
        if not static and not result.unchecked:
            self.missed.append((kind, mutant))

    def __str__(self):
        columns = _COLUMNS if self._dynamic else _COLUMNS[:2]
        rows = [("Fault", "Mutants", *map(str.capitalize, columns)), ("---",) * (2 + len(columns))]
        total = sum(self.counts.values(), Counter())
        for kind, counts in [*sorted(self.counts.items()), ("all", total)]:
            shares = (f"{counts[name] / max(counts['mutants'], 1):.1%}" for name in columns)
            rows.append((kind.capitalize(), str(counts["mutants"]), *shares))
        table = "\n".join(f"| {' | '.join(row)} |" for row in rows)
        return f"{table}\n{self.skipped} output(s) left out: they did not pass or run unmutated"
