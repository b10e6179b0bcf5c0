"""Ten times the program takes about ten times the work, counted in calls rather than seconds."""

import cProfile
import gc
import pstats
import runpy
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import support

import bufferize
from bufferize.check.static import check_memory
from bufferize.ops.options import Hooks
from bufferize.opt import run_pipeline

SHAPES = runpy.run_path(str(Path(__file__).parent.parent / "benchmarks" / "shapes.py"))
UNITS = dict.fromkeys(SHAPES["SHAPES"], 50) | {"depth": 120}


def calls_on(text, function, *arguments, **options):
    module, profile = support.parse(text), cProfile.Profile()
    profile.runcall(function, module, *arguments, **options)
    return pstats.Stats(profile).total_calls


def assert_linear(program, units, function, *arguments, **options):
    _, small, large = (  # The first run fills imports and caches.
        calls_on(program(count), function, *arguments, **options)
        for count in (2, units, 10 * units)
    )
    assert large <= 11.5 * small


@pytest.mark.parametrize(("shape", "units"), UNITS.items())
def test_work_is_linear_in_the_program(shape, units):
    assert_linear(partial(SHAPES["program"], shape), units, bufferize.run, arena=True)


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
    assert_linear(program, 50, run_pipeline, "one-shot-bufferize{bufferize-function-boundaries}")


def test_a_chain_of_joins_that_only_borrow_is_linear():
    assert_linear(partial(SHAPES["program"], "blocks"), 50, bufferize.run, args="update")


V = "tensor<2xi32>"


def each(pattern, n, separator=", "):
    return separator.join(
        pattern.replace("{k}", str(k)).replace("{next}", str(k + 1)) for k in range(n)
    )


def side_roads(n, on_the_way=""):
    """n tensors pass n joins. Before each of those, a road that writes one of them leaves."""
    fork = f"""%at{{k}} = arith.constant {{k}} : i32
      %leaves{{k}} = arith.cmpi eq, %at{{k}}, %exit : i32
      cf.cond_br %c, ^left{{k}}, ^right{{k}}
    ^left{{k}}: cf.cond_br %leaves{{k}}, ^out{{k}}, ^join{{k}}(%t{{k}} : {V})
    ^out{{k}}: %u{{k}} = tensor.insert %at{{k}} into %t{{k}}[%c0] : {V}
      %x{{k}} = tensor.extract %u{{k}}[%c0] : {V}
      return %x{{k}} : i32
    ^right{{k}}: cf.br ^join{{k}}(%t{{k}} : {V})
    ^join{{k}}(%w{{k}}: {V}):"""
    forks = each(fork, n, "\n").replace(f"^right{n // 2}:", f"^right{n // 2}: {on_the_way}")
    read = f"""%y{{k}} = tensor.extract %w{{k}}[%c0] : {V}
      %sum{{next}} = arith.addi %sum{{k}}, %y{{k}} : i32"""
    return f"""func.func @main(%c: i1, %exit: i32, %sum0: i32, {each("%t{k}: " + V, n)}) -> i32 {{
      %c0 = arith.constant 0 : index
      {forks} {each(read, n, " ")}
      return %sum{n} : i32 }}"""


def test_side_roads_cost_nothing_for_the_values_that_pass_them():
    assert_linear(side_roads, 40, bufferize.run, args="update")


def test_among_many_side_roads_only_a_write_on_the_way_takes_a_copy():
    write = f"""%v = tensor.insert %exit into %w0[%c0] : {V}
      %z = tensor.extract %v[%c0] : {V}
      %is_there = arith.cmpi eq, %z, %exit : i32
      cf.assert %is_there, "lost" """
    for on_the_way, allocations in (("", 0), (write, 1)):
        module = support.bufferized(side_roads(70, on_the_way), args="update")
        assert support.count(module, "memref.alloc") == allocations
    assert support.execute_buffers(module, False, 5, 0, *np.ones((70, 2), np.int32)) == [70]


