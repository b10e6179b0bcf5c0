"""One measured job per process: `python jobs.py JOB FILE [PIPELINE]` prints its figures as JSON."""

import json
import re
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

USUAL = (
    "builtin.module(eliminate-empty-tensors,one-shot-bufferize{bufferize-function-boundaries"
    " allow-return-allocs-from-loops function-boundary-type-conversion=identity-layout-map},"
    "canonicalize,cse,canonicalize,buffer-deallocation-pipeline,"
    "func.func(optimize-allocation-liveness))"
)
"""Upstream's way to do the whole job."""


def best_of(
    prepare: Callable[[], Any], work: Callable[[Any], object], runs: int = 5, least: int = 1
) -> float:
    """Slow work gets only `least` runs."""
    times: list[float] = []
    while len(times) < runs and (len(times) < least or sum(times) < 2):
        subject = prepare()
        start = time.perf_counter()
        work(subject)
        times.append(time.perf_counter() - start)
    return min(times)


def _context() -> Any:
    from mlir import ir

    context = ir.Context(load_on_create_dialects=[])
    context.enable_multithreading(False)
    return context


def _parser(path: str) -> Callable[[], Any]:
    from mlir import ir

    context = _context()
    return lambda: ir.Module.parseFile(path, context)


def _upstream(module: Any, pipeline: str) -> Any:
    from mlir.passmanager import PassManager

    if pipeline:
        PassManager.parse(pipeline, module.context).run(module.operation)
    return module


def library(path: str, _: str) -> dict[str, float]:
    import bufferize

    return {"seconds": best_of(_parser(path), bufferize.run, 3, least=3)}


def upstream_library(path: str, pipeline: str) -> dict[str, float]:
    return {"seconds": best_of(_parser(path), lambda module: _upstream(module, pipeline))}


def upstream_command(path: str, pipeline: str) -> dict[str, float]:
    """What `mlir-opt` does, from the same wheels."""
    module = _upstream(_parser(path)(), pipeline)
    Path(f"{path}.out").write_bytes(module.operation.get_asm(binary=True))
    return {}


def _xdsl(text: str) -> Any:
    from xdsl.context import Context
    from xdsl.dialects import get_all_dialects
    from xdsl.parser import Parser

    context = Context(allow_unregistered=True)
    for name, factory in get_all_dialects().items():
        context.register_dialect(name, factory)
    return Parser(context, text).parse_module()


def _generic(module: Any) -> str:
    return module.operation.get_asm(print_generic_op_form=True)


def xdsl(path: str, _: str) -> dict[str, float]:
    import bufferize

    text = _generic(_parser(path)())
    return {"seconds": best_of(lambda: _xdsl(text), bufferize.run, 2, least=2)}


def xdsl_round_trip(path: str, pipeline: str) -> dict[str, float]:
    """Print the module, have MLIR bufferize it, and parse that."""
    from io import StringIO

    from mlir import ir
    from xdsl.printer import Printer

    def trip(module: Any) -> None:
        stream = StringIO()
        Printer(stream, print_generic_format=True).print_op(module)
        _xdsl(_generic(_upstream(ir.Module.parse(stream.getvalue(), context), pipeline)))

    context, text = _context(), _generic(_parser(path)())
    return {"seconds": best_of(lambda: _xdsl(text), trip, 2)}


def generated(path: str, pipeline: str) -> dict[str, float]:
    """The peak, the copy ops and the run time of a static f32 program, bufferized either way."""
    import numpy as np

    import bufferize
    from bufferize.hosts.mlir.jit import Executable

    module = _upstream(_parser(path)(), pipeline and f"{pipeline[:-1]},{_SPELL_OUT})")
    if not pipeline:
        bufferize.run(module, args="update")
    executable = Executable(module)
    signature = executable.signatures["main"]
    inputs = [np.full(slot.shape, 0.01, slot.dtype) for slot in signature.inputs]
    return {
        "peak": executable.call("main", inputs).peak_bytes,
        "copies": str(module).count("memref.copy"),
        "seconds": _run_time(module, [slot.owned is not False for slot in signature.results]),
    }


_SPELL_OUT = "convert-bufferization-to-memref"


def _run_time(module: Any, owned: list[bool]) -> float:
    from mlir import ir
    from mlir.execution_engine import ExecutionEngine

    from bufferize import lower_to_llvm

    main = next(op for op in module.body if op.attributes["sym_name"].value == "main")
    inputs, results = (list(map(str, types)) for types in (main.type.inputs, main.type.results))
    lines = [
        f'memref.global "private" @in{k} : {type_} = dense<0.01>' for k, type_ in enumerate(inputs)
    ]
    lines.append("func.func @timed() attributes {llvm.emit_c_interface} {")
    lines += [f"%a{k} = memref.get_global @in{k} : {type_}" for k, type_ in enumerate(inputs)]
    arguments = ", ".join(f"%a{k}" for k in range(len(inputs)))
    signature = f"({', '.join(inputs)}) -> ({', '.join(results)})"
    lines.append(f"%r:{len(results)} = func.call @main({arguments}) : {signature}")
    lines += [f"memref.dealloc %r#{k} : {type_}" for k, type_ in enumerate(results) if owned[k]]
    head, _, _ = str(module).rpartition("}")
    # The wheels lack the library function behind a strided copy.
    head = re.sub(
        r"memref.copy (\S+), (\S+) : (.*) to (.*)", r"linalg.copy ins(\1 : \3) outs(\2 : \4)", head
    )
    timed = ir.Module.parse("\n".join([head, *lines, "return } }"]), ir.Context())
    lower_to_llvm(timed)
    engine = ExecutionEngine(timed, opt_level=2)
    engine.invoke("timed")  # The first call compiles.
    return best_of(lambda: "timed", engine.invoke, 20)


if __name__ == "__main__":
    job, file, *rest = sys.argv[1:]
    print(json.dumps(globals()[job](file, "".join(rest))))
