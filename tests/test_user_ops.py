"""Ops of the user's own: each kind of model, on both hosts, and what happens when one is wrong."""

import os
import re
import subprocess
import sys

import numpy as np
import pytest
import support
import xdsl_support

import bufferize
from bufferize import plugins
from bufferize.models import (
    AffineMap,
    Allocating,
    Branching,
    Composite,
    DestinationStyle,
    Loop,
    OpModel,
    Reader,
    Scalar,
    Slice,
    Spelled,
    SubsetInsertion,
    Use,
    View,
    library_call,
    register,
    segments,
)

T = "tensor<4xf32>"
X = np.array([1, 2, 3, 4], np.float32)
Y = np.array([10, 20, 30, 40], np.float32)


def add_into(op, rewriter):
    """The last operand becomes the sum of the first two of the op's memrefs."""
    *ins, out = op.operands
    maps = [AffineMap.identity(len(out.shape))] * len(op.operands)
    rewriter.generic(ins, out, maps, lambda at, x: at.value("arith.addf", x[:2], x[0].type))
    rewriter.replace(op)


ACCUMULATE = {"my.acc": DestinationStyle(elementwise=True, pure=True, rewrite=add_into)}
TWICE = f"""
func.func @main(%x: {T}, %y: {T}) -> ({T}, {T}) {{
  %0 = "my.acc"(%x, %y) <{{step = 1, note = "}}>"}}> {{tag}} : ({T}, {T}) -> {T}
  %1 = "my.acc"(%x, %0) : ({T}, {T}) -> {T}
  %2 = "my.acc"(%0, %1) : ({T}, {T}) -> {T}
  return %0, %2 : {T}, {T}
}}"""


def respelled(module, *pairs):
    """Stands in for the user's own lowering of an op that stays."""
    text = module.operation.get_asm(print_generic_op_form=True)
    for pattern, replacement in pairs:
        text, found = re.subn(pattern, replacement, text)
        assert found, pattern
    return text


def test_a_destination_is_copied_only_while_its_old_value_is_needed(host):
    first, second = support.execute(TWICE, X, Y, models=ACCUMULATE)
    assert first.tolist() == (X + Y).tolist()
    assert second.tolist() == (3 * X + 2 * Y).tolist()
    assert (
        support.count(support.bufferized(TWICE, args="update", models=ACCUMULATE), "memref.copy")
        <= 1
    )


@pytest.mark.parametrize("becomes", [None, "my.acc_buffers"])
def test_an_op_that_stays_keeps_its_effect_its_properties_and_its_attributes(host, becomes):
    models = {"my.acc": DestinationStyle(pure=True, becomes=becomes)}
    module = support.bufferized(TWICE, models=models)
    assert support.count(module, becomes or "my.acc") == 3
    for kept in ("step = 1", 'note = "}>"', "tag"):
        assert kept in str(module)


@pytest.mark.parametrize(("overwrites", "copies"), [(False, 2), ([0], 1), ([-1], 1), (True, 0)])
def test_an_overwritten_destination_is_not_copied(host, overwrites, copies):
    program = f"""
    func.func @main(%x: {T}, %y: {T}) -> ({T}, {T}) {{
      %0:2 = "my.both"(%x, %y) : ({T}, {T}) -> ({T}, {T})
      return %0#0, %0#1 : {T}, {T}
    }}"""
    models = {"my.both": DestinationStyle(overwrites=overwrites)}
    assert support.count(support.bufferized(program, models=models), "memref.copy") == copies


SUM = """
func.func @main(%x: tensor<?xf32>, %y: tensor<?xf32>) -> tensor<?xf32> {
  %0 = "my.sum"(%x, %y) : (tensor<?xf32>, tensor<?xf32>) -> tensor<?xf32>
  %1 = "my.sum"(%0, %0) : (tensor<?xf32>, tensor<?xf32>) -> tensor<?xf32>
  return %1 : tensor<?xf32>
}"""
ANY = "memref<?xf32, strided<[?], offset: ?>>"


def test_an_allocating_op_gets_buffers_of_the_right_size(host):
    [result] = support.execute(SUM, X, Y, models={"my.sum": Allocating(rewrite=add_into)})
    assert result.tolist() == (2 * (X + Y)).tolist()


def test_a_library_call_takes_the_result_where_it_is_asked_to(host):
    models = {"my.sum": Allocating(at=0, rewrite=library_call("sum"))}
    assert support.count(support.bufferized(SUM, models=models), "func.func") == 2
    library = f"""
    func.func private @sum(%out: {ANY}, %x: {ANY}, %y: {ANY}) {{
      linalg.add ins(%x, %y : {ANY}, {ANY}) outs(%out : {ANY})
      return
    }}"""
    [result] = support.execute(library + SUM, X, Y, models=models)
    assert result.tolist() == (2 * (X + Y)).tolist()


