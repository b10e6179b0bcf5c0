"""What a program states is kept: the order of its effects, its memory spaces, its destinations."""

import re

import numpy as np
import pytest
from support import bufferized, count, execute, parse

import bufferize
from bufferize.opt import run_pipeline

X = np.array([2, 3, 4, 5], np.float32)
OLD = np.array([7, 8, 9, 10], np.float32)
PRELUDE = """
!t = tensor<4xf32>
!m = memref<4xf32>
#each = {indexing_maps = [affine_map<(i) -> (i)>, affine_map<(i) -> (i)>],
         iterator_types = ["parallel"]}
"""
CONSTANTS = """%c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c2 = arith.constant 2 : index
  %one = arith.constant 1.0 : f32"""


def main(signature, body, others=""):
    return f"{PRELUDE}{others}\nfunc.func @main{signature} {{\n{CONSTANTS}\n{body}\n}}"


def square(source, into):
    return f"""linalg.generic #each ins({source} : !t) outs({into} : !t) {{
      ^bb0(%a: f32, %unused: f32):
        %b = arith.mulf %a, %a : f32
        linalg.yield %b : f32 }} -> !t"""


def eliminated(program):
    module = parse(program)
    run_pipeline(module, "eliminate-empty-tensors")
    return module


LOOKS = {
    "load": "%old = memref.load %in[%c0] : !m",
    "call": "%old = func.call @first(%in) : (!m) -> f32",
    "nested": """%old = scf.execute_region -> f32 {
        %v = memref.load %in[%c0] : !m
        scf.yield %v : f32 }""",
}
WRITES = {
    "memref": "bufferization.materialize_in_destination %y in restrict writable %out"
    " : (!t, !m) -> ()",
    "tensor": "%r = bufferization.materialize_in_destination %y in %over : (!t, !t) -> !t",
}


@pytest.mark.parametrize("first", [str, eliminated])
@pytest.mark.parametrize("write", WRITES)
@pytest.mark.parametrize("look", LOOKS)
def test_a_write_to_a_memref_stays_below_what_looks_at_it(look, write, first):
    over = "%over = bufferization.to_tensor %out restrict writable : !m to !t"
    step = f"""
    func.func private @first(%m: !m) -> f32 {{ {CONSTANTS}
      %v = memref.load %m[%c0] : !m
      return %v : f32
    }}
    func.func private @step(%x: !t, %in: !m, %out: !m) -> f32 {{ {CONSTANTS}
      {over if write == "tensor" else ""}
      %e = tensor.empty() : !t
      %y = {square("%x", "%e")}
      {LOOKS[look]}
      {WRITES[write]}
      return %old : f32
    }}"""
    body = """%old = call @step(%x, %m, %m) : (!t, !m, !m) -> f32
      %new = memref.load %m[%c0] : !m
      return %old, %new : f32, f32"""
    program = first(main("(%x: !t, %m: !m) -> (f32, f32)", body, step))
    assert execute(program, X, OLD) == [7, 4]


def test_results_for_several_restricted_memrefs_are_still_computed_in_them():
    body = """%y = arith.mulf %x, %x : !t
      %z = arith.addf %x, %x : !t
      bufferization.materialize_in_destination %y in restrict writable %p : (!t, !m) -> ()
      bufferization.materialize_in_destination %z in restrict writable %q : (!t, !m) -> ()
      return"""
    assert count(bufferized(main("(%x: !t, %p: !m, %q: !m)", body)), "memref.alloc") == 0


def guarded(insertion):
    body = f"""%e = tensor.empty() : !t
      %y = {square("%x", "%e")}
      cf.assert %fits, "out of bounds"
      {insertion}
      return %r : tensor<8xf32>"""
    arguments = "%x: !t, %all: tensor<8xf32> {bufferization.writable = true}, %at: index, %fits: i1"
    return main(f"({arguments}) -> tensor<8xf32>", body)


