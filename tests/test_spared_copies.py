"""The copies and temporaries of exported models that tensor passes spare."""

import numpy as np
import pytest
import support

import bufferize
from bufferize.check import check


def stats_of(program, **options):
    return bufferize.run(support.parse(program), **options).stats


def generic(result, ins, body, out="%e"):
    maps = ", ".join(["affine_map<(i, j) -> (i, j)>"] * (len(ins) + 1))
    arguments = ", ".join(f"%a{k}: f32" for k in range(len(ins) + 1))
    return f"""{result} = linalg.generic {{indexing_maps = [{maps}], iterator_types = ["parallel", "parallel"]}}
      ins({", ".join(ins)} : {", ".join(["!t"] * len(ins))}) outs({out} : !t) {{
  ^bb0({arguments}):
    %r = {body} : f32
    linalg.yield %r : f32
  }} -> !t"""


X = np.arange(8, dtype=np.float32).reshape(2, 4) + 1

ROTATION = f"""
!t = tensor<2x4xf32>
!half = tensor<2x2xf32>
func.func @main(%x: !t, %sines: !t) -> !t {{
  %e = tensor.empty() : !t
  %low = tensor.extract_slice %x[0, 0] [2, 2] [1, 1] : !t to !half
  %high = tensor.extract_slice %x[0, 2] [2, 2] [1, 1] : !t to !half
  %negated = arith.negf %high : !half
  %turned = tensor.concat dim(1) %negated, %low : (!half, !half) -> !t
  {generic("%y", ["%turned", "%sines"], "arith.mulf %a0, %a1")}
  return %y : !t
}}"""


def test_the_halves_of_a_rotation_are_not_copied():
    [result] = support.execute(ROTATION, X, X + 1)
    assert (result == np.hstack([-X[:, 2:], X[:, :2]]) * (X + 1)).all()
    assert stats_of(ROTATION).copies.value == 0
    assert stats_of(ROTATION, disable="split-concats").copies.value == 1


def test_an_op_that_names_a_library_call_stays_whole():
    marked = ROTATION.replace("iterator_types", 'library_call = "rotate", iterator_types')
    assert str(support.bufferized(marked)).count("library_call") == 1


PADDED_ACCUMULATOR = """
func.func @main(%all: tensor<6xf32>, %at: index) -> tensor<6xf32> {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c4 = arith.constant 4 : index
  %border = arith.constant 1.0 : f32
  %ones = arith.constant dense<1.0> : tensor<4x4xf32>
  %r = scf.for %k = %c0 to %c4 step %c1 iter_args(%sum = %all) -> tensor<6xf32> {
    %tile = tensor.extract_slice %sum[%at] [3] [1] : tensor<6xf32> to tensor<3xf32>
    %padded = tensor.pad %tile low[0] high[1] {
    ^bb0(%i: index):
      tensor.yield %border : f32
    } : tensor<3xf32> to tensor<4xf32>
    %last = tensor.extract_slice %ones[0, 0] [1, 4] [1, 1] : tensor<4x4xf32> to tensor<4xf32>
    %new = linalg.matvec ins(%ones, %last : tensor<4x4xf32>, tensor<4xf32>) outs(%padded : tensor<4xf32>) -> tensor<4xf32>
    %inner = tensor.extract_slice %new[0] [3] [1] : tensor<4xf32> to tensor<3xf32>
    %next = tensor.insert_slice %inner into %sum[%at] [3] [1] : tensor<3xf32> into tensor<6xf32>
    scf.yield %next : tensor<6xf32>
  }
  return %r : tensor<6xf32>
}"""


def test_a_padded_accumulator_is_copied_in_and_out_once():
    [result] = support.execute(PADDED_ACCUMULATOR, np.arange(6), 2, args="update")
    assert result.tolist() == [0, 1, 18, 19, 20, 5]
    assert stats_of(PADDED_ACCUMULATOR, args="update").copies.value == 2
    assert stats_of(PADDED_ACCUMULATOR, args="update", disable="carry-tiles").copies.value == 8


TILED_NEGATION = """
!t = tensor<2x4xf32>
!tile = tensor<1x2xf32>
func.func @main(%x: !t) -> !t {
  %square = arith.mulf %x, %x : !t
  %e = tensor.empty() : !t
  %r = scf.forall (%i, %j) = (0, 0) to (2, 4) step (1, 2) shared_outs(%out = %e) -> !t {
    %old = tensor.extract_slice %square[%i, %j] [1, 2] [1, 1] : !t to !tile
    %new = arith.negf %old : !tile
    scf.forall.in_parallel {
      tensor.parallel_insert_slice %new into %out[%i, %j] [1, 2] [1, 1] : !tile into !t
    }
  }
  return %r : !t
}"""