def rotation(n):
    """A recursion passes n tensors round, so each of its results may be any argument."""
    types, rotated = each(V, n), ", ".join(f"%t{(k + 1) % n}" for k in range(n))
    return f"""
    func.func private @turn(%n: index, {each("%t{k}: " + V, n)}) -> ({types}) {{
      %c1 = arith.constant 1 : index
      %again = arith.cmpi uge, %n, %c1 : index
      %q:{n} = scf.if %again -> ({types}) {{
        %m = arith.subi %n, %c1 : index
        %r:{n} = func.call @turn(%m, {rotated}) : (index, {types}) -> ({types})
        scf.yield {each("%r#{k}", n)} : {types}
      }} else {{
        scf.yield {each("%t{k}", n)} : {types}
      }}
      return {each("%q#{k}", n)} : {types}
    }}
    func.func @main(%n: index, {each("%t{k}: " + V, n)}) -> ({types}) {{
      %r:{n} = func.call @turn(%n, {each("%t{k}", n)}) : (index, {types}) -> ({types})
      %c0 = arith.constant 0 : index
      %x = arith.constant -1 : i32
      %u = tensor.insert %x into %r#{n - 1}[%c0] : {V}
      return {each("%r#{k}", n - 1)}, %u : {types}
    }}"""


@pytest.mark.parametrize("options", [{}, {"args": "update"}, {"arena": True}])
def test_a_recursion_passes_its_tensors_round_in_linear_time(options):
    assert_linear(rotation, 20, bufferize.run, **options)
    inputs = (np.full(2, k, np.int32) for k in range(12))
    results = support.execute(rotation(12), 5, *inputs, **options)
    assert [x[0] for x in results] == [*range(5, 12), *range(4), -1]


ANY = "!transform.any_op"
EMPTY, MADE = '!transform.op<"tensor.empty">', '!transform.op<"bufferization.alloc_tensor">'
ONE_SHOT = f"%new = transform.bufferization.one_shot_bufferize %f {{}} : ({ANY}) -> {ANY}"
TURNS = {
    "bufferize": ONE_SHOT,
    "allocate": f"""%e = transform.structured.match ops{{["tensor.empty"]}} in %f : ({ANY}) -> {EMPTY}
        %new = transform.bufferization.empty_tensor_to_alloc_tensor %e : ({EMPTY}) -> {MADE}""",
    "alternatives": f"""transform.alternatives %f : {ANY} {{ ^bb0(%g: {ANY}):
        {ONE_SHOT.replace("%f {}", "%g {bufferize_function_boundaries = true}")}
        transform.yield }}, {{ ^bb0(%g: {ANY}): {ONE_SHOT.replace("%f", "%g")} transform.yield }}""",
}


def functions_in_turn(turn, n):
    function = f"""memref.global "private" constant @g{{k}} : memref<2xi32> = dense<1>
    func.func @f{{k}}(%i: index) -> i32 {{
      %m = memref.get_global @g{{k}} : memref<2xi32>
      %a = bufferization.to_tensor %m restrict : memref<2xi32> to {V}
      %b = arith.constant dense<{{k}}> : {V}
      %e = tensor.empty() : {V}
      %unused = tensor.empty() : {V}
      %sum = linalg.add ins(%a, %b : {V}, {V}) outs(%e : {V}) -> {V}
      %x = tensor.extract %sum[%i] : {V}
      return %x : i32 }}"""
    return f"""{each(function, n, " ")}
    module attributes {{transform.with_named_sequence}} {{
      transform.named_sequence @__transform_main(%root: {ANY}) {{
        %all = transform.structured.match ops{{["func.func"]}} in %root : ({ANY}) -> {ANY}
        transform.foreach %all : {ANY} {{ ^bb0(%f: {ANY}): {turn} }}
        transform.yield }} }}"""


@pytest.mark.parametrize("turn", TURNS)
def test_a_turn_of_a_script_does_not_pay_for_the_other_functions(turn):
    program, hooks = partial(functions_in_turn, TURNS[turn]), Hooks(alignment=32)
    assert_linear(program, 10, run_pipeline, "transform-interpreter", hooks=hooks)
    module = support.parse(program(3))
    run_pipeline(module, "transform-interpreter")
    module.body.operations[len(module.body.operations) - 1].erase()
    assert support.count(module, "tensor.empty") == 0
    assert [support.execute(module, 0, entry=f"f{k}") for k in range(3)] == [[1], [2], [3]]


@pytest.mark.parametrize("shape", ["updates", "nests", "blocks", "recursion", "carried"])
def test_a_run_leaves_next_to_nothing_for_the_garbage_collector(shape):
    bufferize.run(support.parse(SHAPES["program"](shape, 2)))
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
