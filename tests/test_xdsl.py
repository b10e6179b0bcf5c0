"""The xDSL host, and the passes that `xdsl-opt` gets."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import support
import xdsl_support
from generator.program import Program, Recipe
from generator.trial import OPTIONS, verify
from xdsl.dialects import builtin, memref
from xdsl.ir import Dialect
from xdsl.irdl import IRDLOperation, irdl_op_definition, operand_def, prop_def, var_result_def
from xdsl.passes import PassPipeline
from xdsl.universe import Universe
from xdsl.utils.exceptions import PassFailedException

import bufferize
from bufferize.models import DestinationStyle
from bufferize.opt.catalogue import PASSES

INSERT = """
func.func @main(%t: tensor<4xf32>, %x: f32, %i: index) -> (tensor<4xf32>, f32) {
  %new = tensor.insert %x into %t[%i] : tensor<4xf32> loc("model.py":3:5)
  %old = tensor.extract %t[%i] : tensor<4xf32>
  %again = tensor.insert %old into %new[%i] : tensor<4xf32>
  %y = tensor.extract %new[%i] : tensor<4xf32>
  func.return %again, %y : tensor<4xf32>, f32
}"""
X = np.array([1, 2, 3, 4], np.float32)


def assert_computes_insert(text):
    results = support.execute_buffers(text, X, 9.0, 2)
    assert [result.tolist() for result in results] == [X.tolist(), 9]


@pytest.mark.parametrize("seed", range(40))
def test_generated_programs_run_right(seed, monkeypatch):
    monkeypatch.setattr(support, "HOST", "xdsl")
    verify(Program(Recipe.from_seed(seed)), OPTIONS[seed % len(OPTIONS)])


@pytest.mark.parametrize("seed", range(100, 120))
def test_both_hosts_reach_the_same_figures(seed):
    module = support.parse(Program(Recipe.from_seed(seed)).text)
    twin = xdsl_support.parse(module.operation.get_asm(print_generic_op_form=True))
    assert bufferize.run(twin).stats == bufferize.run(module).stats


def test_it_emits_xdsls_classes_and_keeps_names_and_locations():
    module = xdsl_support.parse(INSERT)
    function = module.body.op
    bufferize.run(module)
    module.verify()
    assert module.body.op is function
    classes = {type(op) for op in module.walk()}
    assert {memref.AllocOp, memref.CopyOp, memref.StoreOp} <= classes
    assert not any(issubclass(cls, builtin.UnregisteredOp) for cls in classes)
    store = next(op for op in module.walk() if isinstance(op, memref.StoreOp))
    assert str(store.location) == 'loc("model.py":3:5)'
    assert "%t: memref<4xf32>" in str(module)
    assert_computes_insert(str(module))


def test_an_op_that_xdsls_class_rejects_is_left_unregistered():
    module = xdsl_support.parse("""
    func.func @main() -> tensor<2xi8> {
      %0 = "arith.constant"() <{value = dense_resource<bytes> : tensor<2xi8>}> : () -> tensor<2xi8>
      func.return %0 : tensor<2xi8>
    }
    {-# dialect_resources: {builtin: {bytes: "0x010000000709"}} #-}""")
    bufferize.run(module)
    module.verify()
    assert module.body.block.first_op.op_name.data == "memref.global"
    assert support.execute_buffers(xdsl_support.generic(module))[0].tolist() == [7, 9]


def test_named_ops_in_xdsls_own_syntax_read_their_destinations():
    program = """
    func.func @main(%a: tensor<2x2xf32>, %c: tensor<2x2xf32>) -> (tensor<2x2xf32>, tensor<2x2xf32>) {
      %0 = linalg.matmul ins(%a, %a : tensor<2x2xf32>, tensor<2x2xf32>) outs(%c : tensor<2x2xf32>) -> tensor<2x2xf32>
      %1 = linalg.transpose ins(%0 : tensor<2x2xf32>) outs(%0 : tensor<2x2xf32>) permutation = [1, 0]
      %2 = linalg.add ins(%1, %0 : tensor<2x2xf32>, tensor<2x2xf32>) outs(%c : tensor<2x2xf32>) -> tensor<2x2xf32>
      func.return %0, %2 : tensor<2x2xf32>, tensor<2x2xf32>
    }"""
    module, a = xdsl_support.parse(program), X.reshape(2, 2)
    bufferize.run(module)
    module.verify()
    product = a @ a + a.T
    results = support.execute_buffers(str(module), a, a.T)
    assert [x.tolist() for x in results] == [product.tolist(), (product + product.T).tolist()]


def test_pooling_reads_its_destination_though_xdsls_body_for_it_does_not():
    type_ = "tensor<1x1x1x1xf32>"
    module = xdsl_support.parse(f"""
    func.func @main(%x: {type_}, %w: tensor<1x1xf32>, %init: {type_}) -> {type_} {{
      %0 = linalg.pooling_nchw_max {{dilations = dense<1> : tensor<2xi64>, strides = dense<1> : tensor<2xi64>}}
        ins(%x, %w : {type_}, tensor<1x1xf32>) outs(%init : {type_}) -> {type_}
      func.return %0 : {type_}
    }}""")
    bufferize.run(module)
    one = np.ones((1, 1, 1, 1), np.float32)
    assert support.execute_buffers(str(module), one, one[0, 0], 5 * one)[0].item() == 5


@irdl_op_definition
class ScaleOp(IRDLOperation):
    name = "toy.scale"
    data = operand_def(builtin.TensorType)
    factor = prop_def(builtin.IntegerAttr)
    scaled = var_result_def()


@irdl_op_definition
class ScaleBufferOp(IRDLOperation):
    name = "toy.scale_buffer"
    data = operand_def(builtin.MemRefType)
    factor = prop_def(builtin.IntegerAttr)


def scaled(model):
    context = xdsl_support.new_context()
    context.load_dialect(Dialect("toy", [ScaleOp, ScaleBufferOp]))
    program = """
    func.func @main(%t: tensor<4xf32>) -> tensor<4xf32> {
      %0 = "toy.scale"(%t) <{factor = 3}> : (tensor<4xf32>) -> tensor<4xf32>
      func.return %0 : tensor<4xf32>
    }"""
    module = xdsl_support.parse(program, context)
    before = xdsl_support.generic(module)
    try:
        bufferize.run(module, models={"toy.scale": model})
    except bufferize.BufferizeError:
        assert xdsl_support.generic(module) == before
        xdsl_support.assert_well_linked(module)
        raise
    module.verify()
    return module


def test_the_users_classes_are_found_and_stay_in_charge_of_verifying():
    module = scaled(DestinationStyle(becomes="toy.scale_buffer"))
    [op] = [op for op in module.walk() if isinstance(op, ScaleBufferOp)]
    assert op.factor.value.data == 3
    with pytest.raises(bufferize.BufferizeError, match=r"'toy\.scale' does not verify.*tensor"):
        scaled(DestinationStyle())


def test_a_failure_leaves_the_module_unchanged():
    module = xdsl_support.parse(INSERT)
    before = xdsl_support.generic(module)
    with pytest.raises(bufferize.BufferizeError, match="limit"):
        bufferize.run(module, arena_limit=1)
    assert xdsl_support.generic(module) == before


def apply(pipeline, module):
    passes = Universe.get_multiverse().all_passes
    PassPipeline.parse_spec(passes, pipeline).apply(xdsl_support.new_context(), module)
    module.verify()
    xdsl_support.assert_well_linked(module)


ONE_SHOT = "one-shot-bufferize{bufferize-function-boundaries function-boundary-type-conversion=identity-layout-map}"
ON_BUFFERS = "buffer-hoisting,buffer-loop-hoisting,drop-equivalent-buffer-results"


@pytest.mark.parametrize(
    "pipeline",
    [
        "bufferize",
        "bufferize{args=donate}",
        f"eliminate-empty-tensors,{ONE_SHOT},{ON_BUFFERS},buffer-deallocation-pipeline,optimize-allocation-liveness",
        f"test-tensor-copy-insertion,{ONE_SHOT},promote-buffers-to-stack{{max-alloc-size-in-bytes=64}},ownership-based-buffer-deallocation",
    ],
)
def test_pipelines(pipeline):
    module = xdsl_support.parse(INSERT)
    apply(pipeline, module)
    assert_computes_insert(xdsl_support.generic(module))


def test_every_pass_is_there_with_every_option():
    available = Universe.get_multiverse().all_passes
    for name, entry in PASSES.items():
        instance = available[name]()()
        if not type(instance).__module__.startswith("xdsl."):
            assert all(getattr(instance, x.keyword) == x.default for x in entry.options)


@pytest.mark.parametrize(
    ("pipeline", "message"),
    [
        ("bufferize{args=updat}", "nearest valid one is 'update'"),
        ("bufferize{arg=update}", "bad options for bufferize"),
        ("one-shot-bufferize{print-conflicts}", "requires 'test-analysis-only'"),
        ('bufferize{models="missing.py"}', "missing.py: error: cannot read"),
    ],
)
def test_bad_options(pipeline, message):
    with pytest.raises(PassFailedException, match=message):
        apply(pipeline, xdsl_support.parse(INSERT))


def xdsl_opt(program, *arguments):
    """The real command, in a process where MLIR and NumPy cannot be imported."""
    script = "import runpy, sys; sys.modules.update(mlir=None, numpy=None); del sys.argv[0]; runpy.run_path(sys.argv[0], run_name='__main__')"
    line = [sys.executable, "-c", script, Path(sys.executable).with_name("xdsl-opt"), *arguments]
    return subprocess.run(line, input=program, capture_output=True, text=True, timeout=60)


def test_the_command_needs_no_mlir():
    done = xdsl_opt(INSERT, "-p", "bufferize")
    assert done.returncode == 0, done.stderr
    assert_computes_insert(done.stdout)


def test_the_command_refuses_without_a_traceback():
    done = xdsl_opt('%0 = "test.op"() : () -> tensor<2xf32>', "-p", "bufferize")
    assert done.returncode == 1
    assert done.stderr.startswith("bufferize: error: op was not bufferized: 'test.op'")
    assert 'the op is: %0 = "test.op"()' in done.stderr
