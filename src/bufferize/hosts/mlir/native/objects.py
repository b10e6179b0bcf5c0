"""Makes an object file with LLVM's `opt` and `llc`, whose assembler includes the weights."""

import importlib.util
import re
import subprocess
import tempfile
from importlib.resources import files
from pathlib import Path
from typing import Any, NamedTuple

from bufferize.hosts.mlir import diagnostics, text
from bufferize.hosts.mlir.bindings import DEFAULT_PACKAGE, ir_of, load, package_of
from bufferize.hosts.mlir.lowering.weights import Weight
from bufferize.hosts.mlir.native.library import Library, declare_weights, translating
from bufferize.ir.errors import BufferizeError

_TOOLS_PACKAGE = "llvm"
_WEIGHTS_FILE = "weights.bin"
_CODE_FLAGS = (
    *("-filetype=obj", "-relocation-model=pic"),
    # Else these are calls into a C compiler's own library, for integers of more than 64 bits.
    *("-expand-div-rem-bits=64", "-expand-fp-convert-bits=64"),
)


class _Format(NamedTuple):
    symbol_prefix: str
    constants: str
    variables: str


# By the letter with which a data layout says how symbols are mangled.
_FORMATS = {
    "e": _Format("", ".rodata", ".data"),
    "o": _Format("_", "__TEXT,__const", "__DATA,__data"),
}


class Target:
    """A machine that LLVM knows. By default this one; another has its baseline CPU."""

    def __init__(self, triple: str | None = None, cpu: str | None = None) -> None:
        if not importlib.util.find_spec(_TOOLS_PACKAGE):
            raise BufferizeError(
                "an object file takes LLVM's tools; install bufferize without --no-deps"
            )
        self.triple = triple or _run("llvm-config", ["--host-target"]).decode().strip()
        self.flags = [f"-mtriple={self.triple}", f"-mcpu={cpu or ('' if triple else 'native')}"]
        advice = (
            "name a 64-bit x86 or Arm machine, as in --target aarch64-linux-gnu --cpu neoverse-n1"
        )
        described = _run("opt", [*self.flags, "-S"], remedy=advice).decode()
        # Sizes and indices have 64 bits, and weights are little-endian.
        layout = re.search(r'datalayout = "e-m:([eo])-(?!p:32)', described)
        if layout is None or (layout[1] == "o" and self.triple.startswith("x86")):
            raise BufferizeError(f"there are no object files for {self.triple}; {advice}")
        self.format = _FORMATS[layout[1]]


def object_file(library: Library, target: Target) -> bytes:
    declare_weights(library, are_near=True)
    code = _translate(library.module)
    with tempfile.TemporaryDirectory(prefix="bufferize-") as folder:
        with Path(folder, _WEIGHTS_FILE).open("wb") as file:
            file.writelines(weight.data for weight in library.weights)
        directives = "".join(map(_in_module, _assembly(library.weights, target.format)))
        flags = [*target.flags, "-O2"]
        optimised = _run("opt", flags, (code + directives).encode(), folder)
        return _run("llc", [*flags, *_CODE_FLAGS], optimised, folder)


def _translate(module: Any) -> str:
    """The tools read the LLVM IR of their own version alone. The dialect changes more slowly."""
    if package_of(module) != DEFAULT_PACKAGE:
        context = text.new_context(DEFAULT_PACKAGE, allow_unregistered=True)
        try:
            module = ir_of(context).Module.parse(text.serialise(module), context)
        except ir_of(context).MLIRError as failure:
            remedy = (
                "the default bindings differ from your MLIR here; take --emit=llvm to its tools"
            )
            raise diagnostics.as_error(failure, remedy) from None
    translation = load(DEFAULT_PACKAGE, "_mlir_libs._mlirDialectsLLVM")
    with translating(module):
        return str(translation.translate_module_to_llvmir(module.operation))


def _assembly(weights: list[Weight], format_: _Format) -> list[str]:
    lines, start = [], 0
    for name, data, alignment, is_constant in weights:
        lines += [
            f".pushsection {format_.constants if is_constant else format_.variables}",
            f".balign {alignment}",
            f"{format_.symbol_prefix}{name}:",
            f'.incbin "{_WEIGHTS_FILE}", {start}, {len(data)}',
            ".popsection",
        ]
        start += len(data)
    return lines


def _in_module(line: str) -> str:
    escaped = line.replace('"', r"\22")
    return f'module asm "{escaped}"\n'


def _run(
    tool: str,
    flags: list[str],
    given: bytes = b"",
    folder: str | None = None,
    remedy: str = "see whether LLVM takes the output of --emit=llvm",
) -> bytes:
    """LLVM only warns of a CPU that it does not know, so any complaint is an error."""
    command = [str(files(_TOOLS_PACKAGE) / "bin" / tool), *flags]
    done = subprocess.run(command, input=given, cwd=folder, capture_output=True, check=False)
    if done.returncode or done.stderr:
        complaint = done.stderr.decode(errors="replace").replace(f"{command[0]}: ", "").strip()
        first = complaint.partition("\n")[0].rstrip(".") or f"exit status {done.returncode}"
        raise BufferizeError(f"LLVM's {tool} failed: {first}; {remedy}")
    return done.stdout
