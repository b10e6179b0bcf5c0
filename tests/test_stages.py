"""Stages can be listed, skipped, printed and timed."""

from pathlib import Path
from typing import get_args

import numpy as np
import pytest
import support
import xdsl_support
from command import bufferize as command

import bufferize
from bufferize.passes.pipeline import StageName
from bufferize.passes.runner import NAMES, OPTIONAL

CHAIN = """
#same = affine_map<(i, j) -> (i, j)>
#each = {indexing_maps = [#same, #same, #same], iterator_types = ["parallel", "parallel"]}
func.func @main(%x: tensor<2x2xf32>) -> tensor<3x2xf32> {
  %zero = arith.constant 0.0 : f32
  %e = tensor.empty() : tensor<2x2xf32>
  %a = linalg.generic #each ins(%x, %x : tensor<2x2xf32>, tensor<2x2xf32>) outs(%e : tensor<2x2xf32>) {
  ^bb0(%p: f32, %q: f32, %unused: f32):
    %product = arith.mulf %p, %q : f32
    linalg.yield %product : f32
  } -> tensor<2x2xf32>
  %b = linalg.generic #each ins(%a, %x : tensor<2x2xf32>, tensor<2x2xf32>) outs(%e : tensor<2x2xf32>) {
  ^bb0(%p: f32, %q: f32, %unused: f32):
    %sum = arith.addf %p, %q : f32
    linalg.yield %sum : f32
  } -> tensor<2x2xf32>
  %r = tensor.pad %b low[1, 0] high[0, 0] {
  ^bb0(%i: index, %j: index):
    tensor.yield %zero : f32
  } : tensor<2x2xf32> to tensor<3x2xf32>
  return %r : tensor<3x2xf32>
}"""
X = np.array([[1, 2], [3, 4]], np.float32)


def test_the_table_and_its_type_name_the_same_stages():
    assert sorted(NAMES) == sorted(get_args(StageName))


@pytest.mark.parametrize("stage", [*OPTIONAL, "all"])
def test_the_result_is_right_without_a_stage(stage):
    assert support.execute(CHAIN, X, disable=stage)[0].tolist() == [[0, 0], [2, 6], [12, 20]]


def test_without_fusion_the_ops_stay_apart():
    assert support.count(support.bufferized(CHAIN), "linalg.generic") == 1
    assert support.count(support.bufferized(CHAIN, disable=["fuse"]), "linalg.generic") == 2


@pytest.mark.parametrize(
    ("name", "text"), [("fus", "did you mean 'fuse'"), ("deallocate", "the optional stages are")]
)
def test_only_an_optional_stage_can_be_disabled(name, text):
    module = support.parse(CHAIN)
    with pytest.raises(ValueError, match=text):
        bufferize.run(module, disable=name)
    assert "tensor<" in str(module)


def test_each_stage_prints_the_program_as_it_leaves_it(capsys):
    module = support.bufferized(CHAIN, print_after="all")
    dumps = dict(x.split(" -----\n") for x in capsys.readouterr().err.split("// ----- ")[1:])
    assert [title.removeprefix("After ").split()[0] for title in dumps] == NAMES
    assert "arena does not run" in dumps
    assert [dumps[f"After {x}"].count("linalg.generic") for x in ("expand", "fuse")] == [2, 1]
    assert "tensor<" in dumps["After reuse-inputs"]
    assert "tensor<" not in dumps["After bufferize"]
    assert (
        dumps["After guarantees"].strip()
        == str(module).strip()
        == str(support.bufferized(CHAIN)).strip()
    )


def test_xdsl_prints_too(capsys):
    module = xdsl_support.parse(support.parse(CHAIN).operation.get_asm(print_generic_op_form=True))
    bufferize.run(module, print_after=["fuse", "bufferize"])
    _, fused, bufferized = capsys.readouterr().err.split("// ----- ")
    assert "tensor<" in fused
    assert "tensor<" not in bufferized


def test_the_command_lists_and_times_the_stages():
    listed = command("--help").stdout.decode().split()
    assert all(name in listed for name in NAMES)
    example = Path(__file__).parent.parent / "examples" / "mlp.mlir"
    lines = command(example, "--time-stages", "--disable", "fuse,recycle").stderr.splitlines()
    timed = [line.split()[0] for line in lines[lines.index("stages") + 1 :]]
    assert [x for x in NAMES if x not in timed] == [
        "fuse",
        *("recompute-masks", "cut-strips", "recompute-activations", "reserve-strips"),
        "alias-results",
        "out-params",
        "arena",
        "recycle",
    ]
