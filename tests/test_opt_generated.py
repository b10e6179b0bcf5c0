"""Generated programs under our passes in random valid orders, checked against their meaning.

For a long run: `python test_opt_generated.py COUNT [FIRST_SEED]`, from this directory.
"""

import random
import sys

import pytest
import support
from generator.program import Program, Recipe
from generator.shrinking import shrink
from generator.trial import Options, attempt

from bufferize.opt import run_pipeline

ON_TENSORS = (
    "eliminate-empty-tensors",
    "empty-tensor-to-alloc-tensor",
    "test-tensor-copy-insertion",
    "test-tensor-copy-insertion{bufferize-function-boundaries}",
)
ONE_SHOT = (
    ("", "function-boundary-type-conversion=identity-layout-map", "function-boundary-type-conversion=fully-dynamic-layout-map"),
    ("", "", "copy-before-write", "analysis-heuristic=top-down", "analysis-heuristic=bottom-up-from-terminators", "analysis-fuzzer-seed=7"),
    ("", "buffer-alignment=0"),
)  # fmt: skip
ON_BUFFERS = (
    "buffer-hoisting",
    "buffer-loop-hoisting",
    "promote-buffers-to-stack{max-alloc-size-in-bytes=64}",
    "drop-equivalent-buffer-results",
)
FREEING = (
    "ownership-based-buffer-deallocation",
    "ownership-based-buffer-deallocation{private-function-dynamic-ownership}",
    "buffer-deallocation-pipeline",
)
OUT_PARAMS = ("buffer-results-to-out-params", "buffer-results-to-out-params{hoist-static-allocs}")
REFUSALS = ("not bufferizable under the given constraints", "needs a rank", "out-param")
"""What a pass may rightly refuse in a valid program."""


def random_pipeline(seed):
    rng = random.Random(seed)

    def some(names):
        return rng.sample(names, rng.randint(0, len(names)))

    options = " ".join(["bufferize-function-boundaries", *map(rng.choice, ONE_SHOT)])
    out_params = [rng.choice(OUT_PARAMS)] if rng.random() < 0.2 else []
    steps = [
        *some(ON_TENSORS),
        f"one-shot-bufferize{{{options}}}",
        *some([*ON_BUFFERS, *out_params]),
        rng.choice(FREEING),
        *some(["optimize-allocation-liveness"]),
    ]
    return f"builtin.module({','.join(steps)})"


class Pipeline(Options):
    def __str__(self):
        return self.more["pipeline"]

    def apply(self, module):
        module = support.parse(module)
        run_pipeline(module, str(self))
        return module

    def check_ownership(self, signature, lowered):
        """Upstream's convention has no marks: the caller frees every result."""


def trial(seed):
    """The recipe, the pipeline, and how they fail together, if they do."""
    # As upstream's, these passes leave a gather on unknown strides, which MLIR cannot lower.
    recipe = Recipe.from_seed(seed, excluded=["vector_gather"])
    pipeline = Pipeline("update", {"pipeline": random_pipeline(seed)})
    return recipe, pipeline, attempt(Program(recipe), pipeline)


def is_refusal(failure):
    return "BufferizeError" in failure.kind and any(x in failure.message for x in REFUSALS)


@pytest.mark.parametrize("first", [0, 40, 80])
def test_passes_in_any_valid_order_keep_the_values(first):
    refused = 0
    for seed in range(first, first + 40):
        _, pipeline, failure = trial(seed)
        assert not failure or is_refusal(failure), f"seed {seed}, {pipeline}: {failure.message}"
        refused += bool(failure)
    assert refused < 15


def main(count, first=0):
    kinds, refused = [], 0
    for seed in range(first, first + count):
        recipe, pipeline, failure = trial(seed)
        if failure and is_refusal(failure):
            refused += 1
        elif failure:
            if failure.kind not in kinds:
                smallest = shrink(recipe, pipeline, failure)
                print(f"// seed {seed}, {pipeline}\n// {smallest.message}\n{smallest.program.text}")
            kinds.append(failure.kind)
    for kind in dict.fromkeys(kinds):
        print(f"// {kinds.count(kind)} times {kind}")
    print(f"// of {count} programs, {len(kinds)} failed and {refused} were refused")
    return bool(kinds)


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
