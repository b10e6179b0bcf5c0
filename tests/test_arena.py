"""`--arena`: right values with no call of malloc, and offsets that never collide."""

import itertools
import random
import re

import numpy as np
import pytest
from support import bufferized, count, execute, measure, parse

from bufferize.api import run
from bufferize.ir.errors import BufferizeError
from bufferize.passes.arena.planner import pack
from bufferize.passes.arena.requests import Request

X = np.arange(1, 17, dtype=np.float32)
REVERSE = """
func.func private @reverse(%x: !t) -> !t {
  %e = tensor.empty() : !t
  %r = linalg.generic {iterator_types = ["parallel"],
      indexing_maps = [affine_map<(i) -> (15 - i)>, affine_map<(i) -> (i)>]}
      ins(%x : !t) outs(%e : !t) {
    ^bb0(%a: f32, %b: f32):
      %twice = arith.addf %a, %a : f32
      linalg.yield %twice : f32
  } -> !t
  return %r : !t
}"""


def reverse(x, times=1):
    return reverse(2 * x[::-1], times - 1) if times else x


def main(body, more=REVERSE):
    """`reverse(%a)` in the body stands for a call, which needs a new buffer."""
    body = re.sub(r"reverse\((%\w+)\)", r"func.call @reverse(\1) : (!t) -> !t", body)
    return f"""
    !t = tensor<16xf32>
    func.func @main(%x: !t, %n: index) -> !t {{
      %c0 = arith.constant 0 : index
      %c1 = arith.constant 1 : index
      {body}
    }} {more}"""


def arena_sizes(module):
    return [int(x) for x in re.findall(r"memref<(\d+)xi8[^>]*> \{bufferize.arena", str(module))]


def assert_plans(program, n, expected, **options):
    """Returns the size of the arena."""
    module = bufferized(program, arena=True, **options)
    assert count(module, "memref.alloc") == count(module, "memref.dealloc") == 0
    assert execute(program, X, n, arena=True, **options)[0].tolist() == expected.tolist()
    return arena_sizes(module)[0]


@pytest.mark.parametrize("out_params", [False, True])
def test_a_chain_of_calls_needs_two_buffers(out_params):
    body = "%a = reverse(%x) %b = reverse(%a) %c = reverse(%b) %d = reverse(%c) return %d : !t"
    assert assert_plans(main(body), 0, reverse(X, 4), out_params=out_params) == 128


def test_a_preserved_argument_is_returned_as_a_view_of_the_arena():
    assert assert_plans(main("return %x : !t", ""), 0, X) == 64
    assert assert_plans(main("return %x : !t", ""), 0, X, args="update") == 0


@pytest.mark.parametrize("n", [0, 1])
def test_the_arms_of_a_branch_share_the_storage_of_their_result(n):
    body = """
      %c = arith.cmpi eq, %n, %c0 : index
      %r = scf.if %c -> !t { %a = reverse(%x)  scf.yield %a : !t }
           else { %b = arith.mulf %x, %x : !t  scf.yield %b : !t }
      return %r : !t"""
    assert assert_plans(main(body), n, X * X if n else reverse(X)) == 64


@pytest.mark.parametrize("n", [0, 0b1, 0b100101, 0b11111111])
def test_a_row_of_branches_takes_turns_in_two_buffers(n):
    layers = [
        f"""%bit{k} = arith.constant {1 << k} : index
        %set{k} = arith.andi %n, %bit{k} : index
        %on{k} = arith.cmpi ne, %set{k}, %c0 : index
        %x{k + 1} = scf.if %on{k} -> !t {{ %new = reverse(%x{k})  scf.yield %new : !t }}
                    else {{ scf.yield %x{k} : !t }}"""
        for k in range(8)
    ]
    body = "\n".join(["%x0 = reverse(%x)", *layers, "return %x8 : !t"])
    assert assert_plans(main(body), n, reverse(X, 1 + n.bit_count())) == 128


