"""Arithmetic on floats that a CPU may lack: it is done in `f32`, and rounded after each op.

LLVM has no floats of 8 bits or fewer, so their conversions become calls of functions that are made
here. For `f16` and `bf16`, LLVM itself may call such functions, which only newer C compilers bring.
"""

from collections.abc import Iterable
from enum import Enum, auto
from typing import Any, NamedTuple

from bufferize.hosts.mlir import tree
from bufferize.hosts.mlir.bindings import ir_of
from bufferize.hosts.mlir.lowering import linking, pipelines

_F64_MANTISSA, _F64_BIAS = 52, 1023
_F64_INFINITY, _F64_NAN = 0x7FF << _F64_MANTISSA, 0xFFF << _F64_MANTISSA - 1


class Specials(Enum):
    """The values of a format that are not numbers."""

    IEEE = auto()
    NAN_IS_ALL_ONES = auto()
    NAN_IS_MINUS_ZERO = auto()
    NONE = auto()


class Format(NamedTuple):
    exponent: int
    mantissa: int
    bias: int
    specials: Specials

    @property
    def sign(self) -> int:
        return 1 << self.exponent + self.mantissa

    @property
    def largest(self) -> int:
        """The bits of the largest number."""
        taken = {Specials.IEEE: 1 << self.mantissa, Specials.NAN_IS_ALL_ONES: 1}
        return self.sign - 1 - taken.get(self.specials, 0)

    @property
    def bits(self) -> int:
        return self.sign.bit_length()


_SMALL = {
    "f8E5M2": Format(5, 2, 15, Specials.IEEE),
    "f8E4M3": Format(4, 3, 7, Specials.IEEE),
    "f8E3M4": Format(3, 4, 3, Specials.IEEE),
    "f8E4M3FN": Format(4, 3, 7, Specials.NAN_IS_ALL_ONES),
    "f8E5M2FNUZ": Format(5, 2, 16, Specials.NAN_IS_MINUS_ZERO),
    "f8E4M3FNUZ": Format(4, 3, 8, Specials.NAN_IS_MINUS_ZERO),
    "f8E4M3B11FNUZ": Format(4, 3, 11, Specials.NAN_IS_MINUS_ZERO),
    "f6E3M2FN": Format(3, 2, 3, Specials.NONE),
    "f6E2M3FN": Format(2, 3, 1, Specials.NONE),
    "f4E2M1FN": Format(2, 1, 1, Specials.NONE),
}
_HALVES = {"f16": Format(5, 10, 15, Specials.IEEE), "bf16": Format(8, 7, 127, Specials.IEEE)}
# MLIR can spell out the conversions of these between them and `f32`.
_EXPANDED = {"bf16": "include-bf16", "f8E8M0FNU": "include-f8e8m0"}
_NOT_EMULATED = "f8E4M3B11FNUZ"  # MLIR's pass does not know it, so it can only be converted.
_HELPERS = {
    "__extendhfsf2": ("f16", "f32"),
    "__truncsfhf2": ("f32", "f16"),
    "__truncdfhf2": ("f64", "f16"),
    "__truncsfbf2": ("f32", "bf16"),
    "__truncdfbf2": ("f64", "bf16"),
}


def used_in(module: Any) -> set[str]:
    """The names of its floats."""
    return _among({x.type for op in tree.walk(module) for x in (*op.operands, *op.results)})


def emulate(module: Any, floats: set[str]) -> None:
    lacking = sorted(floats & {*_SMALL, *_EXPANDED})
    if not lacking:
        return
    pipelines.run("math-extend-to-supported-types", module)
    if emulated := ",".join(name for name in lacking if name != _NOT_EMULATED):
        options = f"source-types={emulated} target-type=f32"
        pipelines.run(f"arith-emulate-unsupported-floats{{{options}}}", module)
    if floats & _SMALL.keys():
        _call_conversions(module)
    if expanded := [_EXPANDED[name] for name in lacking if name in _EXPANDED]:
        pipelines.run(f"arith-expand{{{' '.join(expanded)}}}", module)


