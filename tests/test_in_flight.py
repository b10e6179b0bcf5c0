"""A tensor that is read by work in flight is not overwritten, and parallel runs share no buffer."""

import re

import numpy as np
import pytest
from support import bufferized, count, execute, parse

from bufferize.models import Start, Wait
from bufferize.opt import run_pipeline

X = np.array([2, 3, 4, 5], np.float32)
CONSTANTS = """%c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c3 = arith.constant 3 : index
  %one = arith.constant 1.0 : f32"""


def late_read(tensor, gate="%gate"):
    """Adds the first element to %sum, once the gate is open."""
    return f"""async.execute [{gate}] {{
      %v = tensor.extract {tensor}[%c0] : !t
      %before = memref.atomic_rmw addf %v, %sum[] : (f32, memref<f32>) -> f32
      async.yield }}"""


def gated(body):
    return f"""!t = tensor<4xf32>
    func.func private @start(%t: !t, %gate: !async.token, %sum: memref<f32>) -> !async.token {{
      {CONSTANTS}
      %token = {late_read("%t")}
      return %token : !async.token
    }}
    func.func private @fill(%t: !t, %f: f32, %gate: !async.token, %sum: memref<f32>) -> !async.token {{
      {CONSTANTS}
      %u = linalg.fill ins(%f : f32) outs(%t : !t) -> !t
      %token = {late_read("%u")}
      return %token : !async.token
    }}
    func.func @main(%x: !t, %sum: memref<f32>) -> (f32, f32) {{
      {CONSTANTS}
      %gate = async.runtime.create : !async.token
      %e = tensor.empty() : !t
      %y = arith.mulf %x, %x : !t
      {body}
      %last = tensor.extract %r[%c0] : !t
      async.runtime.set_available %gate : !async.token
      async.await %token : !async.token
      %total = memref.load %sum[] : memref<f32>
      return %total, %last : f32, f32
    }}"""


STEP = """%k = arith.index_cast %i : index to i32
  %f = arith.sitofp %k : i32 to f32"""
FILL = "func.call @fill({}, %sum) : (!t, f32, !async.token, memref<f32>) -> !async.token".format
CASES = {
    "update": (f"%token = {late_read('%y')}\n%r = tensor.insert %one into %y[%c0] : !t", [4, 1]),
    "reuse": (f"%token = {late_read('%y')}\n%r = arith.addf %y, %y : !t", [4, 8]),
    "callee": (
        """%token = call @start(%y, %gate, %sum) : (!t, !async.token, memref<f32>) -> !async.token
        %r = arith.addf %y, %y : !t""",
        [4, 8],
    ),
    "callee that overwrites first": (
        f"""%token = {FILL("%y, %one, %gate")}
        %five = arith.constant 5.0 : f32
        %r = linalg.fill ins(%five : f32) outs(%y : !t) -> !t""",
        [1, 5],
    ),
    "callee that overwrites, in a loop": (
        f"""%token = scf.for %i = %c0 to %c3 step %c1 iter_args(%prior = %gate) -> !async.token {{
          {STEP}
          %next = {FILL("%y, %f, %prior")}
          scf.yield %next : !async.token }}
        %r = arith.addf %x, %x : !t""",
        [3, 4],
    ),
    "indirect callee": (
        """%f = func.constant @start : (!t, !async.token, memref<f32>) -> !async.token
        %token = func.call_indirect %f(%y, %gate, %sum) : (!t, !async.token, memref<f32>) -> !async.token
        %r = linalg.fill ins(%one : f32) outs(%y : !t) -> !t""",
        [4, 1],
    ),
    "carried": (
        f"""%r, %token = scf.for %i = %c0 to %c3 step %c1 iter_args(%a = %y, %prior = %gate)
            -> (!t, !async.token) {{
          {STEP}
          %u = tensor.insert %f into %a[%c0] : !t
          %next = {late_read("%u", "%prior")}
          scf.yield %u, %next : !t, !async.token }}""",
        [3, 2],
    ),
    "memref": (
        f"""%r, %token = scf.for %i = %c0 to %c3 step %c1 iter_args(%a = %y, %prior = %gate)
            -> (!t, !async.token) {{
          {STEP}
          %u = tensor.insert %f into %a[%c0] : !t
          %m = bufferization.to_buffer %u read_only : !t to memref<4xf32>
          %next = async.execute [%prior] {{
            %v = memref.load %m[%c0] : memref<4xf32>
            %before = memref.atomic_rmw addf %v, %sum[] : (f32, memref<f32>) -> f32
            async.yield }}
          scf.yield %u, %next : !t, !async.token }}""",
        [3, 2],
    ),
    "inner task": (
        f"""%token = async.execute [%gate] {{
          %inner = {late_read("%y")}
          async.await %inner : !async.token
          async.yield }}
        %r = tensor.insert %one into %y[%c0] : !t""",
        [4, 1],
    ),
    "blocks": (
        f"""cf.br ^loop(%c0, %y, %gate : index, !t, !async.token)
        ^loop(%i: index, %a: !t, %prior: !async.token):
          {STEP}
          %r = tensor.insert %f into %a[%c0] : !t
          %token = {late_read("%r", "%prior")}
          %j = arith.addi %i, %c1 : index
          %again = arith.cmpi ult, %j, %c3 : index
          cf.cond_br %again, ^loop(%j, %r, %token : index, !t, !async.token), ^end
        ^end:""",
        [3, 2],
    ),
    "outer destination": (
        f"""%z = bufferization.alloc_tensor() : !t
        %token = scf.for %i = %c0 to %c3 step %c1 iter_args(%prior = %gate) -> !async.token {{
          {STEP}
          %u = linalg.fill ins(%f : f32) outs(%z : !t) -> !t
          %next = {late_read("%u", "%prior")}
          scf.yield %next : !async.token }}
        %r = arith.addf %y, %y : !t""",
        [3, 8],
    ),
}


