"""A user's op with its meaning in NumPy: a check runs it, and tells a wrong model from a right one."""

import itertools
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from mlir import ir

import bufferize
from bufferize import BufferizeError
from bufferize.check import check, check_result
from bufferize.models import (
    Allocating,
    Composite,
    DestinationStyle,
    Integer,
    OpModel,
    Reader,
    Slice,
    SubsetInsertion,
    Use,
    View,
    library_call,
)


def parse(text):
    context = ir.Context()
    context.allow_unregistered_dialects = True
    return ir.Module.parse(text, context)


def checked(program, model, **options):
    return check(parse(program), models={"acme.op": model}, **options)


def failure(program, model, **options):
    result = checked(program, model, **options)
    assert result.verdict == "failed", result
    return str(result)


# On a strided slice, in a loop, and with one tensor as both operands.
UPDATE = """
!t = tensor<4xf32>
func.func @main(%a: f32, %x: !t, %m: tensor<4x3xf32>) -> (!t, !t) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c3 = arith.constant 3 : index
  %y = tensor.extract_slice %m[0, 1] [4, 1] [1, 1] : tensor<4x3xf32> to !t
  %0 = "acme.op"(%a, %x, %y) {k = 2} : (f32, !t, !t) -> !t
  %1 = scf.for %i = %c0 to %c3 step %c1 iter_args(%v = %0) -> !t {
    %2 = "acme.op"(%a, %v, %v) {k = 3} : (f32, !t, !t) -> !t
    scf.yield %2 : !t
  }
  return %0, %1 : !t, !t
}"""


def axpy(op, a, x, y):
    return a * x + y


def axpy_in_place(op, a, x, y):
    y += a * x
    return y


def scale(op, a, x, y):
    return x * op.attr("k").value


def mirror(op, a, x, y):
    return x[::-1] + y


@pytest.mark.parametrize(
    "model",
    [
        DestinationStyle(meaning=axpy),
        DestinationStyle(meaning=mirror, becomes="acme.buffers"),
        DestinationStyle(meaning=axpy_in_place, elementwise=True, pure=True),
        DestinationStyle(meaning=scale, overwrites=True, elementwise=True),
        DestinationStyle(meaning=axpy, rewrite=library_call("acme_axpy")),
        Allocating(meaning=scale, at=0, pure=True),
        Allocating(meaning=mirror, rewrite=library_call("acme_mirror")),
    ],
)
def test_a_right_model_passes(model):
    result = checked(UPDATE, model, args="donate", arena=True)
    assert result.ok and "proves little" not in str(result), result


@pytest.mark.parametrize(
    ("model", "complaint"),
    [
        (DestinationStyle(meaning=axpy, overwrites=True), "depends on operand 2"),
        (DestinationStyle(meaning=mirror, elementwise=True), "other elements of operand 1"),
        (DestinationStyle([1], meaning=axpy_in_place), "writes to operand 2"),
        (Allocating(meaning=axpy_in_place, becomes="acme.buffers"), "writes to operand 2"),
        (
            DestinationStyle(meaning=axpy, overwrites=True, rewrite=library_call("f")),
            "depends on operand 2",
        ),
    ],
)
def test_a_false_promise_fails(model, complaint):
    assert complaint in failure(UPDATE, model)


def test_one_element_that_needs_another_is_not_elementwise():
    program = """
    !t = tensor<10x10xi32>
    func.func @main(%x: !t) -> !t {
      %0 = "acme.op"(%x) : (!t) -> !t
      return %0 : !t
    }"""

    def meaning(op, x):
        x[7, 3] += x[7, 2]
        return x

    assert "elementwise" in failure(program, DestinationStyle(elementwise=True, meaning=meaning))
    assert checked(program, DestinationStyle(meaning=meaning)).ok


