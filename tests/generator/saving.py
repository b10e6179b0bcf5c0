"""Ways to bufferize that run ops in strips, although generated programs are too small to need it."""

import contextlib
import random
import zlib
from unittest import mock

import support

import bufferize.passes.strips
from bufferize.ir.errors import BufferizeError
from bufferize.passes.savings import Effort
from bufferize.passes.strips import attempts, planner, search


@contextlib.contextmanager
def arbitrary_cuts(text):
    """Under `minimize_memory`, make any cuts that are valid, and keep them whatever they save."""
    rng = random.Random(zlib.crc32(text.encode()))

    def one_attempt(self, minimize):
        yield Effort(0, 1e6, is_thorough=True)

    def any_end(cascade, hot):
        steps = [*(member.step for member in cascade.members), None]
        ends = [k for k in range(1, len(steps)) if steps[k] is not steps[k - 1]]
        return [rng.choice([ends[-1], rng.choice(ends)])]

    class ArbitraryPlanner(planner.Planner):
        def _choices(self, flow, hot, free, target, spare_work):
            choices = []
            for cut in search.cuts_through(flow, hot, free):
                if thicknesses := range(cut.tally.granule, cut.extent, cut.tally.granule):
                    thickness = rng.choice(thicknesses[:3])
                    uniform = not self._depth and rng.random() < 0.4 and cut.next_uniform(thickness)
                    choices.append(planner.Choice(cut, uniform or thickness, 0, bool(uniform)))
            return (
                rng.choices(choices, [len(x.cut.members) ** 2 for x in choices]) if choices else []
            )

        def _shrink_inside(self, flow, hot, target):
            super()._shrink_inside(flow, hot, 0)
            return 0

    with (
        mock.patch.object(attempts._Attempts, "_to_try", one_attempt),
        mock.patch.object(search, "_ends", any_end),
        mock.patch.object(planner, "MAX_CUT_ROUNDS", 2),
        mock.patch.object(bufferize.passes.strips, "Planner", ArbitraryPlanner),
    ):
        yield


def least_peak(module, **options):
    """What the error of a limit of 0 gives as the least that can be reached."""
    try:
        bufferize.run(support.parse(str(module)), **options, memory_limit=0)
    except BufferizeError as error:
        text = error.messages[0].text
        if "the least peak" not in text:
            raise
        return int(text.partition(" is ")[2].split()[0].replace(",", ""))
    return 0