def test_an_allocating_op_may_return_several_tensors_and_scalars(host):
    program = """
    func.func @main(%n: index, %m: index) -> (tensor<?xf32>, f32, tensor<2x?xf32>) {
      %0:3 = "my.ones"(%n, %m) : (index, index) -> (tensor<?xf32>, f32, tensor<2x?xf32>)
      return %0#0, %0#1, %0#2 : tensor<?xf32>, f32, tensor<2x?xf32>
    }"""

    def ones(op, rewriter):
        one = rewriter.value("arith.constant", [], Scalar("f32"), {"value": Spelled("1.0 : f32")})
        for buffer in op.operands[2:]:
            rewriter.fill(one, buffer)
        op.result.replace_with(one)
        rewriter.replace(op)

    models = {"my.ones": Allocating(lambda op, _: op.operands, rewrite=ones)}
    results = support.execute(program, 3, 1, models=models)
    assert [result.tolist() for result in results] == [[1, 1, 1], 1, [[1], [1]]]


def row(op):
    return Slice.dense([op.operands[-1], 0], [1, 4])


def test_a_row_is_updated_in_place_through_a_view_and_an_insertion(host):
    program = f"""
    func.func @main(%m: tensor<2x4xf32>, %x: {T}, %i: index) -> tensor<2x4xf32> {{
      %row = "my.row"(%m, %i) : (tensor<2x4xf32>, index) -> {T}
      %new = "my.acc"(%x, %row) : ({T}, {T}) -> {T}
      %r = "my.set_row"(%new, %m, %i) : ({T}, tensor<2x4xf32>, index) -> tensor<2x4xf32>
      return %r : tensor<2x4xf32>
    }}"""
    view = View(lambda op, matrix, at: at.subview(matrix, row(op), (4,)), part=row)
    models = {**ACCUMULATE, "my.row": view, "my.set_row": SubsetInsertion(row)}
    [result] = support.execute(program, np.stack([X, Y]), X, 1, models=models)
    assert result.tolist() == [X.tolist(), (X + Y).tolist()]
    assert not support.count(
        support.bufferized(program, args="update", models=models), "memref.copy"
    )


def test_a_view_that_stays_keeps_its_source_alive_and_unwritten(host):
    program = f"""
    func.func @main(%x: {T}, %y: {T}) -> ({T}, {T}) {{
      %0 = "my.acc"(%x, %y) : ({T}, {T}) -> {T}
      %view = "my.alias"(%0) : ({T}) -> {T}
      %1 = "my.acc"(%x, %0) : ({T}, {T}) -> {T}
      %2 = "my.acc"(%view, %y) : ({T}, {T}) -> {T}
      %last = "my.alias"(%2) : ({T}) -> {T}
      return %1, %last : {T}, {T}
    }}"""
    module = support.bufferized(program, models={**ACCUMULATE, "my.alias": View()})
    results = support.execute_buffers(respelled(module, ("my.alias", "memref.cast")), X, Y)
    assert [x.tolist() for x in results] == [(2 * X + Y).tolist(), (X + 2 * Y).tolist()]


LOOP = f"""
func.func @main(%x: {T}, %y: {T}) -> ({T}, {T}) {{
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c3 = arith.constant 3 : index
  %r:2 = "my.for"(%c0, %c3, %c1, %x, %y) ({{
  ^bb0(%i: index, %a: {T}, %b: {T}):
    %sum = "my.scope"() ({{
      %0 = "my.acc"(%b, %a) : ({T}, {T}) -> {T}
      "my.yield"(%0) : ({T}) -> ()
    }}) : () -> {T}
    "my.yield"(%b, %sum) : ({T}, {T}) -> ()
  }}) : (index, index, index, {T}, {T}) -> ({T}, {T})
  return %r#0, %r#1 : {T}, {T}
}}"""
REGIONS = {**ACCUMULATE, "my.for": Loop(), "my.scope": Branching()}


@pytest.mark.parametrize("args", ["preserve", "update"])
def test_ops_with_regions_carry_and_yield_buffers(host, args):
    module = support.bufferized(LOOP, args=args, models=REGIONS)
    names = [("my.for", "scf.for"), ("my.scope", "scf.execute_region"), ("my.yield", "scf.yield")]
    results = support.execute_buffers(respelled(module, *names), X, Y)
    assert [x.tolist() for x in results] == [(X + 2 * Y).tolist(), (2 * X + 3 * Y).tolist()]


