"""Ten times the program takes about ten times the work, counted in calls rather than seconds."""

import cProfile
import gc
import pstats
import runpy
from pathlib import Path

import pytest
import support

import bufferize
from bufferize.check.static import check_memory
from bufferize.opt import run_pipeline

SHAPES = runpy.run_path(str(Path(__file__).parent.parent / "benchmarks" / "shapes.py"))
UNITS = dict.fromkeys(SHAPES["SHAPES"], 50) | {"depth": 120}


def calls_on(text, function, *arguments, **options):
    module, profile = support.parse(text), cProfile.Profile()
    profile.runcall(function, module, *arguments, **options)
    return pstats.Stats(profile).total_calls


def calls(shape, units):
    return calls_on(SHAPES["program"](shape, units), bufferize.run, arena=True)


@pytest.mark.parametrize(("shape", "units"), UNITS.items())
def test_work_is_linear_in_the_program(shape, units):
    calls(shape, 2)  # Imports and caches.
    assert calls(shape, 10 * units) <= 11.5 * calls(shape, units)


T = "tensor<?xf32>"


def add(k, other):
    return f"""%d{k} = tensor.dim %t{k}, %c0 : {T}
    %e{k} = tensor.empty(%d{k}) : {T}
    %t{k + 1} = linalg.add ins(%t{k}, {other} : {T}, {T}) outs(%e{k} : {T}) -> {T}"""


def main(steps, n, arguments=""):
    head = f"func.func @main(%t0: {T}, %c: i1{arguments}) -> {T} {{ %c0 = arith.constant 0 : index"
    end = f"cf.br ^exit(%t{n} : {T})\n^exit(%r: {T}): return %r : {T} }}"
    return "\n".join([head, *steps, end])


def early_exits(n):
    steps = (
        f"{add(k, f'%w{k}')}\ncf.cond_br %c, ^out{k}, ^on{k}\n"
        f"^out{k}: cf.br ^exit(%t{k + 1} : {T})\n^on{k}:"
        for k in range(n)
    )
    return main(steps, n, "".join(f", %w{k}: {T}" for k in range(n)))


def globals_and_calls(n):
    fixed = "tensor<4xf32>"
    steps = (
        f"%l{k} = ml_program.global_load @g{k} : {fixed}\n"
        f"%w{k} = tensor.cast %l{k} : {fixed} to {T}\n{add(k, f'%w{k}')}\n"
        "func.call @anything() : () -> ()"
        for k in range(n)
    )
    names = (f"ml_program.global private mutable @g{k} : {fixed}" for k in range(n))
    return "\n".join([*names, "func.func private @anything()", main(steps, n)])


def dynamic_sizes(n):
    return main((add(k, "%t0") for k in range(n)), n)


@pytest.mark.parametrize("program", [early_exits, globals_and_calls, dynamic_sizes])
def test_one_shot_bufferize_is_linear(program):
    def work(units):
        pipeline = "one-shot-bufferize{bufferize-function-boundaries}"
        return calls_on(program(units), run_pipeline, pipeline)

    work(2)
    assert work(500) <= 11.5 * work(50)


@pytest.mark.parametrize("shape", ["updates", "nests", "blocks", "recursion", "carried"])
def test_a_run_leaves_next_to_nothing_for_the_garbage_collector(shape):
    calls(shape, 2)
    module = support.parse(SHAPES["program"](shape, 100))
    gc.collect()
    gc.set_debug(gc.DEBUG_SAVEALL)
    try:
        bufferize.run(module)
        gc.collect()
        assert len(gc.garbage) < 100
    finally:
        gc.set_debug(0)
        gc.garbage.clear()


def loops_in_a_row(n):
    steps = (
        f"""%m{k} = memref.alloc() : memref<4xf32>
        scf.while : () -> () {{
          %go = memref.load %flag[] : memref<i1>
          scf.condition(%go) }} do {{ scf.yield }}
        memref.dealloc %m{k} : memref<4xf32>"""
        for k in range(n)
    )
    return "\n".join(["func.func @main(%flag: memref<i1>) {", *steps, "return }"])


def test_the_static_checker_follows_a_long_row_of_loops_in_linear_time():
    def work(units):
        results = []
        count = calls_on(loops_in_a_row(units), lambda x: results.append(check_memory(x)))
        assert not results[0].problems and not results[0].unchecked
        return count

    work(2)
    assert work(1500) <= 11.5 * work(150)
    leaky = loops_in_a_row(1500).replace("memref.dealloc %m7 : memref<4xf32>", "")
    (problem,) = check_memory(support.parse(leaky)).problems
    assert "leaks" in str(problem)
