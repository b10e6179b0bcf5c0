"""Run many generated programs, and save those that fail."""

import argparse
import collections
import sys
import tempfile
import time
from pathlib import Path

from generator.builder import FAMILIES
from generator.program import Program, Recipe
from generator.shrinking import shrink
from generator.trial import OPTIONS, attempt

_SAVED_OF_A_KIND = 3


def _arguments():
    parser = argparse.ArgumentParser(prog="python -m generator", description=__doc__)
    parser.add_argument("--count", type=int, default=1000)
    parser.add_argument(
        "--seed", type=int, default=0, help="of the first program; the next has one more"
    )
    parser.add_argument(
        "--out", type=Path, default=Path(tempfile.gettempdir(), "bufferize-failures")
    )
    parser.add_argument(
        "--without", nargs="+", default=[], choices=sorted(FAMILIES), metavar="FAMILY"
    )
    parser.add_argument("--no-shrink", action="store_true")
    parser.add_argument(
        "--print", action="store_true", help="print the programs instead of running them"
    )
    return parser.parse_args()


def _save(directory, seed, options, failure):
    directory.mkdir(parents=True, exist_ok=True)
    path = directory / f"{seed}.mlir"
    path.write_text(f"// {options}: {failure.message}\n{failure.program.text}")
    print(f"{path}: {failure.kind}", flush=True)


def main():
    arguments, kinds, start = _arguments(), collections.Counter(), time.perf_counter()
    for seed in range(arguments.seed, arguments.seed + arguments.count):
        recipe, options = Recipe.from_seed(seed, arguments.without), OPTIONS[seed % len(OPTIONS)]
        if arguments.print:
            print(f"// {options}\n{Program(recipe).text}")
        elif failure := attempt(Program(recipe), options):
            kinds[failure.kind] += 1
            if kinds[failure.kind] <= _SAVED_OF_A_KIND:
                smallest = failure if arguments.no_shrink else shrink(recipe, options, failure)
                _save(arguments.out, seed, options, smallest)
    for kind, times in kinds.most_common():
        print(f"{times:6} {kind}")
    if not arguments.print:
        print(
            f"{kinds.total()} of {arguments.count} programs failed, in {time.perf_counter() - start:.0f} s"
        )
    return bool(kinds)


if __name__ == "__main__":
    sys.exit(main())
