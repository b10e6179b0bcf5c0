"""Both hosts decode a type or an attribute into the same fields, and a spelled one has them too."""

import pytest
from mlir import ir
from xdsl.context import Context
from xdsl.dialects.builtin import Builtin
from xdsl.parser import Parser

from bufferize.hosts.mlir.codec import Codec as MlirCodec
from bufferize.hosts.xdsl.codec import Codec as XdslCodec
from bufferize.ir import layouts, types
from bufferize.ir.attributes import Spelled, mnemonic_of
from bufferize.ir.types import Scalar, Strided


def by_mlir(text):
    context = ir.Context()
    context.allow_unregistered_dialects = True
    with context:
        return MlirCodec(ir).decode(ir.Attribute.parse(text))


def by_xdsl(text):
    context = Context(allow_unregistered=True)
    context.load_dialect(Builtin)
    return XdslCodec().decode(Parser(context, text).parse_attribute())


hosts = pytest.mark.parametrize("decode", [by_mlir, by_xdsl])


@hosts
@pytest.mark.parametrize(
    ("text", "size", "lanes", "is_reference", "may_be_handle"),
    [
        ("index", 8, None, False, True),
        ("i1", 1, None, False, False),
        ("ui24", 4, None, False, False),
        ("si32", 4, None, False, True),
        ("bf16", 2, None, False, False),
        ("tf32", 4, None, False, False),
        ("f8E4M3FN", 1, None, False, False),
        ("f80", 16, None, False, False),
        ("complex<f64>", 16, None, False, False),
        ("vector<f32>", 4, (), False, False),
        ("vector<5x3xf32>", 80, (5, 3), False, False),
        ("vector<2x[4]xindex>", None, (2, None), False, True),
        ("!llvm.ptr", None, None, True, True),
        ("!llvm.array<4 x f32>", None, None, False, False),
        ("!acme.ticket", None, None, True, True),
        ("tuple<!acme.ticket, f32>", None, None, True, True),
    ],
)
def test_types(decode, text, size, lanes, is_reference, may_be_handle):
    decoded, spelled = decode(text), Scalar(text)
    assert decoded == spelled and decoded.form == spelled.form
    assert types.element_bytes(decoded) == size
    assert types.vector_shape(decoded) == lanes
    assert types.is_reference(decoded) == is_reference
    assert types.may_be_handle(decoded) == may_be_handle


@hosts
@pytest.mark.parametrize(
    ("text", "parts"),
    [
        ("#gpu.address_space<workgroup>", ("gpu", "address_space", "workgroup")),
        ("#arith.fastmath<none>", ("arith", "fastmath", "none")),
        ("#arith.fastmath<nnan,ninf>", ("arith", "fastmath", None)),
        ("#acme.banked<{ways = 2}>", ("acme", "banked", None)),
        ("1.5 : f32", ("", "", None)),
    ],
)
def test_attributes(decode, text, parts):
    assert mnemonic_of(decode(text)) == mnemonic_of(Spelled(text)) == parts


@hosts
@pytest.mark.parametrize(
    ("results", "strided", "overlaps"),
    [
        ("d0 * 8 + d1 + 3", Strided((8, 1), 3), False),
        ("d1 * 8 + d0 * 2 + s0", Strided((2, 8), None), False),
        ("d0 + d1", Strided((1, 1), 0), True),
        ("d1, d0", None, False),
        ("d0 floordiv 2, d1, d0 mod 2", None, False),
        ("d1 mod 2", None, True),
    ],
)
def test_layouts(decode, results, strided, overlaps):
    type_ = decode(f"memref<4x4xf32, affine_map<(d0, d1)[s0] -> ({results})>>")
    assert layouts.as_strided(type_) == strided
    assert layouts.overlaps_itself(type_) == overlaps


@hosts
@pytest.mark.parametrize(
    ("result", "constant", "may_trap"),
    [("0", 0, False), ("-7", -7, False), ("d0 ceildiv 4 + s0", None, False)],
)
def test_maps(decode, result, constant, may_trap):
    map_ = decode(f"affine_map<(d0)[s0] -> ({result})>")
    assert (map_.constant, map_.expressions[0].may_trap()) == (constant, may_trap)


def test_an_identity_with_unused_symbols_states_no_layout():
    assert layouts.stated_layout(by_mlir("affine_map<(i)[s0, s1] -> (i)>")) is None


def test_a_symbolic_stride():
    type_ = by_mlir("memref<4x4xf32, affine_map<(d0, d1)[s0] -> (d0 * s0 + d1)>>")
    assert layouts.as_strided(type_) == Strided((None, 1), 0)


def test_a_division_by_a_symbol_may_trap():
    assert by_mlir("affine_map<(d0)[s0] -> (d0 + d0 floordiv s0)>").expressions[0].may_trap()


def test_a_long_sum():
    dims = [f"d{k}" for k in range(1500)]
    map_ = by_mlir(f"affine_map<({', '.join(dims)}) -> ({' + '.join(dims)})>")
    assert len(map_.expressions[0].dims()) == len(dims)
