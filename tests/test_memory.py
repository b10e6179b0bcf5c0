"""What the optimisations promise: the same values, from fewer buffers and copies."""

from pathlib import Path

import numpy as np
import pytest
import support

EXAMPLES = Path(__file__).parent.parent / "examples"
T = "tensor<64xf32>"
BYTES = 256
X = np.arange(64, dtype=np.float32)


def run(text, *inputs, **options):
    module = support.bufferized(text, **options)
    return support.measure(module, *inputs), support.count(module, "memref.copy")


def small_integers(*shapes):
    """Floats whose products add up exactly, in any order."""
    rng = np.random.default_rng(0)
    return [rng.integers(-3, 4, shape).astype(np.float32) for shape in shapes]


def binary(result, name, left, right, out="%e", type_=T):
    return f"{result} = linalg.{name} ins({left}, {right} : {type_}, {type_}) outs({out} : {type_}) -> {type_}\n"


def main(body, result, type_=T, more=""):
    return f"""func.func @main(%x: {T}{more}) -> {type_} {{
      %c0 = arith.constant 0 : index
      %c1 = arith.constant 1 : index
      %zero = arith.constant 0.0 : f32
      %e = tensor.empty() : {T}
      {body}
      return {result} : {type_}
    }}"""


def test_shared_fills_are_refilled_and_transposed_weights_are_views():
    x, w1, w2 = small_integers((8, 32), (32, 32), (32, 32))
    outcome, copies = run((EXAMPLES / "mlp.mlir").read_text(), x, w1, w2)
    np.testing.assert_array_equal(outcome.returned[0], np.maximum(x @ w1.T, 0) @ w2.T)
    assert (copies, outcome.peak_bytes) == (0, 2 * x.nbytes)


def test_a_stencil_copies_nothing_and_allocates_before_its_loop():
    grid = np.random.default_rng(0).random((128, 128), np.float32)
    outcome, copies = run((EXAMPLES / "heat2d.mlir").read_text(), grid, args="update")
    for _ in range(50):
        inner = grid[1:-1, 1:-1]
        around = grid[2:, 1:-1] + grid[:-2, 1:-1] + grid[1:-1, 2:] + grid[1:-1, :-2]
        inner += np.float32(0.2) * (around - np.float32(4) * inner)
    np.testing.assert_array_equal(outcome.returned[0], grid)
    assert (copies, outcome.allocations) == (0, 1)


@pytest.mark.parametrize(("args", "peak"), [("preserve", BYTES), ("update", BYTES), ("donate", 0)])
def test_an_elementwise_chain_works_in_one_buffer(args, peak):
    body = (
        binary("%a", "add", "%x", "%x")
        + binary("%b", "mul", "%a", "%a")
        + binary("%c", "sub", "%b", "%b")
    )
    outcome, _ = run(main(body + binary("%d", "add", "%c", "%c"), "%d"), X, args=args)
    assert not outcome.returned[0].any()
    assert outcome.peak_bytes == peak
    assert args == "donate" or np.array_equal(outcome.arguments[0], X)


def test_pieces_are_computed_inside_their_concatenation_and_its_padding():
    body = binary("%a", "add", "%x", "%x") + binary("%b", "mul", "%x", "%x")
    body += f"""%c = tensor.concat dim(0) %a, %b : ({T}, {T}) -> tensor<128xf32>
      %p = tensor.pad %c low[1] high[3] {{
      ^bb0(%i: index):
        tensor.yield %zero : f32
      }} : tensor<128xf32> to tensor<132xf32>"""
    outcome, copies = run(main(body, "%p", "tensor<132xf32>"), X)
    np.testing.assert_array_equal(
        outcome.returned[0], np.pad(np.concatenate([X + X, X * X]), (1, 3))
    )
    assert (copies, outcome.allocations) == (0, 1)


def test_ops_are_reordered_for_a_lower_peak():
    body = "".join(binary(f"%a{k}", "mul", "%x", "%x") for k in range(8))
    body += "".join(
        binary(f"%s{k + 1}", "add", f"%s{k}" if k else "%a0", f"%a{k + 1}") for k in range(7)
    )
    outcome, _ = run(main(body, "%s7"), X)
    np.testing.assert_array_equal(outcome.returned[0], 8 * X * X)
    assert outcome.peak_bytes == 2 * BYTES


