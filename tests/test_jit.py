"""The runner: what it can pass, what it measures, and which faults it notices."""

import contextlib
import os
import select
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from support import execute_buffers, measure, parse

from bufferize.hosts.mlir.jit import Executable
from bufferize.hosts.mlir.jit.signature import CannotRun, signatures

M = "memref<4xf32>"
ALLOC = f"%m = memref.alloc() {{alignment = 64}} : {M}"
FREE = f"memref.dealloc %m : {M}"
OWNED = f"{M} {{bufferize.owned = true}}"
STORE = f"%i = arith.constant {{}} : index\n%x = arith.constant 1.0 : f32\nmemref.store %x, %m[%i] : {M}"


def call(body, results="", returned="", **options):
    types = ", ".join([M] * len(returned.split()))
    end = f"return {returned} : {types}" if returned else "return"
    text = f"func.func @main(%a: {M}) -> ({results}) {{\n{body}\n{end}\n}}"
    return Executable(parse(text)).call("main", [np.ones(4)], **options)


@pytest.mark.parametrize(
    ("element", "values"),
    [
        ("i1", [True, False]),
        ("i8", [-3, 7]),
        ("index", [2**40, 1]),
        ("f16", [0.5, -2]),
        ("bf16", [1.5, -3]),
        ("f64", [0.1, 3]),
        ("complex<f32>", [1 + 2j, -1j]),
    ],
)
def test_element_types(element, values):
    buffer = f"memref<2x{element}>"
    text = f"""func.func @main(%a: {buffer}, %x: {element}) -> (i1, {element}, {buffer}) {{
      %i = arith.constant 0 : index
      %yes = arith.constant true
      %m = memref.alloc() : {buffer}
      memref.copy %a, %m : {buffer} to {buffer}
      %y = memref.load %m[%i] : {buffer}
      memref.store %x, %m[%i] : {buffer}
      return %yes, %y, %m : i1, {element}, {buffer}
    }}"""
    results = execute_buffers(text, values, values[1])
    assert [result.tolist() for result in results] == [True, values[0], [values[1]] * 2]


@pytest.mark.parametrize("element", ["f16", "bf16"])
def test_narrow_float_arithmetic(element):
    text = f"""func.func @main(%x: {element}) -> {element} {{
      %y = arith.mulf %x, %x : {element}
      %z = math.sqrt %y : {element}
      return %z : {element}
    }}"""
    assert execute_buffers(text, -1.5) == [1.5]


def test_layouts_spaces_and_unranked():
    strided = "memref<?x?xf32, strided<[?, ?], offset: ?>, 1>"
    text = f"""func.func @main(%a: {strided}, %u: memref<*xi32>) -> ({strided}, memref<*xi32>) {{
      %m = memref.alloc() : memref<4xf32, "L1">
      memref.dealloc %m : memref<4xf32, "L1">
      %t = memref.transpose %a (i, j) -> (j, i) : {strided} to {strided}
      return %t, %u : {strided}, memref<*xi32>
    }}"""
    matrix = np.arange(6).reshape(2, 3)
    transposed, same = execute_buffers(text, matrix, matrix)
    assert np.array_equal(transposed, matrix.T)
    assert np.array_equal(same, matrix)


def test_out_parameters_and_arena():
    original = parse("""func.func @main(%t: tensor<?xi8>) -> (tensor<?xi8>, index) {
      %c = arith.constant 0 : index
      return %t, %c : tensor<?xi8>, index
    }""")
    text = """func.func @main(%a: memref<?xi8>, %out: memref<?xi8> {bufferize.result},
                              %arena: memref<64xi8> {bufferize.arena}) -> index {
      %zero = arith.constant 0 : index
      %n = memref.dim %a, %zero : memref<?xi8>
      %view = memref.view %arena[%zero][%n] : memref<64xi8> to memref<?xi8>
      memref.copy %a, %view : memref<?xi8> to memref<?xi8>
      memref.copy %view, %out : memref<?xi8> to memref<?xi8>
      return %n : index
    }"""
    outcome = measure(text, [1, 2, 3], out_shapes=[(3,)])
    results = outcome.results(signatures(original)["main"])
    assert [result.tolist() for result in results] == [[1, 2, 3], 3]
    assert outcome.allocations == 0


def test_peak_is_by_requested_size():
    def leak(name, size):
        type_ = f"memref<{size}xi8>"
        return f"{name} = memref.alloc() : {type_}\nlinalg.fill ins(%c : i8) outs({name} : {type_})"

    outcome = call(f"%c = arith.constant 1 : i8\n{leak('%n', 3)}\n{ALLOC}\n{FREE}\n{leak('%o', 5)}")
    assert (outcome.peak_bytes, outcome.allocations, outcome.leaked_bytes) == (19, 3, 8)