@pytest.mark.parametrize("first", [str, eliminated])
@pytest.mark.parametrize(
    "insertion",
    [
        "%r = tensor.insert_slice %y into %all[%at] [4] [1] : !t into tensor<8xf32>",
        """%k = arith.divui %c2, %at : index
        %r = tensor.insert_slice %y into %all[%k] [4] [1] : !t into tensor<8xf32>""",
        """%s = tensor.extract_slice %all[%at] [4] [1] : tensor<8xf32> to !t
        %u = bufferization.materialize_in_destination %y in %s : (!t, !t) -> !t
        %r = tensor.insert_slice %u into %all[%at] [4] [1] : !t into tensor<8xf32>""",
    ],
)
def test_nothing_that_may_trap_moves_above_an_assertion(insertion, first):
    program = first(guarded(insertion))
    above = str(bufferized(program)).partition("cf.assert")[0]
    assert "memref.subview" not in above and "arith.divui" not in above
    (result,) = execute(program, X, np.zeros(8, np.float32), 1, True)
    assert result[np.flatnonzero(result)].tolist() == [4, 9, 16, 25]


@pytest.mark.parametrize("first", [str, eliminated])
def test_a_slice_from_above_an_assertion_is_written_below_it(first):
    body = f"""%s = tensor.extract_slice %all[%at] [4] [1] : tensor<8xf32> to !t
      %e = tensor.empty() : !t
      %y = {square("%x", "%e")}
      cf.assert %fits, "out of bounds"
      %r = bufferization.materialize_in_destination %y in %s : (!t, !t) -> !t
      return %r : !t"""
    program = first(main("(%x: !t, %all: tensor<8xf32>, %at: index, %fits: i1) -> !t", body))
    assert "outs(%subview" not in str(bufferized(program, args="update"))
    (result,) = execute(program, X, np.zeros(8, np.float32), 1, True, args="update")
    assert result.tolist() == [4, 9, 16, 25]


def test_a_slice_that_needs_no_check_is_still_computed_in_place():
    program = guarded("%r = tensor.insert_slice %y into %all[%c2] [4] [1] : !t into tensor<8xf32>")
    assert count(bufferized(program), "memref.copy") == 0


def test_a_dynamic_value_is_still_computed_inside_its_padding():
    body = """%e = tensor.empty(%n) : tensor<?xf32>
      %y = linalg.fill ins(%x : f32) outs(%e : tensor<?xf32>) -> tensor<?xf32>
      cf.assert %fine, "unrelated"
      %r = tensor.pad %y low[1] high[1] {
      ^bb0(%i: index): tensor.yield %one : f32 } : tensor<?xf32> to tensor<?xf32>
      return %r : tensor<?xf32>"""
    program = main("(%x: f32, %n: index, %fine: i1) -> tensor<?xf32>", body)
    assert count(bufferized(program), "memref.copy") == 0
    assert execute(program, 5.0, 2, True)[0].tolist() == [1, 5, 5, 1]


NEAR = "bufferization.alloc_tensor() {memory_space = 1 : i64} : !t"
MAKE_NEAR = f"""func.func private @near(%v: f32) -> !t {{
  %n = {NEAR}
  %r = linalg.fill ins(%v : f32) outs(%n : !t) -> !t
  return %r : !t
}}"""
SPACES = {
    "fusion out of it": (f"%y = {square('%x', '%n')}\n%r = {square('%y', '%e')}", "10", 16),
    "fusion into it": (f"%y = {square('%x', '%e')}\n%r = {square('%y', '%n')}", "01", 16),
    "a shared destination": (
        f"""%y = {square("%x", "%n")}\n%z = {square("%y", "%n")}
        %r = arith.addf %y, %z : !t""",
        "110",
        20,
    ),
    "an insertion": (
        f"""%y = {square("%x", "%e")}
        %r = tensor.insert_slice %y into %n[0] [4] [1] : !t into !t""",
        "0",
        4,
    ),
    "a loop": (
        f"""%y = {square("%x", "%n")}
        %r = scf.for %i = %c0 to %c2 step %c1 iter_args(%v = %y) -> !t {{
          %w = {square("%v", "%e")}
          scf.yield %w : !t }}""",
        "10",
        256,
    ),
    "a callee's result": (
        f"%y = func.call @near(%one) : (f32) -> !t\n%r = {square('%y', '%e')}",
        "0",
        1,
    ),
}


