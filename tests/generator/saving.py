"""Ways to bufferize that run ops in strips, although generated programs are too small to need it."""

import contextlib
import random
import zlib
from unittest import mock

import support

import bufferize
from bufferize.ir.errors import BufferizeError
from bufferize.passes.savings import Effort
from bufferize.passes.strips import attempts, choosing, planner, search


@contextlib.contextmanager
def arbitrary_cuts(text):
    """Under `minimize_memory`, make any cuts that are valid, and keep them whatever they save."""
    rng = random.Random(zlib.crc32(text.encode()))

    def one_attempt(self, minimize):
        yield Effort(0, 1e6, is_thorough=True)

    def any_end(members, hot, level):
        steps = [*(member.step for member in members), None]
        ends = [k for k in range(1, len(steps)) if steps[k] is not steps[k - 1]]
        return [rng.choice([ends[-1], rng.choice(ends)])]

    def any_choice(self, need):
        choices = []
        for cut in need.search.cuts_through(need.hot, need.free):
            if thicknesses := range(cut.tally.granule, cut.extent, cut.tally.granule):
                thickness = rng.choice(thicknesses[:3])
                uniform = rng.random() < 0.4 and cut.next_uniform(thickness)
                choices.append(choosing.Choice(cut, uniform or thickness, 0, bool(uniform)))
        if not choices:
            return []
        [choice] = rng.choices(choices, [len(x.cut.members) ** 2 for x in choices])
        may_nest = choice.is_nested and self._least_body_peak(choice) is not None
        return [choice._replace(is_nested=may_nest)]

    def shrink_inside(self, flow, hot, target, shrink=planner.Planner._shrink_inside):
        shrink(self, flow, hot, 0)
        return 0

    with (
        mock.patch.object(attempts._Attempts, "_to_try", one_attempt),
        mock.patch.object(search, "_ends", any_end),
        mock.patch.object(choosing.Chooser, "choices", any_choice),
        mock.patch.object(planner.Planner, "_shrink_inside", shrink_inside),
        mock.patch.object(planner, "MAX_CUT_ROUNDS", 2),
    ):
        yield


def least_peak(module, **options):
    """What the error of a limit of 0 gives as the least that can be reached."""
    try:
        bufferize.run(support.parse(module), **options, memory_limit=0)
    except BufferizeError as error:
        text = error.messages[0].text
        if "the least peak" not in text:
            raise
        return int(text.partition(" is ")[2].split()[0].replace(",", ""))
    return 0
