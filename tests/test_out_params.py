"""`--out-params`: right on every path, and with no copy where the result is a fresh buffer."""

import numpy as np
import pytest
from support import bufferized, count, execute, measure

X, Y = np.arange(4, dtype=np.float32), np.arange(10, 14, dtype=np.float32)


def main(body, results="!t", size="4", more=""):
    return f"""
    !t = tensor<{size}xf32>
    func.func @main(%x: !t, %y: !t, %c: i1) -> ({results}) {{ {body} }}
    {more}"""


def assert_gives(program, condition, *expected, **options):
    shapes = [np.shape(x) for x in expected if np.ndim(x)]
    found = execute(program, X, Y, condition, out_params=True, out_shapes=shapes, **options)
    assert [np.asarray(x).tolist() for x in found] == [np.asarray(x).tolist() for x in expected]


def assert_builds_in_place(program):
    module = bufferized(program, out_params=True)
    assert count(module, "memref.copy") == count(module, "memref.alloc") == 0
    assert "bufferize.result" in str(module)


@pytest.mark.parametrize("size", ["4", "?"])
def test_both_arms_build_a_reshaped_result_in_place(size):
    half = size.replace("4", "2")
    body = f"""
      %r = scf.if %c -> !t {{
        %a = arith.addf %x, %y : !t
        scf.yield %a : !t
      }} else {{
        %b = arith.mulf %x, %y : !t
        scf.yield %b : !t
      }}
      %two = arith.constant 2 : index
      %e = tensor.expand_shape %r [[0, 1]] output_shape [{half.replace("?", "%two")}, 2]
        : !t into tensor<{half}x2xf32>
      return %e : tensor<{half}x2xf32>"""
    program = main(body, f"tensor<{half}x2xf32>", size)
    assert_builds_in_place(program)
    assert_gives(program, True, (X + Y).reshape(2, 2))
    assert_gives(program, False, (X * Y).reshape(2, 2))


def test_each_return_builds_its_result_in_place():
    program = main("""
      cf.cond_br %c, ^one, ^other
    ^one:
      %a = arith.addf %x, %y : !t
      return %a : !t
    ^other:
      %b = arith.mulf %x, %y : !t
      return %b : !t""")
    assert_builds_in_place(program)
    assert_gives(program, True, X + Y)
    assert_gives(program, False, X * Y)


@pytest.mark.parametrize("visibility", ["private", ""])
@pytest.mark.parametrize("size", ["4", "?"])
def test_a_callee_builds_the_result_in_place(visibility, size):
    callee = f"""func.func {visibility} @add(%x: !t, %y: !t) -> !t {{
      %r = arith.addf %x, %y : !t
      return %r : !t
    }}"""
    program = main("%r = call @add(%x, %y) : (!t, !t) -> !t  return %r : !t", "!t", size, callee)
    assert_builds_in_place(program)
    assert_gives(program, True, X + Y)


@pytest.mark.parametrize("args", ["preserve", "update", "donate"])
def test_results_that_trade_places_do_not_overwrite_each_other(args):
    body = """
      %a = arith.addf %x, %y : !t
      %b = arith.mulf %x, %y : !t
      %p = arith.select %c, %a, %b : !t
      %q = arith.select %c, %b, %a : !t
      return %p, %c, %q, %p, %x : !t, i1, !t, !t, !t"""
    program = main(body, "!t, i1, !t, !t, !t")
    assert_gives(program, True, X + Y, True, X * Y, X + Y, X, args=args)
    assert_gives(program, False, X * Y, False, X + Y, X * Y, X, args=args)


def test_a_result_that_is_fresh_on_one_path_is_copied_on_the_other():
    program = main("""
      %r = scf.if %c -> !t {
        %a = arith.addf %x, %y : !t
        scf.yield %a : !t
      } else {
        scf.yield %y : !t
      }
      return %r : !t""")
    assert measure(bufferized(program, out_params=True), X, Y, True).allocations == 0
    assert_gives(program, True, X + Y)
    assert_gives(program, False, Y)


def test_a_dynamic_buffer_is_not_built_in_a_smaller_out_parameter():
    body = """
      %a = arith.addf %x, %y : !t
      %one = arith.constant 1 : index
      %r = scf.if %c -> !t {
        %part = tensor.extract_slice %a[0] [%one] [1] : !t to !t
        scf.yield %part : !t
      } else {
        scf.yield %a : !t
      }
      return %r : !t"""
    assert_gives(main(body, size="?"), True, (X + Y)[:1])
    assert_gives(main(body, size="?"), False, X + Y)


def test_a_public_function_may_call_itself_and_have_its_address_taken():
    body = """
      %sum = arith.addf %x, %y : !t
      %r = scf.if %c -> !t {
        %no = arith.constant false
        %self = func.constant @main : (!t, !t, i1) -> !t
        %once = func.call_indirect %self(%sum, %y, %no) : (!t, !t, i1) -> !t
        %twice = func.call @main(%once, %y, %no) : (!t, !t, i1) -> !t
        scf.yield %twice : !t
      } else {
        scf.yield %sum : !t
      }
      return %r : !t"""
    assert_gives(main(body, size="?"), True, X + 3 * Y)


def test_a_buffer_that_is_reshaped_into_its_own_type_keeps_its_sizes():
    program = """
    func.func @main(%x: tensor<?x?xf32>, %sizes: tensor<2xindex>) -> tensor<?x?xf32> {
      %sum = arith.addf %x, %x : tensor<?x?xf32>
      %r = tensor.reshape %sum(%sizes) : (tensor<?x?xf32>, tensor<2xindex>) -> tensor<?x?xf32>
      return %r : tensor<?x?xf32>
    }"""
    x = np.arange(6, dtype=np.float32).reshape(2, 3)
    (found,) = execute(program, x, np.array([3, 2]), out_params=True, out_shapes=[(3, 2)])
    assert found.tolist() == (2 * x).reshape(3, 2).tolist()
