"""Tensor ops at the edges: no elements, rank 0, no rank, signs, negative amounts, odd strides."""

import numpy as np
import pytest
from support import bufferized, count, execute

from bufferize import BufferizeError

ROW = np.arange(1, 7, dtype=np.float32)
GRID = np.arange(32, dtype=np.float32).reshape(4, 8)


def main(arguments, body, result):
    return f"""func.func @main({arguments}) -> {result} {{
      %c0 = arith.constant 0 : index
      %c1 = arith.constant 1 : index
      {body}
      return %r : {result}
    }}"""


def assert_gives(program, inputs, expected, **options):
    (result,) = execute(program, *inputs, **options)
    np.testing.assert_array_equal(result, np.asarray(expected, result.dtype), strict=True)


@pytest.mark.parametrize(
    ("source", "target", "given", "wanted"),
    [
        ("ui8", "i8", np.uint8, np.int8),
        ("f32", "ui32", np.float32, np.uint32),
        ("si32", "f32", np.int32, np.float32),
        ("si16", "ui16", np.int16, np.uint16),
    ],
)
def test_bitcast_keeps_the_bits_whatever_the_sign(source, target, given, wanted):
    one, other = f"tensor<?x{source}>", f"tensor<?x{target}>"
    program = main(f"%x: {one}", f"%r = tensor.bitcast %x : {one} to {other}", other)
    values = (ROW * 40).astype(given)
    assert_gives(program, [values], values.view(wanted))


@pytest.mark.parametrize(
    "hiding", ["tensor.cast %s : tensor<2x3xf32> to", "call @hide(%s) : (tensor<2x3xf32>) ->"]
)
def test_elementwise_ops_on_unranked_tensors(hiding):
    hide = """func.func @hide(%t: tensor<2x3xf32>) -> tensor<*xf32> {
      %any = tensor.cast %t : tensor<2x3xf32> to tensor<*xf32>
      return %any : tensor<*xf32> }"""
    body = f"""
      %s = tensor.extract_slice %x[1, 2] [2, 3] [1, 2] : tensor<4x8xf32> to tensor<2x3xf32>
      %any = {hiding} tensor<*xf32>
      %sum = arith.addf %any, %any : tensor<*xf32>
      %r = tensor.bitcast %sum : tensor<*xf32> to tensor<2x3xi32>"""
    program = main("%x: tensor<4x8xf32>", body, "tensor<2x3xi32>")
    assert_gives(hide + program, [GRID], (2 * GRID[1:3, 2::2]).view(np.int32))


def test_concat_of_computed_pieces_without_elements():
    body = """
      %e = tensor.empty() : tensor<0xf32>
      %none = linalg.fill ins(%v : f32) outs(%e : tensor<0xf32>) -> tensor<0xf32>
      %last = linalg.fill ins(%v : f32) outs(%e : tensor<0xf32>) -> tensor<0xf32>
      %r = tensor.concat dim(0) %none, %x, %last
          : (tensor<0xf32>, tensor<6xf32>, tensor<0xf32>) -> tensor<6xf32>"""
    assert_gives(main("%x: tensor<6xf32>, %v: f32", body, "tensor<6xf32>"), [ROW, 9.0], ROW)


@pytest.mark.parametrize(
    ("size", "low", "high", "expected"),
    [
        (0, 3, 0, [9, 9, 9]),
        (6, -2, 1, [3, 4, 5, 6, 9]),
        (6, 2, -3, [9, 9, 1, 2, 3]),
        (6, -1, -2, [2, 3, 4]),
        (6, -7, 3, [9, 9]),
        (6, 3, -7, [9, 9]),
    ],
)
@pytest.mark.parametrize("is_static", [True, False])
def test_pad_of_nothing_and_by_negative_amounts(size, low, high, expected, is_static):
    source, result = (f"tensor<{n if is_static else '?'}xf32>" for n in (size, len(expected)))
    body = f"""%r = tensor.pad %x low[{low}] high[{high}] {{
      ^bb0(%i: index): tensor.yield %v : f32 }} : {source} to {result}"""
    assert_gives(main(f"%x: {source}, %v: f32", body, result), [ROW[:size], 9.0], expected)


