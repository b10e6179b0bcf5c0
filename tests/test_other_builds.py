"""torch-mlir's and IREE's builds of MLIR. Each test skips unless its package is installed.

IREE's build cannot share a process with the default wheels, so `.ci/run` runs this file by itself,
in an environment for each build. Nothing here imports `mlir`.
"""

import importlib.util
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from generator.program import Program, Recipe

import bufferize
from bufferize import opt
from bufferize.check import check
from bufferize.check.static import check_memory
from bufferize.hosts.mlir.lowering import lower_to_llvm
from bufferize.models import DestinationStyle

EXAMPLE = Path(__file__).parents[1] / "examples" / "pytorch_model.py"
PROGRAM = """
func.func @main(%t: tensor<4xf32>, %x: f32, %i: index) -> (tensor<4xf32>, f32) {
  %new = tensor.insert %x into %t[%i] : tensor<4xf32> loc(callsite("inner.py":3:5 at "outer.py":9:1))
  %old = tensor.extract %t[%i] : tensor<4xf32>
  return %new, %old : tensor<4xf32>, f32
}"""
OWN_OP = """
func.func @main(%t: tensor<4xf32>) -> tensor<4xf32> {
  %0 = "acme.op"(%t) : (tensor<4xf32>) -> tensor<4xf32>
  return %0 : tensor<4xf32>
}"""
SCHEDULE = """
!op = !transform.any_op
module attributes {transform.with_named_sequence} {
  transform.named_sequence @__transform_main(%root: !op {transform.consumed}) {
    %0 = transform.bufferization.one_shot_bufferize %root : (!op) -> !op
    transform.yield
  }
}"""
pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")


@pytest.fixture(params=["torch_mlir", "iree.compiler"])
def package(request):
    if request.param == "iree.compiler" and "mlir" in sys.modules:
        pytest.skip("the default wheels are loaded")
    pytest.importorskip(request.param)
    return request.param


def parse(package, text):
    ir = importlib.import_module(f"{package}.ir")
    context = ir.Context()
    context.allow_unregistered_dialects = True
    return ir.Module.parse(text, context)


def test_the_whole_job_reports_the_copy_at_its_source_lines(package):
    module = parse(package, PROGRAM)
    [copy] = bufferize.run(module).copies
    assert module.operation.verify()
    assert "tensor" not in str(module)
    assert [str(place) for place in copy.locations] == ["inner.py:3:5", "outer.py:9:1"]


def test_single_passes_and_pipelines(package):
    module = parse(package, PROGRAM)
    opt.run_pass(module, "one-shot-bufferize", bufferize_function_boundaries=True)
    opt.run_pipeline(module, "func.func(buffer-hoisting),cse,buffer-deallocation-pipeline")
    assert module.operation.verify()
    assert "tensor" not in str(module)
    assert str(module).count("memref.copy") == 1


@pytest.mark.parametrize(
    "command",
    [["bufferize"], ["bufferize-opt", "--one-shot-bufferize=bufferize-function-boundaries"]],
)
def test_the_commands(package, command):
    line = [Path(sys.executable).with_name(command[0]), *command[1:], "--mlir", package]
    output = subprocess.check_output(line, input=PROGRAM, text=True, timeout=60)
    assert "memref.store" in str(parse(package, output))


def test_generated_programs_give_valid_modules(package):
    ir = importlib.import_module(f"{package}.ir")
    parsed = 0
    for seed in range(200):
        try:
            module = parse(package, Program(Recipe.from_seed(seed)).text)
        except ir.MLIRError:  # The generator writes the syntax of the default wheels.
            continue
        parsed += 1
        bufferize.run(module, args=("preserve", "update", "donate")[seed % 3])
        assert module.operation.verify()
        assert "tensor<" not in str(module)
        assert not check_memory(module).problems
    assert parsed >= 40


def test_a_result_that_does_not_verify_is_taken_back(package):
    def invalid(op, rewriter):
        rewriter.op("memref.dealloc", [])

    module = parse(package, OWN_OP)
    before = str(module)
    with pytest.raises(bufferize.BufferizeError, match=r"memref\.dealloc"):
        bufferize.run(module, models={"acme.op": DestinationStyle(rewrite=invalid)})
    assert str(module) == before


def test_the_static_checker_finds_a_leak(package):
    module = parse(package, PROGRAM.replace("%new, %old", "%t, %old"))
    opt.run_pass(module, "one-shot-bufferize", bufferize_function_boundaries=True)
    assert len(check_memory(module).problems) == 1


