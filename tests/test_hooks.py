"""Each hook of the Python API, in a real use."""

import numpy as np
import pytest
import support
from support import CONFLICT

from bufferize import BufferizeError, plugins
from bufferize.api import editing
from bufferize.ir import symbols
from bufferize.models import (
    Allocation,
    DestinationStyle,
    Free,
    Hooks,
    Integer,
    MemRef,
    Slice,
    Strided,
    SubsetInsertion,
    View,
    library_call,
    register,
    segments,
)
from bufferize.ops.registry import Models
from bufferize.opt import Options, run_pipeline
from bufferize.passes.copy_insertion import analyse, insert_copies
from bufferize.passes.empty_elimination import build_extraction, eliminate_empty_tensors
from bufferize.passes.empty_placement import insertion_point

BOUNDARIES = "one-shot-bufferize{bufferize-function-boundaries}"
WHOLE = "one-shot-bufferize{bufferize-function-boundaries function-boundary-type-conversion=identity-layout-map}"
FREE = "ownership-based-buffer-deallocation"
CONSTANT = """
func.func @main(%i: index) -> f32 {
  %c = arith.constant dense<[1.0, 2.0]> : tensor<2xf32>
  %x = tensor.extract %c[%i] : tensor<2xf32>
  return %x : f32
}"""
INSERTION = """
func.func @main(%t: tensor<4xf32>, %x: f32) -> (tensor<4xf32>, index) {
  %zero = arith.constant 0 : index
  %there = tensor.extract_slice %t[1] [2] [1] : tensor<4xf32> to tensor<2xf32>
  %n = tensor.dim %there, %zero : tensor<2xf32>
  %e = tensor.empty() : tensor<2xf32>
  %f = linalg.fill ins(%x : f32) outs(%e : tensor<2xf32>) -> tensor<2xf32>
  %r = tensor.insert_slice %f into %t[1] [2] [1] : tensor<2xf32> into tensor<4xf32>
  return %r, %n : tensor<4xf32>, index
}"""


def after(program, *steps, models=None, **hooks):
    module = support.parse(program)
    run_pipeline(module, ",".join(steps), models=models, hooks=Options(**hooks))
    return module


def run(module, *inputs):
    return [x.tolist() for x in support.execute_buffers(module, *map(np.float32, inputs))]


def test_the_state_builds_one_symbol_table_for_all_functions(monkeypatch):
    built, build = [], symbols.SymbolTable
    monkeypatch.setattr(symbols, "SymbolTable", lambda op: built.append(op) or build(op))
    functions = (CONSTANT.replace("@main", f"@f{k}").replace("2.0", f"{k}.0") for k in range(200))
    assert support.count(after("".join(functions), BOUNDARIES), "memref.global") == 200
    assert len(built) == 1


@pytest.mark.parametrize("is_on_function", [False, True])
def test_the_state_reaches_every_rewrite_and_its_table_follows_the_module(is_on_function):
    def counted_call(op, rewriter):
        state = rewriter.state
        calls = state.extras["calls"] = state.extras.get("calls", 0) + 1
        table = state.symbols.around(op)
        if calls == 1:
            table.erase(table.lookup("obsolete"))
            table.lookup("old_name").set_attr("sym_name", "step2")
            state.symbols.invalidate(table.module)
        library_call(f"step{calls}")(op, rewriter)

    program = """
    func.func private @obsolete()
    func.func private @old_name(memref<?xf32, strided<[?], offset: ?>>)
    func.func @main(%t: tensor<4xf32>) -> tensor<4xf32> {
      %a = "my.step"(%t) : (tensor<4xf32>) -> tensor<4xf32>
      %b = "my.step"(%a) : (tensor<4xf32>) -> tensor<4xf32>
      return %b : tensor<4xf32>
    }"""
    module, models = support.parse(program), {"my.step": DestinationStyle(rewrite=counted_call)}
    if is_on_function:
        run_pipeline(module.body.operations[2], "one-shot-bufferize", models=models)
    else:
        run_pipeline(module, WHOLE, models=models)
    module.operation.verify()
    assert [op.attributes["sym_name"].value for op in module.body] == ["step1", "step2", "main"]


def test_an_encoding_becomes_the_layout_of_an_argument():
    def argument_type(tensor, space, function):
        assert function.attr("sym_name") == "main"
        layout = Strided((1, tensor.shape[0]), 0) if tensor.encoding == "columns" else None
        return MemRef(tensor.shape, tensor.element, layout, space)

    program = """
    func.func @main(%t: tensor<2x3xf32, "columns">, %i: index) -> f32 {
      %x = tensor.extract %t[%i, %i] : tensor<2x3xf32, "columns">
      return %x : f32
    }"""
    text = str(after(program, BOUNDARIES, argument_type=argument_type))
    assert "@main(%arg0: memref<2x3xf32, strided<[1, 2]>>" in text