REVERSING_LOOP = f"""
  %last = arith.constant 63 : index
  %r = scf.for %i = %c0 to BOUND step %c1 iter_args(%a = %x) -> {T} {{
    %b = tensor.generate {{
    ^bb0(%j: index):
      %k = arith.subi %last, %j : index
      %v = tensor.extract %a[%k] : {T}
      %w = arith.addf %v, %v : f32
      tensor.yield %w : f32
    }} : {T}
    scf.yield %b : {T}
  }}"""


@pytest.mark.parametrize("args", ["preserve", "update"])
@pytest.mark.parametrize("trips", [0, 1, 4, 5])
@pytest.mark.parametrize("bound", ["%n", "%fixed"])
def test_two_buffers_take_turns_in_a_loop(bound, trips, args):
    body = f"%fixed = arith.constant {trips} : index" + REVERSING_LOOP.replace("BOUND", bound)
    outcome, _ = run(main(body, "%r", more=", %n: index"), X, trips, args=args)
    np.testing.assert_array_equal(outcome.returned[0], 2**trips * X[:: -1 if trips % 2 else 1])
    assert outcome.allocations <= 2


def test_a_preserved_argument_is_copied_once_for_a_chain_of_branches():
    body = "".join(
        f"""%t{k + 1} = scf.if %c -> {T} {{
          %u = tensor.insert %zero into {f"%t{k}" if k else "%x"}[%c1] : {T}
          scf.yield %u : {T}
        }} else {{ scf.yield {f"%t{k}" if k else "%x"} : {T} }}\n"""
        for k in range(4)
    )
    outcome, copies = run(main(body, "%t4", more=", %c: i1"), X, True)
    np.testing.assert_array_equal(outcome.returned[0], np.where(X == 1, 0, X))
    np.testing.assert_array_equal(outcome.arguments[0], X)
    assert copies == 1


def test_a_piece_whose_destination_is_an_earlier_piece_keeps_that_one():
    text = """
    func.func @main(%a: f32, %b: f32) -> tensor<3xf32> {
      %ones = arith.constant dense<1.0> : tensor<3xf32>
      %e = tensor.empty() : tensor<1xf32>
      %p = linalg.fill ins(%a : f32) outs(%e : tensor<1xf32>) -> tensor<1xf32>
      %t = tensor.insert_slice %p into %ones[0] [1] [1] : tensor<1xf32> into tensor<3xf32>
      %q = linalg.fill ins(%b : f32) outs(%p : tensor<1xf32>) -> tensor<1xf32>
      %u = tensor.insert_slice %q into %t[1] [1] [1] : tensor<1xf32> into tensor<3xf32>
      %r = linalg.fill ins(%a : f32) outs(%q : tensor<1xf32>) -> tensor<1xf32>
      %v = tensor.insert_slice %r into %u[2] [1] [1] : tensor<1xf32> into tensor<3xf32>
      return %v : tensor<3xf32>
    }"""
    outcome, copies = run(text, 5, 7)
    assert (outcome.returned[0].tolist(), copies) == ([5, 7, 5], 0)


def test_a_value_is_computed_in_the_memref_that_it_is_materialized_in():
    text = f"""func.func @main(%x: {T}, %out: memref<64xf32>) {{
      %e = tensor.empty() : {T}
      {binary("%a", "add", "%x", "%x")}
      bufferization.materialize_in_destination %a in writable %out : ({T}, memref<64xf32>) -> ()
      return
    }}"""
    outcome, copies = run(text, X, X)
    np.testing.assert_array_equal(outcome.arguments[1], 2 * X)
    assert (copies, outcome.allocations) == (0, 0)


def unary(result, source, body, type_=T, read="(i)", attrs=""):
    element = type_[type_.rindex("x") + 1 : -1]
    dims = "(i, j)" if "j" in read else "(i)"
    loops = ", ".join(['"parallel"'] * (1 + ("j" in read)))
    return f"""{result}_e = tensor.empty() : {type_}
      {result} = linalg.generic {{indexing_maps = [affine_map<{dims} -> {read}>, affine_map<{dims} -> {dims}>],
          iterator_types = [{loops}]}} ins({source} : {type_}) outs({result}_e : {type_}) {attrs} {{
      ^bb0(%in: {element}, %out: {element}):
        %r = {body} : {element}
        linalg.yield %r : {element}
      }} -> {type_}\n"""


