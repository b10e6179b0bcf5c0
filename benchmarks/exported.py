"""The tables on exported programs: small models, and full-size networks."""

import shutil
import sys
from collections.abc import Iterable
from pathlib import Path
from statistics import geometric_mean

from measure import HERE, Cost, Row, Table, command, job, seconds, versus
from upstream import TUNED, USUAL

EXPORTED = HERE.parent / "build" / "exported"
HELD = [*(HERE / "models").glob("*.mlir"), *(HERE.parent / "examples").glob("[hr]*.mlir")]
TOO_DEEP = "llama_deep"
"""Upstream takes too long for it, so only the compile time is measured."""
TIMED = ("bert", "heat2d", "resnet18", "rnn", "squeezenet", "unet")
"""Those whose run time is measured. LLVM needs minutes to optimize some of the others."""


def _sure(cost: Cost | None, file: Path) -> Cost:
    """A mean that left out a failure would mislead."""
    return cost or sys.exit(f"a job on {file.stem} failed, or took too long")


def _measure(name: str, file: Path, setting: str = "") -> Cost:
    return _sure(job(name, file, setting), file)


def _mean(pairs: Iterable[tuple[float, float]]) -> str:
    """Each pair is a figure and one to compare it with, which goes above the line."""
    return f"{geometric_mean(other / figure for figure, other in pairs):.2f}"


def _cells(*numbers: float) -> Row:
    return [f"{number:,.0f}" for number in numbers]


class Exported:
    def __init__(self, folder: Path, mlir_opt: str) -> None:
        self.folder, self.mlir_opt = folder, mlir_opt

    def files(self, kind: str) -> list[Path]:
        """Copies, beside which the jobs leave their output."""
        exported = list((EXPORTED / kind).glob("*.mlir"))
        if not exported:
            sys.exit(f"there are no {kind} in {EXPORTED}; run benchmarks/export.py first")
        found = exported + HELD if kind == "models" else exported
        (self.folder / kind).mkdir(exist_ok=True)
        return sorted(Path(shutil.copy(file, self.folder / kind)) for file in found)

    def compile_time(self) -> Table:
        """Seconds for the whole job: in one process, and as a command beside `mlir-opt`."""
        mlir_opt = shutil.which(self.mlir_opt)
        if not mlir_opt:
            sys.exit(f"there is no {self.mlir_opt}; install MLIR 22's tools, or give --mlir-opt")
        yield ["Model", "Library", "Upstream", "Ratio", "Command", "`mlir-opt`", "Ratio"]
        libraries, commands = [], []
        for file in self.files("models"):
            inside = _measure("library", file), _measure("upstream_library", file, USUAL)
            ours = _sure(command("bufferize", file), file)
            theirs = _sure(
                command(str(Path(mlir_opt).absolute()), file, f"--pass-pipeline={USUAL}"), file
            )
            libraries.append((inside[0].seconds, inside[1].seconds))
            commands.append((ours.seconds, theirs.seconds))
            yield [file.stem, *versus(*inside), *versus(ours, theirs)]
        yield ["Geometric mean", "", "", _mean(libraries), "", "", _mean(commands)]

    def output(self) -> Table:
        """Bytes and allocations in one run. For each figure, upstream's is its best."""
        yield [
            "Model",
            "Arena",
            "Peak",
            "Upstream",
            "Copied",
            "Upstream",
            "Allocations",
            "Upstream",
        ]
        pairs: dict[str, list[tuple[float, float]]] = {"peak": [], "copied": [], "allocations": []}
        for file in (file for file in self.files("models") if file.stem != TOO_DEEP):
            ours, *tuned = (_measure("counts", file, name).figures for name in ("", *TUNED))
            row = _cells(_measure("arena", file).figures["peak"])
            for figure, found in pairs.items():
                found.append((ours[figure], min(theirs[figure] for theirs in tuned)))
                row += _cells(*found[-1])
            yield [file.stem, *row]
        ours_copied, theirs_copied = map(sum, zip(*pairs["copied"]))  # Some copy nothing.
        means = map(_mean, (pairs["peak"], [(ours_copied, theirs_copied)], pairs["allocations"]))
        yield ["Ratio", "", *(cell for mean in means for cell in ("", mean))]

    def run_time(self) -> Table:
        """Milliseconds for one run at `-O2`. Upstream's is the better of two pipelines."""
        yield ["Model", "Run", "Upstream", "Ratio"]
        pairs = []
        for file in (file for file in self.files("models") if file.stem in TIMED):
            names = "", "in place", "shared, hoisted"
            ours, *tuned = (1000 * _measure("run_time", file, name).seconds for name in names)
            pairs.append((ours, min(tuned)))
            yield [file.stem, f"{ours:.3g}", f"{min(tuned):.3g}", _mean(pairs[-1:])]
        yield ["Geometric mean", "", "", _mean(pairs)]

    def options(self) -> Table:
        """Seconds for the command with each option, and for two functions of the library."""
        dynamic = self.files("dynamic")
        static = [x for x in self.files("models") if x.stem in [x.stem for x in dynamic]]
        page, largest = str(self.folder / "report.html"), "--max-shapes=arg0:8x3x64x64"
        yield ["Job", *(file.stem for file in static)]
        for name, files, flags in (
            ("No option", static, ()),
            ("`--arena`", static, ("--arena",)),
            ("`--max-shapes`, with a dynamic batch", dynamic, (largest,)),
            ("`--minimize-memory`", static, ("--minimize-memory",)),
            ("`--explain --report`", static, ("--explain", "--report", page)),
            ("`--emit=object`", static, ("--emit=object",)),
            ("`--check`", static, ("--check",)),
        ):
            yield [name, *(seconds(_sure(command("bufferize", x, *flags), x)) for x in files)]
        for name, kind in (("The static checker alone", "static_check"), ("`compile`", "compiled")):
            yield [name, *(seconds(_measure(kind, file)) for file in static)]

    def strips(self) -> Table:
        """The arena's bytes and the library's seconds, without and with `minimize_memory`."""
        yield ["Network", "Bytes", "With strips", "Ratio", "Seconds", "With strips"]
        pairs = []
        for file in self.files("networks"):
            whole, cut = _measure("arena", file), _measure("arena", file, "minimize")
            pairs.append((cut.figures["peak"], whole.figures["peak"]))
            times = f"{whole.seconds:.2f}", f"{cut.seconds:.2f}"
            yield [file.stem, *_cells(*reversed(pairs[-1])), _mean(pairs[-1:]), *times]
        yield ["Geometric mean", "", "", _mean(pairs), "", ""]
