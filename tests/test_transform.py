"""Transform scripts, whose bufferization ops are run by us and all others by MLIR."""

import subprocess
import sys

import numpy as np
import pytest
import support
from support import CONFLICT

from bufferize import BufferizeError
from bufferize.opt import UsageError, run_pipeline

ANY = "!transform.any_op"
SAME = f"({ANY}) -> {ANY}"
ONE_SHOT = "transform.bufferization.one_shot_bufferize"
WHOLE = f"{ONE_SHOT} layout{{IdentityLayoutMap}} %root {{bufferize_function_boundaries = true}} : {SAME}"
FUNCTIONS = f'%f = transform.structured.match ops{{["func.func"]}} in %root : {SAME}'

MATMUL = """
func.func @main(%a: tensor<4x4xf32>, %b: tensor<4x4xf32>) -> tensor<4x4xf32> {
  %zero = arith.constant 0.0 : f32
  %e = tensor.empty() : tensor<4x4xf32>
  %z = linalg.fill ins(%zero : f32) outs(%e : tensor<4x4xf32>) -> tensor<4x4xf32>
  %m = linalg.matmul ins(%a, %b : tensor<4x4xf32>, tensor<4x4xf32>) outs(%z : tensor<4x4xf32>) -> tensor<4x4xf32>
  return %m : tensor<4x4xf32>
}"""
UNKNOWN = """
func.func @main() -> tensor<4xf32> {
  %e = tensor.empty() : tensor<4xf32>
  %t = "my.op"(%e) : (tensor<4xf32>) -> tensor<4xf32>
  return %t : tensor<4xf32>
}"""


def script(*lines):
    body = "\n".join(lines)
    return f"""
module attributes {{transform.with_named_sequence}} {{
  transform.named_sequence @__transform_main(%root: {ANY} {{transform.consumed}}) {{
    {body}
    transform.yield
  }}
}}"""


def transformed(payload, *lines):
    """The payload after the script, and the remarks. The script must be left as it was."""
    module = support.parse(payload + script(*lines))
    before = str(list(module.body.operations)[-1])
    messages = run_pipeline(module, "transform-interpreter")
    *_, after = module.body.operations
    assert str(after) == before
    after.erase()
    assert "bufferize" not in str(module)
    return module, [message.text for message in messages if message.severity == "remark"]


def test_a_schedule_that_tiles_bufferizes_and_lowers():
    module, _ = transformed(
        MATMUL,
        f'%m = transform.structured.match ops{{["linalg.matmul"]}} in %root : {SAME}',
        f"%t, %l = transform.structured.tile_using_for %m tile_sizes [2] : ({ANY}) -> ({ANY}, {ANY})",
        f"transform.bufferization.eliminate_empty_tensors %root : {ANY}",
        f'transform.annotate %l "still_valid" : {ANY}',
        f"%new = {WHOLE}",
        FUNCTIONS.replace("%root", "%new"),
        f"transform.bufferization.buffer_loop_hoisting %f : {ANY}",
        f'%g = transform.apply_registered_pass "buffer-deallocation-pipeline" to %f : {SAME}',
        f'%h = transform.apply_registered_pass "convert-linalg-to-loops" to %g : {SAME}',
    )
    assert "tensor<" not in str(module) and "linalg." not in str(module)
    assert "still_valid" in str(module)
    a, b = np.arange(32, dtype=np.float32).reshape(2, 4, 4)
    np.testing.assert_array_equal(support.execute_buffers(module, a, b)[0], a @ b)


def test_copies_can_be_linalg_ops():
    attrs = 'true, memcpy_op = "linalg.copy"'
    module, _ = transformed(CONFLICT, f"%new = {WHOLE.replace('true', attrs)}")
    assert (support.count(module, "linalg.copy"), support.count(module, "memref.copy")) == (1, 0)
    updated, old = support.execute_buffers(module, np.arange(4, dtype=np.float32), np.float32(9))
    assert (updated.tolist(), old) == ([0, 9, 2, 3], 1)


def test_one_function_keeps_its_signature_and_gets_its_global():
    payload = """
    func.func @main(%i: index) -> f32 {
      %c = arith.constant dense<[1.0, 2.0]> : tensor<2xf32>
      %x = tensor.extract %c[%i] : tensor<2xf32>
      return %x : f32
    }
    func.func private @declared(tensor<2xf32>)"""
    module, _ = transformed(payload, FUNCTIONS, f"%new = {ONE_SHOT} %f : {SAME}")
    assert support.count(module, "memref.global") == 1
    assert "@declared(tensor<2xf32>)" in str(module)


def test_analysis_only():
    attrs = "{test_analysis_only = true, print_conflicts = true, dump_alias_sets = true}"
    module, _ = transformed(CONFLICT, FUNCTIONS, f"%new = {ONE_SHOT} %f {attrs} : {SAME}")
    for mark in ('["none", "false", "none"]', "NOT-WRITABLE", '[["%inserted"]]'):
        assert mark in str(module)


