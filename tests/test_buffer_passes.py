"""The passes that stand in for upstream's, on programs that are already on memrefs."""

import numpy as np
import pytest
from support import count, measure, parse

from bufferize.api import editing
from bufferize.ops.memref import Allocation
from bufferize.ops.registry import Models
from bufferize.passes.buffers.equivalent_results import drop_equivalent_results
from bufferize.passes.buffers.hoisting import hoist_buffers, hoist_from_loops
from bufferize.passes.buffers.liveness import optimize_allocation_liveness
from bufferize.passes.buffers.out_params import results_to_out_params
from bufferize.passes.buffers.stack import promote_to_stack
from bufferize.passes.deallocation import deallocate


def after(program, *passes, models=None, **options):
    module = parse(program)
    with editing(module) as root:
        for run in passes:
            run(root, Models(models), **options)
    module.operation.verify()
    return module


def run_freed(module, *inputs):
    return measure(after(module, deallocate), *inputs)


def depths(module, name="memref.alloc("):
    """How many regions lie between each such op and its function."""
    lines = [line for line in str(module).splitlines() if name in line]
    return [(len(line) - len(line.lstrip())) // 2 - 2 for line in lines]


def main(body, results="index"):
    return f"""
    !m = memref<index>
    func.func @main(%n: index, %c: i1) -> ({results}) {{
      %c0 = arith.constant 0 : index
      %c1 = arith.constant 1 : index
      {body}
    }}"""


def summing(free=""):
    return main(f"""
      %sum = scf.for %i = %c0 to %n step %c1 iter_args(%a = %c0) -> index {{
        %inner = scf.for %j = %c0 to %n step %c1 iter_args(%b = %a) -> index {{
          %t = memref.alloc() : !m
          memref.store %j, %t[] : !m
          %x = memref.load %t[] : !m
          {free}
          %next = arith.addi %b, %x : index
          scf.yield %next : index
        }}
        scf.yield %inner : index
      }}
      return %sum : index""")


@pytest.mark.parametrize("free", ["", "memref.dealloc %t : !m"])
def test_one_buffer_serves_a_nest_of_loops(free):
    outcome = run_freed(after(summing(free), hoist_from_loops), 4, True)
    assert (outcome.returned, outcome.allocations) == ([24], 1)


def test_a_while_loop_keeps_only_the_buffer_that_it_hands_on():
    program = main("""
      %first = memref.alloc() : !m
      memref.store %c0, %first[] : !m
      %r = scf.while (%old = %first) : (!m) -> index {
        %x = memref.load %old[] : !m
        %go = arith.cmpi ult, %x, %n : index
        scf.condition(%go) %x : index
      } do {
      ^bb0(%x: index):
        %scratch = memref.alloc() : !m
        %new = memref.alloc() : !m
        %y = arith.addi %x, %c1 : index
        memref.store %y, %scratch[] : !m
        memref.copy %scratch, %new : !m to !m
        scf.yield %new : !m
      }
      return %r : index""")
    module = after(program, hoist_from_loops)
    assert depths(module) == [0, 0, 1]
    assert run_freed(module, 5, True).returned == [5]


@pytest.mark.parametrize(
    "region",
    [
        "scf.forall (%i) in (4) { ALLOC }",
        "scf.parallel (%i) = (%c0) to (%n) step (%c1) { ALLOC }",
        '"some.region"() ({ ALLOC "some.end"() : () -> () }) : () -> ()',
        """%all = memref.alloca() : memref<8x!m>
        scf.for %i = %c0 to %n step %c1 { ALLOC memref.store %t, %all[%i] : memref<8x!m> }""",
        'scf.for %i = %c0 to %n step %c1 { ALLOC %k = "some.start"(%t) : (!m) -> !some.token }',
    ],
)
def test_nothing_leaves_a_parallel_region_or_passes_an_escape(region):
    body = region.replace("ALLOC", "%t = memref.alloc() : !m\n") + "\nreturn %n : index"
    assert depths(after(main(body), hoist_buffers, hoist_from_loops)) == [1]


def test_a_buffer_that_a_callee_frees_stays_in_its_loop():
    program = summing("func.call @drop(%t) : (!m) -> ()")
    program += "func.func private @drop(%m: !m) { memref.dealloc %m : !m  return }"
    outcome = measure(after(program, hoist_from_loops, promote_to_stack), 2, True)
    assert (outcome.returned, outcome.allocations) == ([2], 4)


def test_the_users_allocation_moves_like_ours():
    program = summing().replace("memref.alloc() : !m", '"my.alloc"() : () -> !m')
    module = after(program, hoist_from_loops, models={"my.alloc": Allocation()})
    assert depths(module, "my.alloc") == [0]


def test_an_allocation_moves_to_the_dominator_of_its_aliases():
    program = main("""
      %r = scf.if %c -> !m {
        %a = memref.alloc() : !m
        memref.store %n, %a[] : !m
        scf.yield %a : !m
      } else {
        %local = memref.alloc() : !m
        %b = memref.alloc() : !m
        memref.store %c1, %local[] : !m
        memref.copy %local, %b : !m to !m
        scf.yield %b : !m
      }
      %x = memref.load %r[] : !m
      return %x : index""")
    module = after(program, hoist_buffers)
    assert depths(module) == [0, 0, 1]
    assert [run_freed(module, 7, c).returned for c in (True, False)] == [[7], [1]]


def test_a_result_is_not_hoisted_once_frees_are_placed():
    body = """
      %a = memref.alloc() : !m
      memref.store %n, %a[] : !m
      %r = scf.if %c -> !m { scf.yield %a : !m } else {
        %b = memref.alloc() : !m
        memref.store %c1, %b[] : !m
        scf.yield %b : !m
      }
      return %r : !m"""
    module = after(main(body, "!m"), deallocate, hoist_buffers)
    assert measure(module, 7, True).returned == [7]


def test_an_allocation_stays_in_a_cycle_of_blocks():
    program = main("""
      %first = memref.alloc() : !m
      memref.store %c0, %first[] : !m
      cf.br ^head(%first, %c0 : !m, index)
    ^head(%old: !m, %i: index):
      %go = arith.cmpi ult, %i, %n : index
      cf.cond_br %go, ^body, ^done
    ^body:
      %new = memref.alloc() : !m
      memref.store %i, %new[] : !m
      %x = memref.load %old[] : !m
      %y = arith.addi %x, %i : index
      memref.store %y, %new[] : !m
      %next = arith.addi %i, %c1 : index
      cf.br ^head(%new, %next : !m, index)
    ^dead:
      %never = memref.alloc() : !m
      cf.br ^head(%never, %n : !m, index)
    ^done:
      %r = memref.load %old[] : !m
      return %r : index""")
    module = after(program, hoist_buffers, hoist_from_loops, promote_to_stack)
    assert run_freed(module, 5, True).returned == [10]


def test_the_stack_does_not_grow_with_a_loop():
    module = after(summing(), promote_to_stack)
    assert depths(module, "memref.alloca(") == [0]
    outcome = measure(module, 2000, True)
    assert (outcome.returned, outcome.allocations) == ([2000 * 1999 * 1000], 0)


@pytest.mark.parametrize(("limit", "promoted"), [(31, 0), (32, 1), (1024, 1)])
def test_only_small_buffers_that_are_not_returned_go_on_the_stack(limit, promoted):
    body = "%a = memref.alloc() : memref<4xindex>  %b = memref.alloc() : !m  return %b : !m"
    module = after(main(body, "!m"), promote_to_stack, max_alloc_size_in_bytes=limit)
    assert count(module, "memref.alloca") == promoted


def test_a_free_moves_up_to_the_last_use_of_any_alias():
    program = main("""
      %a = memref.alloc() : !m
      %b = memref.alloc() : !m
      memref.store %n, %a[] : !m
      memref.store %c1, %b[] : !m
      %either = arith.select %c, %a, %b : !m
      %x = scf.execute_region -> index { %v = memref.load %either[] : !m  scf.yield %v : index }
      %late = memref.alloc() : !m
      memref.store %x, %late[] : !m
      %y = memref.load %late[] : !m
      memref.dealloc %a : !m
      memref.dealloc %b : !m
      memref.dealloc %late : !m
      return %y : index""")
    outcome = measure(after(program, optimize_allocation_liveness), 9, True)
    assert (outcome.returned, outcome.peak_bytes) == ([9], 16)


def test_a_result_is_dropped_only_if_every_return_gives_the_same_argument():
    program = """
    !m = memref<2xf32>
    func.func private @f(%a: !m, %b: !m, %c: i1) -> (memref<?xf32>, !m) {
      %any = memref.cast %b : !m to memref<?xf32>
      cf.cond_br %c, ^one, ^other
    ^one:
      return %any, %a : memref<?xf32>, !m
    ^other:
      return %any, %b : memref<?xf32>, !m
    }
    func.func @main(%a: !m, %b: !m, %c: i1, %i: index) -> (f32, f32) {
      %r:2 = call @f(%a, %b, %c) : (!m, !m, i1) -> (memref<?xf32>, !m)
      %x = memref.load %r#0[%i] : memref<?xf32>
      %y = memref.load %r#1[%i] : !m
      return %x, %y : f32, f32
    }"""
    module = after(program, drop_equivalent_results)
    assert "i1) -> memref<2xf32> {" in str(module)
    assert measure(module, [1, 2], [3, 4], True, 1).returned == [4, 2]


FILLING = """
func.func private @fill(%n: index, %x: f32) -> (memref<2xf32>, f32, memref<?xf32> {my.mark}) {
  %a = memref.alloc() : memref<2xf32>
  %b = memref.alloc(%n) : memref<?xf32>
  linalg.fill ins(%x : f32) outs(%a : memref<2xf32>)
  linalg.fill ins(%x : f32) outs(%b : memref<?xf32>)
  return %a, %x, %b : memref<2xf32>, f32, memref<?xf32>
}
func.func @main(%n: index, %x: f32) -> (memref<2xf32>, f32, memref<?xf32>) {
  %r:3 = call @fill(%n, %x) : (index, f32) -> (memref<2xf32>, f32, memref<?xf32>)
  return %r#0, %r#1, %r#2 : memref<2xf32>, f32, memref<?xf32>
}"""


@pytest.mark.parametrize(
    ("options", "copies"),
    [
        ({}, 2),
        ({"hoist_static_allocs": True}, 1),
        ({"hoist_static_allocs": True, "hoist_dynamic_allocs": True}, 0),
    ],
)
def test_callers_allocate_out_parameters(options, copies):
    module = after(FILLING, results_to_out_params, **options)
    assert count(module, "memref.copy") == copies
    assert "memref<?xf32> {my.mark}) -> f32" in str(module)
    returned = run_freed(module, 3, 7.0).returned
    assert [np.asarray(x).tolist() for x in returned] == [[7, 7], 7, [7, 7, 7]]


def test_public_functions_change_only_on_request():
    options = {"modify_public_functions": True, "add_result_attr": True}
    module = after(after(FILLING, results_to_out_params, **options), deallocate)
    outcome = measure(module, 1, 7.0, out_shapes=[(2,), (1,)])
    assert [x.tolist() for x in outcome.out_parameters] == [[7, 7], [7]]