@pytest.mark.parametrize("element", ["f32", "bf16", "i4"])
def test_lowering_to_llvm(package, element):
    module = parse(package, PROGRAM.replace("f32", element))
    bufferize.run(module)
    if package == "iree.compiler":
        with pytest.raises(bufferize.BufferizeError, match="lacks passes of the lowering"):
            lower_to_llvm(module)
        assert "memref.store" in str(module)
        return
    lower_to_llvm(module)
    assert module.operation.verify()
    assert "llvm.func @main" in str(module) and "memref." not in str(module)


def test_a_schedule_in_memory(package):
    module, schedule = parse(package, PROGRAM), parse(package, SCHEDULE)
    if package == "iree.compiler":
        with pytest.raises(bufferize.BufferizeError, match=r"lacks transform\.debug"):
            opt.apply_schedule(module, schedule)
        assert str(module) == str(parse(package, PROGRAM))
    else:
        opt.apply_schedule(module, schedule)
        assert module.operation.verify() and "memref.store" in str(module)


def test_a_check_has_a_jit_or_borrows_one(package):
    if package == "iree.compiler" and not importlib.util.find_spec("mlir"):
        assert "cannot run: this build of MLIR has no JIT" in str(check(parse(package, PROGRAM)))
        return
    assert check(parse(package, PROGRAM)).ok
    for overwrites, verdict in ((False, "ok"), (True, "failed")):
        model = DestinationStyle(overwrites=overwrites, meaning=lambda op, x: x + x)
        assert check(parse(package, OWN_OP), models={"acme.op": model}).verdict == verdict


@pytest.fixture
def torch():
    pytest.importorskip("torch_mlir")
    return pytest.importorskip("torch")


def test_the_example_matches_pytorch(torch):
    assert "match" in subprocess.check_output([sys.executable, EXAMPLE], text=True, timeout=300)


def attention(torch, x, y, index):
    return torch.nn.functional.scaled_dot_product_attention(x[None], y[None], (x + y)[None]), x


EXPORTS = {
    "scan": lambda torch, x, y, index: ((x + y).cumsum(1), x.cumsum(0), x.cumprod(1)),
    "scatter": lambda torch, x, y, index: (x.index_copy(0, index, y[:2]) + x, y),
    "sort": lambda torch, x, y, index: (*(x * y).sort(1), *x.topk(2), x + 1),
    "topk": lambda torch, x, y, index: tuple(x.kthvalue(2)),
    "attention": attention,
}


@pytest.mark.parametrize("name", EXPORTS)
@pytest.mark.parametrize("args", ["preserve", "donate"])
def test_tm_tensor_ops_match_pytorch(torch, name, args):
    from torch_mlir import fx

    from bufferize.hosts.mlir.jit import Executable

    class Model(torch.nn.Module):
        def forward(self, *inputs):
            return EXPORTS[name](torch, *inputs)

    torch.manual_seed(0)
    inputs = torch.randn(4, 6), torch.randn(4, 6), torch.tensor([2, 0])
    whole = {}
    if name == "attention":
        whole = {
            "decomposition_table": {},
            "backend_legal_ops": ["aten.scaled_dot_product_attention"],
        }
    module = fx.export_and_import(Model(), *inputs, output_type="linalg-on-tensors", **whole)
    called = bufferize.compile(module, args=args)(*[x.clone() for x in inputs])
    bufferize.run(module, args=args)
    assert f"tm_tensor.{name}" in str(module)
    outcome = Executable(module).call("main", [x.numpy() for x in inputs])
    assert not outcome.problems
    for results in (outcome.returned, called):
        for ours, theirs in zip(results, Model()(*inputs), strict=True):
            np.testing.assert_allclose(ours, theirs.numpy(), rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_weights_and_tensors_of_pytorch_in_half_precision(torch, dtype):
    from torch_mlir import fx

    class Model(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("scale", torch.randn(20, 20).to(getattr(torch, dtype)))

        def forward(self, x):
            return x * self.scale

    model = Model()
    x = torch.randn(20, 20).to(model.scale.dtype)
    call = bufferize.compile(fx.export_and_import(model, x, output_type="linalg-on-tensors"))
    for given in (x, x.T):
        np.testing.assert_array_equal(call(given).astype(np.float32), model(given).float())
    with pytest.raises(TypeError, match=f"takes {dtype}"):
        call(x.float())
    with pytest.raises(TypeError, match="detach"):
        call(x.clone().requires_grad_())


def test_check_runs_tm_tensor_ops(torch):
    from torch_mlir import fx

    class Model(torch.nn.Module):
        def forward(self, x):
            return (x + 1).cumsum(0) * x

    module = fx.export_and_import(Model(), torch.ones(5), output_type="linalg-on-tensors")
    line = [Path(sys.executable).with_name("bufferize"), "--mlir", "torch_mlir", "--check"]
    done = subprocess.run(line, input=str(module), capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    assert "tm_tensor.scan" in done.stdout
