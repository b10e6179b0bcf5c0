"""Every element type through `bufferize.compile`: as an argument, a weight, and in arithmetic."""

import ml_dtypes
import numpy as np
import pytest
from support import parse

import bufferize

SMALL_FLOATS = [
    *("f8E5M2", "f8E4M3", "f8E3M4", "f8E4M3FN", "f8E5M2FNUZ", "f8E4M3FNUZ"),
    *("f6E3M2FN", "f6E2M3FN", "f4E2M1FN"),
]
NAMED = {"f16": "float16", "bf16": "bfloat16", "f32": "float32", "f64": "float64"}
NAMED |= {"i1": "bool", "i4": "int8", "ui3": "uint8", "i24": "int32", "index": "int64"}
NAMED |= {"complex<f32>": "complex64"}


def dtype_of(element):
    return np.dtype(NAMED.get(element) or f"float{element[1]}_{element[2:].lower()}")


def assert_same(actual, expected):
    assert actual.dtype == expected.dtype
    actual, expected = (x.astype(np.complex128).real for x in (actual, expected))
    np.testing.assert_array_equal(actual, expected)
    numbers = ~np.isnan(expected)
    np.testing.assert_array_equal(np.signbit(actual[numbers]), np.signbit(expected[numbers]))


@pytest.mark.parametrize("element", [*SMALL_FLOATS, "f16", "bf16"])
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_every_value_of_a_narrow_float_is_widened_rounded_and_multiplied(element):
    text = """
    func.func @widen(%x: tensor<?xE>) -> tensor<?xf64> {
      %y = arith.extf %x : tensor<?xE> to tensor<?xf64>
      return %y : tensor<?xf64>
    }
    func.func @round(%x: tensor<?xf64>) -> tensor<?xE> {
      %y = arith.truncf %x : tensor<?xf64> to tensor<?xE>
      return %y : tensor<?xE>
    }
    func.func @cube(%x: tensor<?xE>) -> tensor<?xE> {
      %y = arith.mulf %x, %x : tensor<?xE>
      %z = arith.mulf %y, %x : tensor<?xE>
      return %z : tensor<?xE>
    }
    func.func @lanes(%x: tensor<4xE>) -> tensor<4xE> {
      %c0 = arith.constant 0 : index
      %one = arith.constant 1.0 : E
      %v = vector.transfer_read %x[%c0], %one : tensor<4xE>, vector<4xE>
      %w = arith.addf %v, %v : vector<4xE>
      %y = vector.transfer_write %w, %x[%c0] : vector<4xE>, tensor<4xE>
      return %y : tensor<4xE>
    }"""
    run, dtype = bufferize.compile(parse(text.replace("E", element))).functions, dtype_of(element)
    values = np.arange(1 << ml_dtypes.finfo(dtype).bits, dtype=f"u{dtype.itemsize}").view(dtype)
    wide = values.astype(np.float64)
    assert_same(run["widen"](values), wide)
    assert_same(run["cube"](values), values * values * values)
    assert_same(run["lanes"](values[1:5]), values[1:5] + values[1:5])

    ladder = np.unique(wide[np.isfinite(wide)])
    ties = (ladder[1:] + ladder[:-1]) / 2
    hard = np.concatenate([ladder, ties, 1.01 * ladder, 4 * ladder]).astype(np.float32)
    assert_same(run["round"](hard.astype(np.float64)), hard.astype(dtype))
    # A first rounding to f32 would make ties of these.
    np.testing.assert_array_equal(run["round"](np.nextafter(ties, np.inf)), ladder[1:])


@pytest.mark.parametrize("element", [*NAMED, "f8E4M3FN", "f4E2M1FN"])
def test_weights_in_each_form(element):
    count, dtype = 301, dtype_of(element)
    lowest = -4 if dtype.kind not in "bu" else 0
    values = (np.arange(count) * 7 % (2 if element == "i1" else 8) + lowest).astype(dtype)
    spell = {"b": lambda x: str(x).lower(), "i": str, "u": str, "c": lambda x: f"({x.real}, 0.0)"}
    words = list(map(spell.get(dtype.kind, lambda x: str(float(x))), values))
    stored = values.view(np.uint8).reshape(count, -1)[:, : 3 if element == "i24" else None]
    text = f"""
    !t = tensor<{count}x{element}>
    func.func @main(%x: {element}) -> (!t, !t, !t, {element}) {{
      %listed = arith.constant dense<[{", ".join(words)}]> : !t
      %splat = arith.constant dense<{words[1]}> : !t
      %blob = arith.constant dense_resource<blob> : !t
      return %listed, %splat, %blob, %x : !t, !t, !t, {element}
    }}
    {{-# dialect_resources: {{ builtin: {{ blob: "0x08000000{stored.tobytes().hex()}" }} }} #-}}"""
    listed, splat, blob, scalar = bufferize.compile(parse(text))(values[1])
    assert_same(listed, values)
    assert_same(splat, np.full(count, values[1]))
    assert_same(blob, values)
    assert_same(np.array([scalar]), values[1:2])


def test_narrow_integers_wrap_and_keep_their_sign():
    step = bufferize.compile(
        parse("""func.func @main(%x: tensor<4xi4>, %y: i4) -> tensor<4xi4> {
          %ys = tensor.splat %y : tensor<4xi4>
          %z = linalg.add ins(%x, %ys : tensor<4xi4>, tensor<4xi4>) outs(%x : tensor<4xi4>) -> tensor<4xi4>
          return %z : tensor<4xi4>
        }"""),
        args="update",
        alias_results=True,
    )
    state = np.array([-8, -1, 0, 7], np.int8)
    step(state, -1)
    assert state.tolist() == [7, -2, -1, 6]
    with pytest.raises(ValueError, match=r"4 bit\(s\), too few for 16"):
        step(state, 16)


def test_vectors_add_axes_and_are_aligned():
    add = bufferize.compile(
        parse("""!v = vector<8xf32>
        func.func @main(%x: tensor<?x!v>, %y: !v) -> !v {
          %c1 = arith.constant 1 : index
          %e = tensor.extract %x[%c1] : tensor<?x!v>
          %z = arith.addf %e, %y : !v
          return %z : !v
        }""")
    )
    memory = np.arange(32, dtype=np.float32)
    for start in range(8):
        rows = memory[start : start + 16].reshape(2, 8)
        np.testing.assert_array_equal(add(rows, rows[0]), rows.sum(0))