@pytest.mark.usefixtures("host")
def test_a_temporary_with_one_reader_is_not_stored():
    square = "tensor<8x8xf32>"
    body = f"""%m = tensor.expand_shape %x [[0, 1]] output_shape [8, 8] : {T} into {square}
      %first = tensor.extract %x[%c1] : {T}\n"""
    body += unary("%a", "%m", "arith.addf %in, %first", square, "(i, j)")
    body += unary("%b", "%a", "arith.mulf %in, %in", square, "(j, i)")
    outcome, _ = run(main(body, "%b", square), X)
    np.testing.assert_array_equal(outcome.returned[0], (X.reshape(8, 8).T + 1) ** 2)
    assert outcome.peak_bytes == BYTES


@pytest.mark.parametrize(
    ("flags", "attrs", "generics"),
    [("", "", 1), ("fastmath<contract>", "", 2), ("", "attrs = {my.tiling = 4}", 2)],
)
def test_bodies_stay_apart_if_a_rounding_or_an_attribute_could_be_lost(flags, attrs, generics):
    body = unary("%a", "%x", f"arith.mulf %in, %in {flags}", attrs=attrs)
    module = support.bufferized(main(body + unary("%b", "%a", "arith.addf %in, %in"), "%b"))
    assert support.count(module, "linalg.generic") == generics
    np.testing.assert_array_equal(support.execute_buffers(module, X)[0], 2 * X * X)


@pytest.mark.parametrize("depth", [4, 32, 4096])
def test_tiles_of_transposed_weights_keep_contiguous_rows(depth):
    text = f"""
    !x = tensor<4x{depth}xf32>
    !w = tensor<{depth}x4xf32>
    !b = tensor<{depth}x2xf32>
    !m = tensor<4x4xf32>
    !t = tensor<4x2xf32>
    func.func @main(%x: !x, %w: !x, %start: !m) -> !m {{
      %e = tensor.empty() : !w
      %wt = linalg.transpose ins(%w : !x) outs(%e : !w) permutation = [1, 0]
      %r = scf.forall (%j) = (0) to (4) step (2) shared_outs(%out = %start) -> !m {{
        %b = tensor.extract_slice %wt[0, %j] [{depth}, 2] [1, 1] : !w to !b
        %c = tensor.extract_slice %out[0, %j] [4, 2] [1, 1] : !m to !t
        %p = linalg.matmul ins(%x, %b : !x, !b) outs(%c : !t) -> !t
        scf.forall.in_parallel {{
          tensor.parallel_insert_slice %p into %out[0, %j] [4, 2] [1, 1] : !t into !m
        }}
      }}
      return %r : !m
    }}"""
    x, w, start = small_integers((4, depth), (4, depth), (4, 4))
    module = support.bufferized(text)
    np.testing.assert_array_equal(support.execute_buffers(module, x, w, start)[0], start + x @ w.T)
    assert support.count(module, "linalg.transpose") == 1


@pytest.mark.parametrize(("rows", "depth", "stored"), [(8, 16, 1), (8, 32, 0), (1, 16, 0)])
def test_a_short_contraction_that_rereads_transposed_weights_stores_them(rows, depth, stored):
    text = f"""
    !x = tensor<{rows}x{depth}xf32>
    !w = tensor<24x{depth}xf32>
    !wt = tensor<{depth}x24xf32>
    !y = tensor<{rows}x24xf32>
    func.func @main(%x: !x, %w: !w, %start: !y) -> !y {{
      %e = tensor.empty() : !wt
      %wt = linalg.transpose ins(%w : !w) outs(%e : !wt) permutation = [1, 0]
      %y = linalg.matmul ins(%x, %wt : !x, !wt) outs(%start : !y) -> !y
      return %y : !y
    }}"""
    x, w, start = small_integers((rows, depth), (24, depth), (rows, 24))
    module = support.bufferized(text)
    np.testing.assert_array_equal(support.execute_buffers(module, x, w, start)[0], start + x @ w.T)
    assert support.count(module, "linalg.transpose") == stored