def padded(tensor, space):
    return MemRef(tensor.shape, tensor.element, Strided((None,), 8), space)


def test_the_type_of_a_buffer_of_unknown_origin():
    text = str(after(CONFLICT, "one-shot-bufferize", unknown_type=padded))
    assert "tensor<4xf32> to memref<4xf32, strided<[?], offset: 8>>" in text


def test_a_constant_keeps_the_identity_layout_whatever_the_converter_does():
    text = str(after(CONSTANT, "one-shot-bufferize", unknown_type=padded))
    assert "@__constant_2xf32 : memref<2xf32> =" in text
    kept = after(CONSTANT, "one-shot-bufferize{dialect-filter=tensor}", unknown_type=padded)
    assert "to_buffer" in str(kept) and "strided" not in str(kept)


def test_the_default_memory_space():
    text = str(after(CONFLICT, WHOLE, memory_space=lambda tensor: Integer(3)))
    assert text.count("memref<4xf32") == text.count("memref<4xf32, 3>") > 0
    with pytest.raises(BufferizeError, match="could not infer memory space"):
        after(CONFLICT, "one-shot-bufferize{must-infer-memory-space}")


def test_an_op_filter_leaves_the_rest_for_a_second_run():
    module = after(CONFLICT, "one-shot-bufferize", op_filter=lambda op: op.name != "tensor.insert")
    assert (support.count(module, "tensor.insert"), support.count(module, "memref.load")) == (1, 1)
    assert run(after(module, WHOLE, FREE), range(4), 9) == [[0, 9, 2, 3], 1]


def test_a_hook_gets_a_builder_for_another_place_from_the_state():
    def copy(at, source, target):
        return at.state.ahead_of(at.anchor).op("memref.copy", (source, target))

    assert run(after(CONFLICT, WHOLE, FREE, copy=copy), range(4), 9) == [[0, 9, 2, 3], 1]
    with pytest.raises(BufferizeError, match=r"use `builder\.state\.ahead_of\(op\)`"):
        after(CONFLICT, WHOLE, copy=lambda at, source, target: at.ahead_of(at.anchor))


def test_callbacks_make_the_allocations_and_the_copies():
    def allocate(rewriter, type_, sizes):
        attrs = {"operandSegmentSizes": segments(len(sizes), 0), "pool": "fast"}
        return rewriter.value("memref.alloc", sizes, type_, attrs)

    def copy(rewriter, source, target):
        return rewriter.op("memref.copy", (source, target), (), {"engine": "dma"})

    module = after(CONFLICT, WHOLE, FREE, allocate=allocate, copy=copy)
    assert 'pool = "fast"' in str(module) and 'engine = "dma"' in str(module)
    assert run(module, range(4), 9) == [[0, 9, 2, 3], 1]


class Pooled(Allocation):
    def free(self, builder, buffer):
        builder.op("pool.release", (buffer,))

    def clone(self, builder, buffer, reason):
        twin = builder.value("pool.take", (), buffer.type)
        builder.copy(buffer, twin, reason)
        return twin

    def to_stack(self, op):
        op.become("memref.alloca", attrs={"operandSegmentSizes": segments(0, 0)})
        return True


POOL = {"pool.take": Pooled(), "pool.release": Free()}
POOLED_LOOP = """
func.func @main(%x: f32, %n: index) {
  %zero = arith.constant 0 : index
  %one = arith.constant 1 : index
  scf.for %i = %zero to %n step %one {
    %m = "pool.take"() : () -> memref<4xf32>
    memref.store %x, %m[%zero] : memref<4xf32>
  }
  return
}"""


def test_an_allocation_of_the_user_is_hoisted_freed_and_promoted():
    text = str(after(POOLED_LOOP, "buffer-loop-hoisting", FREE, models=POOL))
    assert text.index("pool.take") < text.index("scf.for") < text.rindex('}\n    "pool.release')
    text = str(
        after(POOLED_LOOP, "buffer-loop-hoisting", "promote-buffers-to-stack", FREE, models=POOL)
    )
    assert "memref.alloca" in text and "pool." not in text


