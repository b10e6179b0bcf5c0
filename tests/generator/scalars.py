"""Arithmetic on numbers and whole tensors, and the scalar bodies of structured ops."""

from dataclasses import replace

import numpy as np

from generator.values import I64, INDEX, NUMERIC, Type, commas, literal

_FUNCTIONS = {"add": np.add, "sub": np.subtract, "mul": np.multiply, "max": np.maximum}
_CONVERSIONS = {
    ("i", "f"): "sitofp",
    ("f", "i"): "fptosi",
    ("i32", "i64"): "extsi",
    ("i64", "i32"): "trunci",
    ("f32", "f64"): "extf",
    ("f64", "f32"): "truncf",
}


# Each of these elements is read as unsigned, so a conversion to it keeps a remainder.
_MODULI = {"i1": 2, "i3": 8, "i4": 16, "ui8": 256}


def is_vector(element):
    """A number stands for the vector that has it in every lane."""
    return element.startswith("vector")


def wrapped(numbers, element):
    return np.mod(numbers, _MODULI[element]) if element in _MODULI else numbers


def _retyped(b, name, value, element, function=np.asarray):
    type_ = replace(value.type, element=element)
    return b.op(f"{name} {value} : {value.type} to {type_}", type_, function, value)


def _lanes(element):
    *sizes, lane = element.removeprefix("vector<").removesuffix(">").split("x")
    return [int(size) for size in sizes], lane


def _to_special(b, number, element):
    if is_vector(element):
        return _retyped(b, "vector.broadcast", convert(b, number, _lanes(element)[1]), element)
    number, signless = convert(b, number, "i32"), element.removeprefix("u")
    if signless != "i32":
        number = _retyped(b, "arith.trunci", number, signless, lambda n: wrapped(n, element))
    if signless != element:
        number = _retyped(b, "builtin.unrealized_conversion_cast", number, element)
    return number


def _to_numeric(b, value):
    if is_vector(value.element):
        sizes, lane = _lanes(value.element)
        text = f"vector.extract {value}[{commas(map(b.rng.randrange, sizes))}]"
        return b.op(f"{text} : {lane} from {value.type}", Type(lane), np.asarray, value)
    if value.element.startswith("u"):
        value = _retyped(b, "builtin.unrealized_conversion_cast", value, value.element[1:])
    return value if value.element == "i32" else _retyped(b, "arith.extui", value, "i32")


def binary(b, name, left, right):
    if left.element not in NUMERIC:
        plain = [convert(b, each, b.module.elements[0]) for each in (left, right)]
        return convert(b, binary(b, name, *plain), left.element)
    kind = left.element[0]
    op = {"maxi": "maxsi", "maxf": "maximumf"}.get(name + kind, name + kind)
    text = f"arith.{op} {left}, {right} : {left.type}"
    return b.op(text, left.type, b.exact(_FUNCTIONS[name]), left, right)


def any_binary(b, left, right):
    return binary(b, b.rng.choice(["add"] * 4 + ["sub"] * 4 + ["mul", "max"]), left, right)


def convert(b, value, element):
    """A number with another element type, or a tensor of numeric elements with another such."""
    if value.type == INDEX:
        value = b.op(f"arith.index_cast {value} : index to i64", I64, float, value)
    source = value.element
    if source == element:
        return value
    if source not in NUMERIC:
        return convert(b, _to_numeric(b, value), element)
    if element not in NUMERIC:
        return _to_special(b, value, element)
    name = _CONVERSIONS.get((source, element)) or _CONVERSIONS[source[0], element[0]]
    return _retyped(b, f"arith.{name}", value, element)


def constant_scalar(b, element):
    if element not in NUMERIC:
        return convert(b, constant_scalar(b, "i32"), element)
    number = b.rng.choice([0, 0, *range(-20, 21)])
    text = f"arith.constant {literal(number, element)} : {element}"
    return b.op(text, Type(element), lambda: float(number))


def scalar(b, element):
    old = b.pick(lambda type_: type_ == Type(element)) if b.chance(0.6) else None
    return old or constant_scalar(b, element)


def element_of(b, tensor):
    indices = [b.index_below(size) for size in tensor.shape]
    text = f"tensor.extract {tensor}[{commas(indices)}] : {tensor.type}"
    return b.op(text, Type(tensor.element), lambda array, *at: array[at], tensor, *indices)


def expression(b, leaves, element):
    """Combine `leaves`, and at times a captured number or an element of a captured tensor."""
    if element not in NUMERIC:
        return convert(b, expression(b, leaves, b.module.elements[0]), element)
    terms = [convert(b, leaf, element) for leaf in leaves]
    captured = b.pick(lambda type_: type_.kind == "tensor") if b.chance(0.2) else None
    if captured:
        terms.append(convert(b, element_of(b, captured), element))
    if not terms or b.chance(0.4):
        terms.append(scalar(b, element))
    result = terms[0]
    for term in terms[1:]:
        result = any_binary(b, result, term)
    return result
