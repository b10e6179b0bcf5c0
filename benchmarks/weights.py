"""What passing weights on costs: the command, beside a script that only parses and prints."""

import argparse
import os
import sys
import tempfile
from pathlib import Path

from measure import Cost, once

# The cheapest way through the bindings: MLIR maps the input, and streams the output.
SCRIPT = """
import os, sys
from mlir import ir
source, target, form = sys.argv[1:]
context = ir.Context(load_on_create_dialects=[])
module = ir.Module.parseFile(source, context)
if form == "text":
    module.operation.print(file=target, assume_verified=True)
else:
    with open(target, "wb") as file:
        module.operation.write_bytecode(file)
os._exit(0)
"""
RUNS = 2
BYTES_EACH = 4 << 20
TYPE = f"tensor<{BYTES_EACH // 4}xf32>"
FLAGS = {"text": [], "bytecode": ["--emit-bytecode"]}


def write_program(path: Path, megabytes: int, as_resources: bool) -> None:
    """A chain of additions of embedded constants, written as exporters write them."""
    count = max((megabytes << 20) // BYTES_EACH, 1)
    with path.open("w") as file:
        file.write(f"func.func @main(%t0: {TYPE}) -> {TYPE} {{\n%e = tensor.empty() : {TYPE}\n")
        for k in range(count):
            value = f"dense_resource<w{k}>" if as_resources else f'dense<"0x{digits()}">'
            file.write(
                f"%w{k} = arith.constant {value} : {TYPE}\n%t{k + 1} = linalg.add"
                f" ins(%t{k}, %w{k} : {TYPE}, {TYPE}) outs(%e : {TYPE}) -> {TYPE}\n"
            )
        file.write(f"return %t{count} : {TYPE}\n}}\n")
        if as_resources:
            file.write("{-#\ndialect_resources: { builtin: {\n")
            file.writelines(f'{"," * bool(k)}w{k}: "0x04000000{digits()}"\n' for k in range(count))
            file.write("} }\n#-}\n")


def digits() -> str:
    return os.urandom(BYTES_EACH).hex()


def script(source: Path, target: Path, form: str) -> list[str | Path]:
    return [sys.executable, "-c", SCRIPT, source, target, form]


def row(source: Path, form: str) -> list[str]:
    """The two take turns, so that a busy spell of the machine does not fall on one alone."""
    target = source.with_name("out")
    program = Path(sys.executable).with_name("bufferize")
    commands = [program, source, "-o", target, *FLAGS[form]], script(source, target, form)
    costs: tuple[list[Cost], ...] = [], []
    for _ in range(RUNS):
        for command, found in zip(commands, costs):
            found.append(once(command) or sys.exit(f"{command[0]} failed, or took too long"))
            target.unlink()
    ours, theirs = (min(found, key=lambda cost: cost.seconds) for found in costs)
    times, sizes = (ours.seconds, theirs.seconds), (ours.megabytes, theirs.megabytes)
    return [
        *(f"{times[0]:.2f}", f"{times[1]:.2f}", f"{times[0] / times[1]:.2f}"),
        *(f"{sizes[0]:.0f}", f"{sizes[1]:.0f}", f"{sizes[0] / sizes[1]:.2f}"),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megabytes", type=int, default=1024, help="of weights (default: 1024)")
    parser.add_argument("--dense", action="store_true", help="as `dense`, not `dense_resource`")
    options = parser.parse_args()
    print("| Input | Output | Seconds | Script | Ratio | MB | Script | Ratio |")
    print("|---|---|" + "--:|" * 6)
    with tempfile.TemporaryDirectory() as folder:
        inputs = {form: Path(folder, form) for form in FLAGS}
        write_program(inputs["text"], options.megabytes, as_resources=not options.dense)
        once(script(inputs["text"], inputs["bytecode"], "bytecode"))
        os.sync()  # Or the first runs would share the machine with the writing of these.
        for given, source in inputs.items():
            for wanted in FLAGS:
                print("|", " | ".join([given, wanted, *row(source, wanted)]), "|", flush=True)


if __name__ == "__main__":
    main()