def test_destinations_in_the_wrong_order_fail():
    program = """
    !t = tensor<?xi1>
    func.func @main(%x: !t, %y: !t) -> (!t, !t, index) {
      %0:3 = "acme.op"(%x, %y) : (!t, !t) -> (!t, !t, index)
      return %0#0, %0#1, %0#2 : !t, !t, index
    }"""

    def meaning(op, x, y):
        return np.logical_not(x, out=x), np.logical_not(y, out=y), len(x)

    assert checked(program, DestinationStyle([0, 1], meaning=meaning)).ok
    assert "leaves result 0 in operand 0" in failure(
        program, DestinationStyle([1, 0], meaning=meaning)
    )


def test_an_op_with_an_effect_is_not_pure():
    program = """
    func.func @main(%x: tensor<4xf32>, %count: memref<i32>) {
      %unused = "acme.op"(%x, %count) : (tensor<4xf32>, memref<i32>) -> tensor<4xf32>
      return
    }"""

    def counting(op, x, count):
        count += 1
        return x

    result = checked(program, Allocating(meaning=counting))
    assert result.ok and "proves little" not in str(result)
    assert "pure" in failure(program, Allocating(meaning=counting, pure=True))
    ticks = itertools.count()
    ticking = Allocating(meaning=lambda op, x, count: x + next(ticks), pure=True)
    assert "different results" in failure(program, ticking)


READ = """
func.func @main(%x: tensor<4xf16>, %v: f16, %i: index) {
  %y = tensor.insert %v into %x[%i] : tensor<4xf16>
  "acme.op"(%x) : (tensor<4xf16>) -> ()
  "acme.op"(%y) : (tensor<4xf16>) -> ()
  return
}"""


def test_what_a_reader_emits_is_compared():
    emit = {"acme.op": Reader(meaning=lambda op, x: x)}
    assert check(parse(READ), models=emit, args="donate").ok
    wrong = parse(READ)
    bufferize.run(wrong, models={"acme.op": Reader(contents=False)}, args="donate")
    assert "printed output" in str(check_result(parse(READ), wrong, models=emit, args="donate"))
    assert "not read" in failure(READ, Reader(contents=False, meaning=lambda op, x: x))
    assert "writes to operand 0" in failure(READ, Reader(meaning=lambda op, x: x.fill(0)))


def test_buffers_that_overlap_without_a_promise_fail():
    wrong = parse(UPDATE)
    bufferize.run(wrong, models={"acme.op": DestinationStyle(elementwise=True)})
    result = check_result(
        parse(UPDATE), wrong, models={"acme.op": DestinationStyle(meaning=mirror)}
    )
    assert result.verdict == "failed" and "over operand 1" in str(result)


VIEW = """
func.func @main(%m: tensor<6x8xf32>, %i: index, %v: f32) -> (tensor<4xf32>, tensor<4xf32>) {
  %s = tensor.extract_slice %m[1, 1] [4, 4] [1, 2] : tensor<6x8xf32> to tensor<4x4xf32>
  %0 = "acme.op"(%s, %i) : (tensor<4x4xf32>, index) -> tensor<4xf32>
  %1 = tensor.insert %v into %0[%i] : tensor<4xf32>
  return %0, %1 : tensor<4xf32>, tensor<4xf32>
}"""


def test_views():
    def row(op, matrix, rewriter):
        return rewriter.subview(matrix, Slice.dense([op.operands[1], 0], [1, 4]), (4,))

    assert checked(VIEW, View(meaning=lambda op, m, i: m[::-1, i]), args="donate").ok
    assert checked(VIEW, View(row, meaning=lambda op, m, i: m[i])).ok
    assert "should be" in failure(VIEW, View(row, meaning=lambda op, m, i: m[:, i]))
    assert "a new array" in failure(VIEW, View(meaning=lambda op, m, i: m[i] + 1))


def test_a_rewrite_into_ops_that_run_is_compared_with_the_meaning():
    program = """
    func.func @main(%x: tensor<2xf32>, %y: tensor<4xf32>) -> tensor<4xf32> {
      %0 = "acme.op"(%x, %y) : (tensor<2xf32>, tensor<4xf32>) -> tensor<4xf32>
      return %0 : tensor<4xf32>
    }"""

    def at(offset):
        return SubsetInsertion(
            lambda op: Slice.dense([offset], [2]), meaning=lambda op, x, y: np.r_[x, y[2:]]
        )

    assert checked(program, at(0)).ok
    assert "should be" in failure(program, at(2))
    second = Composite(lambda op, builder: op.operands[1], meaning=lambda op, x, y: -y)
    assert "should be" in failure(program, second)