@pytest.mark.parametrize("case", SPACES)
def test_each_op_writes_the_memory_space_that_the_program_gives_it(case):
    steps, spaces, expected = SPACES[case]
    body = f"""%n = {NEAR}
      %e = tensor.empty() : !t
      {steps}
      %first = tensor.extract %r[%c0] : !t
      return %first : f32"""
    program = main("(%x: !t) -> f32", body, MAKE_NEAR)
    outs = re.findall(r"linalg.generic .* outs\((.*)\)", str(bufferized(program)))
    assert "".join("1" if out.endswith(", 1>") else "0" for out in outs) == spaces
    assert execute(program, X) == [expected]


PUT = "%u = bufferization.materialize_in_destination %x in %a : (!t, !t) -> !t"
PROMISES = {
    "for": f"""%r = scf.for %i = %c0 to %c2 step %c1 iter_args(%a = %out) -> !t {{
        {PUT}
        scf.yield %u : !t }}""",
    "while": f"""%r = scf.while (%b = %out) : (!t) -> !t {{
        %v = tensor.extract %b[%c0] : !t
        %again = arith.cmpf ogt, %v, %one : f32
        scf.condition(%again) %b : !t
      }} do {{ ^bb0(%a: !t):
        {PUT}
        scf.yield %u : !t }}""",
    "forall": f"""%r = scf.forall (%i) in (1) shared_outs(%a = %out) -> !t {{
        {PUT}
        scf.forall.in_parallel {{
          tensor.parallel_insert_slice %u into %a[0] [4] [1] : !t into !t }} }}""",
    "call": "%r = call @put(%x, %out) : (!t, !t) -> !t",
}


@pytest.mark.parametrize("case", PROMISES)
def test_a_destination_that_is_copied_on_the_way_gets_a_warning(case):
    callee = f"func.func private @put(%x: !t, %a: !t) -> !t {{\n{PUT}\nreturn %u : !t }}"
    body = f"{PROMISES[case]}\nreturn %r : !t"
    program = main("(%x: !t, %out: !t) -> !t", body, callee if case == "call" else "")
    line = program[: program.index(PUT)].count("\n") + 1
    assert re.search(f":{line}:\\d+: warning: ", bufferize.run(parse(program)).remarks())
    assert "warning" not in bufferize.run(parse(program), args="update").remarks()
    np.testing.assert_array_equal(execute(program, X / 4, OLD)[0], X / 4)


def test_a_private_function_works_in_the_memory_space_of_its_argument():
    callee = f"""func.func private @square(%x: !t, %into: !t) -> !t {{
      %r = {square("%x", "%into")}
      return %r : !t }}"""
    body = f"""%n = {NEAR}
      %r = call @square(%x, %n) : (!t, !t) -> !t
      %first = tensor.extract %r[%c0] : !t
      return %first : f32"""
    program = main("(%x: !t) -> f32", body, callee)
    assert re.search(r"outs\(.*, 1>\)", str(bufferized(program)))
    assert execute(program, X) == [4]


def test_a_load_through_a_pointer_stays_above_a_store():
    # The scheduler has a reason to reorder, and the address depends on a tensor.
    program = """
    !t = tensor<64xf32>
    func.func @main(%x: !t, %m: memref<2xf32>, %i: index) -> (f32, !t) {
      %zero = arith.constant 0.0 : f32
      %a = math.absf %x : !t
      %b = arith.addf %x, %x : !t
      %c = arith.mulf %x, %x : !t
      %ea = tensor.extract %a[%i] : !t
      %eb = tensor.extract %b[%i] : !t
      %ec = tensor.extract %c[%i] : !t
      %ab = arith.mulf %ea, %eb : f32
      %abc = arith.mulf %ab, %ec : f32
      %offset = arith.fptosi %abc : f32 to i64
      %address = memref.extract_aligned_pointer_as_index %m : memref<2xf32> -> index
      %number = arith.index_cast %address : index to i64
      %base = llvm.inttoptr %number : i64 to !llvm.ptr
      %element = llvm.getelementptr %base[%offset] : (!llvm.ptr, i64) -> !llvm.ptr, f32
      %old = llvm.load %element : !llvm.ptr -> f32
      llvm.store %zero, %base : f32, !llvm.ptr
      return %old, %x : f32, !t
    }"""
    old, _ = execute(program, np.zeros(64, np.float32), np.float32([7, 8]), 0)
    assert old == 7
