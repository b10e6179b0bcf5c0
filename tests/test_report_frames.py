"""What a report says of buffers that lie in another's bytes, and of each of its peaks."""

import json

import support
from command import LAYERS

import bufferize


def report_of(program, **options):
    return bufferize.run(support.parse(program), **options).with_input(program, "in.mlir")


def seen(buffers):
    return sorted((x.type, x.bytes.value, x.locations[0].line) for x in buffers)


def test_a_callees_buffers_keep_their_types_and_lines_in_an_arena():
    report = report_of(LAYERS, arena=True)
    (arena,) = report.entries[0].arenas
    live = report.live_in(arena)
    square = "memref<16x16xf32>"
    expected = [(square, 1024, 11), (square, 1024, 12), (square, 1024, 12)]
    assert seen(live) == [*expected, ("memref<16x32xf32>", 2048, 8)]
    assert sorted(x.offset + x.bytes.value for x in live)[:-1] == sorted(x.offset for x in live)[1:]
    assert "2,048  memref<16x32xf32> for linalg.matmul at in.mlir:8:11" in report.explain()
    assert "xi8>" not in report.explain() + report.to_json()
    assert [x["function"] for x in json.loads(report.to_json())["frames"]] == ["layer"]
    assert ("2 buffers of the callee", 3072, 17) in seen(report.live_in(arena, depth=0))


def test_each_peak_is_named():
    report = report_of(LAYERS, arena=True)
    parts = "5,120 for the whole arena, and 128 for the heap and the stack at their peak"
    assert f"  peak: about 5,248 bytes ({parts})" in report.summary()
    assert "peak of @main's arena, which takes 5,120 bytes: 5,120 bytes in 4" in report.explain()
    assert "peak of @main's heap and stack: 128 bytes in 1 buffer" in report.explain()


def test_a_buffer_of_bounded_size_keeps_its_type():
    program = """func.func @main(%d: tensor<?xf32>) -> tensor<?xf32> {
      %twice = arith.addf %d, %d : tensor<?xf32>
      return %twice : tensor<?xf32> }"""
    report = report_of(program, arena_bound=16)
    assert seen(report.live_at_peak(report.entries[0])) == [("memref<?xf32>", 64, 2)]


def test_the_buffers_of_a_parallel_loop_count_once_for_each_iteration():
    program = """func.func @main(%out: memref<4xf32>) {
      scf.forall (%i) in (4) {
        %large = memref.alloc() : memref<32xf32>
        %small = memref.alloc() : memref<16xf32>
        %x = memref.load %out[%i] : memref<4xf32>
        memref.store %x, %large[%i] : memref<32xf32>
        memref.store %x, %small[%i] : memref<16xf32>
        %a = memref.load %large[%i] : memref<32xf32>
        %b = memref.load %small[%i] : memref<16xf32>
        %sum = arith.addf %a, %b : f32
        memref.store %sum, %out[%i] : memref<4xf32>
      }
      return }"""
    report = report_of(program, arena=True)
    expected = [("memref<16xf32>", 4 * 64, 7), ("memref<32xf32>", 4 * 128, 6)]
    assert seen(report.live_at_peak(report.entries[0])) == expected
