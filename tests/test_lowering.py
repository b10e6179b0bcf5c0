"""`lower_to_llvm`, and the lowering passes of `bufferize-opt`, run with nothing of ours around."""

import ctypes

import pytest
from mlir import passmanager
from mlir.execution_engine import ExecutionEngine
from support import bufferized, parse

import bufferize
from bufferize import opt

STOCK = """builtin.module(
    func.func(lower-vector-mask, lower-vector-multi-reduction), convert-linalg-to-loops,
    convert-vector-to-scf, memref-expand, expand-strided-metadata, lower-affine, convert-scf-to-cf,
    convert-complex-to-standard, convert-math-to-funcs, convert-math-to-llvm, convert-math-to-libm,
    convert-vector-to-llvm, convert-to-llvm, reconcile-unrealized-casts)"""
ONE_BY_ONE = """builtin.module(
    func.func(lower-vector-mask), convert-linalg-to-loops, convert-vector-to-scf,
    expand-strided-metadata, lower-affine, convert-scf-to-cf, convert-vector-to-llvm,
    convert-arith-to-llvm, finalize-memref-to-llvm, convert-func-to-llvm, convert-cf-to-llvm,
    convert-ub-to-llvm, reconcile-unrealized-casts)"""

# Each turns `%m`, which holds 0 0 0 0, into 1 0 1 1. `%g` holds that already.
MOVES = {
    "copy": "memref.copy %g, %m : M to M",
    "linalg": "linalg.copy ins(%g : M) outs(%m : M)",
    "affine": "affine.for %k = 0 to 4 { %x = affine.load %g[%k] : M\naffine.store %x, %m[%k] : M }",
    "vector": "%v = vector.load %g[%c0] : M, V\nvector.store %v, %m[%c0] : M, V",
    "constant vector": "%v = arith.constant dense<[1, 0, 1, 1]> : V\nvector.store %v, %m[%c0] : M, V",
    "padded transfer": """%v = vector.transfer_read %g[%c1], %one : M, V
        vector.transfer_write %v, %m[%c1] : V, M
        memref.store %one, %m[%c0] : M""",
    "matrix transfer": """
        %s = memref.expand_shape %g [[0, 1]] output_shape [2, 2] : M into memref<2x2xE>
        %v = vector.transfer_read %s[%c0, %c0], %one : memref<2x2xE>, vector<2x2xE>
        %w = vector.shape_cast %v : vector<2x2xE> to V
        vector.transfer_write %w, %m[%c0] : V, M""",
    "masked": """%ones = vector.broadcast %one : E to V
        %v = vector.maskedload %g[%c0], %mask, %ones : M, vector<4xi1>, V into V
        vector.maskedstore %m[%c0], %mask, %v : M, vector<4xi1>, V""",
    "under a mask": """%ones = vector.broadcast %one : E to V
        vector.mask %mask { vector.transfer_write %ones, %m[%c0] : V, M } : vector<4xi1>""",
    "gather": """%at = arith.constant dense<[3, 1, 0, 2]> : vector<4xi32>
        %ones = vector.broadcast %one : E to V
        %v = vector.gather %g[%c0][%at], %mask, %ones : M, vector<4xi32>, vector<4xi1>, V into V
        vector.scatter %m[%c0][%at], %mask, %v : M, vector<4xi32>, vector<4xi1>, V""",
    "atomic": """%x = memref.atomic_rmw addi %one, %m[%c0] : (E, M) -> E
        %y = memref.atomic_rmw maxu %one, %m[%c2] : (E, M) -> E
        %z = memref.atomic_rmw assign %x, %m[%c1] : (E, M) -> E
        %w = memref.generic_atomic_rmw %m[%c3] : M {
        ^bb0(%old: E):
          %new = arith.xori %old, %one : E
          memref.atomic_yield %new : E
        }""",
}
PROGRAM = """
memref.global "private" constant @g : M = dense<[1, 0, 1, 1]>
func.func @main() -> i32 attributes {llvm.emit_c_interface} {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c2 = arith.constant 2 : index
  %c3 = arith.constant 3 : index
  %c4 = arith.constant 4 : index
  %none = arith.constant 0 : E
  %one = arith.constant 1 : E
  %mask = arith.constant dense<[true, false, true, true]> : vector<4xi1>
  %zero = arith.constant 0 : i32
  %ten = arith.constant 10 : i32
  %g = memref.get_global @g : M
  %m = memref.alloc() : M
  linalg.fill ins(%none : E) outs(%m : M)
  @move
  %r = scf.for %i = %c0 to %c4 step %c1 iter_args(%number = %zero) -> i32 {
    %narrow = memref.load %m[%i] : M
    %digit = arith.extui %narrow : E to i32
    %moved = arith.muli %number, %ten : i32
    %next = arith.addi %moved, %digit : i32
    scf.yield %next : i32
  }
  memref.dealloc %m : M
  return %r : i32
}"""


