"""The `Report`: its figures against what a run measures, and its explanations."""

import json
import pickle

import numpy as np
import pytest
import support
from command import CONFLICT, updating
from generator.program import Program, Recipe
from mlir import ir
from mlir.dialects import memref

import bufferize
from bufferize.hosts.mlir.jit.signature import signatures
from bufferize.hosts.mlir.tree import walk
from bufferize.ir.errors import Location
from bufferize.report.model import Caveat, Figure

T = "tensor<4xf32>"


def report_of(program, **options):
    return bufferize.run(support.parse(program), **options).with_input(program, "in.mlir")


def with_stack_on_heap(module):
    """A run measures only the heap. In this copy, that holds each stack buffer until the return."""
    module = support.parse(module)
    for op in [op for op in walk(module.operation) if op.name == "memref.alloca"]:
        outer = op
        while outer.parent.name != "func.func":
            outer = outer.parent
        [*_, end] = outer.block.operations
        with op.location:
            with ir.InsertionPoint(outer):
                buffer = memref.alloc(op.result.type, list(op.operands), [])
            with ir.InsertionPoint(end):
                memref.dealloc(buffer)
        op.result.replace_all_uses_with(buffer)
        op.erase()
    return module


def assert_honest(program, inputs, **options):
    """Returns the figures of @main, once they have been compared with runs on the inputs."""
    module = support.parse(program)
    report = bufferize.run(module, **options)
    (stats,) = (function.stats for function in report.functions if function.name == "main")
    has_stack = stats.peak_bytes.exact and support.count(module, "memref.alloca")
    for each in inputs:
        outcome = support.measure(module, *each)
        in_all = support.measure(with_stack_on_heap(module), *each) if has_stack else outcome
        for figure, measured in (
            (stats.peak_bytes, in_all.peak_bytes),
            (stats.allocations, outcome.allocations),
        ):
            if figure.exact:
                assert figure.value == measured
            elif figure.caveats <= {Caveat.PATHS}:
                assert figure.value >= measured
    return stats


def test_figures_agree_with_runs_of_generated_programs():
    hedges = set()
    for seed in range(30):
        program = Program(Recipe.from_seed(seed))
        slots = signatures(support.parse(program.text))["main"].arguments
        inputs = [
            [np.asarray(value, slot.dtype) for slot, value in zip(slots, example.inputs)]
            for example in program.examples
        ]
        mode = ("preserve", "update", "donate")[seed % 3]
        hedges.add(assert_honest(program.text, inputs, args=mode).peak_bytes.hedge)
    assert hedges == {"", "at most ", "about "}


def test_the_peak_counts_a_stack_buffer_until_its_function_returns():
    program = f"""
    func.func @main(%a: {T}) -> {T} {{
      %c0 = arith.constant 0 : index
      %x = tensor.extract %a[%c0] : {T}
      %cell = memref.alloca() : memref<8xf32>
      memref.store %x, %cell[%c0] : memref<8xf32>
      %y = memref.load %cell[%c0] : memref<8xf32>
      %r = tensor.splat %y : {T}
      return %r : {T}
    }}"""
    assert assert_honest(program, [[np.ones(4)]]).peak_bytes == Figure(32 + 16)


def test_a_loop_may_keep_many_instances_of_one_buffer():
    program = f"""
    func.func @main(%a: {T}, %b: {T}, %c: {T}) -> {T} {{
      %c0 = arith.constant 0 : index
      %c1 = arith.constant 1 : index
      %c9 = arith.constant 9 : index
      %r:3 = scf.for %i = %c0 to %c9 step %c1 iter_args(%p = %a, %q = %b, %s = %c) -> ({T}, {T}, {T}) {{
        %new = tensor.generate {{
        ^bb0(%k: index):
          %x = tensor.extract %p[%c0] : {T}
          tensor.yield %x : f32
        }} : {T}
        scf.yield %q, %s, %new : {T}, {T}, {T}
      }}
      return %r#2 : {T}
    }}"""
    stats = assert_honest(program, [[np.ones(4)] * 3], args="update")
    assert stats.peak_bytes.caveats <= {Caveat.PATHS}


