"""Unsigned, sub-byte and vector elements. A program with one of these families has tensors of
its element everywhere: see `Builder.element`."""

from dataclasses import replace

import numpy as np

from generator.builder import family
from generator.linalg_ops import mapped
from generator.operands import cast, constant, destination, tensor
from generator.scalars import element_of
from generator.tensor_ops import insert
from generator.values import Type


def _special(b, name):
    element, source = b.module.special[name], tensor(b, most=36)
    if b.chance(0.6):
        mapped(b, source, destination(b, element, source.shape))
    else:
        insert(b, constant(b, b.tensor_type(element)))


@family(2)
def unsigned_elements(b):
    _special(b, "unsigned_elements")


@family(2)
def narrow_elements(b):
    _special(b, "narrow_elements")


@family(2)
def vector_elements(b):
    _special(b, "vector_elements")


def _bitcast(b, source, element):
    """The meaning stays the number, whatever its bits spell in `element`."""
    type_ = replace(source.type, element=element)
    if b.chance(0.8):
        return b.hidden(
            f"tensor.bitcast {source} : {source.type} to {type_}", type_, np.asarray, source
        )
    before, after = Type(f"tensor<*x{source.element}>"), Type(f"tensor<*x{element}>")
    erased = cast(b, source, before)
    bits = b.op(f"tensor.bitcast {erased} : {before} to {after}", after, np.asarray, erased)
    b.hide(result := cast(b, bits, type_))
    return result


@family()
def bitcast(b):
    """There and back, with a move of elements in between."""
    source = tensor(b, numeric=True)
    others = [kind + source.element[1:] for kind in ("i", "ui", "si", "f")]
    bits = _bitcast(b, source, b.rng.choice([each for each in others if each != source.element]))
    if b.chance(0.6):
        b.hide(number := element_of(b, bits))
        b.hide(bits := insert(b, bits, number))
    _bitcast(b, bits, source.element).dead = False
