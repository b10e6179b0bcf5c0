"""The passes that stay on tensors: annotation, copy insertion and empty-tensor elimination."""

import re

import numpy as np
import pytest
import support

from bufferize import BufferizeError
from bufferize.opt import run_pipeline

BOUNDARIES = "bufferize-function-boundaries"
ONE_SHOT = (
    f"one-shot-bufferize{{{BOUNDARIES} function-boundary-type-conversion=identity-layout-map}}"
)
CONFLICTS = """
func.func @main(%t: tensor<?xf32>, %w: tensor<?xf32>, %x: f32) -> (tensor<?xf32>, tensor<?xf32>, tensor<?xf32>, f32) {
  %i = arith.constant 1 : index
  %u = tensor.insert %x into %t[%i] : tensor<?xf32>
  %f = linalg.fill ins(%x : f32) outs(%t : tensor<?xf32>) -> tensor<?xf32>
  %v = tensor.insert %x into %w[%i] : tensor<?xf32>
  %old = tensor.extract %t[%i] : tensor<?xf32>
  return %u, %f, %v, %old : tensor<?xf32>, tensor<?xf32>, tensor<?xf32>, f32
}"""
BROKEN_PROMISE = """
func.func @main(%a: tensor<4xf32>, %b: tensor<4xf32>) -> (tensor<4xf32>, tensor<4xf32>) {
  %r = bufferization.materialize_in_destination %a in %b : (tensor<4xf32>, tensor<4xf32>) -> tensor<4xf32>
  return %r, %b : tensor<4xf32>, tensor<4xf32>
}"""


def after(program, *steps):
    module = support.parse(program)
    run_pipeline(module, ",".join(steps))
    return module


def run(module, *inputs):
    module = after(module, ONE_SHOT, "ownership-based-buffer-deallocation")
    return [x.tolist() for x in support.execute_buffers(module, *map(np.float32, inputs))]


def test_annotations():
    options = f"{BOUNDARIES} test-analysis-only print-conflicts dump-alias-sets"
    text = str(after(CONFLICTS, f"one-shot-bufferize{{{options}}}"))
    decisions = re.findall(r"__inplace_operands_attr__ = \[(.*?)\]", text.replace('"', ""))
    assert decisions[:3] == ["none, false, none", "none, false", "none, true, none"]
    assert re.findall(r'bufferization.access = "(.*?)"', text) == ["read", "read-write"]
    assert "__equivalent_func_args__ = [-1, -1, 1, -1]" in text
    for mark in ("C_1[DEF: bbArg 0]", "C_1[CONFL-WRITE: 1]", "C_1[READ: 0]"):
        assert text.count(mark) == 1
    assert '__opresult_alias_set_attr__ = [["%inserted_0", "%arg1"]]' in text


def test_copy_insertion_leaves_no_conflict():
    module = after(CONFLICTS, f"test-tensor-copy-insertion{{{BOUNDARIES}}}")
    assert (support.count(module, "bufferization.alloc_tensor"), str(module).count("copy(")) == (
        2,
        1,
    )
    analysed = after(module, f"one-shot-bufferize{{{BOUNDARIES} test-analysis-only}}")
    assert '"false"' not in str(analysed)
    assert run(module, [1, 2], [3, 4], 9) == [[1, 9], [9, 9], [3, 9], 2]


def test_copy_insertion_leaves_nested_modules_alone():
    module = after(f"module {{ {CONFLICTS} }} {CONFLICTS}", "test-tensor-copy-insertion")
    assert [support.count(x, "bufferization.alloc_tensor") for x in module.body.operations] == [
        0,
        3,
    ]


def test_inserted_allocations_keep_the_memory_space():
    program = """
    func.func @main(%x: f32) -> (tensor<4xf32>, tensor<4xf32>) {
      %t = bufferization.alloc_tensor() {memory_space = 3} : tensor<4xf32>
      %a = linalg.fill ins(%x : f32) outs(%t : tensor<4xf32>) -> tensor<4xf32>
      %b = linalg.fill ins(%x : f32) outs(%a : tensor<4xf32>) -> tensor<4xf32>
      return %a, %b : tensor<4xf32>, tensor<4xf32>
    }"""
    module = after(program, "test-tensor-copy-insertion{must-infer-memory-space}")
    assert str(module).count("memory_space = 3") == 2


@pytest.mark.parametrize(
    "step",
    ["one-shot-bufferize{%s}", "one-shot-bufferize{%s test-analysis-only}", "test-tensor-copy-insertion{%s}"],
)  # fmt: skip
def test_a_guarantee_that_cannot_be_met_is_refused(step):
    with pytest.raises(BufferizeError, match="cannot avoid RaW conflict"):
        after(BROKEN_PROMISE, step % BOUNDARIES)


