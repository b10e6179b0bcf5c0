"""`bufferize.no_copies` and `bufferize.no_allocations`."""

import numpy as np
import pytest
from support import bufferized, execute, parse

from bufferize.api import run
from bufferize.ir.errors import BufferizeError

X = np.arange(4, dtype=np.float32)


def updating(demand):
    return f"""!t = tensor<4xf32>
    func.func private @set(%x: !t, %v: f32, %i: index) -> (!t, f32) {{
      %r = tensor.insert %v into %x[%i] : !t
      return %r, %v : !t, f32
    }}
    func.func @main(%x: !t, %v: f32, %i: index) -> !t attributes {{{demand}}} {{
      %r:2 = call @set(%x, %v, %i) : (!t, f32, index) -> (!t, f32)
      return %r#0 : !t
    }}"""


SQUARING = """!t = tensor<4xf32>
func.func private @square(%x: !t) -> !t {
  %r = arith.mulf %x, %x : !t
  return %r : !t
}
func.func @main(%x: !t) -> !t attributes {bufferize.no_allocations} {
  %r = call @square(%x) : (!t) -> !t
  return %r : !t
}"""


@pytest.mark.parametrize("demand", ["bufferize.no_copies", "bufferize.no_allocations"])
def test_a_copy_is_refused_with_its_reason_and_remedy(demand):
    module = parse(updating(demand))
    before = str(module)
    with pytest.raises(BufferizeError, match="is an argument, which is preserved") as e:
        run(module)
    assert "--args=update" in e.value.messages[-1].text
    assert str(module) == before
    assert execute(updating(demand), X, 9.0, 1, args="update")[0].tolist() == [0, 9, 2, 3]


def test_a_demand_that_is_false_demands_nothing():
    assert execute(updating("bufferize.no_copies = false"), X, 9.0, 0)[0].tolist() == [9, 1, 2, 3]


def test_an_allocation_in_a_callee_is_refused_with_the_way_to_it():
    with pytest.raises(BufferizeError, match="@main must not allocate") as refusal:
        bufferized(SQUARING)
    assert [x.location.line for x in refusal.value.messages if x.location] == [3, 7, 6]


@pytest.mark.parametrize("remedy", ["arena", "out_params"])
def test_the_remedies_for_an_allocation_work(remedy):
    assert execute(SQUARING, X, **{remedy: True})[0].tolist() == [0, 1, 4, 9]


def test_the_result_of_an_external_function_is_an_allocation():
    program = "!t = tensor<4xf32> func.func private @square(!t) -> !t"
    with pytest.raises(BufferizeError, match="external function returns a new buffer"):
        bufferized(program + SQUARING[SQUARING.index("\nfunc.func @main") :], arena=True)
