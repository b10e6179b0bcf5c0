"""What a model has said of an op is remembered, but never beyond a change of the op."""

import support

from bufferize import hosts
from bufferize.ops.registry import Models

PROGRAM = """
func.func @main(%a: tensor<4xf32>, %b: tensor<4xf32>, %c: tensor<4xf32>) -> tensor<4xf32> {
  %r = linalg.copy ins(%a : tensor<4xf32>) outs(%b : tensor<4xf32>) -> tensor<4xf32>
  return %r : tensor<4xf32>
}"""


def test_an_old_use_that_is_redirected_leaves_no_newer_one_stale():
    module, models = support.parse(PROGRAM), Models()
    function, copy, *_ = hosts.lift(module).root.walk()
    _, b, c = function.body.args
    destination = models.uses(copy)[1]
    copy.set_operand(0, b)
    models.uses(copy)
    destination.redirect(c)
    assert [use.value for use in models.uses(copy)] == [b, c]
