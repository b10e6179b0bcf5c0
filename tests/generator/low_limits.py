"""Small programs never meet the limits at which a pass gives up or changes its method, unless those are low."""

import contextlib
import random
import sys

from bufferize import limits, tuning

_NAMES = [
    "MAX_FUSION_DISTANCE",
    "MAX_VIEWS_FOLLOWED",
    "MAX_USES_CHECKED",
    "MAX_DESTINATIONS_SEARCHED",
    "MAX_OPERANDS_SEARCHED",
    "MAX_BRANCH_ARMS",
    "MAX_CHAIN_LENGTH",
    "MAX_INSERTIONS_SKIPPED",
    "MAX_PIECES",
    "MAX_OPS_MOVED",
    "MAX_DELAY",
    "HARMLESS_PAIRS_PER_FUNCTION",
    "HARMLESS_PAIRS_PER_ENTRY",
    "MAX_INSERTIONS_COMPARED",
    "MAX_CELL_DEPTH",
    "MAX_EXACT_READERS",
    "MAX_READ_ONLY_ROUNDS",
    "MAX_FULLY_LINKED",
    "WIDENING_LIMIT",
    "MAX_CARRIERS",
    "CARRIER_STEPS_PER_OP",
    "MAX_SLOTS_PER_RESULT",
    "MAX_OVERLAPS_PER_REQUEST",
    "MAX_GAPS_TRIED",
    "MAX_SEARCHED_REQUESTS",
    "WIDE_SKYLINE",
    "FEWEST_SCHEDULED_OPS",
    "SHORT_LIST",
    "RANGES_LISTED",
    "PAIRS_BEFORE_INDEXING",
    "NEAR_OPS",
]


def _assign(values):
    """Modules import the limits by name, some of them only when they are first needed."""
    for name, module in list(sys.modules.items()):
        if name.startswith("bufferize."):
            vars(module).update({key: values[key] for key in values.keys() & vars(module)})


@contextlib.contextmanager
def low_limits(seed):
    """Within the block, about half of the limits are 1 or 2."""
    rng = random.Random(f"limits {seed}")
    usual = {name: (vars(limits) | vars(tuning))[name] for name in _NAMES}
    _assign({name: rng.choice([1, 1, 2]) for name in _NAMES if rng.random() < 0.5})
    try:
        yield
    finally:
        _assign(usual)