def test_fresh_memory_holds_garbage():
    [result] = call(ALLOC, OWNED, "%m", garbage=0x5A).returned
    assert result.tobytes() == b"\x5a" * 16


OVERLAP = f"""%l = memref.subview %a[0] [3] [1] : {M} to memref<3xf32, strided<[1]>>
%r = memref.subview %a[1] [3] [1] : {M} to memref<3xf32, strided<[1], offset: 1>>
memref.copy %l, %r : memref<3xf32, strided<[1]>> to memref<3xf32, strided<[1], offset: 1>>"""


@pytest.mark.parametrize(
    ("body", "results", "returned", "problem"),
    [
        (f"{ALLOC}\n{STORE.format(0)}", "", "", "leaks 16 bytes"),
        (ALLOC, f"{M} {{bufferize.owned = false}}", "%m", "leaks 16 bytes"),
        (f"{ALLOC}\n{FREE}\n{FREE}", "", "", "frees a buffer that is already freed"),
        (f"memref.dealloc %a : {M}", "", "", "frees a buffer of the caller's"),
        (f"{ALLOC}\n{FREE}\n{STORE.format(0)}", "", "", "after freeing it"),
        (f"{ALLOC}\n{STORE.format(4)}\n{FREE}", "", "", "writes outside"),
        (f"{ALLOC}\n{FREE}", M, "%m", "result 0 is a buffer that is already freed"),
        ("", OWNED, "%a", "result 0 is owned, but is a buffer of the caller's"),
        (ALLOC, f"{OWNED}, {OWNED}", "%m, %m", "share a buffer"),
        (OVERLAP, "", "", "overlap"),
        ('%no = arith.constant false\ncf.assert %no, "my words"', "", "", "SIGABRT (my words)"),
    ],
)
def test_faults_are_outcomes(body, results, returned, problem):
    [found] = call(body, results, returned).problems
    assert problem in found


def test_an_endless_loop_is_stopped():
    assert "does not finish" in call("cf.br ^a\n^a:\ncf.br ^a\n^b:", timeout=0.05).crash


@pytest.mark.parametrize(
    ("text", "inputs", "reason"),
    [
        ('func.func @main() { "my.op"() : () -> ()\nreturn }', [], "my.op is left over"),
        (
            "func.func private @nowhere()\nfunc.func @main() { call @nowhere() : () -> ()\nreturn }",
            [],
            "nowhere",
        ),
        ("func.func @main(%x: f8E4M3FN) { return }", [1], "f8E4M3FN"),
        ("func.func @main(%x: tensor<f32>) { return }", [1], "tensors"),
        (f"func.func @main(%x: {M}) {{ return }}", [[1, 2]], r"shape \[4\]"),
        ("func.func @main(%x: i32) { return }", [1.5], "takes i32"),
    ],
)
def test_what_cannot_run_says_why(text, inputs, reason):
    with pytest.raises(CannotRun, match=reason):
        Executable(parse(text)).call("main", inputs)


@pytest.mark.skipif(sys.platform != "linux", reason="other systems ignore SIGIO")
def test_the_worker_ends_when_its_client_is_killed():
    script = """
import os, signal, support
from bufferize.hosts.mlir import jit
program = support.parse("func.func @main() { return } func.func @spin() { cf.br ^a ^a: cf.br ^a }")
executable = jit.Executable(program)
executable.call("main", [])
print(*[worker._process.pid for worker in jit.client._workers.values()], flush=True)
signal.alarm(1)
executable.call("spin", [], timeout=100)"""
    done = subprocess.run(
        [sys.executable, "-c", script], cwd=Path(__file__).parent, capture_output=True
    )
    assert done.returncode == -signal.SIGALRM
    with contextlib.suppress(ProcessLookupError):
        worker = os.pidfd_open(int(done.stdout))
        assert select.select([worker], [], [], 30)[0] == [worker]


def test_a_function_with_many_results_is_called_like_any_other():
    count, types = 20, ", ".join(["f32"] * 20)
    sums = "\n".join(f"%v{k + 1} = arith.addf %v{k}, %v0 : f32" for k in range(count))
    text = f"""
    func.func private @wide(%v0: f32) -> ({types}) {{
      {sums}
      return {", ".join(f"%v{k + 1}" for k in range(count))} : {types}
    }}
    func.func private @unused(%x: f32) -> f32 {{ return %x : f32 }}
    func.func @main(%x: f32) -> (f32, f32) {{
      %r:{count} = call @wide(%x) : (f32) -> ({types})
      return %r#0, %r#{count - 1} : f32, f32
    }}"""
    assert execute_buffers(text, 1) == [2, 21]
    assert execute_buffers(text, 3, entry="unused") == [3]
    assert execute_buffers(text, 1, entry="wide") == list(range(2, count + 2))