def test_new_allocations_come_in_the_order_of_the_handle():
    payload = """
    func.func @main() -> (tensor<1xf32>, tensor<2xf32>) {
      %a = tensor.empty() : tensor<1xf32>
      %b = tensor.empty() : tensor<2xf32>
      return %a, %b : tensor<1xf32>, tensor<2xf32>
    }"""
    empty, alloc = '!transform.op<"tensor.empty">', '!transform.op<"bufferization.alloc_tensor">'
    module, _ = transformed(
        payload,
        f'%e = transform.structured.match ops{{["tensor.empty"]}} in %root : ({ANY}) -> {empty}',
        f"%a, %b = transform.split_handle %e : ({empty}) -> ({empty}, {empty})",
        f"%both = transform.merge_handles %b, %a : {empty}",
        f"%new = transform.bufferization.empty_tensor_to_alloc_tensor %both : ({empty}) -> {alloc}",
        f"%first, %second = transform.split_handle %new : ({alloc}) -> ({alloc}, {alloc})",
        f'transform.annotate %first "first" : {alloc}',
    )
    assert "bufferization.alloc_tensor() {first} : tensor<2xf32>" in str(module)
    assert "tensor.empty" not in str(module) and "unrealized" not in str(module)


@pytest.mark.parametrize(("limit", "on_stack"), [(8, 0), (64, 1)])
def test_options_of_a_pass_may_be_parameters(limit, on_stack):
    module, _ = transformed(
        "func.func @main() { %m = memref.alloc() : memref<4xf32> \n return }",
        FUNCTIONS,
        f"%n = transform.param.constant {limit} -> !transform.any_param",
        '%g = transform.apply_registered_pass "promote-buffers-to-stack" with options ='
        f' {{"max-alloc-size-in-bytes" = %n}} to %f : ({ANY}, !transform.any_param) -> {ANY}',
    )
    assert support.count(module, "memref.alloca") == on_stack


def test_a_wrong_option_is_found_before_the_script_runs():
    module = support.parse(
        MATMUL
        + script(
            f"%new = {WHOLE}",
            '%g = transform.apply_registered_pass "one-shot-bufferize" with options ='
            f' {{"allow-unknown-op" = true}} to %new : {SAME}',
        )
    )
    before = str(module)
    with pytest.raises(UsageError, match="'allow-unknown-ops'"):
        run_pipeline(module, "transform-interpreter")
    assert str(module) == before


def test_a_failure_names_the_op_and_the_transform():
    module = support.parse(UNKNOWN + script(f"%new = {WHOLE}"))
    before = str(module)
    with pytest.raises(BufferizeError) as raised:
        run_pipeline(module, "transform-interpreter")
    cause, summary = [x for x in raised.value.messages if x.severity == "error"]
    assert "op was not bufferized" in cause.text and cause.location.line == 4
    assert (summary.text, summary.location.line) == ("bufferization failed", 9)
    assert str(module) == before


def test_only_functions_and_modules_are_taken():
    fills = f'%f = transform.structured.match ops{{["linalg.fill"]}} in %root : {SAME}'
    with pytest.raises(BufferizeError, match="expected module or function target"):
        transformed(MATMUL, fills, f"%new = {ONE_SHOT} %f : {SAME}")


def test_the_consumed_handle_is_invalid():
    with pytest.raises(BufferizeError, match="invalidated by a previously executed"):
        transformed(MATMUL, FUNCTIONS, f"%new = {WHOLE}", f'transform.annotate %f "late" : {ANY}')


def test_alternatives_roll_back():
    module, remarks = transformed(
        UNKNOWN,
        FUNCTIONS,
        f"transform.alternatives %f : {ANY} {{ ^bb0(%one: {ANY}):",
        f'  %g = transform.apply_registered_pass "empty-tensor-to-alloc-tensor" to %one : {SAME}',
        f"  %new = {ONE_SHOT} %g : {SAME}",
        f"  transform.yield }}, {{ ^bb0(%two: {ANY}):",
        f'  transform.debug.emit_remark_at %two, "second" : {ANY}',
        "  transform.yield }",
    )
    assert remarks == ["second"]
    assert "tensor.empty" in str(module) and "alloc_tensor" not in str(module)


def test_an_alternative_that_succeeds_is_kept_and_gives_its_results():
    module, _ = transformed(
        CONFLICT + CONFLICT.replace("@main", "@other"),
        FUNCTIONS,
        f"%r = transform.alternatives %f : {ANY} -> {ANY} {{ ^bb0(%one: {ANY}):",
        f"  %new = {ONE_SHOT} %one : {SAME}",
        f"  transform.yield %new : {ANY} }}",
        f'transform.annotate %r "done" : {ANY}',
    )
    assert support.count(module, "memref.store") == str(module).count("done") == 2


