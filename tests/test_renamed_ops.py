"""Built-in ops under other names, modelled through the public API, lose nothing."""

from pathlib import Path

import pytest
from mlir import ir

import bufferize
from bufferize.check import check
from bufferize.models import DestinationStyle, Empty, Fill, Reshape, View

ROOT = Path(__file__).parent.parent
PROGRAMS = sorted([*ROOT.glob("benchmarks/models/*.mlir"), *ROOT.glob("examples/*.mlir")])


def to_fill(op, rewriter):
    rewriter.fill(*op.operands)
    rewriter.replace(op)


NAMES = {
    "linalg.fill": "acme.set",
    "tensor.expand_shape": "acme.split",
    "tensor.collapse_shape": "acme.join",
    "tensor.empty": "acme.scratch",
}
MODELS = {
    "acme.set": Fill(rewrite=to_fill),
    "acme.split": Reshape(),
    "acme.join": Reshape(),
    "acme.scratch": Empty(),
}

# A shared fill, a chain that is built in a slice across both reshapes, and a transpose that is
# read through one.
MIXED = """
func.func @main(%a: tensor<4x6xi32>, %w: tensor<6x6xi32>, %big: tensor<8x6xi32>, %n: tensor<?xi32>)
    -> (tensor<8x6xi32>, tensor<4x6xi32>, tensor<2x3x4xi32>, tensor<?x1xi32>) {
  %zero = arith.constant 0 : i32
  %c0 = arith.constant 0 : index
  %e = tensor.empty() : tensor<4x6xi32>
  %f = linalg.fill ins(%zero : i32) outs(%e : tensor<4x6xi32>) -> tensor<4x6xi32>
  %p = linalg.matmul ins(%a, %w : tensor<4x6xi32>, tensor<6x6xi32>)
      outs(%f : tensor<4x6xi32>) -> tensor<4x6xi32>
  %q = linalg.matmul ins(%p, %w : tensor<4x6xi32>, tensor<6x6xi32>)
      outs(%f : tensor<4x6xi32>) -> tensor<4x6xi32>
  %flat = tensor.collapse_shape %q [[0, 1]] : tensor<4x6xi32> into tensor<24xi32>
  %set = tensor.insert %zero into %flat[%c0] : tensor<24xi32>
  %rows = tensor.expand_shape %set [[0, 1]] output_shape [4, 6]
      : tensor<24xi32> into tensor<4x6xi32>
  %r = tensor.insert_slice %rows into %big[4, 0] [4, 6] [1, 1]
      : tensor<4x6xi32> into tensor<8x6xi32>
  %te = tensor.empty() : tensor<6x4xi32>
  %t = linalg.transpose ins(%a : tensor<4x6xi32>) outs(%te : tensor<6x4xi32>) permutation = [1, 0]
  %cut = tensor.expand_shape %t [[0, 1], [2]] output_shape [2, 3, 4]
      : tensor<6x4xi32> into tensor<2x3x4xi32>
  %twice = arith.addi %cut, %cut : tensor<2x3x4xi32>
  %size = tensor.dim %n, %c0 : tensor<?xi32>
  %column = tensor.expand_shape %n [[0, 1]] output_shape [%size, 1]
      : tensor<?xi32> into tensor<?x1xi32>
  return %r, %p, %twice, %column
      : tensor<8x6xi32>, tensor<4x6xi32>, tensor<2x3x4xi32>, tensor<?x1xi32>
}"""


def parse(text):
    context = ir.Context()
    context.allow_unregistered_dialects = True
    return ir.Module.parse(text, context)


def renamed(text):
    module, found = parse(text), []

    def collect(op):
        found.extend([op] * (op.name in NAMES))
        return ir.WalkResult.ADVANCE

    module.operation.walk(collect)
    for op in found:
        attrs = {name: op.attributes[name] for name in ["reassociation"] if name in op.attributes}
        types, place = [result.type for result in op.results], ir.InsertionPoint(op)
        twin = ir.Operation.create(
            NAMES[op.name], types, list(op.operands), attrs, loc=op.location, ip=place
        )
        op.result.replace_all_uses_with(twin.result)
        op.erase()
    return module


