"""`check` and `compare`: right programs pass, each kind of fault fails, and doubt is never ok."""

import numpy as np
import pytest
from support import count, parse

from bufferize.api import make_reference
from bufferize.check import check, compare
from bufferize.ops.model import OpModel
from bufferize.ops.registry import BUILT_IN
from bufferize.ops.use import Use

INSERT = """func.func @main(%t: tensor<4xf32>, %i: index) -> tensor<4xf32> {
  %x = arith.constant 7.0 : f32
  %r = tensor.insert %x into %t[%i] : tensor<4xf32>
  return %r : tensor<4xf32>
}"""
MATMUL = """func.func @main(%a: tensor<?x?xf32>, %b: tensor<?x?xf32>, %c: tensor<?x?xf32>) -> tensor<?x?xf32> {
  %r = linalg.matmul ins(%a, %b : tensor<?x?xf32>, tensor<?x?xf32>) outs(%c : tensor<?x?xf32>) -> tensor<?x?xf32>
  return %r : tensor<?x?xf32>
}"""
M = "memref<4xf32>"
COPY = f"%m = memref.alloc() : {M}\nmemref.copy %t, %m : {M} to {M}"


def against(original, candidate, **options):
    reference = parse(original)
    make_reference(reference)
    return compare(parse(original), parse(candidate), reference, **options)


def insert_as(body, returned="%m", **options):
    """Compare `INSERT` with a bufferization of it that is written by hand."""
    candidate = f"""func.func @main(%t: {M}, %i: index) -> {M} {{
      %x = arith.constant 7.0 : f32
      {body}
      return {returned} : {M}
    }}"""
    return against(INSERT, candidate, **options)


def store(buffer):
    return f"\nmemref.store %x, {buffer}[%i] : {M}\n"


@pytest.mark.parametrize(("args", "peak"), [("preserve", 16), ("update", 0), ("donate", 0)])
def test_a_right_program_passes_and_is_left_alone(args, peak):
    module = parse(INSERT)
    result = check(module, args=args)
    assert result and result.verdict == "ok"
    assert result.peak_bytes == peak
    assert count(module, "tensor.insert") == 1


def test_the_first_differing_element():
    result = insert_as(COPY, inputs={"arg0": [1, 2, 3, 4], 1: 2})
    assert not result
    assert (
        str(result)
        == "@main: failed: result 0 is 3.0 at [2], but should be 7.0 (1 of 4 elements differ)"
    )


@pytest.mark.parametrize(
    ("body", "returned", "problem"),
    [
        (f"%m = memref.alloc() : {M}" + store("%m"), "%m", "result 0 is"),
        (store("%t"), "%t", "preserved argument 0 is 7.0"),
        (COPY + store("%m") + f"%n = memref.alloc() : {M}" + store("%n"), "%m", "leaks 16 bytes"),
        (COPY + store("%m") + f"memref.dealloc %t : {M}", "%m", "frees a buffer of the caller's"),
        (COPY + '\n%no = arith.constant false\ncf.assert %no, "stop"', "%m", "SIGABRT (stop)"),
    ],
)
def test_faults(body, returned, problem):
    result = insert_as(body, returned)
    assert result.verdict == "failed"
    assert problem in str(result)


def test_update_may_write_an_argument():
    assert insert_as(store("%t"), "%t", args="update")


@pytest.mark.parametrize(
    ("facts", "problem"),
    [({"reads": True}, "preserved argument 0"), ({"writes": True}, "result 0")],
)
def test_a_wrong_op_model_fails(facts, problem):
    class HalfTrue(OpModel):
        def describe(self, op):
            return [Use(op, 1, result=op.results[0], **facts)]

        def rewrite(self, op, rewriter):
            BUILT_IN["tensor.insert"].rewrite(op, rewriter)

    result = check(parse(INSERT), models={"tensor.insert": HalfTrue()})
    assert result.verdict == "failed"
    assert problem in str(result)


def test_undefined_elements_are_not_compared():
    original = INSERT.replace(
        "%r = tensor.insert %x into %t",
        "%e = tensor.empty() : tensor<4xf32>\n%r = tensor.insert %x into %e",
    )
    candidate = f"""func.func @main(%t: {M}, %i: index) -> {M} {{
      %x = arith.constant {{}} : f32\n{COPY}{store("%m")}return %m : {M}\n}}"""
    assert against(original, candidate.replace("{}", "7.0"))
    assert not against(original, candidate.replace("{}", "8.0"))


def test_memref_arguments_are_compared():
    original = f"""func.func @main(%t: tensor<4xf32>, %m: {M}) {{
      bufferization.materialize_in_destination %t in writable %m : (tensor<4xf32>, {M}) -> ()
      return
    }}"""
    assert check(parse(original))
    assert "argument 1 is" in str(
        against(original, f"func.func @main(%t: {M}, %m: {M}) {{ return }}")
    )


def test_dynamic_sizes_differ_where_they_can():
    template = """func.func @main(%t: {0}<?x?xf32>) -> index {{
      %axis = arith.constant {1} : index
      %n = {0}.dim %t, %axis : {0}<?x?xf32>
      return %n : index
    }}"""
    original, mixed_up = template.format("tensor", 0), template.format("memref", 1)
    assert against(original, mixed_up).verdict == "failed"
    assert against(original, mixed_up, sizes=3)


def test_dynamic_sizes_agree_where_they_must():
    result = check(parse(MATMUL))
    assert result and result.peak_bytes > 4 * 4 * 4
    assert check(parse(MATMUL), sizes=[2, 3, 3, 5, 2, 5]).peak_bytes == 2 * 5 * 4
    assert check(parse(MATMUL), sizes=[2, 3, 4, 5, 2, 5]).verdict == "cannot run"


def test_indices_are_kept_in_range():
    assert check(parse(INSERT.replace("4x", "1x"))).functions[0].runs == 8


def test_inputs_from_a_file(tmp_path):
    np.savez(tmp_path / "in.npz", np.ones((2, 3)), np.ones((3, 7)), arg2=np.ones((2, 7)))
    result = check(parse(MATMUL), inputs=tmp_path / "in.npz")
    assert result and (result.functions[0].runs, result.peak_bytes) == (1, 2 * 7 * 4)


@pytest.mark.parametrize(
    ("program", "options", "reason"),
    [
        (INSERT, {"inputs": {"weights": 1}}, "'arg0'"),
        (INSERT, {"inputs": {0: [1, 2]}}, "shape [4]"),
        (INSERT, {"inputs": "no/such.npz"}, "cannot read no/such.npz"),
        (INSERT, {"inputs": __file__}, "numpy.savez"),
        (INSERT, {"entry": "other"}, "no such function"),
        (MATMUL, {"sizes": [1, 2]}, "each of the 6"),
        ("", {}, "no public function"),
        ("func.func @main(%t: tensor<*xf32>) { return }", {}, "unranked"),
        (
            'func.func @main() { %no = arith.constant false\ncf.assert %no, "never"\nreturn }',
            {},
            "never",
        ),
    ],
)
def test_what_cannot_run_is_not_ok(program, options, reason):
    result = check(parse(program), **options)
    assert not result
    assert result.verdict == "cannot run"
    assert reason in str(result)


def test_without_main_every_public_function_is_checked():
    result = check(parse(INSERT.replace("@main", "@one") + INSERT.replace("@main", "@two")))
    assert [(each.name, each.verdict) for each in result.functions] == [
        ("one", "ok"),
        ("two", "ok"),
    ]