def supply_helpers(module: Any, floats: set[str]) -> None:
    """After the lowering. They are weak, so that two models can be linked into one program."""
    helpers = [
        f"llvm.func weak hidden @{name}(%x: {source}) -> {target} {{\n"
        f"{_Conversion(source, target).text}\nllvm.return %y : {target} }}"
        for name, (source, target) in _HELPERS.items()
        if floats & _HALVES.keys() & {source, target}
    ]
    if helpers:
        linking.add_lowered(module, "\n".join(helpers))


def _among(types: Iterable[Any]) -> set[str]:
    elements = map(_element, types)
    return {str(x) for x in elements if isinstance(x, ir_of(x).FloatType)}


def _element(type_: Any) -> Any:
    while hasattr(type_, "element_type"):
        type_ = type_.element_type
    return type_


def _call_conversions(module: Any) -> None:
    ir, made = ir_of(module), dict[tuple[Any, Any, Any], str]()
    for op in tree.walk(module):
        if op.name not in ("arith.extf", "arith.truncf") or not _rounds_to_nearest(op):
            continue
        source, target, table = op.operands[0].type, op.result.type, tree.table_around(op)
        if not _among([source, target]) & _SMALL.keys():
            continue
        if (name := made.get((table, source, target))) is None:
            name = made[table, source, target] = f"bufferize.convert.{len(made)}"
            linking.add(table, _function(name, source, target))
        with op.context, op.location:
            callee = {"callee": ir.FlatSymbolRefAttr.get(name)}
            call = tree.create_before(op, "func.call", [target], list(op.operands), callee)
        op.result.replace_all_uses_with(call.result)
        op.erase()


def _rounds_to_nearest(op: Any) -> bool:
    return "roundingmode" not in op.attributes or op.attributes["roundingmode"].value == 0


def _function(name: str, source: Any, target: Any) -> str:
    element = str(_element(source))
    shape = "{}".join(str(source).rsplit(element, 1))
    conversion = _Conversion(element, str(_element(target)), shape, _SMALL)
    return (
        f"func.func private @{name}(%x: {source}) -> {target}"
        " attributes {llvm.linkage = #llvm.linkage<internal>} {\n"
        f"{conversion.text}\nreturn %y : {target} }}"
    )


