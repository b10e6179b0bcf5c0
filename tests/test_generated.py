"""Generated programs, each checked against its own meaning in NumPy."""

import numpy as np
import pytest
import support
from generator.builder import FAMILIES, families_named
from generator.low_limits import low_limits
from generator.program import Program, Recipe
from generator.shrinking import shrink
from generator.trial import OPTIONS, Options, attempt, verify
from hypothesis import HealthCheck, Phase, given, note, settings
from hypothesis import strategies as st

from bufferize.passes.runner import OPTIONAL

seeds = st.integers(0, 2**48)
recipes = st.builds(Recipe, seeds, st.lists(seeds, min_size=1, max_size=10, unique=True).map(tuple))


@settings(
    max_examples=300,
    derandomize=True,
    database=None,
    deadline=None,
    phases=[Phase.generate, Phase.shrink],
    report_multiple_bugs=False,
    suppress_health_check=list(HealthCheck),
)
@given(recipes, st.sampled_from(OPTIONS), st.lists(st.sampled_from(OPTIONAL), unique=True))
def test_generated_programs_run_right(recipe, options, disabled):
    options = options.without(disabled)
    program = Program(recipe)
    note(f"// {options}\n{program.text}")
    verify(program, options)


@pytest.mark.parametrize("seed", range(60))
def test_programs_run_right_when_passes_take_them_for_large_ones(seed):
    recipe = Recipe.from_seed(seed, (), families_named(["cfg", "calls"]))
    with low_limits(seed):
        verify(Program(recipe), OPTIONS[seed % len(OPTIONS)])


def test_programs_are_valid_cover_every_family_and_have_known_results():
    programs = [Program(Recipe.from_seed(seed)) for seed in range(300)]
    programs += [Program(Recipe.from_seed(k, (), families_named(["networks"]))) for k in range(10)]
    for program in programs:
        support.parse(program.text)
    assert set().union(*(program.families for program in programs)) == set(FAMILIES)
    results = [result for program in programs for result in program.examples[0].results]
    assert np.mean([np.isnan(result).mean() for result in results if np.size(result)]) < 0.05


class Sabotage(Options):
    """Bufferize, then delete every op of one name."""

    def apply(self, module):
        lines = str(support.bufferized(module, args=self.args)).splitlines()
        return support.parse("\n".join(line for line in lines if self.more["drop"] not in line))


@pytest.mark.parametrize(("op", "symptom"), [("memref.copy", "wrong"), ("memref.dealloc", "leaks")])
def test_a_fault_is_found_and_shrunk(op, symptom):
    options = Sabotage("preserve", {"drop": op})
    for recipe in (
        Recipe.from_seed(seed, set(FAMILIES) - {"insert", "generic"}) for seed in range(50)
    ):
        failure = attempt(Program(recipe), options)
        if failure:
            break
    smallest = shrink(recipe, options, failure)
    assert symptom in smallest.message
    assert len(smallest.program.text) < len(failure.program.text)