@pytest.mark.parametrize("n", range(5))
def test_a_loop_hands_on_what_a_callee_makes(n):
    body = """
      %r:2 = scf.for %i = %c0 to %n step %c1 iter_args(%a = %x, %b = %x) -> (!t, !t) {
        %new = reverse(%b)
        scf.yield %new, %a : !t, !t
      }
      %sum = arith.addf %r#0, %r#1 : !t
      return %sum : !t"""
    assert_plans(main(body), n, reverse(X, (n + 1) // 2) + reverse(X, n // 2))


@pytest.mark.parametrize("n", range(4))
def test_a_cycle_of_blocks_hands_on_a_buffer_and_keeps_an_older_one(n):
    body = """
      %kept = reverse(%x)
      cf.br ^head(%x, %c0 : !t, index)
    ^head(%old: !t, %i: index):
      %sum = arith.addf %old, %kept : !t
      %go = arith.cmpi ult, %i, %n : index
      cf.cond_br %go, ^body, ^done
    ^done:
      return %sum : !t
    ^body:
      %between = reverse(%sum)
      %new = reverse(%between)
      %next = arith.addi %i, %c1 : index
      cf.br ^head(%new, %next : !t, index)"""
    expected = X + reverse(X)
    for _ in range(n):
        expected = reverse(expected, 2) + reverse(X)
    assert_plans(main(body), n, expected)


def parallel_program(high):
    """Each iteration writes the address of its own scratch buffer."""
    return f"""
    func.func @main(%out: memref<3x2xi64>, %n: index) {{
      scf.forall (%i, %j) = (2, 0) to ({high}, 2) step (3, 1) {{
        %scratch = memref.alloc() : memref<16xf32>
        %first = memref.alloc() : memref<16xf32>
        memref.copy %first, %scratch : memref<16xf32> to memref<16xf32>
        %row = affine.apply affine_map<(i) -> (i floordiv 3)>(%i)
        "test.record"(%scratch, %row, %j) : (memref<16xf32>, index, index) -> ()
      }}
      return
    }}"""


def test_iterations_of_a_parallel_loop_have_separate_storage():
    planned = str(bufferized(parallel_program(9), arena=True, allow_unknown_ops=True))
    record = r"""%address = memref.extract_aligned_pointer_as_index \1 : memref<16xf32> -> index
      %number = arith.index_cast %address : index to i64
      memref.store %number, %arg0[\2] : memref<3x2xi64>"""
    module = re.sub(r'"test.record"\((%\w+), (.*?)\).*', record, planned)
    addresses = measure(module, np.zeros((3, 2), np.int64), 0).arguments[0].ravel()
    assert np.diff(np.sort(addresses)).tolist() == [128] * 5
    assert arena_sizes(planned) == [6 * 128]


def warnings_of(program, **options):
    report = run(parse(program), arena=True, allow_unknown_ops=True, **options)
    return "\n".join(map(str, report.warnings))


def test_a_parallel_loop_of_unknown_length_stays_on_the_heap():
    assert "in parallel, an unknown number of times" in warnings_of(parallel_program("%n"))


RECURSIVE = main("""
      %stop = arith.cmpi eq, %n, %c0 : index
      %r = scf.if %stop -> !t { scf.yield %x : !t } else {
        %m = arith.subi %n, %c1 : index
        %a = reverse(%x)
        %b = func.call @main(%a, %m) : (!t, index) -> !t
        %sum = arith.addf %a, %b : !t
        scf.yield %sum : !t
      }
      return %r : !t""")


def test_recursion_stays_on_the_heap_and_says_so():
    expected = reverse(X) + 2 * reverse(X, 2)
    assert execute(RECURSIVE, X, 2, arena=True)[0].tolist() == expected.tolist()
    assert "because it is recursive" in warnings_of(RECURSIVE)


DYNAMIC = """func.func @main(%x: tensor<?xf32>) -> tensor<?xf32> {
  %r = arith.mulf %x, %x : tensor<?xf32>
  return %r : tensor<?xf32>
}"""


def test_a_dynamic_size_needs_a_bound():
    assert "--arena-bound" in warnings_of(DYNAMIC)
    assert measure(bufferized(DYNAMIC, arena=True), X).allocations == 1
    bounded = bufferized(DYNAMIC, arena_bound=16)
    outcome = measure(bounded, X[:9])
    assert (outcome.returned[0].tolist(), outcome.allocations) == ((X * X)[:9].tolist(), 0)
    assert arena_sizes(bounded) == [64]


def test_a_run_stops_at_a_size_above_the_bound():
    with pytest.raises(AssertionError, match="exceeds the arena's bound of 15"):
        measure(bufferized(DYNAMIC, arena_bound=15), X)


def test_each_memory_space_has_an_arena_and_alignments_are_kept():
    program = """func.func @main(%x: memref<3xi8>) {
      %odd = memref.alloc() : memref<3xi8>
      %aligned = memref.alloc() {alignment = 128} : memref<3xi8>
      %far = memref.alloc() : memref<3xi8, 1>
      memref.copy %x, %odd : memref<3xi8> to memref<3xi8>
      memref.copy %odd, %aligned : memref<3xi8> to memref<3xi8>
      memref.copy %aligned, %far : memref<3xi8> to memref<3xi8, 1>
      memref.dealloc %far : memref<3xi8, 1>
      return
    }"""
    text = str(bufferized(program, arena=True))
    assert "memref<3xi8, 1> {bufferize.arena}" in text and "dealloc" not in text
    offsets = [int(x) for x in re.findall(r"memref.view %\w+\[%c(\d+)", text)]
    assert offsets[1] % 128 == 0 and abs(offsets[0] - offsets[1]) >= 3


def test_a_limit_that_cannot_be_met_lists_what_is_live():
    program = main("%a = reverse(%x)\n%b = reverse(%a)\nreturn %b : !t")
    assert arena_sizes(bufferized(program, arena_limit=128)) == [128]
    with pytest.raises(BufferizeError, match="takes 128 bytes") as refusal:
        bufferized(program, arena_limit=127)
    _, *notes = refusal.value.messages
    assert sorted(note.location.line for note in notes) == [6, 7]
    assert all("64 bytes" in note.text for note in notes)


@pytest.mark.parametrize("seed", range(40))
def test_packed_requests_are_aligned_and_never_collide(seed):
    rng = random.Random(seed)
    starts = [rng.randrange(20) for _ in range(rng.randrange(30))]
    requests = [
        Request(x, x + rng.randrange(8), rng.randrange(100), rng.choice([1, 4, 16])) for x in starts
    ]
    offsets, size, lower_bound = packing = pack(requests, effort=seed % 3 * 1000)
    assert packing == pack(requests, effort=seed % 3 * 1000)
    assert all(at % x.alignment == 0 and at + x.size <= size for x, at in zip(requests, offsets))
    live = [sum(x.size for x in requests if x.first <= t <= x.last) for t in range(30)]
    assert max(live) == lower_bound <= size
    for (one, at), (other, other_at) in itertools.combinations(zip(requests, offsets), 2):
        if one.size and other.size and one.first <= other.last and other.first <= one.last:
            assert at + one.size <= other_at or other_at + other.size <= at


def test_the_search_beats_the_greedy_methods():
    rng = random.Random(1)
    requests = [Request(k, k + rng.randrange(12), rng.randrange(1, 100)) for k in range(60)]
    searched = pack(requests)
    assert searched.size <= 1.01 * searched.lower_bound < pack(requests, effort=0).size


def test_many_requests_that_are_all_live_are_packed_tightly():
    requests = [Request(k, 30_000, 8 + k % 5 * 8, 8) for k in range(30_000)]
    offsets, size, lower_bound = pack(requests)
    assert size == lower_bound and len(set(offsets)) == len(requests)


def test_what_the_second_region_of_a_loop_yields_outlasts_the_temporaries_of_the_first():
    body = """%c15 = arith.constant 15 : index
      %i, %last = scf.while (%i = %c0, %a = %x) : (index, !t) -> (index, f32) {
        %r = reverse(%a)
        %s = tensor.extract %r[%c15] : !t
        %go = arith.cmpi ult, %i, %n : index
        scf.condition(%go) %i, %s : index, f32
      } do {
      ^bb0(%i: index, %s: f32):
        %more = arith.addi %i, %c1 : index
        %next = tensor.insert %s into %x[%c0] : !t
        scf.yield %more, %next : index, !t
      }
      %all = tensor.splat %last : !t
      return %all : !t""".replace("%i, %last = ", "%trips, %last = ")
    assert_plans(main(body), 3, np.full(16, 16, np.float32))


def offsets(module):
    """Of the views of the arena, by their type."""
    text = str(module)
    shifts = re.findall(r"memref.view %\w+\[%c(\d+)\w*\]\[\] : \S+ to (\S+)", text)
    return {type_: int(offset) for offset, type_ in shifts}


def test_an_element_of_48_bytes_does_not_misalign_a_callees_frame():
    mix = """func.func private @mix(%v: f32, %k: index) -> f32 {
      %tile = vector.broadcast %v : f32 to vector<3x4xf32>
      %row = vector.broadcast %v : f32 to vector<8xf32>
      %tiles = tensor.from_elements %tile, %tile : tensor<2xvector<3x4xf32>>
      %some_tile = tensor.extract %tiles[%k] : tensor<2xvector<3x4xf32>>
      %rows = tensor.from_elements %row, %row, %row : tensor<3xvector<8xf32>>
      %some_row = tensor.extract %rows[%k] : tensor<3xvector<8xf32>>
      %a = vector.extract %some_tile[2, 3] : f32 from vector<3x4xf32>
      %b = vector.extract %some_row[7] : f32 from vector<8xf32>
      %sum = arith.addf %a, %b : f32
      return %sum : f32 }"""
    body = """%v = tensor.extract %x[%n] : !t
      %odd = tensor.splat %v : tensor<36xf32>
      %mixed = func.call @mix(%v, %n) : (f32, index) -> f32
      %w = tensor.extract %odd[%n] : tensor<36xf32>
      %sum = arith.addf %mixed, %w : f32
      %all = tensor.splat %sum : !t
      return %all : !t"""
    assert_plans(main(body, mix), 1, np.full(16, 6, np.float32))
    assert offsets(bufferized(main(body, mix), arena=True))["memref<96xi8>"] % 32 == 0


def test_an_alignment_that_the_program_assumes_holds():
    body = """%v = tensor.extract %x[%n] : !t
      %one = tensor.splat %v : tensor<5xf32>
      %two = tensor.splat %v : tensor<3xf32>
      %m = bufferization.to_buffer %two read_only : tensor<3xf32> to memref<3xf32>
      %aligned = memref.assume_alignment %m, 32 : memref<3xf32>
      %a = memref.load %aligned[%n] : memref<3xf32>
      %b = tensor.extract %one[%n] : tensor<5xf32>
      %sum = arith.addf %a, %b : f32
      %all = tensor.splat %sum : !t
      return %all : !t"""
    assert_plans(main(body, ""), 1, np.full(16, 4, np.float32))
    assert offsets(bufferized(main(body, ""), arena=True))["memref<3xf32>"] % 32 == 0


def test_the_memory_of_a_workgroup_stays_out_of_the_signature():
    body = """%near = bufferization.alloc_tensor() copy(%x) {memory_space = #gpu.address_space<workgroup>} : !t
      %r = arith.addf %near, %x : !t
      return %r : !t"""
    module = bufferized(main(body, ""), arena=True)
    assert len(arena_sizes(module)) == 1
    assert execute(main(body, ""), X, 0, arena=True)[0].tolist() == (2 * X).tolist()