def test_reshapes_between_rank_zero_and_dynamic_sizes():
    body = """
      %one = tensor.collapse_shape %x [] : tensor<?xf32> into tensor<f32>
      %r = tensor.expand_shape %one [] output_shape [%c1, 1] : tensor<f32> into tensor<?x1xf32>"""
    assert_gives(main("%x: tensor<?xf32>", body, "tensor<?x1xf32>"), [ROW[2:3]], [[3]])


def test_a_reshape_of_rank_zero_into_several_elements_is_refused():
    body = "%r = tensor.expand_shape %x [] output_shape [3] : tensor<f32> into tensor<3xf32>"
    with pytest.raises(BufferizeError, match="changes the number of elements"):
        bufferized(main("%x: tensor<f32>", body, "tensor<3xf32>"))


def test_gather_and_scatter_of_one_element():
    body = """
      %one = tensor.gather %row[%k] gather_dims([0])
          : (tensor<6xf32>, tensor<1xindex>) -> tensor<f32>
      %r = tensor.scatter %one into %x[%at] scatter_dims([0, 1]) unique
          : (tensor<f32>, tensor<4x8xf32>, tensor<2xindex>) -> tensor<4x8xf32>"""
    arguments = (
        "%row: tensor<6xf32>, %k: tensor<1xindex>, %x: tensor<4x8xf32>, %at: tensor<2xindex>"
    )
    expected = GRID.copy()
    expected[2, 5] = ROW[3]
    inputs = [ROW, np.array([3]), GRID, np.array([2, 5])]
    assert_gives(main(arguments, body, "tensor<4x8xf32>"), inputs, expected)


def test_update_of_an_unsigned_splat():
    body = """%grey = arith.constant dense<200> : tensor<3xui8>
      %r = tensor.insert %v into %grey[%c1] : tensor<3xui8>"""
    assert_gives(main("%v: ui8", body, "tensor<3xui8>"), [7], [200, 7, 200])


@pytest.mark.parametrize(
    "program",
    [
        "func.func private @f(tensor<4294967296x4294967296xi8>)",
        "func.func @f(%x: tensor<0x4294967296x4294967296xi8>) { return }",
        "func.func @f() { %m = memref.alloc() : memref<2147483648x2147483648xf32> return }",
        "ml_program.global private mutable @g : tensor<2147483648x2147483648xf32>",
        main(
            "%x: tensor<?x4294967296xi8>",
            "%r = tensor.extract_slice %x[4294967296, 0] [1, 1] [1, 1]"
            " : tensor<?x4294967296xi8> to tensor<1x1xi8>",
            "tensor<1x1xi8>",
        ),
    ],
)
def test_what_is_too_large_to_address_is_refused_at_its_place(program):
    with pytest.raises(BufferizeError, match=r":\d+:\d+: error: .* too large to address"):
        bufferized(program)


def test_an_arena_that_is_too_large_to_address_is_refused():
    half = f"tensor<{1 << 62}xi8>"
    program = f"""func.func @main(%v: i8, %w: i8) -> ({half}, {half}) {{
      %a = tensor.splat %v : {half}
      %b = tensor.splat %w : {half}
      return %a, %b : {half}, {half} }}"""
    with pytest.raises(BufferizeError, match=r":\d+: error: the arena .* too large to address"):
        bufferized(program, arena=True)


@pytest.mark.parametrize("step", ["0", "%c0", "%step"])
def test_a_slice_that_may_repeat_an_element_is_not_written_in_place(step):
    body = f"""%squares = arith.mulf %x, %x : tensor<6xf32>
      %s = tensor.extract_slice %squares[2] [3] [{step}] : tensor<6xf32> to tensor<3xf32>
      %r = tensor.insert %v into %s[%c1] : tensor<3xf32>"""
    program = main("%x: tensor<6xf32>, %v: f32, %step: index", body, "tensor<3xf32>")
    assert_gives(program, [ROW, 0.5, 0], [9, 0.5, 9])


