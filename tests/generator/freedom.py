"""More freedom should never cost: neither `update` over `preserve`, nor `donate` over `update`."""

from itertools import pairwise

import support

import bufferize
from generator.trial import Options

CONVENTIONS = ("preserve", "update", "donate")


def costs(text, args):
    stats = bufferize.run(support.parse(text), args=args).stats
    return {"peak": stats.peak_bytes.value, "copied": stats.copied_bytes.value}


def assert_freedom_is_free(text):
    found = [(args, costs(text, args)) for args in CONVENTIONS]
    for (strict, before), (free, after) in pairwise(found):
        for figure in before:
            assert after[figure] <= before[figure], (
                f"{free} raises {figure} to {after[figure]} bytes, from {before[figure]} under {strict}"
            )


class Freedom(Options):
    """Compares the figures of the three conventions, and runs nothing."""

    def __str__(self):
        return "all conventions"

    def verify(self, program):
        assert_freedom_is_free(program.text)