def test_a_function_that_an_op_names_does_not_write_the_ops_operand(host):
    program = f"""
    func.func private @f(%t: {T}) -> {T} {{
      %0 = "my.acc"(%t, %t) : ({T}, {T}) -> {T}
      return %0 : {T}
    }}
    func.func @main(%x: {T}) -> {T} {{
      %0 = "my.apply"(%x) {{callee = @f}} : ({T}) -> {T}
      return %0 : {T}
    }}"""

    def apply(op, rewriter):
        x, out = op.operands
        twice = rewriter.value("func.call", [x], x.type, {"callee": op.attr("callee")})
        rewriter.op("memref.copy", [twice, out])
        rewriter.replace(op)

    models = {**ACCUMULATE, "my.apply": Allocating(rewrite=apply)}
    assert support.execute(program, X, models=models)[0].tolist() == (2 * X).tolist()


class Swap(OpModel):
    def describe(self, op):
        return [Use(op, 0, result=op.results[1]), Use(op, 1, result=op.results[0])]

    def rewrite(self, op, rewriter):
        rewriter.replace(op, *reversed(op.operands))


def test_a_model_of_ones_own_and_a_composite(host):
    program = f"""
    func.func @main(%x: {T}, %f: f32) -> ({T}, {T}) {{
      %y = "my.splat"(%f) : (f32) -> {T}
      %0:2 = "my.swap"(%x, %y) : ({T}, {T}) -> ({T}, {T})
      %1 = "my.acc"(%0#1, %0#0) : ({T}, {T}) -> {T}
      return %1, %y : {T}, {T}
    }}"""
    splat = Composite(lambda op, at: at.fill(op.operands[0], at.empty(op.result.type)))
    models = {**ACCUMULATE, "my.swap": Swap(), "my.splat": splat}
    results = support.execute(program, X, 5.0, models=models)
    assert [x.tolist() for x in results] == [(X + 5).tolist(), [5] * 4]


def model(**methods):
    return type("Mine", (OpModel,), methods)()


def setting(value):
    return DestinationStyle(rewrite=lambda op, _: op.set_attr("x", value))


def returning(type_):
    return DestinationStyle(rewrite=lambda _, at: at.op("my.other", [], [type_]))


ONE_OP = """
func.func @main(%f: f32, %x: tensor<2xf32>, %y: tensor<?xf32>) -> tensor<?xf32> {
  %0 = "my.op"(%f, %x, %y) <{operandSegmentSizes = array<i32: 1, 2>}> : (f32, tensor<2xf32>, tensor<?xf32>) -> tensor<?xf32> loc("model.py":7:1)
  return %0 : tensor<?xf32>
}"""


@pytest.mark.parametrize(
    ("wrong", "how"),
    [
        (DestinationStyle([0]), "operand 0 is f32, no tensor"),
        (DestinationStyle([5]), "none at position 5"),
        (DestinationStyle([1]), "operand 1 is tensor<2xf32>, its result tensor<?xf32>"),
        (DestinationStyle([1, 2]), "2 destinations for 1"),
        (DestinationStyle(overwrites=[1]), "operand 1, which is no destination"),
        (
            Allocating(rewrite=lambda op, _: op.set_attr("operandSegmentSizes", segments(1, 2))),
            "4 operands, but operandSegmentSizes is still [1, 2]",
        ),
        (Reader(), "it returns a tensor"),
        (Allocating(lambda op, _: []), "`sizes` gave 0 for 1"),
        (View(lambda op, source, _: source, 1), "gave it memref<2xf32>"),
        (View(lambda op, source, _: None, 2), "gave result 0 no buffer"),
        (Composite(lambda op, _: None), "returned None"),
        (Composite(lambda op, _: op.operands[1]), "made tensor<2xf32> for tensor<?xf32>"),
        (Loop(), "should have regions"),
        (Branching(), "should have regions"),
        (OpModel(), "has no rewrite"),
        (model(describe=lambda _, op: None), "should return a list of `Use`"),
        (model(describe=lambda _, op: [Use(op, 2)]), "the tensors are at [1, 2]"),
        (model(rewrite=lambda *_: None), "gave result 0 no buffer"),
        (model(rewrite=lambda _, op, at: at.bind(op.result, op.operands[2])), "left it on tensors"),
        (model(describe=lambda _, op: 1 / 0), "raised ZeroDivisionError"),
        (DestinationStyle(rewrite=lambda op, _: op.attr("no").value), "raised AttributeError"),
        (setting(3), "write a number as Integer(3)"),
        (setting(Spelled("1 +")), "which is not valid"),
        (returning("f32"), "write Scalar('f32')"),
        (returning(Scalar("float")), "float, which is not valid"),
    ],
)
def test_a_model_that_does_not_fit_says_how_and_changes_nothing(host, wrong, how):
    module = support.parse(ONE_OP) if host == "mlir" else xdsl_support.parse(ONE_OP)
    before = str(module)
    with pytest.raises(bufferize.BufferizeError) as raised:
        bufferize.run(module, models={"my.op": wrong})
    assert re.match(r"model.py:7:1: error: .*'my.op'.*" + re.escape(how), str(raised.value))
    assert str(module) == before