@pytest.mark.parametrize("strides", [(0, 1), (1, 1)])
def test_a_tensor_over_a_layout_that_overlaps_itself_is_not_written_in_place(strides):
    view = f"memref<2x2xf32, strided<{list(strides)}>>"
    body = f"""%view = memref.reinterpret_cast %m to offset: [0], sizes: [2, 2],
          strides: {list(strides)} : memref<6xf32> to {view}
      %t = bufferization.to_tensor %view restrict writable : {view} to tensor<2x2xf32>
      %r = tensor.insert %v into %t[%c0, %c1] : tensor<2x2xf32>"""
    program = main("%m: memref<6xf32>, %v: f32", body, "tensor<2x2xf32>")
    assert_gives(program, [ROW, 0.5], [[1, 0.5], ROW[strides[0] :][:2]])


LANES = """%offsets = arith.constant dense<[0, 5, 10, 15]> : vector<4xi32>
  %mask = arith.constant dense<true> : vector<4xi1>
  %zeros = arith.constant dense<0.0> : vector<4xf32>"""


@pytest.mark.parametrize("step", [1, 2])
def test_vector_gather_and_scatter_count_through_a_tile(step):
    tile = f"[0, 0] [4, 4] [1, {step}]"
    body = f"""{LANES}
      %s = tensor.extract_slice %x{tile} : tensor<4x8xf32> to tensor<4x4xf32>
      %v = vector.gather %s[%c0, %c0] [%offsets], %mask, %zeros
          : tensor<4x4xf32>, vector<4xi32>, vector<4xi1>, vector<4xf32> into vector<4xf32>
      %w = arith.negf %v : vector<4xf32>
      %t = vector.scatter %s[%c0, %c0] [%offsets], %mask, %w
          : tensor<4x4xf32>, vector<4xi32>, vector<4xi1>, vector<4xf32> -> tensor<4x4xf32>
      %r = tensor.insert_slice %t into %x{tile} : tensor<4x4xf32> into tensor<4x8xf32>"""
    expected = GRID.copy()
    expected[range(4), range(0, 4 * step, step)] *= -1
    program = main("%x: tensor<4x8xf32>", body, "tensor<4x8xf32>")
    assert_gives(program, [GRID], expected, args="update")


@pytest.mark.parametrize(
    ("element", "ops"), [("vector<2xbf16>", 2), ("vector<2xf16>", 2), ("vector<2xf32>", 1)]
)
def test_ops_on_vectors_of_narrow_floats_are_not_fused(element, ops):
    type_ = f"tensor<2x{element}>"
    square = f"""linalg.generic {{iterator_types = ["parallel"],
        indexing_maps = [affine_map<(i) -> (i)>, affine_map<(i) -> (i)>]}}
        ins(INPUT : {type_}) outs(%e : {type_}) {{
      ^bb0(%a: {element}, %unused: {element}):
        %b = arith.mulf %a, %a : {element}
        linalg.yield %b : {element} }} -> {type_}"""
    body = f"""%e = tensor.empty() : {type_}
      %y = {square.replace("INPUT", "%x")}
      %r = {square.replace("INPUT", "%y")}"""
    assert count(bufferized(main(f"%x: {type_}", body, type_)), "linalg.generic") == ops


def test_a_private_external_global_stays_external():
    program = "ml_program.global private @w(#ml_program.extern<tensor<4xf32>>) : tensor<4xf32>"
    assert "memref.global constant @w : memref<4xf32>\n" in str(bufferized(program))


def through_layout(shape, layout):
    tensor, buffer = f"tensor<{shape}xf32>", f"memref<{shape}xf32, strided<{layout}>>"
    body = f"""
      %m = bufferization.to_buffer %x read_only : {tensor} to {buffer}
      %r = bufferization.to_tensor %m restrict : {buffer} to {tensor}"""
    return main(f"%x: {tensor}", body, tensor)