def test_a_subclass_gives_its_meaning_as_a_method():
    program = """
    func.func @main(%x: tensor<8xf32>) -> (tensor<8xf32>, tensor<2xf32>) {
      %0:2 = "acme.op"(%x) : (tensor<8xf32>) -> (tensor<8xf32>, tensor<2xf32>)
      return %0#0, %0#1 : tensor<8xf32>, tensor<2xf32>
    }"""

    class Shift(OpModel):
        writes = True

        def describe(self, op):
            return [Use(op, 0, reads=True, writes=self.writes, result=op.results[0])]

        def rewrite(self, op, rewriter):
            data, dropped = op.operands[0], rewriter.empty(op.results[1].type)
            rewriter.op("acme.shift_buffers", [dropped, data])
            rewriter.replace(op, data, dropped)

        def meaning(self, op, x):
            return np.roll(x, 2), x[-2:]

    class Forgetful(Shift):
        writes = False

    assert checked(program, Shift()).ok
    assert checked(program, Forgetful(), args="update").verdict == "failed"


def test_hooks_may_place_the_buffers():
    hooks = bufferize.Hooks(memory_space=lambda tensor: Integer(1), alignment=16)
    assert checked(UPDATE, Allocating(meaning=axpy), hooks=hooks).ok


def test_ops_that_differ_in_a_property_alone():
    program = """
    func.func @main(%x: tensor<4xf32>) {
      "acme.op"(%x) <{k = 1}> : (tensor<4xf32>) -> () loc(unknown)
      "acme.op"(%x) <{k = 2}> : (tensor<4xf32>) -> () loc(unknown)
      return
    }"""
    assert checked(program, Reader(meaning=lambda op, x: x * op.attr("k").value)).ok


def test_results_of_dynamic_size():
    program = """
    func.func @main(%x: tensor<?xcomplex<f32>>) -> tensor<?xcomplex<f32>> {
      %0 = "acme.op"(%x) : (tensor<?xcomplex<f32>>) -> tensor<?xcomplex<f32>>
      return %0 : tensor<?xcomplex<f32>>
    }"""

    def twice(op, x):
        return np.tile(x, 2)

    def sizes(op, rewriter):
        return [rewriter.multiply(rewriter.dim(op.operands[0], 0), 2)]

    assert checked(program, Allocating(sizes, meaning=twice)).ok
    assert "has a buffer of shape" in failure(program, Allocating(meaning=twice))


@pytest.mark.parametrize(
    ("meaning", "text"),
    [
        (lambda op, a, x, y: 1 // 0, "raised ZeroDivisionError"),
        (lambda op, x: x, "raised TypeError"),
        (lambda op, a, x, y: x[:2], r"returned shape \[2\] for result 0"),
        (lambda op, a, x, y: x.astype(float), "returned float64 .* convert it to float32"),
        (lambda op, a, x, y: None, "returned 0 values for 1"),
        (lambda op, a, x, y: "x", "returned a str"),
    ],
)
def test_a_faulty_meaning_is_an_error_at_the_op(meaning, text):
    with pytest.raises(BufferizeError, match=f":8:8: error: the meaning of 'acme.op' {text}"):
        checked(UPDATE, DestinationStyle(meaning=meaning))


def test_the_command_takes_meanings_from_a_file(tmp_path):
    models = tmp_path / "acme.py"
    models.write_text(
        "from bufferize.models import DestinationStyle\n"
        "MODELS = {'acme.op': DestinationStyle(overwrites=True, meaning=lambda op, a, x, y: x + y)}"
    )
    line = [Path(sys.executable).with_name("bufferize"), "--models", models, "--check"]
    done = subprocess.run(line, input=UPDATE, capture_output=True, text=True, timeout=60)
    assert (done.returncode, done.stdout) == (1, "")
    assert "failed: 'acme.op' in line 8 depends on operand 2" in done.stderr
