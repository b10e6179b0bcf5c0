"""What does not verify is never handed back, and bindings that are too old are told so."""

import os

import pytest
from command import bufferize as command
from support import execute, parse

import bufferize
from bufferize import opt
from bufferize.models import DestinationStyle

PROGRAM = """
func.func @main(%x: f32) -> tensor<2xf32> {
  %t = arith.constant dense<[1.0, 2.0]> : tensor<2xf32>
  %r = "my.set"(%x, %t) : (f32, tensor<2xf32>) -> tensor<2xf32>
  return %r : tensor<2xf32>
}"""


def model(indices):
    """It stores to the first element, and is right with one index."""

    def rewrite(op, rewriter):
        rewriter.op("memref.store", [*op.operands, *[rewriter.index(0)] * indices])
        rewriter.replace(op)

    return {"my.set": DestinationStyle(rewrite=rewrite)}


@pytest.mark.parametrize("part", ["module", "function"])
def test_a_faulty_model_is_an_error_at_its_op_and_changes_nothing(part):
    module = parse(PROGRAM.replace("arith.constant dense<[1.0, 2.0]>", "tensor.splat %x"))
    before, body = module.operation.get_asm(enable_debug_info=True), module.body
    target = module if part == "module" else body.operations[0]
    with pytest.raises(bufferize.BufferizeError, match=r"4:8: error: 'memref.store' op .* a model"):
        bufferize.run(target, models=model(2))
    assert module.operation.get_asm(enable_debug_info=True) == before
    assert len(body.operations) == 1
    assert execute(module, 7, models=model(1))[0].tolist() == [7, 7]


def test_globals_that_the_failed_run_made_are_gone():
    module = parse(PROGRAM)
    before = str(module)
    with pytest.raises(bufferize.BufferizeError):
        bufferize.run(module, models=model(2), verified=True)
    assert str(module) == before


def test_a_single_pass_does_not_return_it_either():
    with pytest.raises(bufferize.BufferizeError, match=r"4:8: error: 'memref.store' op"):
        opt.run_pass(parse(PROGRAM), "one-shot-bufferize", models=model(2))


def test_old_bindings_are_told_the_version_needed(tmp_path):
    package = tmp_path / "old_mlir"
    package.mkdir()
    (package / "ir.py").write_text("class OpAttributeMap: ...\nclass Operation:\n    block = None")
    done = command("--mlir", "old_mlir", stdin=PROGRAM, env=os.environ | {"PYTHONPATH": tmp_path})
    assert done.returncode == 1
    assert "'old_mlir' are too old: bufferize needs those of LLVM 22 or later" in done.stderr
