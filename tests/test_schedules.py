"""`apply_schedule`: a transform schedule that lies in a module of its own."""

import numpy as np
import pytest
import support
from mlir import ir, passmanager

from bufferize import BufferizeError
from bufferize.models import DestinationStyle
from bufferize.opt import Options, UsageError, add_passes, apply_schedule

PAYLOAD = """
module @same attributes {transform.target_tag = "mine"} {
  func.func @main(%t: tensor<2xf32>, %x: f32, %i: index) -> (tensor<2xf32>, f32) {
    %new = tensor.insert %x into %t[%i] : tensor<2xf32>
    %old = tensor.extract %t[%i] : tensor<2xf32>
    return %new, %old : tensor<2xf32>, f32
  }
  func.func @other(%x: f32) -> tensor<2xf32> {
    %0 = tensor.splat %x : tensor<2xf32>
    return %0 : tensor<2xf32>
  }
}"""
SCHEDULE = """
!op = !transform.any_op
module @same attributes {transform.with_named_sequence} {
  transform.named_sequence @__transform_main(%root: !op {transform.consumed}) {
    %0 = transform.bufferization.one_shot_bufferize layout{IdentityLayoutMap} %root
        {bufferize_function_boundaries = true} : (!op) -> !op
    %1 = transform.apply_registered_pass "buffer-deallocation-pipeline" to %0 : (!op) -> !op
    transform.yield
  }
  transform.named_sequence @bodies(%root: !op {transform.consumed}) {
    transform.debug.emit_remark_at %root, "here" : !op
    %0 = transform.bufferization.one_shot_bufferize %root : (!op) -> !op
    transform.yield
  }
}"""


def parse(*texts):
    context = ir.Context()
    context.allow_unregistered_dialects = True
    return [ir.Module.parse(text, context) for text in texts]


@pytest.mark.parametrize("is_apart", [False, True])
def test_a_schedule_serves_many_payloads_and_is_not_changed(is_apart):
    schedule, *modules = parse(SCHEDULE, PAYLOAD, PAYLOAD)
    [schedule] = parse(SCHEDULE) if is_apart else [schedule]
    before = str(schedule)
    for module in modules:
        assert apply_schedule(module, schedule) == []
        assert str(module).startswith('module @same attributes {transform.target_tag = "mine"} {')
        assert "transform." not in str(module).partition("\n")[2]
        new, old = support.execute_buffers(module, np.float32([1, 2]), 7, 1)
        assert (list(new), old) == ([1, 7], 2)
    assert str(schedule) == before


def test_an_entry_point_on_one_function():
    module, schedule = parse(PAYLOAD, SCHEDULE)
    [remark] = apply_schedule(module.body.operations[0], schedule, entry_point="bodies")
    assert (remark.text, remark.location.line) == ("here", 3)
    assert module.operation.verify() and str(module).count("target_tag") == 1
    assert [support.count(module, x) for x in ("tensor.insert", "tensor.splat")] == [0, 1]


def test_a_script_in_the_payload_is_only_payload():
    module, schedule = parse(
        PAYLOAD
        + SCHEDULE.partition("any_op")[2]
        .replace("@same", "")
        .replace("!op", "!transform.any_op")
        .replace("Identity", "FullyDynamic"),
        SCHEDULE,
    )
    apply_schedule(module, schedule)
    assert "strided" not in str(module) and "FullyDynamic" in str(module)


def test_models_and_hooks():
    program = """
    func.func @main(%t: tensor<2xf32>) -> (tensor<2xf32>, tensor<2xf32>) {
      %0 = "acme.op"(%t) : (tensor<2xf32>) -> tensor<2xf32>
      return %0, %t : tensor<2xf32>, tensor<2xf32>
    }"""
    module, schedule = parse(program, SCHEDULE)
    with pytest.raises(BufferizeError, match=r"acme\.op"):
        apply_schedule(module, schedule, entry_point="bodies")
    assert str(module) == str(parse(program)[0])
    hooks = Options(copy=lambda rewriter, *buffers: rewriter.op("acme.copy", buffers))
    models = {"acme.op": DestinationStyle()}
    apply_schedule(module, schedule, entry_point="bodies", models=models, hooks=hooks)
    assert support.count(module, "acme.copy") == 1


def test_bad_arguments_are_told_apart():
    module, schedule = parse(PAYLOAD, SCHEDULE)
    with pytest.raises(UsageError, match="bodies"):
        apply_schedule(module, schedule, entry_point="bodys")
    with pytest.raises(UsageError, match="payload first"):
        apply_schedule(schedule, module)
    with pytest.raises(UsageError, match="give its module"):
        apply_schedule(module, schedule.body.operations[0])
    with pytest.raises(TypeError, match=r"schedule .* not str"):
        apply_schedule(module, SCHEDULE)


@pytest.mark.parametrize("by_manager", [False, True])
def test_a_hook_may_make_an_unregistered_op_while_a_pass_of_mlir_runs(by_manager):
    context = ir.Context()
    module, schedule = (ir.Module.parse(text, context) for text in (PAYLOAD, SCHEDULE))
    hooks = Options(copy=lambda rewriter, *buffers: rewriter.op("acme.copy", buffers))
    if by_manager:
        manager = passmanager.PassManager("builtin.module", context)
        add_passes(manager, "one-shot-bufferize", context=context, hooks=hooks)
        manager.run(module.operation)
    else:
        apply_schedule(module, schedule, entry_point="bodies", hooks=hooks)
    assert support.count(module, "acme.copy") == 1
