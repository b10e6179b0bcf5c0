"""Arithmetic on numbers and whole tensors, and the scalar bodies of structured ops."""

from dataclasses import replace

import numpy as np

from generator.values import INDEX, Type, commas, literal

_FUNCTIONS = {"add": np.add, "sub": np.subtract, "mul": np.multiply, "max": np.maximum}
_CONVERSIONS = {
    ("i", "f"): "sitofp",
    ("f", "i"): "fptosi",
    ("i32", "i64"): "extsi",
    ("i64", "i32"): "trunci",
    ("f32", "f64"): "extf",
    ("f64", "f32"): "truncf",
}


def binary(b, name, left, right):
    kind = left.element[0]
    op = {"maxi": "maxsi", "maxf": "maximumf"}.get(name + kind, name + kind)
    text = f"arith.{op} {left}, {right} : {left.type}"
    return b.op(text, left.type, b.exact(_FUNCTIONS[name]), left, right)


def any_binary(b, left, right):
    return binary(b, b.rng.choice(["add"] * 4 + ["sub"] * 4 + ["mul", "max"]), left, right)


def convert(b, value, element):
    if value.type == INDEX:
        value = b.op(f"arith.index_cast {value} : index to i64", Type("i64"), float, value)
    source = value.element
    if source == element:
        return value
    name = _CONVERSIONS.get((source, element)) or _CONVERSIONS[source[0], element[0]]
    type_ = replace(value.type, element=element)
    return b.op(f"arith.{name} {value} : {value.type} to {type_}", type_, np.asarray, value)


def constant_scalar(b, element):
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
