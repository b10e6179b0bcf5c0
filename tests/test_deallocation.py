"""Deallocation as a pass of its own, on programs that were written on memrefs."""

from itertools import product

import pytest
import support

from bufferize.api import editing
from bufferize.ops.registry import Models
from bufferize.passes.deallocation import deallocate

B = "memref<1xi32>"


def new(name, number):
    return f"""{name} = memref.alloc() : {B}
      {name}_n = arith.constant {number} : i32
      memref.store {name}_n, {name}[%c0] : {B}\n"""


def deallocated(body, more=""):
    module = support.parse(f"""{more}
    func.func @main(%p: i1, %q: i1, %n: index) -> {B} {{
      %c0 = arith.constant 0 : index
      %c1 = arith.constant 1 : index
      {body}
    }}""")
    with editing(module) as root:
        deallocate(root, Models())
    module.operation.verify()
    return module


CASES = {
    "a borrower outlives its owners' block": (
        f"""%r = scf.execute_region -> {B} {{
          {new("%a", 1)} {new("%b", 2)}
          %s = arith.select %p, %a, %b : {B}
          %t = arith.select %q, %a, %s : {B}
          %x = memref.load %a[%c0] : {B}
          %y = memref.load %b[%c0] : {B}
          scf.yield %t : {B}
        }}
        return %r : {B}""",
        lambda p, q, n: 1 if p or q else 2,
    ),
    "a loop carries one buffer twice": (
        f"""{new("%a", 1)}
        %r:2 = scf.for %i = %c0 to %n step %c1 iter_args(%x = %a, %y = %a) -> ({B}, {B}) {{
          {new("%b", 2)}
          %s = arith.select %p, %b, %y : {B}
          scf.yield %s, %x : {B}, {B}
        }}
        return %r#1 : {B}""",
        lambda p, q, n: 2 if p and n > 1 else 1,
    ),
    "ownership creeps through many slots": (
        f"""%g = memref.alloca() : {B}
        %zero = arith.constant 0 : i32
        memref.store %zero, %g[%c0] : {B}
        {new("%a", 1)}
        %r:7 = scf.for %i = %c0 to %n step %c1
            iter_args(%x0 = %a, {", ".join(f"%x{k} = %g" for k in range(1, 7))}) -> ({", ".join([B] * 7)}) {{
          scf.yield %x6, %x0, %x1, %x2, %x3, %x4, %x5 : {", ".join([B] * 7)}
        }}
        return %r#3 : {B}""",
        lambda p, q, n: int(n == 3),
    ),
    "a cycle of blocks replaces its buffer": (
        f"""{new("%a", 1)}
        cf.br ^head(%c0, %a : index, {B})
      ^head(%i: index, %x: {B}):
        %more = arith.cmpi ult, %i, %n : index
        %next = arith.addi %i, %c1 : index
        cf.cond_br %more, ^body, ^done
      ^body:
        {new("%b", 2)}
        cf.cond_br %p, ^head(%next, %b : index, {B}), ^head(%next, %a : index, {B})
      ^done:
        return %x : {B}""",
        lambda p, q, n: 2 if p and n else 1,
    ),
    "a loop in a cycle first borrows and then owns": (
        f"""%g = memref.alloca() : {B}
        %zero = arith.constant 0 : i32
        memref.store %zero, %g[%c0] : {B}
        cf.br ^head(%c0, %g : index, {B})
      ^head(%i: index, %x: {B}):
        %y = scf.for %j = %c0 to %i step %c1 iter_args(%z = %x) -> {B} {{
          {new("%b", 2)}
          scf.yield %b : {B}
        }}
        %more = arith.cmpi ult, %i, %n : index
        %next = arith.addi %i, %c1 : index
        cf.cond_br %more, ^head(%next, %y : index, {B}), ^done
      ^done:
        return %y : {B}""",
        lambda p, q, n: 2 if n else 0,
    ),
    "a reduction allocates": (
        f"""{new("%a", 1)}
        %r = scf.parallel (%i) = (%c0) to (%n) step (%c1) init (%a_n) -> i32 {{
          scf.reduce(%a_n : i32) {{
          ^bb0(%x: i32, %y: i32):
            {new("%b", 1)}
            %one = memref.load %b[%c0] : {B}
            %sum = arith.addi %x, %one : i32
            scf.reduce.return %sum : i32
          }}
        }}
        memref.store %r, %a[%c0] : {B}
        return %a : {B}""",
        lambda p, q, n: 1 + n,
    ),
    "the program frees one buffer itself": (
        f"""{new("%a", 1)} {new("%b", 2)} {new("%c", 3)}
        memref.dealloc %a : {B}
        return %c : {B}""",
        lambda p, q, n: 3,
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_every_path_frees_each_buffer_once(name):
    body, expected = CASES[name]
    module = deallocated(body)
    for inputs in product((False, True), (False, True), (0, 1, 3)):
        assert support.execute_buffers(module, *inputs)[0].tolist() == [expected(*inputs)]


def test_a_buffer_that_a_callee_frees_is_left_to_it():
    callee = f"func.func private @drop(%m: {B}) {{ memref.dealloc %m : {B}\nreturn }}"
    body = f"{new('%a', 1)} {new('%b', 2)} func.call @drop(%a) : ({B}) -> ()\nreturn %b : {B}"
    assert support.execute_buffers(deallocated(body, callee), True, True, 0)[0].tolist() == [2]


def test_a_recursion_frees_an_argument_that_it_moves_to_another_place():
    callee = f"""func.func private @drop(%again: i1, %x: {B}, %y: {B}) {{
      memref.dealloc %x : {B}
      scf.if %again {{
        %no = arith.constant false
        func.call @drop(%no, %y, %y) : (i1, {B}, {B}) -> ()
      }}
      return
    }}"""
    body = f"""{new("%a", 1)} {new("%b", 2)} {new("%c", 3)}
      func.call @drop(%p, %a, %b) : (i1, {B}, {B}) -> ()
      return %c : {B}"""
    assert support.execute_buffers(deallocated(body, callee), True, True, 0)[0].tolist() == [3]


def test_buffers_that_may_be_each_other_are_freed_after_their_last_use():
    body = f"""{new("%a", 1)}
      %r:2 = scf.for %i = %c0 to %n step %c1 iter_args(%x = %a, %y = %a) -> ({B}, {B}) {{
        scf.yield %y, %x : {B}, {B}
      }}
      %one = memref.load %r#0[%c0] : {B}
      %other = memref.load %r#1[%c0] : {B}
      %sum = arith.addi %one, %other : i32
      %new = memref.alloc() : {B}
      memref.store %sum, %new[%c0] : {B}
      return %new : {B}"""
    outcome = support.measure(deallocated(body), True, True, 3)
    assert (outcome.returned[0].tolist(), outcome.peak_bytes) == ([2], 4)


@pytest.mark.parametrize("count", [2, 9, 17])
def test_a_recursion_that_rotates_its_tensors_returns_the_right_ones(count):
    t, names = "tensor<1xi32>", [f"%a{k}" for k in range(count)]
    types, rotated = ", ".join([t] * count), ", ".join([*names[1:], names[0]])

    def results(name):
        return ", ".join(f"{name}#{k}" for k in range(count))

    text = f"""
    func.func private @turn(%n: index, {", ".join(f"{x}: {t}" for x in names)}) -> ({types}) {{
      %c1 = arith.constant 1 : index
      %again = arith.cmpi uge, %n, %c1 : index
      %q:{count} = scf.if %again -> ({types}) {{
        %m = arith.subi %n, %c1 : index
        %r:{count} = func.call @turn(%m, {rotated}) : (index, {types}) -> ({types})
        scf.yield {results("%r")} : {types}
      }} else {{
        scf.yield {", ".join(names)} : {types}
      }}
      return {results("%q")} : {types}
    }}
    func.func @main(%n: index) -> {t} {{
      {" ".join(f"%k{k} = arith.constant {k} : i32 %a{k} = tensor.splat %k{k} : {t}" for k in range(count))}
      %r:{count} = func.call @turn(%n, {", ".join(names)}) : (index, {types}) -> ({types})
      return %r#0 : {t}
    }}"""
    module = support.bufferized(text)
    for turns in (0, 1, 7):
        assert support.execute_buffers(module, turns)[0].tolist() == [turns % count]


SWITCH = """
func.func @main(%t: tensor<2xi32>, %c: i1, %k: i8, %x: i32, %i: index) -> i32 {
  %r = scf.if %c -> tensor<2xi32> {
    %u = tensor.insert %x into %t[%i] : tensor<2xi32>
    scf.yield %u : tensor<2xi32>
  } else {
    scf.yield %t : tensor<2xi32>
  }
  cf.switch %k : i8, [default: ^last(%r : tensor<2xi32>), 1: ^last(%t : tensor<2xi32>)]
^last(%chosen: tensor<2xi32>):
  %e = tensor.extract %chosen[%i] : tensor<2xi32>
  return %e : i32
}"""


@pytest.mark.parametrize(("updates", "case", "expected"), [(1, 0, 9), (0, 0, 4), (1, 1, 4)])
def test_mlir_reads_back_a_switch_whose_default_passes_a_flag(updates, case, expected):
    printed = str(support.bufferized(SWITCH))
    assert support.execute_buffers(printed, [3, 4], bool(updates), case, 9, 1) == [expected]


def test_a_cycle_of_blocks_passes_a_loop_result_whose_fellow_has_ended():
    program = f"""func.func @main(%x: {B}, %y: {B}, %n: index) -> i32 {{
      %c0 = arith.constant 0 : index
      %c1 = arith.constant 1 : index
      {new("%own", 5)}
      %a, %b, %c = scf.for %i = %c0 to %n step %c1 iter_args(%p = %x, %q = %y, %r = %own)
          -> ({B}, {B}, {B}) {{
        scf.yield %q, %p, %r : {B}, {B}, {B}
      }}
      %five = memref.load %c[%c0] : {B}
      cf.br ^again(%c0, %a : index, {B})
    ^again(%trips: index, %last: {B}):
      %next = arith.addi %trips, %c1 : index
      %more = arith.cmpi ult, %next, %n : index
      cf.cond_br %more, ^again(%next, %b : index, {B}), ^end
    ^end:
      %found = memref.load %last[%c0] : {B}
      %sum = arith.addi %found, %five : i32
      return %sum : i32
    }}"""
    assert support.execute(program, [10], [20], 3) == [15]