def program(move, width):
    text = PROGRAM.replace("@move", MOVES[move]).replace("M", "memref<4xE>")
    return parse(text.replace("V", "vector<4xE>").replace("E", f"i{width}"))


def result_of(module):
    result = ctypes.c_int32()
    ExecutionEngine(module, opt_level=0).invoke("main", ctypes.pointer(result))
    return result.value


@pytest.mark.parametrize("width", [1, 4, 7])
@pytest.mark.parametrize("move", MOVES)
def test_narrow_elements(move, width):
    module = program(move, width)
    bufferize.lower_to_llvm(module)
    assert result_of(module) == 1011


@pytest.mark.parametrize("pipeline", [STOCK, ONE_BY_ONE], ids=["stock", "one by one"])
@pytest.mark.parametrize("move", MOVES)
def test_narrow_elements_in_a_pipeline_of_the_user(move, pipeline):
    module = program(move, 3)
    opt.run_pipeline(module, "".join(pipeline.split()))
    assert result_of(module) == 1011


def test_stock_passes_lower_our_output():
    module = bufferized("""func.func @main() -> i32 attributes {llvm.emit_c_interface} {
      %i = arith.constant 1 : index
      %t = arith.constant dense<[2, 3]> : tensor<2xi32>
      %u = arith.muli %t, %t : tensor<2xi32>
      %x = tensor.extract %u[%i] : tensor<2xi32>
      return %x : i32
    }""")
    passmanager.PassManager.parse("".join(STOCK.split()), module.context).run(module.operation)
    assert result_of(module) == 9


def test_what_does_not_lower_is_named_and_nothing_changes():
    module = parse('func.func @main() {\n"my.op"() : () -> ()\nreturn }')
    before = str(module)
    with pytest.raises(bufferize.BufferizeError, match=r"2:1: error: 'my\.op' has no lowering"):
        bufferize.lower_to_llvm(module)
    assert str(module) == before


def test_a_buffer_in_a_memory_space_is_freed():
    text = PROGRAM.replace("@move", MOVES["linalg"]).replace("M", "memref<4xE, 1>")
    module = parse(text.replace("E", "i8"))
    bufferize.lower_to_llvm(module)
    assert result_of(module) == 1011


def test_narrow_elements_in_a_transform_script():
    module = parse(f"""module attributes {{transform.with_named_sequence}} {{
      {program("affine", 4).operation.get_asm().replace("module", "module @payload", 1)}
      transform.named_sequence @__transform_main(%root: !transform.any_op) {{
        %f = transform.structured.match ops{{["func.func"]}} in %root : (!transform.any_op) -> !transform.any_op
        %m = transform.get_parent_op %f : (!transform.any_op) -> !transform.any_op
        %a = transform.apply_registered_pass "lower-affine" to %m : (!transform.any_op) -> !transform.any_op
        %b = transform.apply_registered_pass "convert-linalg-to-loops" to %a : (!transform.any_op) -> !transform.any_op
        %c = transform.apply_registered_pass "finalize-memref-to-llvm" to %b : (!transform.any_op) -> !transform.any_op
        transform.yield
      }}
    }}""")
    opt.run_pipeline(module, "transform-interpreter")
    payload = parse(str(module.body.operations[0]))
    bufferize.lower_to_llvm(payload)
    assert result_of(payload) == 1011