class _Conversion:
    """Ops that make `%y` of `%x`, through an `f64`, which holds every narrower float exactly.

    shape: the type of a value, with `{}` for its element.
    formats: those that have to be converted by integer arithmetic.
    """

    def __init__(
        self, source: str, target: str, shape: str = "{}", formats: dict[str, Format] = _HALVES
    ) -> None:
        self._shape, self._lines = shape, list[str]()
        if source in formats:
            wide = self._widen("%x", source, formats[source])
        else:
            wide = self._resize("%x", source, "f64")
        if target in formats:
            result = self._round(wide, target, formats[target])
        else:
            result = self._resize(wide, "f64", target)
        self.text = "\n".join(self._lines).replace(f"{result} =", "%y =")

    def _widen(self, value: str, name: str, format_: Format) -> str:
        _, mantissa, bias, specials = format_
        narrow = f"i{format_.bits}"
        bits = self._cast("extui", self._cast("bitcast", value, name, narrow), narrow, "i64")
        size = self._integer("andi", bits, format_.sign - 1)
        moved = self._integer("shli", size, _F64_MANTISSA - mantissa)
        normal = self._integer("addi", moved, _F64_BIAS - bias << _F64_MANTISSA)
        # The lowest bit of this float weighs as much as that of a subnormal number.
        anchor = self._anchor(format_)
        subnormal = self._float("subf", self._integer("addi", size, anchor), anchor)
        wide = self._select("ult", size, 1 << mantissa, subnormal, normal)
        wide = self._select("ugt", size, format_.largest, _F64_NAN, wide)
        if specials is Specials.IEEE:
            wide = self._select("eq", size, format_.largest + 1, _F64_INFINITY, wide)
        if specials is Specials.NAN_IS_MINUS_ZERO:
            wide = self._select("eq", bits, format_.sign, _F64_NAN, wide)
        sign = self._integer("shli", self._integer("andi", bits, format_.sign), 64 - format_.bits)
        return self._cast("bitcast", self._integer("ori", wide, sign), "i64", "f64")

    def _round(self, value: str, name: str, format_: Format) -> str:
        """To nearest, and a tie to even. What is too large is no number, if the format has such."""
        _, mantissa, bias, specials = format_
        dropped, rebias = _F64_MANTISSA - mantissa, _F64_BIAS - bias << _F64_MANTISSA
        bits = self._cast("bitcast", value, "f64", "i64")
        size = self._integer("andi", bits, (1 << 63) - 1)
        is_odd = self._integer("andi", self._integer("shrui", size, dropped), 1)
        raised = self._integer("addi", size, (1 << dropped - 1) - 1 - rebias)
        normal = self._integer("shrui", self._integer("addi", raised, is_odd), dropped)
        anchor = self._anchor(format_)
        subnormal = self._integer("subi", self._float("addf", size, anchor), anchor)
        code = self._select("ult", size, rebias + (1 << _F64_MANTISSA), subnormal, normal)
        code = self._integer("minui", code, format_.largest + (specials is not Specials.NONE))
        if specials is Specials.IEEE:
            quiet_nan = format_.largest + 1 + (1 << mantissa - 1)
            code = self._select("ugt", size, _F64_INFINITY, quiet_nan, code)
        sign = self._integer("andi", self._integer("shrui", bits, 64 - format_.bits), format_.sign)
        if specials is Specials.NAN_IS_MINUS_ZERO:
            sign = self._select("eq", code, 0, 0, sign)
        narrow = f"i{format_.bits}"
        code = self._cast("trunci", self._integer("ori", code, sign), "i64", narrow)
        return self._cast("bitcast", code, narrow, name)

    @staticmethod
    def _anchor(format_: Format) -> int:
        exponent = 1 - format_.bias - format_.mantissa + _F64_MANTISSA
        return _F64_BIAS + exponent << _F64_MANTISSA

    def _resize(self, value: str, source: str, target: str) -> str:
        """Floats of under 32 bits go by way of `f32`, for which MLIR and LLVM have conversions."""
        if source == target:
            return value
        if "f32" not in (source, target) and not {source, target} & {"f80", "f128"}:
            return self._resize(self._resize(value, source, "f32"), "f32", target)
        ranks = {"f32": 1, "f64": 2, "f80": 3, "f128": 3}
        is_wider = ranks.get(target, 0) > ranks.get(source, 0)
        return self._cast("extf" if is_wider else "truncf", value, source, target)

    def _float(self, op: str, *operands: str | int) -> str:
        """On the bits of `f64`s."""
        left, right = (self._cast("bitcast", self._value(x), "i64", "f64") for x in operands)
        return self._cast("bitcast", self._op(f"{op} {left}, {right}", "f64"), "f64", "i64")

    def _integer(self, op: str, left: str, right: str | int) -> str:
        return self._op(f"{op} {left}, {self._value(right)}", "i64")

    def _select(self, test: str, left: str, right: int, then: str | int, otherwise: str) -> str:
        holds = self._integer(f"cmpi {test},", left, right)
        return self._op(f"select {holds}, {self._value(then)}, {otherwise}", "i1", "i64")

    def _value(self, value: str | int) -> str:
        if isinstance(value, str):
            return value
        return self._op(f"constant {value if self._shape == '{}' else f'dense<{value}>'}", "i64")

    def _cast(self, op: str, value: str, source: str, target: str) -> str:
        return self._op(f"{op} {value}", source, target, between=" to ")

    def _op(self, text: str, *elements: str, between: str = ", ") -> str:
        name = f"%v{len(self._lines)}"
        types = between.join(map(self._shape.format, elements))
        self._lines.append(f"{name} = arith.{text} : {types}")
        return name