@pytest.mark.parametrize("count", [2, 32])
def test_slices_of_a_fill_are_all_updated_in_place_before_any_is_put_back(count):
    piece, size = f"tensor<{64 // count}xf32>", 64 // count
    parts = [f"[{k * size}] [{size}] [1]" for k in range(count)]
    body = f"%w0 = linalg.fill ins(%zero : f32) outs(%e : {T}) -> {T}\n"
    for k, part in enumerate(parts):
        body += f"%s{k} = tensor.extract_slice %w0{part} : {T} to {piece}\n"
        body += f"%u{k} = tensor.insert %f into %s{k}[%c1] : {piece}\n"
    for k, part in enumerate(parts):
        body += f"%w{k + 1} = tensor.insert_slice %u{k} into %w{k}{part} : {piece} into {T}\n"
    outcome, copies = run(main(body, f"%w{count}", more=", %f: f32"), X, 5)
    np.testing.assert_array_equal(outcome.returned[0], 5 * (X % size == 1))
    assert (copies, outcome.peak_bytes) == (0, BYTES)


def test_work_in_the_users_memory_is_not_put_off_until_after_its_free():
    buffer = "memref<64xf32>"
    body = f"""
      %zeros = linalg.fill ins(%zero : f32) outs(%e : {T}) -> {T}
      %one = tensor.insert %f into %zeros[%c1] : {T}
      %m = memref.alloc() : {buffer}
      bufferization.materialize_in_destination %one in writable %m : ({T}, {buffer}) -> ()
      %t = bufferization.to_tensor %m restrict writable : {buffer} to {T}
      %old = tensor.extract %zeros[%c1] : {T}
      %new = arith.addf %old, %f : f32
      %filled = linalg.fill ins(%new : f32) outs(%t : {T}) -> {T}
      %r = bufferization.alloc_tensor() copy(%filled) : {T}
      memref.dealloc %m : {buffer}"""
    outcome, _ = run(main(body, "%r", more=", %f: f32"), X, 5)
    np.testing.assert_array_equal(outcome.returned[0], np.full(64, 5))


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize(("repeated", "stored"), [(1, False), (0, True)])
def test_heads_of_a_cache_that_are_repeated_in_a_row_are_not_stored(transposed, repeated, stored):
    cache, heads = "tensor<2x8x8xf32>", "tensor<4x8x8xf32>"
    text = f"""
    !q = tensor<4x1x8xf32>
    !all = tensor<2x2x8x8xf32>
    func.func @main(%q: !q, %cache: {cache}, %start: !q) -> !q {{
      %e = tensor.empty() : !all
      %all = linalg.broadcast ins(%cache : {cache}) outs(%e : !all) dimensions = [{repeated}]
      %k = tensor.collapse_shape %all [[0, 1], [2], [3]] : !all into {heads}
      %f = tensor.empty() : {heads}
      %t = linalg.transpose ins(%k : {heads}) outs(%f : {heads}) permutation = [0, 2, 1]
      %r = linalg.batch_matmul ins(%q, {"%t" if transposed else "%k"} : !q, {heads}) outs(%start : !q) -> !q
      return %r : !q
    }}"""
    q, values, start = small_integers((4, 1, 8), (2, 8, 8), (4, 1, 8))
    keys = np.stack([values, values], repeated).reshape(4, 8, 8)
    outcome, _ = run(text, q, values, start)
    expected = start + q @ (keys.transpose(0, 2, 1) if transposed else keys)
    np.testing.assert_array_equal(outcome.returned[0], expected)
    assert (outcome.peak_bytes > start.nbytes) == stored


@pytest.mark.parametrize("condition", [False, True])
@pytest.mark.parametrize("offset", ["64", "%chosen#1"])
def test_a_branch_is_computed_in_a_later_slice_only_if_that_can_move_up(offset, condition):
    t = "tensor<?xf32>"
    text = f"""
    func.func @main(%x: {t}, %big: tensor<128xf32>, %c: i1, %n: index) -> {t} {{
      %e = tensor.empty(%n) : {t}
      %chosen:2 = scf.if %c -> ({t}, index) {{
        {binary("%sum", "add", "%x", "%x", type_=t)}
        scf.yield %sum, %n : {t}, index
      }} else {{
        {binary("%product", "mul", "%x", "%x", type_=t)}
        scf.yield %product, %n : {t}, index
      }}
      %place = tensor.extract_slice %big[{offset}] [%n] [1] : tensor<128xf32> to {t}
      {binary("%r", "mul", "%chosen#0", "%x", "%place", t)}
      return %r : {t}
    }}"""
    (result,) = support.execute(text, X, np.zeros(128), condition, 64, args="update")
    assert result.tolist() == (X * (2 * X if condition else X * X)).tolist()
