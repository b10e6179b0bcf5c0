"""Reads MLIR's pipeline syntax into a flat list of steps.

Passes that are nested under an op cannot see its siblings, so `func.func(a, b)` may run as
`a` on every function and then `b` on every function.
"""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import NamedTuple

from bufferize.limits import MAX_NESTING
from bufferize.opt.catalogue import PASSES, Pass
from bufferize.opt.options import Setting, UsageError, is_enclosed, read_settings, spell, split

ANY = "any"
Path = tuple[str, ...]

_ELEMENT = re.compile(r"([^\s(){}]+)\s*(.*)", re.DOTALL)


class Step(NamedTuple):
    name: str
    options: str = ""
    path: Path = ()
    """The names of the ops from below the root down to those that it runs on."""
    ours: Pass | None = None
    settings: Mapping[str, Setting] = {}

    @property
    def element(self) -> str:
        """The pass and its options, as a pipeline spells them."""
        return f"{self.name}{{{self.options}}}" if self.options else self.name

    def __str__(self) -> str:
        return "".join(f"{name}(" for name in self.path) + self.element + ")" * len(self.path)


def steps_of(name: str, options: str, path: Path = ()) -> list[Step]:
    """What one name in a pipeline stands for."""
    ours = PASSES.get(name)
    if ours is None:
        return [Step(name, options, path)]
    return our_steps(ours, read_settings(options, ours.options, name), path)


def our_steps(ours: Pass, given: Mapping[str, object], path: Path = ()) -> list[Step]:
    settings = ours.settings(given)
    changed = [option for option in ours.options if settings[option.keyword] != option.default]
    options = " ".join(f"{option.name}={spell(settings[option.keyword])}" for option in changed)
    before, after = (parse_list(",".join(names), path) for names in (ours.before, ours.after))
    steps = [*before, Step(ours.name, options, path, ours, settings), *after]
    # An option that is named after one of the host's passes around ours switches that pass.
    return [step for step in steps if settings.get(step.name, True)]


def parse_list(text: str, path: Path = ()) -> list[Step]:
    """Read `a{x=1}, func.func(b)`."""
    if len(path) > MAX_NESTING:
        raise UsageError(f"the pipeline is nested more than {MAX_NESTING} deep; flatten it")
    steps = []
    for element in split(text, ","):
        name, rest = _parts(element)
        if rest.startswith("("):
            steps += parse_list(rest[1:-1], (*path, name))
        else:
            steps += steps_of(name, rest[1:-1], path)
    return steps


def parse_anchored(text: str) -> tuple[str | None, list[Step]]:
    """Read `builtin.module(...)`. The name is None if the text is not one such nest."""
    elements = split(text, ",")
    if len(elements) == 1:
        name, rest = _parts(elements[0])
        if rest.startswith("("):
            return name, parse_list(rest[1:-1])
    return None, parse_list(text)


def _parts(element: str) -> tuple[str, str]:
    match = _ELEMENT.fullmatch(element)
    if match is None or (match[2] and not (match[2][0] in "({" and is_enclosed(match[2]))):
        raise UsageError(
            f"cannot read '{element}' in the pipeline; write pass, pass{{options}} or"
            " op.name(passes), with commas between them"
        )
    return match[1], match[2]
