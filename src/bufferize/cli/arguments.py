"""The command line of `bufferize`."""

from __future__ import annotations

import argparse
import os
import re
from collections.abc import Collection
from functools import partial

import bufferize
from bufferize.cli.files import STANDARD
from bufferize.passes import runner
from bufferize.passes.job import ANY_SPACE
from bufferize.passes.pipeline import STAGES

_UNITS = {"": 1, "k": 1 << 10, "m": 1 << 20, "g": 1 << 30}


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="bufferize",
        usage="%(prog)s [IN.mlir] [-o OUT] [options]",
        description="Turn an MLIR program on tensors into a leak-free program on memrefs.",
        epilog=_table_of_stages(),
        # Each new argument gets a formatter, which would import `shutil` to find a width.
        formatter_class=partial(argparse.RawDescriptionHelpFormatter, width=80),
        allow_abbrev=False,
    )
    for add_group in (_files, _conventions, _memory, _building, _ops, _stages, _reports, _checking):
        add_group(parser)
    parser.formatter_class = argparse.RawDescriptionHelpFormatter
    options = parser.parse_args()
    if problem := _misuse(options):
        parser.error(problem)
    return options


def _files(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("input", nargs="?", default=STANDARD, help="text or bytecode (default: stdin)")
    add("-o", dest="output", default=STANDARD, metavar="OUT", help="the result (default: stdout)")
    add("--emit-bytecode", action="store_true", help="write bytecode instead of text")
    add("--mlir-print-op-generic", action="store_true", help="print the generic form")
    add("--mlir-print-debuginfo", action="store_true", help="print locations")
    add("--version", action="version", version=f"bufferize {bufferize.__version__}")


def _conventions(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("calling convention").add_argument
    add(
        "--args",
        choices=("preserve", "update", "donate"),
        default="preserve",
        help="what public functions may do to their arguments: never write them (the default),"
        " write those that the program names as destinations, or also use them as scratch",
    )
    add("--out-params", action="store_true", help="return tensors through arguments")
    add(
        "--alias-results",
        action="store_true",
        help="a result that is an argument, updated in place, leaves the signature",
    )
    add("--arena", action="store_true", help="place buffers in one workspace from the caller")
    add(
        "--arena-limit",
        action=_ArenaLimit,
        metavar="[SPACE=]BYTES",
        help="fail if an arena needs more, as in 512K, or 1=64K for memory space 1 alone; may be"
        " repeated, and implies --arena",
    )
    add(
        "--arena-bound",
        type=_positive,
        metavar="N",
        help="no dynamic dimension of an argument exceeds N, nor any size that does not follow from"
        " those, so buffers of dynamic size go in the arena too; implies --arena",
    )
    add(
        "--max-shapes",
        action=_MaxShapes,
        metavar="arg0:8x256,...",
        help="the largest shape of each dynamic argument, from which all other sizes are bounded;"
        " main.arg0 is that of one function; may be repeated, and implies --arena",
    )


def _memory(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("less memory than whole tensors take").add_argument
    add(
        "--minimize-memory",
        action="store_true",
        help="run ops in strips and compute values again, for the least peak that adds no more than"
        " a tenth to the arithmetic; results keep their bits",
    )
    add(
        "--memory-limit",
        type=_byte_count,
        metavar="BYTES",
        help="do so only as far as it takes to fit, as in 512K, but at any cost in arithmetic; fail"
        " if that cannot be done",
    )


def _building(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("on to machine code").add_argument
    add(
        "--emit",
        choices=("mlir", "llvm", "object"),
        default="mlir",
        help="write memrefs (the default), the LLVM dialect, or an object file for C",
    )
    add("--header", metavar="FILE.h", help="declare the C functions, which get FILE as a prefix")
    add("--target", metavar="TRIPLE", help="of the object file (default: this machine)")
    add("--cpu", metavar="NAME", help="as LLVM names it (default: this one, or the target's least)")


def _ops(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("your own ops and MLIR").add_argument
    add(
        "--models",
        action="append",
        default=[],
        metavar="FILE.py",
        help="models of more ops, and hooks",
    )
    add("--allow-unknown-ops", action="store_true", help="keep ops without a model on tensors")
    add("--mlir", default="mlir", metavar="PACKAGE", help="another build of MLIR's bindings")


def _stages(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("stages, which are listed below").add_argument
    add(
        "--disable",
        action="extend",
        type=partial(_stage_names, runner.OPTIONAL, "disable"),
        default=[],
        metavar="STAGE",
        help="skip an optional stage, several with commas between them, or `all`",
    )
    add(
        "--print-after",
        action="extend",
        type=partial(_stage_names, runner.NAMES, "print after"),
        default=[],
        metavar="STAGE",
        help="print the program on stderr after a stage, or after `all`",
    )
    add("--time-stages", action="store_true", help="as --stats, with the time of each stage")


def _table_of_stages() -> str:
    rows = (f"  {'*' if x.name in runner.OPTIONAL else ' '} {x.name:24}{x.help}" for x in STAGES)
    return "\n".join(["stages, in order (* is optional):", *rows])


def _stage_names(choices: Collection[str], verb: str, text: str) -> set[str]:
    try:
        return runner.named([name.strip() for name in text.split(",")], choices, verb)
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from None


def _reports(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("reports").add_argument
    add("--stats", action="store_true", help="print the peak, allocations and copies on stderr")
    add("--explain", action="store_true", help="say on stderr why each copy is there")
    add(
        "--report",
        action="append",
        default=[],
        metavar="FILE",
        help="write a page with a picture of memory, or JSON if FILE ends in .json",
    )
    add(
        "--sizes",
        type=_sizes,
        metavar="N[,N...]",
        help="for these and for --check: one size for all `?` of the arguments, or one for each",
    )


def _checking(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("checking").add_argument
    add("--check", action="store_true", help="run the result beside a reference, under the JIT")
    add("--entry", metavar="NAME", help="the function to run (default: @main, or all public ones)")
    add("--inputs", metavar="FILE.npz", help="arrays named arg0, arg1... (default: random)")
    add("--seed", type=int, metavar="N", help="of the random inputs (default: 0)")


class _ArenaLimit(argparse.Action):
    def __call__(
        self, parser: object, options: argparse.Namespace, text: object, flag: str | None = None
    ) -> None:
        space, _, count = str(text).rpartition("=")
        limits, space = options.arena_limit or {}, space.strip() or ANY_SPACE
        if space in limits:
            raise argparse.ArgumentError(self, f"{text!r} is a second limit for one memory space")
        try:
            options.arena_limit = limits | {space: _byte_count(count)}
        except argparse.ArgumentTypeError as error:
            raise argparse.ArgumentError(self, str(error)) from None


class _MaxShapes(argparse.Action):
    def __call__(
        self, parser: object, options: argparse.Namespace, text: object, flag: str | None = None
    ) -> None:
        shapes = options.max_shapes = options.max_shapes or {}
        for entry in str(text).split(","):
            match = re.fullmatch(r"(.+):([0-9]{1,18}(?:x[0-9]{1,18})*)", entry.strip())
            if match is None:
                problem = f"{entry!r} is no argument with a shape, such as arg0:8x256"
                raise argparse.ArgumentError(self, problem)
            if match[1] in shapes:
                raise argparse.ArgumentError(self, f"{entry!r} is a second shape for one argument")
            shapes[match[1]] = tuple(map(int, match[2].split("x")))


def _byte_count(text: str) -> int:
    match = re.fullmatch(r"([0-9]{1,19}) ?(?:([kmg])(?:ib)?|b)?", text.lower())
    if match is None:
        raise argparse.ArgumentTypeError(f"{text!r} is no number of bytes, such as 4096 or 512KiB")
    return int(match[1]) * _UNITS[match[2] or ""]


def _positive(text: str) -> int:
    if not re.fullmatch(r"[1-9][0-9]{0,17}", text):
        raise argparse.ArgumentTypeError(f"{text!r} is no whole number above 0")
    return int(text)


def _sizes(text: str) -> list[int]:
    if not re.fullmatch(r"[0-9]{1,18}(, ?[0-9]{1,18})*", text):
        raise argparse.ArgumentTypeError(f"{text!r} is no list of sizes, such as 8 or 2,16")
    return [int(size) for size in text.split(",")]


def _misuse(options: argparse.Namespace) -> str | None:
    is_reported = options.stats or options.time_stages or options.explain or options.report
    if options.sizes is not None and not (options.check or is_reported):
        return "--sizes is an option of --check, --stats, --explain and --report; add one of those"
    for name in ("entry", "inputs", "seed"):
        if getattr(options, name) is not None and not options.check:
            return f"--{name} is an option of --check; add that"
    if options.input == STANDARD and os.isatty(0):
        return "name an MLIR file, or pipe one in"
    if options.emit_bytecode and options.output == STANDARD and os.isatty(1):
        return "bytecode is not for a terminal; name a file with -o"
    others = (options.input, options.output, options.inputs or STANDARD, *options.models)
    taken = {os.path.realpath(path) for path in others}
    files = [("report", path, "report.html") for path in options.report]
    files += [("header", options.header, "model.h")] if options.header is not None else []
    for flag, path, example in files:
        if path == STANDARD or path.endswith(".mlir") or os.path.realpath(path) in taken:
            return f"--{flag} {path}: a {flag} needs a file of its own, such as {example}"
        taken.add(os.path.realpath(path))
    return _misused_build(options)


def _misused_build(options: argparse.Namespace) -> str | None:
    if options.header is not None and options.emit == "mlir":
        return "--header declares the functions of --emit=object or --emit=llvm; add one of those"
    if options.emit != "object":
        given = [name for name in ("target", "cpu") if getattr(options, name) is not None]
        return f"--{given[0]} is an option of --emit=object; add that" if given else None
    if options.emit_bytecode:
        return "--emit-bytecode is for MLIR, not for an object file; drop one of them"
    if options.output == STANDARD and os.isatty(1):
        return "an object file is not for a terminal; name a file with -o"
    return None