def outcome(module, **options):
    """The program that comes out, but for the order of its scalar constants."""
    bufferize.run(module, **options)
    lines = module.operation.get_asm(large_elements_limit=8).splitlines()
    return [line for line in lines if "arith.constant" not in line]


@pytest.mark.parametrize("args", ["preserve", "update", "donate"])
@pytest.mark.parametrize("path", [*PROGRAMS, None], ids=lambda x: x.stem if x else "mixed")
def test_renamed_ops_give_the_same_program(path, args):
    text = path.read_text() if path else MIXED
    assert outcome(renamed(text), args=args, models=MODELS) == outcome(parse(text), args=args)


def test_a_size_keeps_no_renamed_op_alive():
    text = """
    func.func @main(%x: tensor<?xi32>, %n: index, %i: i32) -> tensor<?xi32> {
      %e = tensor.empty(%n) : tensor<?xi32>
      %f = linalg.fill ins(%i : i32) outs(%e : tensor<?xi32>) -> tensor<?xi32>
      %r = linalg.add ins(%x, %x : tensor<?xi32>, tensor<?xi32>)
          outs(%f : tensor<?xi32>) -> tensor<?xi32>
      return %r : tensor<?xi32>
    }"""
    assert outcome(renamed(text), models=MODELS) == outcome(parse(text))


def test_renamed_ops_give_the_right_values():
    result = check(renamed(MIXED), args="update", models=MODELS)
    assert result.ok, str(result)


def test_a_fill_is_known_by_what_its_model_promises():
    plain = DestinationStyle(overwrites=True, elementwise=True, pure=True, rewrite=to_fill)
    models = {**MODELS, "acme.set": plain}
    assert outcome(renamed(MIXED), models=models) == outcome(parse(MIXED))


def test_a_fill_from_memory_is_not_repeated():
    module = parse("""
    func.func @main(%m: memref<i32>, %x: i32, %i: index) -> (tensor<4xi32>, tensor<4xi32>) {
      %e = tensor.empty() : tensor<4xi32>
      %f = "acme.spread"(%m, %e) : (memref<i32>, tensor<4xi32>) -> tensor<4xi32>
      memref.store %x, %m[] : memref<i32>
      %g = tensor.insert %x into %f[%i] : tensor<4xi32>
      return %f, %g : tensor<4xi32>, tensor<4xi32>
    }""")
    model = DestinationStyle(overwrites=True, elementwise=True, pure=True)
    assert len(bufferize.run(module, models={"acme.spread": model}).copies) == 1


def test_a_view_that_tells_its_type_lets_a_transpose_go_unstored():
    class Same(View):
        def view_type(self, op, source):
            return source

    text = """
    func.func @main(%a: tensor<4x6xi32>, %i: index) -> i32 {
      %e = tensor.empty() : tensor<6x4xi32>
      %t = linalg.transpose ins(%a : tensor<4x6xi32>) outs(%e : tensor<6x4xi32>)
          permutation = [1, 0]
      %v = "acme.same"(%i, %t) : (index, tensor<6x4xi32>) -> tensor<6x4xi32>
      %x = tensor.extract %v[%i, %i] : tensor<6x4xi32>
      return %x : i32
    }"""
    for kind, is_stored in ((View, True), (Same, False)):
        models = {"acme.same": kind(lambda op, source, rewriter: source, source=1)}
        assert ("memref.alloc" in "".join(outcome(parse(text), models=models))) == is_stored
        assert check(parse(text), models=models).ok


@pytest.mark.parametrize(
    ("model", "problem"),
    [(Reshape(), "`groups` is missing"), (Reshape(lambda op: [[1, 0]]), "do not divide 2")],
)
def test_a_reshape_with_wrong_groups_is_refused(model, problem):
    module = parse("""
    func.func @main(%a: tensor<4x6xi32>) -> tensor<24xi32> {
      %v = "acme.flatten"(%a) : (tensor<4x6xi32>) -> tensor<24xi32>
      return %v : tensor<24xi32>
    }""")
    with pytest.raises(bufferize.BufferizeError, match=problem):
        bufferize.run(module, models={"acme.flatten": model})