@pytest.mark.parametrize("disable", [[], ["rematerialize", "schedule", "reuse-inputs"]])
@pytest.mark.parametrize("case", CASES)
def test_a_task_sees_the_tensor_as_it_was(case, disable):
    body, expected = CASES[case]
    assert execute(gated(body), X, np.zeros((), np.float32), disable=disable) == expected


def test_a_tensor_is_updated_in_place_once_its_readers_are_waited_for():
    body = f"""%token = async.execute {{ async.yield }}
      %r = scf.for %i = %c0 to %c3 step %c1 iter_args(%a = %y) -> !t {{
        %task = {late_read("%a", "%token")}
        async.await %task : !async.token
        %u = tensor.insert %one into %a[%c0] : !t
        scf.yield %u : !t }}"""
    assert count(bufferized(gated(body)), "memref.copy") == 0
    assert execute(gated(body), X, np.zeros((), np.float32)) == [6, 1]


LAUNCH = f"""func.func @main(%x: f32) {{
  {CONSTANTS}
  %scratch = bufferization.alloc_tensor() : tensor<4xf32>
  "acme.launch"() ({{
  ^bb0(%thread: f32):
    %mine = linalg.fill ins(%thread : f32) outs(%scratch : tensor<4xf32>) -> tensor<4xf32>
    %v = tensor.extract %mine[%c0] : tensor<4xf32>
    "acme.done"(%v) : (f32) -> ()
  }}) : () -> ()
  return
}}"""


def allocates_inside(module):
    written = re.search(r"outs\((%\w+)", str(module))[1]
    return f"{written} = memref.alloc" in str(module).partition("acme.launch")[2]


def test_the_runs_of_an_unknown_region_write_no_buffer_from_outside():
    assert allocates_inside(bufferized(LAUNCH))


def test_the_stand_in_for_upstream_still_trusts_an_unknown_region():
    module = parse(LAUNCH)
    run_pipeline(module, "one-shot-bufferize")
    assert not allocates_inside(module)


def test_what_a_users_op_starts_to_read_is_not_written_again():
    program = f"""func.func @main(%x: f32) -> f32 {{
      {CONSTANTS}
      %t = tensor.splat %x : tensor<4xf32>
      %token = "acme.send"(%t) : (tensor<4xf32>) -> !acme.token
      %u = arith.addf %t, %t : tensor<4xf32>
      "acme.wait"(%token) : (!acme.token) -> ()
      %r = tensor.extract %u[%c0] : tensor<4xf32>
      return %r : f32
    }}"""
    text = str(bufferized(program, models={"acme.send": Start(), "acme.wait": Wait()}))
    sent = re.search(r'"acme.send"\((%\w+)', text)[1]
    assert f"outs({sent} " not in text.partition("acme.send")[2]


def test_a_function_that_only_a_dead_block_calls_goes_with_it():
    program = """func.func private @leaf(%x: tensor<4xf32>) -> tensor<4xf32> {
      return %x : tensor<4xf32>
    }
    func.func private @only_dead(%x: tensor<4xf32>) -> tensor<4xf32> {
      %y = call @leaf(%x) : (tensor<4xf32>) -> tensor<4xf32>
      return %y : tensor<4xf32>
    }
    func.func private @also_live(%x: tensor<4xf32>) -> tensor<4xf32> {
      %y = arith.negf %x : tensor<4xf32>
      return %y : tensor<4xf32>
    }
    func.func private @never_called() { return }
    func.func @main(%x: tensor<4xf32>) -> tensor<4xf32> {
      %y = call @also_live(%x) : (tensor<4xf32>) -> tensor<4xf32>
      return %y : tensor<4xf32>
    ^dead:
      %a = call @also_live(%x) : (tensor<4xf32>) -> tensor<4xf32>
      %b = call @only_dead(%a) : (tensor<4xf32>) -> tensor<4xf32>
      return %b : tensor<4xf32>
    }"""
    left = re.findall(r"func\.func (?:private )?@(\w+)", str(bufferized(program)))
    assert left == ["also_live", "never_called", "main"]
    assert execute(program, X)[0].tolist() == [-2, -3, -4, -5]
