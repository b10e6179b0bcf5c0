"""Ten times the program takes about ten times the work, counted in calls rather than seconds."""

import cProfile
import gc
import pstats
import runpy
from pathlib import Path

import pytest
import support

import bufferize

SHAPES = runpy.run_path(str(Path(__file__).parent.parent / "benchmarks" / "shapes.py"))
UNITS = dict.fromkeys(SHAPES["SHAPES"], 50) | {"depth": 120}


def calls(shape, units):
    module, profile = support.parse(SHAPES["program"](shape, units)), cProfile.Profile()
    profile.runcall(bufferize.run, module, arena=True)
    return pstats.Stats(profile).total_calls


@pytest.mark.parametrize(("shape", "units"), UNITS.items())
def test_work_is_linear_in_the_program(shape, units):
    calls(shape, 2)  # Imports and caches.
    assert calls(shape, 10 * units) <= 11.5 * calls(shape, units)


@pytest.mark.parametrize("shape", ["updates", "nests", "blocks", "recursion", "carried"])
def test_a_run_leaves_next_to_nothing_for_the_garbage_collector(shape):
    calls(shape, 2)
    module = support.parse(SHAPES["program"](shape, 100))
    gc.collect()
    gc.set_debug(gc.DEBUG_SAVEALL)
    try:
        bufferize.run(module)
        gc.collect()
        assert len(gc.garbage) < 100
    finally:
        gc.set_debug(0)
        gc.garbage.clear()