def test_a_result_that_is_a_view_keeps_its_whole_buffer():
    program = """
    func.func private @part(%x: f32) -> tensor<1xf32> {
      %all = tensor.from_elements %x, %x, %x, %x : tensor<4xf32>
      %one = tensor.extract_slice %all[1] [1] [1] : tensor<4xf32> to tensor<1xf32>
      return %one : tensor<1xf32>
    }
    func.func @main(%x: f32, %i: index) -> (f32, f32) {
      %a = func.call @part(%x) : (f32) -> tensor<1xf32>
      %b = func.call @part(%x) : (f32) -> tensor<1xf32>
      %y = tensor.extract %a[%i] : tensor<1xf32>
      %z = tensor.extract %b[%i] : tensor<1xf32>
      return %y, %z : f32, f32
    }"""
    assert assert_honest(program, [[1, 0]]).peak_bytes == Figure(32)


def repeated(bound):
    """@main calls @step in a loop, and after that makes one larger copy."""
    return f"""
    func.func private @step(%t: {T}, %x: f32, %i: index) -> f32 {{
      %new = tensor.insert %x into %t[%i] : {T}
      %a = tensor.extract %t[%i] : {T}
      %c0 = arith.constant 0 : index
      %b = tensor.extract %new[%c0] : {T}
      %r = vector.transfer_read %t[%c0], %b : {T}, vector<4xf32>
      %s = vector.reduction <add>, %r, %a : vector<4xf32> into f32
      return %s : f32
    }}
    func.func @main(%t: {T}, %big: tensor<8xf32>, %x: f32, %n: index) -> tensor<8xf32> {{
      %c0 = arith.constant 0 : index
      %c1 = arith.constant 1 : index
      %c3 = arith.constant 3 : index
      %y = scf.for %i = %c0 to {bound} step %c1 iter_args(%v = %x) -> f32 {{
        %w = func.call @step(%t, %v, %i) : ({T}, f32, index) -> f32
        scf.yield %w : f32
      }}
      %new = tensor.insert %y into %big[%c0] : tensor<8xf32>
      return %new : tensor<8xf32>
    }}"""


def test_copies_are_ranked_by_bytes_times_trips_through_calls():
    report = report_of(repeated("%c3"))
    assert [(x.function, x.bytes.value, x.runs) for x in report.copies] == [
        ("step", 16, Figure(3)),
        ("main", 32, Figure(1)),
    ]
    stats = assert_honest(repeated("%c3"), [[np.ones(4), np.ones(8), 1, 3]])
    assert (stats.copies, stats.copied_bytes) == (Figure(4), Figure(80))
    assert stats.peak_bytes.exact
    assert stats.allocations.exact


def test_unknown_trip_counts_and_sizes_are_called_estimates():
    summary = report_of(repeated("%n")).summary()
    assert "copies: about 2 (about 48 bytes)" in summary
    assert "not exact: a loop with an unknown trip count counts once" in summary
    assert report_of(updating("?")).summary().splitlines() == [
        "@main",
        "  peak: about 128 bytes",
        "  allocations: 1 (about 128 bytes)",
        "  copies: 1 (about 128 bytes)",
        "  not exact: a dynamic dimension counts as 32",
    ]


def test_a_conflict_is_told_at_its_three_places():
    text = report_of(CONFLICT).explain()
    assert text.splitlines()[:13] == [
        "in.mlir:4:10: remark: copy of memref<4xf32> in @main (16 bytes): a value would be overwritten while it is still needed",
        "     4 |   %new = tensor.insert %x into %old[%c1] : tensor<4xf32>",
        "       |          ^",
        "in.mlir:3:10: note: the value is defined here, by tensor.from_elements",
        "     3 |   %old = tensor.from_elements %x, %y, %x, %y : tensor<4xf32>",
        "       |          ^",
        "in.mlir:4:10: note: it is overwritten here, by tensor.insert",
        "     4 |   %new = tensor.insert %x into %old[%c1] : tensor<4xf32>",
        "       |          ^",
        "in.mlir:5:3: note: its old contents are still read here, by func.return",
        "     5 |   return %old, %new : tensor<4xf32>, tensor<4xf32>",
        "       |   ^",
        "help: move the read before the write, or give the write a destination that has no later use",
    ]
    assert "live at the peak of @main: 32 bytes in 2 buffers" in text


