"""What the integer ops of `arith`, `index` and `affine` compute, for the analysis of sizes."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeAlias

from bufferize.ir.attributes import mnemonic_of
from bufferize.ir.graph import Op
from bufferize.ir.symbolic.algebra import TRUE, Algebra, Condition
from bufferize.ir.symbolic.polynomial import ONE, ZERO, Polynomial
from bufferize.ir.types import I1, is_integer
from bufferize.ops.sizing import Sizing

Binary: TypeAlias = Callable[[Algebra, Polynomial, Polynomial], Polynomial | None]
_PREDICATES = ("eq", "ne", "slt", "sle", "sgt", "sge", "ult", "ule", "ugt", "uge")


def infer(op: Op, sizing: Sizing) -> None:
    """Of an op with one scalar result."""
    result, name = op.result, op.name
    if result.type == I1:
        if name in _CONDITIONS:
            sizing.conditions[result] = _CONDITIONS[name](op, sizing)
    elif not is_integer(result.type):
        return
    elif name in _BINARY:
        sizing.set_number(result, _BINARY[name](sizing.algebra, *map(sizing.number, op.operands)))
    elif name in _OTHERS:
        sizing.set_number(result, _OTHERS[name](op, sizing))
    if name in _BELOW_AN_OPERAND and result.type != I1 and result not in sizing.numbers:
        for limit in map(sizing.number, op.operands[_BELOW_AN_OPERAND[name]]):
            if sizing.algebra.proves(limit):
                sizing.require(sizing.number(result))
                sizing.require(limit - sizing.number(result) - ("rem" in name))


def _unsigned(signed: Binary) -> Binary:
    """The two agree on numbers that are not negative."""
    return lambda x, a, b: signed(x, a, b) if x.proves(a) and x.proves(b) else None


def _rounded_up(algebra: Algebra, number: Polynomial, divisor: Polynomial) -> Polynomial | None:
    return algebra.quotient(number + divisor - 1, divisor) if algebra.proves(divisor) else None


def _truncated(algebra: Algebra, number: Polynomial, divisor: Polynomial) -> Polynomial | None:
    if (exact := algebra.canonical(number).divided_by(algebra.canonical(divisor))) is not None:
        return exact
    down = algebra.quotient(number, divisor)
    if down is None or algebra.proves(number):
        return down
    up = _rounded_up(algebra, number, divisor)
    return up and algebra.select(Condition.at_most(ZERO, number), down, up)


def _remainder(algebra: Algebra, number: Polynomial, divisor: Polynomial) -> Polynomial | None:
    quotient = _truncated(algebra, number, divisor)
    if quotient is None:
        return None
    remainder = number - divisor * quotient
    if algebra.proves(divisor):
        algebra.assume(divisor - remainder - 1)
    return remainder


def _shift(by_power: Binary) -> Binary:
    def shifted(algebra: Algebra, number: Polynomial, bits: Polynomial) -> Polynomial | None:
        count = bits.constant
        is_valid = count is not None and 0 <= count < 63
        return by_power(algebra, number, Polynomial.of(1 << (count or 0))) if is_valid else None

    return shifted


def _each(*rows: tuple[str, str, Binary]) -> dict[str, Binary]:
    return {name: rule for a, b, rule in rows for name in (f"arith.{a}", f"index.{b}")}


_BINARY = _each(
    ("addi", "add", lambda _, a, b: a + b),
    ("subi", "sub", lambda _, a, b: a - b),
    ("muli", "mul", lambda _, a, b: a * b),
    ("minsi", "mins", lambda x, a, b: x.minimum((a, b))),
    ("maxsi", "maxs", lambda x, a, b: x.maximum((a, b))),
    ("minui", "minu", _unsigned(lambda x, a, b: x.minimum((a, b)))),
    ("maxui", "maxu", _unsigned(lambda x, a, b: x.maximum((a, b)))),
    ("divsi", "divs", _truncated),
    ("divui", "divu", _unsigned(Algebra.quotient)),
    ("floordivsi", "floordivs", Algebra.quotient),
    ("ceildivsi", "ceildivs", _rounded_up),
    ("ceildivui", "ceildivu", _unsigned(_rounded_up)),
    ("remsi", "rems", _remainder),
    ("remui", "remu", _unsigned(_remainder)),
    ("shli", "shl", _shift(lambda _, a, b: a * b)),
    ("shrsi", "shrs", _shift(Algebra.quotient)),
    ("shrui", "shru", _shift(_unsigned(Algebra.quotient))),
)
_BELOW_AN_OPERAND = {
    **dict.fromkeys(("arith.minui", "index.minu", "arith.andi", "index.and"), slice(0, 2)),
    **dict.fromkeys(("arith.remui", "index.remu"), slice(1, 2)),
}
"""Whatever the rest is, the result lies between 0 and any of these that is not negative."""


def _signed_cast(op: Op, sizing: Sizing) -> Polynomial | None:
    return sizing.number(op.operands[0]) if is_integer(op.operands[0].type) else None


def _unsigned_cast(op: Op, sizing: Sizing) -> Polynomial | None:
    if op.operands[0].type == I1:
        return sizing.algebra.select(sizing.condition(op.operands[0]), ONE, ZERO)
    number = _signed_cast(op, sizing)
    return number if number is not None and sizing.algebra.proves(number) else None


def _select(op: Op, sizing: Sizing) -> Polynomial:
    condition, one, other = op.operands
    return sizing.algebra.select(sizing.condition(condition), *map(sizing.number, (one, other)))


def _absolute(op: Op, sizing: Sizing) -> Polynomial:
    number = sizing.number(op.operands[0])
    return sizing.algebra.maximum((number, -number))


def _affine(op: Op, sizing: Sizing) -> Polynomial | None:
    return sizing.extreme(op.attr("map"), op.operands, is_largest=op.name == "affine.max")


_OTHERS: dict[str, Callable[[Op, Sizing], Polynomial | None]] = {
    **dict.fromkeys(("arith.index_cast", "arith.extsi", "arith.trunci"), _signed_cast),
    **dict.fromkeys(("arith.index_castui", "arith.extui", "index.castu"), _unsigned_cast),
    **dict.fromkeys(("affine.apply", "affine.min", "affine.max"), _affine),
    "index.casts": _signed_cast,
    "index.constant": lambda op, _: Polynomial.of(op.attr("value").value),
    "arith.select": _select,
    "math.absi": _absolute,
}


def _compared(predicate: str | None, op: Op, sizing: Sizing) -> Condition:
    if predicate not in _PREDICATES or not is_integer(op.operands[0].type):
        return Condition()
    algebra, (low, high) = sizing.algebra, map(sizing.number, op.operands)
    if predicate in ("eq", "ne"):
        equal = algebra.equal(low, high)
        return equal if predicate == "eq" else equal.negated()
    if predicate[1] == "g":
        low, high = high, low
    signed = Condition.at_most(low + (predicate[2] == "t"), high)
    if predicate[0] == "s":
        return signed
    # What is below a natural number, with no sign, is natural too.
    return Condition(
        (low, *signed.if_true) if algebra.proves(high) else (),
        (high, *signed.if_false) if algebra.proves(low) else (),
    )


def _either(op: Op, sizing: Sizing) -> Condition:
    return sizing.algebra.both(*(sizing.condition(x).negated() for x in op.operands)).negated()


def _differ(op: Op, sizing: Sizing) -> Condition:
    one, other = map(sizing.condition, op.operands)
    return one.negated() if other == TRUE else other.negated() if one == TRUE else Condition()


_CONDITIONS: dict[str, Callable[[Op, Sizing], Condition]] = {
    "arith.cmpi": lambda op, x: _compared(_PREDICATES[op.attr("predicate").value], op, x),
    "index.cmp": lambda op, x: _compared(mnemonic_of(op.attr("pred")).keyword, op, x),
    "arith.andi": lambda op, x: x.algebra.both(*map(x.condition, op.operands)),
    "arith.ori": _either,
    "arith.xori": _differ,
}
