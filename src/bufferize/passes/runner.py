"""Runs the stages that a user has chosen."""

from __future__ import annotations

import time
from collections.abc import Callable, Collection, Iterable
from typing import get_args

from bufferize.passes.job import Job
from bufferize.passes.pipeline import STAGES, OptionalStage, Stage

ALL = "all"
NAMES = [stage.name for stage in STAGES]
OPTIONAL: tuple[str, ...] = get_args(OptionalStage)


def named(given: str | Iterable[str], choices: Collection[str], verb: str) -> set[str]:
    """The stages that a user means. A name that is no choice raises `ValueError`."""
    names = {given} if isinstance(given, str) else set(given)
    for name in sorted(names - {ALL, *choices}):
        if name in NAMES:
            raise ValueError(
                f"cannot {verb} '{name}'; the optional stages are {', '.join(choices)}"
            )
        from difflib import get_close_matches

        close = get_close_matches(name, choices, 1)
        remedy = f"did you mean '{close[0]}'?" if close else f"there are {', '.join(choices)}"
        raise ValueError(f"cannot {verb} '{name}', which is no stage; {remedy}")
    return set(choices) if ALL in names else names


def chosen(job: Job, disabled: Collection[str]) -> list[Stage]:
    return [stage for stage in STAGES if stage.is_wanted(job) and stage.name not in disabled]


def run_stages(
    job: Job, stages: Iterable[Stage], announce: Callable[[str], None] = lambda name: None
) -> list[tuple[str, float]]:
    """Returns the seconds that each took."""
    seconds: list[tuple[str, float]] = []
    for stage in stages:
        announce(stage.name)
        start = time.perf_counter()
        stage.run(job)
        seconds.append((stage.name, time.perf_counter() - start))
    return seconds
