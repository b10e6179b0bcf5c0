"""Sealed bodies can be spliced, cloned and opened, in any order."""

import numpy as np
import pytest
from support import execute_buffers, parse

import bufferize
from bufferize.api import editing
from bufferize.cost.estimates import Estimates
from bufferize.ops.registry import Models
from bufferize.passes.tensors.fusion import fuse_elementwise

PROGRAM = """
#id = affine_map<(d0) -> (d0)>
func.func @main(%a: tensor<4xi32>, %k: i32) -> (tensor<4xi32>, tensor<4xi32>) {
  %e = tensor.empty() : tensor<4xi32>
  %b = linalg.generic {indexing_maps = [#id, #id], iterator_types = ["parallel"]}
      ins(%a : tensor<4xi32>) outs(%e : tensor<4xi32>) {
  ^bb0(%x: i32, %o: i32):
    %y = arith.muli %x, %k : i32
    linalg.yield %y : i32
  } -> tensor<4xi32>
  %c = linalg.generic {indexing_maps = [#id, #id, #id], iterator_types = ["parallel"]}
      ins(%b, %a : tensor<4xi32>, tensor<4xi32>) outs(%e : tensor<4xi32>) {
  ^bb0(%x: i32, %y: i32, %o: i32):
    %z = arith.subi %x, %y : i32
    linalg.yield %z : i32
  } -> tensor<4xi32>
  return %c, %c : tensor<4xi32>, tensor<4xi32>
}
"""


@pytest.mark.parametrize("fused", [False, True])
@pytest.mark.parametrize("opened", [(), (0,), (1,), (0, 1)])
def test_a_clone_computes_the_same(fused, opened):
    module = parse(PROGRAM)
    with editing(module) as root:
        if fused:
            fuse_elementwise(root.walk(), Models(), Estimates(root.walk()[0], Models()))
        end = root.walk()[-1]
        ops = [end.operands[0].op, end.operands[0].op.clone()]
        end.block.insert(ops[1], end)
        end.set_operand(1, ops[1].result)
        for position in opened:
            root.source.open_body(ops[position])
    assert str(module).count("arith.muli") == 1 + fused
    bufferize.run(module)
    for result in execute_buffers(module, np.arange(4, dtype=np.int32), np.int32(5)):
        assert result.tolist() == [0, 4, 8, 12]