def test_a_tiled_elementwise_op_overwrites_its_input():
    assert (support.execute(TILED_NEGATION, X)[0] == -X * X).all()
    stats = stats_of(TILED_NEGATION)
    assert (stats.peak_bytes.value, stats.copies.value) == (X.nbytes, 0)


def test_a_temporary_is_fused_into_the_reader_that_would_overwrite_it():
    program = f"""
!t = tensor<2x4xf32>
func.func @main(%x: !t) -> !t {{
  %e = tensor.empty() : !t
  {generic("%a", ["%x"], "arith.negf %a0")}
  {generic("%b", ["%a", "%x"], "arith.mulf %a0, %a1", out="%a")}
  return %b : !t
}}"""
    assert (support.execute(program, X)[0] == -X * X).all()
    assert support.count(support.bufferized(program), "linalg.generic") == 1


@pytest.mark.parametrize(("step", "ops"), [("arith.mulf", 3), ("arith.divf", 4)])
def test_only_a_cheap_temporary_is_fused_into_two_readers(step, ops):
    program = f"""
!t = tensor<2x4xf32>
func.func @main(%x: !t) -> (!t, !t, !t) {{
  %e = tensor.empty() : !t
  {generic("%kept", ["%x"], "math.sqrt %a0")}
  {generic("%shared", ["%kept"], f"{step} %a0, %a0")}
  {generic("%one", ["%shared", "%x"], "arith.addf %a0, %a1")}
  {generic("%two", ["%x", "%shared"], "arith.subf %a0, %a1")}
  return %kept, %one, %two : !t, !t, !t
}}"""
    kept = np.sqrt(X)
    shared = kept * kept if step == "arith.mulf" else kept / kept
    assert np.array_equal(support.execute(program, X), [kept, X + shared, X - shared])
    assert support.count(support.bufferized(program), "linalg.generic") == ops


def test_the_reader_that_makes_less_runs_first():
    program = """
!t = tensor<8x8xf32>
func.func @main(%x: !t) -> !t {
  %zeros = arith.constant dense<0.0> : !t
  %scores = linalg.matmul ins(%x, %x : !t, !t) outs(%zeros : !t) -> !t
  %a = math.absf %scores : !t
  %b = math.sqrt %a : !t
  %c = arith.negf %b : !t
  %mask = arith.cmpf olt, %scores, %zeros : !t
  %r = arith.select %mask, %c, %x : tensor<8x8xi1>, !t
  return %r : !t
}"""
    assert check(support.parse(program))
    assert stats_of(program).peak_bytes.value == 256 + 64


def convolved(result, image, kernel, kernel_type, start, type_):
    return f"""
  {result}_padded = tensor.pad {image} low[1, 1] high[1, 1] {{
  ^bb0(%i: index, %j: index):
    tensor.yield %zero : f32
  }} : !t to tensor<34x34xf32>
  {result} = linalg.conv_2d ins({result}_padded, {kernel} : tensor<34x34xf32>, {kernel_type}) outs({start} : {type_}) -> {type_}"""


FORWARD, OF_WEIGHTS = ("%w", "!w", "%zeros", "!t"), ("%g", "!t", "%none", "!w")
TRAINING_STEP = f"""
!t = tensor<32x32xf32>
!w = tensor<3x3xf32>
func.func @main(%x: !t, %w: !w) -> (!t, !w) {{
  %zero = arith.constant 0.0 : f32
  %zeros = arith.constant dense<0.0> : !t
  %none = arith.constant dense<0.0> : !w
  %y = math.absf %x : !t
  {convolved("%g", "%y", *FORWARD)}
  {convolved("%back", "%g", *FORWARD)}
  %square = arith.mulf %y, %y : !t
  {convolved("%small", "%square", *OF_WEIGHTS)}
  %r = arith.mulf %back, %y : !t
  return %r, %small : !t, !w
}}"""


def test_a_gradient_of_weights_comes_early_and_pads_take_what_that_saves():
    assert check(support.parse(TRAINING_STEP))
    ours, as_written = stats_of(TRAINING_STEP), stats_of(TRAINING_STEP, disable="schedule")
    assert ours.peak_bytes.value < as_written.peak_bytes.value
    assert ours.copies.value == 0 < as_written.copies.value
