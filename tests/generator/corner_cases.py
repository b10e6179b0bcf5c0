"""Tensors without elements, and tensors of rank 0."""

import numpy as np

from generator.builder import family
from generator.linalg_ops import named, update
from generator.memrefs import as_memref, buffer_of, tensor_of
from generator.operands import cast, copy_of, of_shape, of_type, tensor, window_of
from generator.tensor_ops import concatenated, padded
from generator.values import commas, shaped, types_of


def _hollow_type(b):
    size = b.rng.choice(b.module.sizes)
    return b.tensor_type(shape=b.rng.choice([[0], [0], [0, size], [size, 0]]))


def _hollow(b, element, shape):
    """A tensor with a size of 0, on which some op may have worked."""
    value = of_shape(b, element, shape)
    if b.chance(0.3):
        value = update(b, value)
    if b.chance(0.15):
        value = copy_of(b, value)
    if b.chance(0.1):
        value = tensor_of(b, buffer_of(b, value, as_memref(value.type, frozen=True)))
    return value


def _flattened(shape, axis):
    return [0 if i == axis else size for i, size in enumerate(shape)]


@family(passes=_hollow_type)
def concat_of_nothing(b):
    first = tensor(b, (1, 2), most=24)
    axis = b.rng.randrange(first.rank)
    shape = _flattened(first.shape, axis)
    parts = [_hollow(b, first.element, shape) for _ in range(b.rng.randint(1, 2))]
    concatenated(b, parts + [first] * b.chance(0.85), axis)


@family(passes=_hollow_type)
def pad_of_nothing(b):
    type_ = _hollow_type(b)
    padded(b, _hollow(b, type_.element, type_.shape))


@family(0.5)
def insert_nothing(b):
    whole = tensor(b, (1, 2))
    part = _hollow(b, whole.element, _flattened(whole.shape, b.rng.randrange(whole.rank)))
    window_of(b, whole.shape, part.type).insert(b, part, whole)


@family(0.5)
def sum_of_nothing(b):
    target = tensor(b, (2,), numeric=True)
    ins = [_hollow(b, target.element, _flattened(target.shape, axis)) for axis in (1, 0)]
    named(b, "matmul", ins, target, lambda old, *_: old)


def _reshaped(b, text, source, type_):
    return b.op(f"{text} {type_}", type_, lambda array: np.reshape(array, type_.shape), source)


@family(0.5)
def reshape_nothing(b):
    element, size = b.element(), b.rng.choice(b.module.sizes)
    grid, line = shaped(element, b.rng.choice([[0, size], [size, 0]])), shaped(element, [0])
    source = cast(b, _hollow(b, element, grid.shape), grid)
    flat = _reshaped(b, f"tensor.collapse_shape {source} [[0, 1]] : {grid} into", source, line)
    text = f"tensor.expand_shape {flat} [[0, 1]] output_shape {list(grid.shape)} : {line} into"
    padded(b, _reshaped(b, text, flat, grid))


@family()
def expand_rank_zero(b):
    source = tensor(b, (0,))
    ones = [1] * b.rng.randint(1, 2)
    type_ = shaped(source.element, ones, [b.chance(0.4) for _ in ones])
    sizes = commas(b.runtime_index(1) if hide else 1 for hide in type_.dynamic)
    text = f"tensor.expand_shape {source} [] output_shape [{sizes}] : {source.type} into"
    _reshaped(b, text, source, type_)


@family()
def collapse_to_rank_zero(b):
    element = b.element()
    source, type_ = of_type(b, shaped(element, [1] * b.rng.randint(1, 2))), shaped(element, [])
    if b.chance(0.6):
        _reshaped(b, f"tensor.collapse_shape {source} [] : {source.type} into", source, type_)
    else:
        sizes = b.hidden("arith.constant dense<> : tensor<0xindex>", shaped("index", [0]))
        text = f"tensor.reshape {source}({sizes}) : ({types_of([source, sizes])}) ->"
        _reshaped(b, text, source, type_)


def _one_place(b):
    """A tensor, a tensor of the indices of one of its elements, and the list of all its axes."""
    whole = tensor(b, (1, 2))
    whole = cast(b, whole, whole.type.static)
    indices, type_ = [b.index_below(size) for size in whole.shape], shaped("index", [whole.rank])
    text = f"tensor.from_elements {commas(indices)} : {type_}"
    return whole, b.hidden(text, type_, lambda *at: at, *indices), list(range(whole.rank))


@family(0.5)
def gather_one(b):
    whole, place, axes = _one_place(b)
    type_ = shaped(whole.element, [] if b.chance(0.7) else [1] * whole.rank)
    text = f"tensor.gather {whole}[{place}] gather_dims({axes}) : ({types_of([whole, place])})"
    b.op(f"{text} -> {type_}", type_, lambda x, at: np.reshape(x[at], type_.shape), whole, place)


@family(0.5)
def scatter_one(b):
    whole, place, axes = _one_place(b)
    part = of_type(b, shaped(whole.element, []))

    def scattered(array, new, at):
        result = np.array(array)
        result[at] = new
        return result

    text = f"tensor.scatter {part} into {whole}[{place}] scatter_dims({axes}) unique"
    types = f"({types_of([part, whole, place])}) -> {whole.type}"
    b.op(f"{text} : {types}", whole.type, scattered, whole, part, place)