def test_the_payload_is_as_it_was_when_all_alternatives_fail():
    lines = (
        FUNCTIONS,
        f"transform.alternatives %f : {ANY} {{ ^bb0(%one: {ANY}):",
        f'  %g = transform.apply_registered_pass "empty-tensor-to-alloc-tensor" to %one : {SAME}',
        f"  %new = {ONE_SHOT} %g : {SAME}",
        "  transform.yield }",
    )
    module = support.parse(UNKNOWN + script(*lines))
    before = str(module)
    with pytest.raises(BufferizeError, match="all alternatives failed"):
        run_pipeline(module, "transform-interpreter")
    assert str(module) == before


def test_the_script_can_be_erased_afterwards():
    module = support.parse(MATMUL + script(f"%new = {WHOLE}"))
    run_pipeline(module, "transform-interpreter, test-transform-dialect-erase-schedule")
    assert "memref.alloc" in str(module) and "!transform" not in str(module)


def test_each_function_in_turn():
    module, _ = transformed(
        CONFLICT + CONFLICT.replace("@main", "@other"),
        FUNCTIONS,
        f"transform.foreach %f : {ANY} {{ ^bb0(%one: {ANY}):",
        f"  %new = {ONE_SHOT} %one : {SAME}",
        "}",
    )
    assert support.count(module, "memref.store") == 2


def adding(name, number):
    return f"""
    func.func @{name}(%i: index) -> f32 {{
      %a = arith.constant dense<[{number}.0, 0.0]> : tensor<2xf32>
      %b = arith.constant dense<[{number}00.0, 0.0]> : tensor<2xf32>
      %x = tensor.extract %a[%i] : tensor<2xf32>
      %y = tensor.extract %b[%i] : tensor<2xf32>
      %sum = arith.addf %x, %y : f32
      return %sum : f32
    }}"""


@pytest.mark.parametrize("order", ["", "%f = transform.merge_handles %c, %a, %b : " + ANY])
def test_functions_that_take_turns_each_get_their_own_globals(order):
    split = f"%a, %b, %c = transform.split_handle %all : ({ANY}) -> ({ANY}, {ANY}, {ANY})"
    module, _ = transformed(
        "".join(adding(f"f{k}", k) for k in (1, 2, 3)),
        *([FUNCTIONS.replace("%f", "%all"), split, order] if order else [FUNCTIONS]),
        f"transform.foreach %f : {ANY} {{ ^bb0(%one: {ANY}):",
        f"  transform.bufferization.eliminate_empty_tensors %one : {ANY}",
        f"  %new = {ONE_SHOT} %one : {SAME}",
        f'  transform.annotate %new "done" : {ANY} }}',
    )
    assert (support.count(module, "builtin.module"), str(module).count("done")) == (1, 3)
    for k in (1, 2, 3):
        assert support.execute_buffers(module, 0, entry=f"f{k}") == [101 * k]


def test_a_script_does_not_wait_for_the_threads_of_its_context():
    text = MATMUL + adding("other", 1) + script(f"%new = {WHOLE}")
    program = f"""
from bufferize.opt import run_pipeline
from mlir import ir
module = ir.Module.parse({text!r}, ir.Context())
run_pipeline(module, "transform-interpreter, test-transform-dialect-erase-schedule")
print(module)"""
    done = subprocess.run(
        [sys.executable, "-c", program], capture_output=True, text=True, timeout=60
    )
    assert done.returncode == 0, done.stderr
    assert support.execute_buffers(done.stdout, 0, entry="other") == [101]


def test_mlirs_passes_are_not_run_on_the_running_script():
    free = f'%g = transform.apply_registered_pass "buffer-deallocation-pipeline" to %new : {SAME}'
    with pytest.raises(BufferizeError, match=r"cannot apply transform to itself.*match the func"):
        transformed(MATMUL, f"%new = {WHOLE}", free)


def test_a_preloaded_library_uses_our_ops(tmp_path):
    # Upstream has no bufferization for arith on tensors.
    module = support.parse("""
    func.func @main(%t: tensor<2xf32>) -> tensor<2xf32> {
      %s = arith.addf %t, %t : tensor<2xf32>
      return %s : tensor<2xf32>
    }""")
    library = tmp_path / "my schedule.mlir"
    library.write_text(script(f"%new = {WHOLE}"))
    # MLIR keeps a library for the life of the context.
    module = type(module).parse(str(module), type(module.context)())
    preload = f'transform-preload-library{{transform-library-paths="{library}"}}'
    run_pipeline(module, f"{preload}, transform-interpreter")
    assert support.execute_buffers(str(module), np.float32([1, 2]))[0].tolist() == [2, 4]
