"""Many slices of one tensor in use together: those that are disjoint are updated in place."""

import itertools

import numpy as np
import pytest
import support
from slicing import SHIFT, Piece, Program, grid, random_program

SHAPE = (24, 600)
ROWS, COLUMNS = map(range, SHAPE)
EDGES = list(itertools.accumulate(itertools.islice(itertools.cycle([1, 3, 2]), 300), initial=0))
LAYOUTS = {
    "columns": [grid(SHAPE, 24, 2)],
    "tiles": [grid(SHAPE, 2, 20)],
    "uneven": [[Piece(ROWS, range(*ends)) for ends in itertools.pairwise(EDGES)]],
    "interleaved": [[Piece(ROWS, range(k, 600, 300)) for k in range(300)]],
    "one way, then another": [grid(SHAPE, 24, 2), grid(SHAPE, 1, 50)],
    "at a dynamic offset": [
        [Piece(range(SHIFT, SHIFT + 4), COLUMNS, grid((4, 600), 4, 2), is_shifted=True)]
    ],
    "slices of slices": [grid(SHAPE, 1, 600, inner=grid((1, 600), 1, 20))],
    "slices of reshaped slices": [grid(SHAPE, 1, 60, inner=grid((60, 1), 30, 1), is_reshaped=True)],
}


def run(program, **options):
    module = support.bufferized(program.text, **options)
    outcome = support.measure(module, program.given, SHIFT)
    np.testing.assert_array_equal(outcome.returned[0], program.expected)
    return module


@pytest.mark.parametrize("layout", LAYOUTS)
def test_hundreds_of_disjoint_slices_take_no_copy(layout):
    module = support.bufferized(Program(SHAPE, LAYOUTS[layout]).text, args="donate")
    assert (support.count(module, "memref.copy"), support.count(module, "memref.alloc")) == (0, 0)


def test_only_the_two_slices_that_overlap_are_copied():
    pieces = grid((4, 80), 4, 1)
    pieces.insert(40, Piece(range(1, 2), range(7, 8)))
    module = run(Program((4, 80), [pieces]), args="donate")
    assert support.count(module, "memref.alloc") == 2


@pytest.mark.parametrize("seed", range(6))
def test_random_slices_keep_their_values(seed):
    run(random_program(seed), args="donate")
