"""Mutate bufferized programs, and print the share of each kind of fault that each checker catches."""

import argparse
from pathlib import Path

from mutants.tally import Tally, generated


def main():
    parser = argparse.ArgumentParser(prog="python -m mutants", description=__doc__)
    parser.add_argument("files", nargs="*", type=Path, help="by default, generated programs")
    parser.add_argument("--count", type=int, default=100, help="of generated programs")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--each", type=int, default=1, help="mutants of a kind for each program")
    parser.add_argument("--static-only", action="store_true")
    parser.add_argument("--out", type=Path, help="where to save what the static checker misses")
    arguments = parser.parse_args()
    tally = Tally(arguments.seed, arguments.each, dynamic=not arguments.static_only)
    seeds = range(arguments.seed, arguments.seed + arguments.count)
    for program in (
        map(Path.read_text, arguments.files) if arguments.files else map(generated, seeds)
    ):
        tally.add(program)
    print(tally)
    for number, (kind, mutant) in enumerate(tally.missed if arguments.out else ()):
        arguments.out.mkdir(parents=True, exist_ok=True)
        (arguments.out / f"{number}.mlir").write_text(f"// {kind}\n{mutant}")


if __name__ == "__main__":
    main()
