"""An op of a front end's dialect is refused with the command that lowers it."""

import re

import numpy as np
import pytest
import support
from command import bufferize as command
from mlir.passmanager import PassManager

import bufferize

VTENSOR = "!torch.vtensor<[4],f32>"


def applying(op, type_="tensor<4xf32>"):
    return f"func.func @main(%x: {type_}) -> {type_} {{\n  %r = {op}\n  return %r : {type_}\n}}"


@pytest.mark.parametrize(
    ("program", "remedy"),
    [
        (applying("stablehlo.abs %x : tensor<4xf32>"), "--stablehlo-legalize-to-linalg"),
        (applying('"chlo.erf"(%x) : (tensor<4xf32>) -> tensor<4xf32>'), "--chlo-legalize-to"),
        (applying(f"torch.aten.relu %x : {VTENSOR} -> {VTENSOR}", VTENSOR), "torch-mlir-opt"),
        (applying(f'"torch.aten.relu"(%x) : ({VTENSOR}) -> {VTENSOR}', VTENSOR), "torch-mlir-opt"),
    ],
)
def test_the_remedy_names_the_pass_in_either_syntax(program, remedy):
    done = command(stdin=program)
    assert done.returncode == 1
    assert ":2:8: error" in done.stderr
    assert remedy in done.stderr


def test_the_remedy_for_tosa_works():
    module = support.parse(applying("tosa.abs %x : (tensor<4xf32>) -> tensor<4xf32>"))
    with pytest.raises(bufferize.BufferizeError) as refusal:
        bufferize.run(module)
    [pipeline] = re.findall(r"--pass-pipeline='(.*?)'", str(refusal.value))
    PassManager.parse(pipeline, module.context).run(module.operation)
    assert support.execute(module, np.float32([-1, 2, -3, 4]))[0].tolist() == [1, 2, 3, 4]