def test_an_allocation_of_the_user_is_cloned_as_it_says():
    program = """
    func.func @main(%c: i1, %given: memref<4xf32>) -> memref<4xf32> {
      %r = scf.if %c -> memref<4xf32> {
        %m = "pool.take"() : () -> memref<4xf32>
        scf.yield %m : memref<4xf32>
      } else {
        scf.yield %given : memref<4xf32>
      }
      return %r : memref<4xf32>
    }"""
    module = after(program, FREE, models=POOL)
    assert (support.count(module, "pool.take"), support.count(module, "memref.copy")) == (2, 1)


def eliminated(extract):
    module = support.parse(INSERTION)
    with editing(module) as root:
        analysis = analyse(root, Models(), Options(function_boundaries=True))
        replaced = eliminate_empty_tensors(analysis, extract)
    assert run(after(module, WHOLE, FREE), range(4), 9) == [[0, 9, 9, 3], 2]
    return replaced, support.count(module, "tensor.extract_slice")


def test_the_extraction_is_built_declined_or_reused():
    def build(insertion, empty, user):
        assert [x.name for x in (insertion, empty, user)] == [
            "tensor.insert_slice",
            "tensor.empty",
            "linalg.fill",
        ]
        assert insertion_point(empty, user, insertion.operands[1:]) is empty
        assert insertion_point(empty, user, insertion.results) is None
        return build_extraction(insertion, empty, user, Models())

    def reuse(insertion, empty, user):
        return next(op.result for op, _ in insertion.operands[1].uses if op is not insertion)

    assert eliminated(build) == (1, 2)
    assert eliminated(lambda insertion, empty, user: None) == (0, 1)
    assert eliminated(reuse) == (1, 1)


def test_ops_of_the_user_are_subset_insertions_and_extractions():
    def row(op):
        return Slice.dense([op.operands[-1], 0], [1, 2])

    models = {
        "my.set_row": SubsetInsertion(row),
        "my.row": View(
            lambda op, buffer, rewriter: rewriter.subview(buffer, row(op), (2,)), part=row
        ),
    }
    program = """
    func.func @main(%t: tensor<2x2xf32>, %x: f32) -> tensor<2x2xf32> {
      %zero = arith.constant 0 : index
      %one = arith.constant 1 : index
      %e = tensor.empty() : tensor<2xf32>
      %f = linalg.fill ins(%x : f32) outs(%e : tensor<2xf32>) -> tensor<2xf32>
      %a = "my.set_row"(%f, %t, %zero) : (tensor<2xf32>, tensor<2x2xf32>, index) -> tensor<2x2xf32>
      %r = "my.row"(%a, %one) : (tensor<2x2xf32>, index) -> tensor<2xf32>
      %g = tensor.insert %x into %r[%one] : tensor<2xf32>
      %b = "my.set_row"(%g, %a, %one) : (tensor<2xf32>, tensor<2x2xf32>, index) -> tensor<2x2xf32>
      return %b : tensor<2x2xf32>
    }"""
    module = after(program, "eliminate-empty-tensors", WHOLE, models=models)
    assert "memref.alloc" not in str(module) and "memref.copy" not in str(module)
    assert run(after(module, FREE), [[0, 1], [2, 3]], 9) == [[[9, 9], [2, 9]]]


def test_copies_are_inserted_from_an_analysis_that_exists():
    module = support.parse(CONFLICT)
    with editing(module.body.operations[0]) as function:
        counts = insert_copies(analyse(function, Models(), Options()))
    assert counts == {"num-tensor-in-place": 2, "num-tensor-out-of-place": 1}
    assert "alloc_tensor() copy(%arg0)" in str(module)


def test_registering_a_model_twice_is_harmless(monkeypatch):
    monkeypatch.setattr(plugins, "_registered", {})
    program = CONFLICT.replace(
        "tensor.insert %x into %t[%i] : tensor<4xf32>",
        '"my.set"(%x, %t, %i) : (f32, tensor<4xf32>, index) -> tensor<4xf32>',
    )
    model = DestinationStyle(becomes="memref.store")
    for _ in range(2):
        register("my.set", model)
    assert run(after(program, WHOLE, FREE), range(4), 9) == [[0, 9, 2, 3], 1]


def test_hooks_are_immutable_values_that_check_their_fields():
    hooks = Hooks(alignment=16)
    assert {hooks, Hooks(alignment=16), Hooks()._replace(alignment=16)} == {hooks}
    assert hooks not in (Hooks(), Options(alignment=16))
    assert repr(hooks) == "Hooks(alignment=16)"
    with pytest.raises(AttributeError, match="immutable"):
        hooks.alignment = 32
    with pytest.raises(TypeError, match="no `align`; there are allocate, copy, alignment"):
        Hooks(align=16)
    with pytest.raises(ValueError, match="power of two"):
        hooks._replace(alignment=3)
