"""One measured job per process: `python jobs.py JOB FILE [SETTING]` prints its figures as JSON."""

import json
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import upstream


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


def library(path: str, _: str) -> dict[str, float]:
    import bufferize

    return {"seconds": best_of(_parser(path), bufferize.run, 3, least=3)}


def upstream_library(path: str, pipeline: str) -> dict[str, float]:
    return {"seconds": best_of(_parser(path), lambda module: upstream.run(module, pipeline))}


def upstream_command(path: str, pipeline: str) -> dict[str, float]:
    """What `mlir-opt` does, as a script. With no pipeline, it only parses and prints."""
    module = upstream.run(_parser(path)(), pipeline)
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
        _xdsl(_generic(upstream.run(ir.Module.parse(stream.getvalue(), context), pipeline)))

    context, text = _context(), _generic(_parser(path)())
    return {"seconds": best_of(lambda: _xdsl(text), trip, 2)}


def _bufferized(path: str, tuned: str, **options: Any) -> Any:
    """By one of upstream's tuned pipelines, or else by us under the same calling convention."""
    import bufferize

    module = _parser(path)()
    if tuned:
        upstream.run_tuned(module, tuned)
    else:
        bufferize.run(module, args="update", **options)
    return module


def counts(path: str, tuned: str) -> dict[str, float]:
    import running

    # A run sees only the heap.
    return running.count(_bufferized(path, tuned, disable=["promote-to-stack"]))


def run_time(path: str, tuned: str) -> dict[str, float]:
    import running

    return {"seconds": running.seconds(_bufferized(path, tuned))}


def static_check(path: str, _: str) -> dict[str, float]:
    from bufferize.check.static import check_memory

    return {"seconds": best_of(lambda: _bufferized(path, ""), check_memory)}


def compiled(path: str, _: str) -> dict[str, float]:
    import bufferize

    return {"seconds": best_of(_parser(path), bufferize.compile)}


def arena(path: str, minimize: str) -> dict[str, float]:
    """The peak with an arena, which includes the stack, and the time that planning it takes."""
    import bufferize

    run = partial(bufferize.run, args="update", arena=True, minimize_memory=bool(minimize))
    peak = run(_parser(path)()).stats.peak_bytes.value
    return {"peak": peak, "seconds": best_of(_parser(path), run)}


if __name__ == "__main__":
    job, file, *rest = sys.argv[1:]
    print(json.dumps(globals()[job](file, "".join(rest))))
