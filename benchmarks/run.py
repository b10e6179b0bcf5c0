"""Measures bufferize beside upstream's passes, and prints Markdown tables."""

import argparse
import tempfile
from collections.abc import Callable
from pathlib import Path

import plot
import shapes
from exported import Exported
from measure import Cost, Table, command, job, megabytes, print_table, ratio, seconds, versus
from upstream import USUAL

ONE_SHOT = "one-shot-bufferize{bufferize-function-boundaries allow-return-allocs-from-loops}"
SCRIPT = """
module attributes {transform.with_named_sequence} {
transform.named_sequence @__transform_main(%root: !transform.any_op {transform.readonly}) {
  %functions = transform.structured.match ops{["func.func"]} in %root
    : (!transform.any_op) -> !transform.any_op
  %new = transform.bufferization.one_shot_bufferize %functions
    {allow_return_allocs_from_loops = true} : (!transform.any_op) -> !transform.any_op
  transform.yield
} }"""
ON_TENSORS = (
    *(ONE_SHOT, "test-tensor-copy-insertion{allow-return-allocs-from-loops}"),
    *("eliminate-empty-tensors", "empty-tensor-to-alloc-tensor"),
)
ON_BUFFERS = (
    *("drop-equivalent-buffer-results", "buffer-results-to-out-params"),
    *("func.func(buffer-hoisting)", "func.func(buffer-loop-hoisting)"),
    *("func.func(promote-buffers-to-stack)", "ownership-based-buffer-deallocation"),
    *("buffer-deallocation-pipeline", "func.func(optimize-allocation-liveness)"),
)
# MLIR's `canonicalize` is quadratic on the wide shapes.
OURS_ON_BUFFERS = ",".join(ON_BUFFERS).replace("-pipeline", "-pipeline{canonicalize=false}")


def opt(file: Path, passes: str) -> Cost | None:
    return command("bufferize-opt", file, f"--pass-pipeline=builtin.module({passes})")


class Generated:
    """The tables on the programs of `shapes.py`."""

    def __init__(self, folder: Path, units: int, names: list[str]) -> None:
        self.folder, self.units, self.names = folder, units, names

    def file(self, name: str, text: str) -> Path:
        path = self.folder / f"{name}.mlir"
        path.write_text(text)
        return path

    def shape(self, name: str, units: int) -> Path:
        return self.file(f"{name}-{units}", shapes.program(name, units))

    def on_buffers(self, file: Path) -> Path:
        opt(file, ONE_SHOT)
        return self.file(f"{file.stem}-buffers", Path(f"{file}.out").read_text())

    def scripted(self, file: Path) -> Path:
        return self.file(f"{file.stem}-script", file.read_text() + SCRIPT)

    def shapes(self) -> Table:
        """Seconds for the whole job in one process, on a small input of each shape."""
        yield ["Shape", "Library", "Upstream", "Ratio"]
        for file in (self.shape(name, self.units // 10) for name in self.names):
            yield [file.stem, *versus(job("library", file), job("upstream_library", file, USUAL))]

    def passes(self) -> Table:
        """Seconds for `bufferize-opt` with one pass, and for xDSL, on the shape `fan_out`."""
        yield ["Pass", "Ours", "Upstream", "Ratio"]
        file = self.shape("fan_out", self.units // 5)
        inputs = dict.fromkeys(ON_TENSORS, file) | dict.fromkeys(ON_BUFFERS, self.on_buffers(file))
        for passes, source in (inputs | {"transform-interpreter": self.scripted(file)}).items():
            theirs = job("upstream_command", source, f"builtin.module({passes})")
            yield [passes.partition("{")[0], *versus(opt(source, passes), theirs)]
        small = self.shape("fan_out", self.units // 10)
        yield [
            "xDSL, or a round trip",
            *versus(job("xdsl", small), job("xdsl_round_trip", small, USUAL)),
        ]

    def growth(self) -> Table:
        """What ten times the input costs, in time / in memory."""
        page = str(self.folder / "report.html")
        interfaces: dict[str, Callable[[Path], Cost | None]] = {
            "command": lambda file: command("bufferize", file),
            "library": lambda file: job("library", file),
            "arena": lambda file: command("bufferize", file, "--arena"),
            "explain, report": lambda file: command(
                "bufferize", file, "--explain", "--report", page
            ),
            "tensor passes": lambda file: opt(file, ",".join(ON_TENSORS[::-1])),
            "buffer passes": lambda file: opt(self.on_buffers(file), OURS_ON_BUFFERS),
            "transform": lambda file: opt(self.scripted(file), "transform-interpreter"),
        }
        # xDSL's parser and LLVM's compiler are slow enough to need smaller inputs.
        slow: dict[str, Callable[[Path], Cost | None]] = {
            "xDSL": lambda file: job("xdsl", file),
            "check": lambda file: command("bufferize", file, "--check"),
        }
        yield ["Shape", *interfaces, *slow]
        for name in self.names:
            row = [name]
            for table, units in ((interfaces, self.units), (slow, self.units // 50)):
                files = [self.shape(name, count) for count in (units, 10 * units)]
                for measure in table.values():
                    small = measure(files[0])
                    large = small and measure(files[1])
                    row.append(f"{ratio(large, small)} / {ratio(large, small, 'megabytes')}")
            yield row

    def extremes(self) -> Table:
        """Seconds and MB for the command, and for a script that only parses and prints."""
        yield ["Input", "Command", "Script", "Ratio", "MB", "Script"]
        for name, text in (
            ("one op", lambda: shapes.program("updates", 1)),
            (f"{400 * self.units:,} ops", lambda: shapes.program("updates", 400 * self.units)),
        ):
            file = self.file("extreme", text())
            ours, bare = command("bufferize", file), job("upstream_command", file)
            yield [
                name,
                seconds(ours),
                seconds(bare),
                ratio(ours, bare),
                megabytes(ours),
                megabytes(bare),
            ]

    def draw(self) -> str:
        series: plot.Series = {"upstream": [], "bufferize": []}
        for units in (10, 30, 100, 300, 1_000, 3_000, 10_000, 30_000, 100_000):
            file = self.shape("updates", units)
            for name, kind in zip(series, ("upstream_library", "library")):
                points = series[name]
                if (not points or points[-1][1] < 1) and (cost := job(kind, file, USUAL)):
                    points.append((units, cost.seconds))
        return plot.svg("Compile time for a chain of updates to one tensor", series)


ON_MODELS = ("compile_time", "output", "run_time", "options", "strips")
TABLES = (*ON_MODELS, "shapes", "extremes", "passes", "growth")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tables", nargs="*", choices=TABLES, default=TABLES)
    parser.add_argument("--shapes", nargs="+", choices=shapes.SHAPES, default=list(shapes.SHAPES))
    parser.add_argument("--units", type=int, default=1000, help="scales all generated inputs")
    parser.add_argument("--plot", type=Path, metavar="FILE.svg")
    parser.add_argument("--mlir-opt", default="mlir-opt-22", help="upstream's command")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        exported = Exported(Path(folder), options.mlir_opt)
        generated = Generated(Path(folder), options.units, options.shapes)
        for name in options.tables:
            table = getattr(exported if name in ON_MODELS else generated, name)
            print(f"\n{table.__doc__}\n")
            print_table(table())
        if options.plot:
            options.plot.write_text(generated.draw())


if __name__ == "__main__":
    main()
