"""Run many generated programs, and save those that fail."""

import argparse
import collections
import contextlib
import functools
import random
import sys
import tempfile
import time
import traceback
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from bufferize.passes.runner import OPTIONAL
from generator.builder import FAMILIES, families_named
from generator.freedom import Freedom
from generator.low_limits import low_limits
from generator.program import Program, Recipe
from generator.shrinking import shrink
from generator.trial import OPTIONS, SAVING_OPTIONS, Failure, attempt

_SAVED_OF_A_KIND = 3
_NO_PROGRAM = "the generator itself fails"


def _arguments():
    names = sorted({*FAMILIES, *(each.group for each in FAMILIES.values())})
    parser = argparse.ArgumentParser(
        prog="python -m generator",
        description=__doc__,
        epilog=f"A FAMILY is a kind of statement, or a file of them: {', '.join(names)}",
    )
    parser.add_argument("--count", type=int, default=1000)
    parser.add_argument(
        "--seed", type=int, default=0, help="of the first program; the next has one more"
    )
    parser.add_argument(
        "--out", type=Path, default=Path(tempfile.gettempdir(), "bufferize-failures")
    )
    families = {"nargs": "+", "default": [], "choices": names, "metavar": "FAMILY"}
    parser.add_argument("--without", **families, help="leave these out")
    parser.add_argument("--favour", **families, help="make half of the statements from these")
    parser.add_argument("--jobs", type=int, default=1, help="how many processes run programs")
    parser.add_argument(
        "--save-memory", action="store_true", help="run ops in strips, under every other option"
    )
    parser.add_argument(
        "--freedom", action="store_true", help="compare the costs of the values of --args instead"
    )
    parser.add_argument(
        "--low-limits", action="store_true", help="make passes treat the programs as large ones"
    )
    parser.add_argument("--no-shrink", action="store_true")
    parser.add_argument(
        "--print", action="store_true", help="print the programs instead of running them"
    )
    return parser.parse_args()


def _trial(arguments, seed):
    excluded, favoured = map(families_named, (arguments.without, arguments.favour))
    choose = random.Random(seed).random
    disabled = [stage for stage in OPTIONAL if choose() < 0.5] if choose() < 0.25 else []
    choices = SAVING_OPTIONS if arguments.save_memory else OPTIONS
    options = Freedom("") if arguments.freedom else choices[seed % len(choices)].without(disabled)
    return Recipe.from_seed(seed, excluded, favoured), options


def _limits(arguments, seed):
    return low_limits(seed) if arguments.low_limits else contextlib.nullcontext()


def _run(arguments, seed):
    recipe, options = _trial(arguments, seed)
    try:
        program = Program(recipe)
    except Exception as error:
        return f"{_NO_PROGRAM}: {error!r}", traceback.format_exc()
    with _limits(arguments, seed):
        failure = attempt(program, options)
    return failure and (failure.kind, failure.message)


def _save(arguments, seed, kind, message):
    if kind.startswith(_NO_PROGRAM):
        print(f"seed {seed}: {message}", flush=True)
        return
    recipe, options = _trial(arguments, seed)
    failure = Failure(kind, message, Program(recipe))
    if not arguments.no_shrink:
        with _limits(arguments, seed):
            failure = shrink(recipe, options, failure)
    arguments.out.mkdir(parents=True, exist_ok=True)
    path = arguments.out / f"{seed}.mlir"
    path.write_text(f"// {options}: {failure.message}\n{failure.program.text}")
    print(f"{path}: {kind}", flush=True)


def main():
    arguments, start = _arguments(), time.perf_counter()
    seeds = range(arguments.seed, arguments.seed + arguments.count)
    if arguments.print:
        for recipe, options in (_trial(arguments, seed) for seed in seeds):
            print(f"// {options}\n{Program(recipe).text}")
        return False
    failed = collections.defaultdict(list)
    with ProcessPoolExecutor(arguments.jobs) as pool:
        outcomes = pool.map(functools.partial(_run, arguments), seeds, chunksize=10)
        for seed, outcome in zip(seeds, outcomes):
            if outcome:
                kind, message = outcome
                failed[kind].append(seed)
                if len(failed[kind]) <= _SAVED_OF_A_KIND:
                    _save(arguments, seed, kind, message)
    for kind, found in sorted(failed.items(), key=lambda item: -len(item[1])):
        print(f"{len(found):6} {kind} (last at seed {found[-1]})")
    total, seconds = sum(map(len, failed.values())), time.perf_counter() - start
    print(f"{total} of {arguments.count} programs failed, in {seconds:.0f} s")
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main())
