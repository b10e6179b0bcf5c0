"""Make a failing program small, keeping the kind of its failure."""

import copy
import re
from dataclasses import replace

from generator.program import Program
from generator.trial import attempt

_DEFINES = re.compile(r"\s*(?:(%v\d+(?:, %v\d+)*) = |func\.func (?:private )?(@f\d+))")
_EFFECTS = r"store|in writable|outs\(%\w+ : memref|memref\.copy|atomic_rmw|async\."


def shrink(recipe, options, failure):
    def retry(program):
        """Adopt the program if it is smaller and fails in the same way."""
        nonlocal failure
        found = len(program.text) < len(failure.program.text) and attempt(program, options)
        adopted = found and found.kind == failure.kind
        failure = found if adopted else failure
        return adopted

    before = None
    while before is not failure:
        before = failure
        for part in [*before.program.parts, *reversed(before.program.parts)]:
            smaller = replace(recipe, skipped=recipe.skipped | {part})
            if part in failure.program.parts and retry(Program(smaller)):
                recipe = smaller
    # Leaving out a statement changes what later ones pick. Deleting dead text changes nothing.
    before = None
    while before is not failure:
        before = failure
        for start in reversed(range(before.program.text.count("\n"))):
            if smaller := _without_op(failure.program, start):
                retry(smaller)
    return failure


def _without_op(program, start):
    """The program less the op or function at this line, if that cannot change its meaning."""
    lines = program.text.splitlines(keepends=True)
    match = _DEFINES.match(lines[start])
    if not match:
        return None
    end, depth = start + 1, lines[start].count("{") - lines[start].count("}")
    while depth or lines[end].lstrip().startswith(("case", "default")):
        depth += lines[end].count("{") - lines[end].count("}")
        end += 1
    removed, rest = "".join(lines[start:end]), "".join(lines[:start] + lines[end:])
    names = (match[1] or match[2]).replace(", ", "|")
    effects = _EFFECTS + "|call" * bool(re.search(_EFFECTS, program.text))
    if re.search(rf"({names})\b", rest) or (match[1] and re.search(effects, removed)):
        return None
    smaller = copy.copy(program)
    smaller.text = rest
    return smaller
