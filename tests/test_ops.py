"""Ops and corners that the program generator reaches seldom or never."""

import numpy as np
import pytest
import support

from bufferize.api import editing
from bufferize.ops.kinds import DestinationStyle, Reader
from bufferize.ops.options import Options, TensorLike
from bufferize.ops.registry import Models, _of_rare_dialects
from bufferize.passes.one_shot import one_shot_bufferize

M = np.arange(16, dtype=np.float32).reshape(4, 4)
AT = np.array([[2], [0]])
CASES = {
    "gather": (
        """func.func @main(%m: tensor<4x4xf32>, %at: tensor<2x1xindex>) -> tensor<2x4xf32> {
          %r = tensor.gather %m[%at] gather_dims([1]) : (tensor<4x4xf32>, tensor<2x1xindex>) -> tensor<2x4xf32>
          return %r : tensor<2x4xf32>
        }""",
        (M, AT),
        M[:, [2, 0]].T,
    ),
    "scatter": (
        """func.func @main(%s: tensor<2x1x4xf32>, %m: tensor<4x4xf32>, %at: tensor<2x1xi32>) -> tensor<4x4xf32> {
          %r = tensor.scatter %s into %m[%at] scatter_dims([0]) unique
            : (tensor<2x1x4xf32>, tensor<4x4xf32>, tensor<2x1xi32>) -> tensor<4x4xf32>
          return %r : tensor<4x4xf32>
        }""",
        (-M[:2, None], M, AT),
        np.stack([-M[1], M[1], -M[0], M[3]]),
    ),
    "bitcast": (
        """func.func @main(%m: tensor<?x4xf32>) -> tensor<?x4xi32> {
          %r = tensor.bitcast %m : tensor<?x4xf32> to tensor<?x4xi32>
          return %r : tensor<?x4xi32>
        }""",
        (M,),
        M.view(np.int32),
    ),
    "pack with partial tiles": (
        """func.func @main(%m: tensor<4x4xf32>, %pad: f32) -> tensor<2x4x3xf32> {
          %e = tensor.empty() : tensor<2x4x3xf32>
          %r = linalg.pack %m padding_value(%pad : f32) outer_dims_perm = [1, 0] inner_dims_pos = [1]
            inner_tiles = [3] into %e : tensor<4x4xf32> -> tensor<2x4x3xf32>
          return %r : tensor<2x4x3xf32>
        }""",
        (M, -1),
        np.pad(M, ((0, 0), (0, 2)), constant_values=-1).reshape(4, 2, 3).transpose(1, 0, 2),
    ),
    "complex constant": (
        """func.func @main() -> tensor<2xcomplex<f32>> {
          %r = arith.constant dense<[(1.0, 2.0), (3.0, 4.0)]> : tensor<2xcomplex<f32>>
          return %r : tensor<2xcomplex<f32>>
        }""",
        (),
        [1 + 2j, 3 + 4j],
    ),
    "unit dimension with a stride": (
        """func.func @main(%t: tensor<4x1xf32>, %i: index) -> tensor<1xf32> {
          %s = tensor.extract_slice %t[%i, 0] [1, 1] [2, 1] : tensor<4x1xf32> to tensor<1xf32>
          return %s : tensor<1xf32>
        }""",
        (M[:, :1], 2),
        [8],
    ),
    "rank-reducing slice with a stride": (
        """func.func @main(%t: tensor<4x4x1xf32>, %k: index) -> tensor<2x1xf32> {
          %s = tensor.extract_slice %t[2, 0, 0] [1, 2, 1] [1, %k, 1] : tensor<4x4x1xf32> to tensor<2x1xf32>
          return %s : tensor<2x1xf32>
        }""",
        (M[..., None], 3),
        [[8], [11]],
    ),
    "expansion of a slice that is dense": (
        """func.func @main(%t: tensor<16xf32>) -> tensor<2x2xf32> {
          %s = tensor.extract_slice %t[0] [4] [1] : tensor<16xf32> to tensor<4xf32>
          %r = tensor.expand_shape %s [[0, 1]] output_shape [2, 2] : tensor<4xf32> into tensor<2x2xf32>
          return %r : tensor<2x2xf32>
        }""",
        (M.ravel(),),
        [[0, 1], [2, 3]],
    ),
    "slice sized by a dimension": (
        """func.func @main(%n: index, %m: tensor<4x4xf32>, %v: f32) -> tensor<4x4xf32> {
          %c0 = arith.constant 0 : index
          %row = tensor.splat %v[%n] : tensor<?xf32>
          %size = tensor.dim %row, %c0 : tensor<?xf32>
          %r = tensor.insert_slice %row into %m[0, 0] [1, %size] [1, 1] : tensor<?xf32> into tensor<4x4xf32>
          return %r : tensor<4x4xf32>
        }""",
        (2, M, -1),
        np.where(M < 2, -1, M),
    ),
    "parallel reduction of tensors": (
        """func.func @main(%t: tensor<4xf32>, %v: f32, %n: index) -> tensor<4xf32> {
          %c0 = arith.constant 0 : index
          %c1 = arith.constant 1 : index
          %r = scf.parallel (%i, %j) = (%c0, %c0) to (%n, %n) step (%c1, %c1) init (%t) -> tensor<4xf32> {
            %u = tensor.insert %v into %t[%i] : tensor<4xf32>
            scf.reduce(%u : tensor<4xf32>) {
            ^bb0(%a: tensor<4xf32>, %b: tensor<4xf32>):
              %s = arith.addf %a, %b : tensor<4xf32>
              scf.reduce.return %s : tensor<4xf32>
            }
          }
          return %r : tensor<4xf32>
        }""",
        (M[0], 10, 2),
        [20, 23, 10, 15],
    ),
    "write under a mask": (
        """func.func @main(%t: tensor<4xf32>, %n: index) -> tensor<4xf32> {
          %c0 = arith.constant 0 : index
          %v = arith.constant dense<9.0> : vector<4xf32>
          %m = vector.create_mask %n : vector<4xi1>
          %r = vector.mask %m { vector.transfer_write %v, %t[%c0] : vector<4xf32>, tensor<4xf32> } : vector<4xi1> -> tensor<4xf32>
          return %r : tensor<4xf32>
        }""",
        (M[0], 2),
        [9, 9, 2, 3],
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_the_result_is_right(name):
    text, inputs, expected = CASES[name]
    np.testing.assert_array_equal(support.execute(text, *inputs)[0], expected)
    np.testing.assert_array_equal(support.execute_reference(text, *inputs)[0], expected)


def test_equal_constants_share_one_global():
    functions = (
        f"func.func @{name}() -> tensor<2xi32> {{ %c = arith.constant dense<[1, {last}]> : tensor<2xi32>\nreturn %c : tensor<2xi32> }}"
        for name, last in (("main", 2), ("same", 2), ("__constant_2xi32", 3))
    )
    module = support.bufferized("\n".join(functions))
    assert support.count(module, "memref.global") == 2
    assert support.execute_buffers(module)[0].tolist() == [1, 2]


def test_a_tensor_like_type_is_copied_only_where_it_is_still_needed():
    module = support.parse("""
    func.func @main(%a: !my.value<4>, %n: index) -> (!my.value<4>, f32) {
      %b = "my.bump"(%a) : (!my.value<4>) -> !my.value<4>
      %c = scf.for %i = %n to %n step %n iter_args(%x = %b) -> !my.value<4> {
        %y = "my.bump"(%x) : (!my.value<4>) -> !my.value<4>
        scf.yield %y : !my.value<4>
      }
      %old = "my.peek"(%a) : (!my.value<4>) -> f32
      return %c, %old : !my.value<4>, f32
    }""")
    like = TensorLike(
        buffer_type=lambda text: (
            text.replace("value", "buffer") if text.startswith("!my.value") else None
        ),
        allocate=lambda rewriter, type_: rewriter.value("my.alloc", (), type_),
        copy=lambda rewriter, source, target: rewriter.op("my.copy", (source, target)),
    )
    models = Models({"my.bump": DestinationStyle(), "my.peek": Reader()})
    with editing(module) as root:
        one_shot_bufferize(root, models, Options(function_boundaries=True, tensor_like=like))
    module.operation.verify()
    lines = [line.strip().partition(" :")[0] for line in str(module).splitlines()]
    assert (
        lines[1] == "func.func @main(%arg0: !my.buffer<4>, %arg1: index) -> (!my.buffer<4>, f32) {"
    )
    assert [line for line in lines if '"my.' in line] == [
        '%0 = "my.alloc"()',
        '"my.copy"(%arg0, %0)',
        '"my.bump"(%0)',
        '"my.bump"(%arg3)',
        '%2 = "my.peek"(%arg0)',
    ]


def test_a_function_that_only_a_users_op_names_preserves_its_arguments():
    text = """
    func.func private @poke(%t: tensor<4xf32>, %i: index, %v: f32) -> tensor<4xf32> {
      %r = tensor.insert %v into %t[%i] : tensor<4xf32>
      return %r : tensor<4xf32>
    }
    func.func @main(%t: tensor<4xf32>) {
      "my.differentiate"(%t) {callee = @poke} : (tensor<4xf32>) -> ()
      return
    }"""
    lines = str(support.bufferized(text, models={"my.differentiate": Reader()})).splitlines()
    callable_ = [line.replace("private @poke", "@poke") for line in lines if "my." not in line]
    outcome = support.measure("\n".join(callable_), M[0], 1, 9, entry="poke")
    assert outcome.returned[0].tolist() == [0, 9, 2, 3]
    assert outcome.arguments[0].tolist() == [0, 1, 2, 3]


@pytest.mark.parametrize("trips", [1, 2, 3])
def test_buffers_that_change_places_through_a_jump_inside_a_loop(trips):
    text = """
    !t = tensor<4xf32>
    func.func @main(%a: !t, %n: index, %v: f32) -> (!t, !t, !t) {
      %c0 = arith.constant 0 : index
      %c1 = arith.constant 1 : index
      %b = tensor.splat %v : !t
      %r:2 = scf.for %i = %c0 to %n step %c1 iter_args(%x = %b, %y = %a) -> (!t, !t) {
        %new = tensor.insert %v into %x[%i] : !t
        %swapped:2 = scf.execute_region -> (!t, !t) {
          cf.br ^next(%y, %new : !t, !t)
        ^next(%p: !t, %q: !t):
          scf.yield %p, %q : !t, !t
        }
        scf.yield %swapped#0, %swapped#1 : !t, !t
      }
      return %r#0, %r#1, %a : !t, !t, !t
    }"""
    x, y = [9] * 4, M[0].tolist()
    for i in range(trips):
        x[i] = 9
        x, y = y, x
    results = support.execute(text, M[0], trips, 9, args="update")
    assert [result.tolist() for result in results] == [x, y, M[0].tolist()]


def test_a_slice_keeps_the_right_unit_dimension_when_strides_are_unknown():
    text = """
    func.func private @row(%t: tensor<2x4x2xf32>) -> tensor<1x4xf32> {
      %r = tensor.extract_slice %t[1, 0, 1] [1, 4, 1] [1, 1, 1] : tensor<2x4x2xf32> to tensor<1x4xf32>
      return %r : tensor<1x4xf32>
    }
    func.func @main(%t: tensor<2x4x4xf32>) -> tensor<1x4xf32> {
      %s = tensor.extract_slice %t[0, 0, 2] [2, 4, 2] [1, 1, 1] : tensor<2x4x4xf32> to tensor<2x4x2xf32>
      %r = call @row(%s) : (tensor<2x4x2xf32>) -> tensor<1x4xf32>
      return %r : tensor<1x4xf32>
    }"""
    given = np.arange(32, dtype=np.float32).reshape(2, 4, 4)
    assert support.execute(text, given)[0].tolist() == [[19, 23, 27, 31]]


def test_a_callee_writes_an_argument_that_it_also_joins_with_a_result_of_a_swapping_loop():
    text = """
    !t = tensor<2xi32>
    func.func private @f(%t: !t, %n: index, %c: i1, %x: i32) -> (!t, i32) {
      %c0 = arith.constant 0 : index
      %c1 = arith.constant 1 : index
      %r:2 = scf.for %i = %c0 to %n step %c1 iter_args(%a = %t, %b = %t) -> (!t, !t) {
        %u = tensor.insert %x into %b[%c1] : !t
        scf.yield %u, %a : !t, !t
      }
      %either = arith.select %c, %r#1, %t : !t
      %seen = tensor.extract %either[%c0] : !t
      %new = tensor.insert %x into %t[%c0] : !t
      return %new, %seen : !t, i32
    }
    func.func @main(%t: !t, %n: index, %c: i1, %x: i32) -> (!t, i32) {
      %r:2 = call @f(%t, %n, %c, %x) : (!t, index, i1, i32) -> (!t, i32)
      return %r#0, %r#1 : !t, i32
    }"""
    results = support.execute(text, [1, 2], 3, True, 9)
    assert [result.tolist() for result in results] == [[9, 2], 1]


def test_no_model_that_is_imported_late_is_of_a_built_in_dialect():
    """The registry would not look for it."""
    assert not list(filter(Models().is_built_in, _of_rare_dialects()))