def concatenation(count):
    """Each part is computed before the tensor that takes them all exists."""
    whole, lines = f"tensor<{2 * count}xf32>", []
    for k in range(count):
        lines += [
            f"%c{k} = arith.constant {k}.0 : f32",
            f"%e{k} = tensor.empty() : tensor<2xf32>",
            f"%p{k} = linalg.fill ins(%c{k} : f32) outs(%e{k} : tensor<2xf32>) -> tensor<2xf32>",
        ]
    lines.append(f"%t0 = tensor.empty() : {whole}")
    lines += [
        f"%t{k + 1} = tensor.insert_slice %p{k} into %t{k}[{2 * k}] [2] [1] : tensor<2xf32> into {whole}"
        for k in range(count)
    ]
    return "\n".join([f"func.func @main() -> {whole} {{", *lines, f"return %t{count} : {whole} }}"])


def test_the_parts_of_a_long_concatenation_are_computed_in_place():
    module = after(concatenation(100), "eliminate-empty-tensors")
    assert run(module) == [[k // 2 for k in range(200)]]
    module = after(module, ONE_SHOT)
    assert (support.count(module, "memref.alloc"), support.count(module, "memref.copy")) == (1, 0)


def test_nested_insertions_end_in_the_outermost_destination():
    program = """
    func.func @main(%t: tensor<6xf32>, %x: f32) -> tensor<6xf32> {
      %small = tensor.empty() : tensor<2xf32>
      %medium = tensor.empty() : tensor<4xf32>
      %a = linalg.fill ins(%x : f32) outs(%small : tensor<2xf32>) -> tensor<2xf32>
      %b = linalg.fill ins(%x : f32) outs(%small : tensor<2xf32>) -> tensor<2xf32>
      %c = tensor.insert_slice %a into %medium[0] [2] [1] : tensor<2xf32> into tensor<4xf32>
      %d = tensor.insert_slice %b into %c[2] [2] [1] : tensor<2xf32> into tensor<4xf32>
      %e = tensor.insert_slice %d into %t[1] [4] [1] : tensor<4xf32> into tensor<6xf32>
      return %e : tensor<6xf32>
    }"""
    module = after(program, "eliminate-empty-tensors")
    assert run(module, range(6), 9) == [[0, 9, 9, 9, 9, 5]]
    assert "memref.alloc" not in str(after(module, ONE_SHOT))


def test_an_offset_that_depends_on_the_value_keeps_the_empty_tensor():
    program = """
    func.func @main(%t: tensor<4xindex>, %x: index) -> tensor<4xindex> {
      %e = tensor.empty() : tensor<2xindex>
      %a = linalg.fill ins(%x : index) outs(%e : tensor<2xindex>) -> tensor<2xindex>
      %at = tensor.extract %a[%x] : tensor<2xindex>
      %r = tensor.insert_slice %a into %t[%at] [2] [1] : tensor<2xindex> into tensor<4xindex>
      return %r : tensor<4xindex>
    }"""
    assert str(after(program, "eliminate-empty-tensors")) == str(support.parse(program))


@pytest.mark.parametrize(("between", "allocations"), [("%x", 0), ("%old", 1)])
def test_a_memref_is_written_early_only_if_nothing_reads_it_meanwhile(between, allocations):
    load = "%old = memref.load %m[%i] : memref<2xf32>" if between == "%old" else ""
    program = f"""
    func.func @main(%m: memref<2xf32>, %x: f32) -> f32 {{
      %i = arith.constant 0 : index
      %e = tensor.empty() : tensor<2xf32>
      %a = linalg.fill ins(%x : f32) outs(%e : tensor<2xf32>) -> tensor<2xf32>
      {load}
      bufferization.materialize_in_destination %a in restrict writable %m : (tensor<2xf32>, memref<2xf32>) -> ()
      return {between} : f32
    }}"""
    module = after(program, "eliminate-empty-tensors")
    assert run(module, [1, 2], 9) == [1 if load else 9]
    assert support.count(after(module, ONE_SHOT), "memref.alloc") == allocations


def test_only_empty_tensors_that_are_used_become_allocations():
    program = """
    func.func @main(%n: index) -> tensor<?x2xf32> {
      %unused = tensor.empty() : tensor<4xf32>
      %e = tensor.empty(%n) : tensor<?x2xf32>
      return %e : tensor<?x2xf32>
    }"""
    text = str(after(program, "empty-tensor-to-alloc-tensor"))
    assert re.findall(r"= (\S+)", text) == ["bufferization.alloc_tensor(%arg0)"]