@pytest.mark.parametrize(
    ("name", "wrong", "how"),
    [
        ("my.for", Loop(leading=0), r"'my.yield' takes \(.*\), but it carries \(index"),
        ("my.for", Loop(leading=2), "a tensor that it does not carry"),
        ("my.for", Branching(), "it takes a tensor"),
        ("my.for", Loop(trip_count=lambda op: op.attr("n").value), "raised AttributeError"),
        ("my.scope", Loop(), r"but it carries \(\)"),
    ],
)
def test_regions_that_do_not_fit(name, wrong, how):
    with pytest.raises(bufferize.BufferizeError, match=how):
        support.bufferized(LOOP, models={**REGIONS, name: wrong})


DECLARATION = "from bufferize.models import *\nMODELS = {'my.acc': DestinationStyle(becomes='%s')}"


def test_a_later_source_of_models_wins(tmp_path, monkeypatch):
    def becomes(*paths, **given):
        return plugins.load_models(paths, given).declared["my.acc"].becomes

    monkeypatch.setattr(plugins, "_registered", {})
    registered = DestinationStyle(becomes="my.registered")
    register("my.acc", registered)
    register("my.acc", registered)
    declares, registers = tmp_path / "declares.py", tmp_path / "registers.py"
    declares.write_text(DECLARATION % "my.declared")
    registers.write_text("from bufferize.models import *\nregister('my.acc', Reader('my.file'))")
    assert becomes(declares) == "my.declared"
    assert becomes(declares, registers) == "my.file"
    assert becomes(declares, **{"my.acc": Reader("my.given")}) == "my.given"
    assert becomes() == "my.registered"


def command(*arguments, **environment):
    script = "from bufferize.cli.main import main; main()"
    line = [sys.executable, "-c", script, *map(str, arguments)]
    return subprocess.run(
        line, input=TWICE, capture_output=True, text=True, env=os.environ | environment, timeout=60
    )


@pytest.mark.parametrize("target", ["acme_models", "acme_models:MODELS", "missing"])
def test_models_come_from_an_entry_point(tmp_path, target):
    (tmp_path / "acme_models.py").write_text(DECLARATION % "my.installed")
    metadata = tmp_path / "acme-1.0.dist-info"
    metadata.mkdir()
    (metadata / "METADATA").write_text("Name: acme\nVersion: 1.0\n")
    (metadata / "entry_points.txt").write_text(f"[bufferize.models]\nacme = {target}\n")
    done = command(PYTHONPATH=str(tmp_path))
    if target == "missing":
        assert done.stderr.startswith("entry point 'acme = missing': error: loading it raised")
    else:
        assert done.stdout.count("my.installed") == 3


def test_without_an_entry_point_the_metadata_library_is_not_imported():
    script = "import sys, bufferize.plugins as p; p.load_models(); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert "bufferize.plugins" in modules
    assert "importlib.metadata" not in modules


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (None, "m.py: error: cannot read the models"),
        ("MODELS = {", "m.py:1:10: error: the models are not valid Python"),
        ("\nimport nothing_here", "m.py:2:1: error: loading the models raised ModuleNotFoundError"),
        ("raise SystemExit(0)", "raised SystemExit"),
        ("models = 1", "declares no model"),
        ("MODELS = [1]", "expected a dict"),
        ("MODELS = {'acc': 1}", "write it as 'dialect.op'"),
        ("MODELS = {'my.acc': print}", "not an OpModel"),
        ("from bufferize.models import *\nMODELS = {'my.acc': Reader}", r"write Reader\(\)"),
    ],
)
def test_a_bad_file_of_models_is_an_error_at_its_place(tmp_path, source, message):
    if source is not None:
        (tmp_path / "m.py").write_text(source)
    with pytest.raises(bufferize.BufferizeError, match=message):
        plugins.load_models([tmp_path / "m.py"])


def test_the_command_names_the_op_and_the_line_of_a_model_that_raises(tmp_path):
    path = tmp_path / "m.py"
    path.write_text(DECLARATION.replace("becomes='%s'", "rewrite=lambda op, at: {}['key']"))
    done = command("--models", path)
    assert (done.returncode, done.stdout) == (1, "")
    assert ":3:8: error: the model of 'my.acc' raised KeyError: 'key'" in done.stderr
    assert f"{path}:2:1: note:" in done.stderr
    assert "Traceback" not in done.stderr