def located(location):
    return CONFLICT.replace(f"[%c1] : {T}", f"[%c1] : {T} loc({location})")


def test_locations_lead_to_the_users_python_line(tmp_path):
    script = tmp_path / "model.py"
    script.write_text("def forward(t, x):\n    t[1] = x  # \x1b[2J\n")
    text = report_of(located(f'callsite("torch/nn.py":9:0 at "put"("{script}":2:0))')).explain()
    assert text.startswith(f"{script}:2:0: remark: ")
    assert "2 |     t[1] = x  # \\x1b[2J\n" in text
    assert f"in torch/nn.py:9:0, from {script}:2:0" in text


def test_a_file_name_need_not_be_utf8():
    (copy,) = report_of(located('"\\FF.py":1:1')).copies
    assert copy.locations == (Location("\ufffd.py", 1, 1),)


def test_only_source_files_are_quoted(tmp_path):
    (tmp_path / "notes.txt").write_text("private\n")
    (tmp_path / "link.py").symlink_to("notes.txt")
    for name in ("notes.txt", "link.py"):
        report = report_of(located(f'"{tmp_path / name}":1:1'))
        assert name in report.explain()
        assert "private" not in report.explain() + report.to_html()


def test_the_remedy_for_a_preserved_argument_works():
    (copy,) = report_of(updating(4)).copies
    assert "as argument 0 of @main" in copy.notes[0].text
    assert "--args=update" in copy.remedy
    assert report_of(updating(4), args="update").copies == ()


def test_the_hint_comes_only_where_update_helps_much():
    large = 1 << 16
    assert report_of(updating(large)).hint.location == Location("-", 3, 10)
    assert report_of(updating(4)).hint is None
    protected = updating(large).replace(">, %x", "> {bufferization.writable = false}, %x")
    read_later = updating(large, f"%y = tensor.extract %t[%c1] : tensor<{large}xf32>")
    returned = f"func.func @main(%t: tensor<{large}xf32>) -> tensor<{large}xf32> {{ return %t : tensor<{large}xf32> }}"
    for program in (protected, read_later, returned):
        saves = len(report_of(program, args="update").copies) < len(report_of(program).copies)
        assert (report_of(program).hint is not None) == saves


def test_warnings_reach_the_report():
    program = f"""func.func @main(%a: {T}, %b: {T}) -> {T} {{
      %r = bufferization.materialize_in_destination %a in %b : ({T}, {T}) -> {T}
      return %r : {T}
    }}"""
    assert report_of(program).remarks().startswith("in.mlir:2:12: warning: ")


def test_an_arena_has_offsets_and_is_the_peak():
    report = report_of(CONFLICT, arena=True)
    (arena,) = report.entries[0].arenas
    assert sorted(buffer.offset for buffer in arena.buffers) == [0, 16]
    assert (report.stats.peak_bytes, report.stats.allocations) == (Figure(32), Figure(0))
    assert "arena: 32 bytes, aligned to 16; its lower bound is 32" in report.summary()
    assert len(report.live_at_peak(report.entries[0])) == 2


def test_a_report_is_plain_immutable_data():
    report = report_of(CONFLICT)
    assert pickle.loads(pickle.dumps(report)) == report
    with pytest.raises(AttributeError, match="Report is immutable"):
        report.copies = ()
    with pytest.raises(AttributeError, match="Report is immutable"):
        del report.copies
    (copy,) = json.loads(report.to_json())["copies"]
    assert (copy["cause"], copy["bytes"]["value"]) == ("conflict", 16)
    assert copy["notes"][2]["locations"] == [{"file": "in.mlir", "line": 5, "column": 3}]


def test_a_module_without_bodies_has_an_empty_report():
    report = report_of(f"func.func private @far({T}) -> {T}")
    assert (report.stats.peak_bytes, report.explain()) == (Figure(0), "no copies remain")
    assert "No copies remain" in report.to_html()