@pytest.mark.parametrize(
    ("shape", "layout"),
    [
        ("4x8", "[-8, 1], offset: 24"),
        ("4x8", "[-8, -1], offset: ?"),
        ("?x?", "[?, -1], offset: ?"),
    ],
)
def test_a_copy_into_negative_strides_stays_in_its_allocation(shape, layout):
    assert_gives(through_layout(shape, layout), [GRID], GRID)


def test_a_layout_that_leads_out_of_any_allocation_is_refused():
    with pytest.raises(BufferizeError, match="offset of at least 24"):
        bufferized(through_layout("4x8", "[-8, 1]"))


def test_the_elements_of_a_slice_with_stride_0_differ_once_it_is_written():
    program = """!one = tensor<1xf32>
    func.func private @negate(%x: !one) -> !one {
      %y = linalg.negf ins(%x : !one) outs(%x : !one) -> !one
      return %y : !one
    }""" + main(
        "%x: tensor<6xf32>, %y: tensor<4xf32>",
        """%same = tensor.extract_slice %x[1] [4] [0] : tensor<6xf32> to tensor<4xf32>
        %sum = linalg.add ins(%y, %same : tensor<4xf32>, tensor<4xf32>) outs(%same : tensor<4xf32>)
            -> tensor<4xf32>
        %last = tensor.extract_slice %sum[3] [1] [1] : tensor<4xf32> to !one
        %new = call @negate(%last) : (!one) -> !one
        %r = tensor.insert_slice %new into %sum[0] [1] [1] : !one into tensor<4xf32>""",
        "tensor<4xf32>",
    )
    for disable in ((), "all"):
        assert_gives(program, [ROW, ROW[:4]], [-6, 4, 5, 6], disable=disable)


@pytest.mark.parametrize(("size", "part"), [(1, "1x1"), (3, "1x3"), (3, "3x1")])
def test_a_slice_of_a_broadcast_drops_one_of_two_axes_with_equal_strides(size, part):
    type_ = f"tensor<{part}xf32>"
    program = main(
        f"%x: tensor<1x1xf32>, %y: {type_}",
        f"""%e = tensor.empty() : tensor<1x6x1xf32>
        %all = linalg.broadcast ins(%x : tensor<1x1xf32>) outs(%e : tensor<1x6x1xf32>)
            dimensions = [1]
        %some = tensor.extract_slice %all[0, 2, 0] [1, {size}, 1] [1, 1, 1]
            : tensor<1x6x1xf32> to {type_}
        %r = arith.addf %y, %some : {type_}""",
        type_,
    )
    y = ROW[:size].reshape([int(n) for n in part.split("x")])
    for disable in ((), ["scalarize", "forward-slices", "rematerialize", "fuse"]):
        assert_gives(program, [np.float32([[5]]), y], y + 5, disable=disable)


@pytest.mark.parametrize(
    "put",
    [
        "%r = tensor.insert_slice %junk into %ones[1] [5] [1] : tensor<5xf32> into tensor<6xf32>",
        """%tail = tensor.extract_slice %ones[1] [5] [1] : tensor<6xf32> to tensor<5xf32>
        %new = bufferization.materialize_in_destination %junk in %tail
            : (tensor<5xf32>, tensor<5xf32>) -> tensor<5xf32>
        %r = tensor.insert_slice %new into %ones[1] [5] [1] : tensor<5xf32> into tensor<6xf32>""",
    ],
)
def test_undefined_elements_are_not_copied_within_their_buffer(put):
    body = f"""%e = bufferization.alloc_tensor() : tensor<6xf32>
      %ones = linalg.fill ins(%v : f32) outs(%e : tensor<6xf32>) -> tensor<6xf32>
      %junk = tensor.extract_slice %e[0] [5] [1] : tensor<6xf32> to tensor<5xf32>
      {put}"""
    program = main("%v: f32", body, "tensor<6xf32>")
    assert execute(program, 1, disable="all")[0][0] == 1
