"""Find a tensor for an operand: an old one, a cast or slice of one, or else a new one."""

import math
from dataclasses import dataclass

import numpy as np

from generator.builder import evaluate
from generator.scalars import is_vector, scalar, wrapped
from generator.values import NUMERIC, Value, commas, literal, shaped

_MAKERS = {}


def maker(*kinds):
    """Register the function that makes a new handle of a given type, for these kinds."""

    def register(make):
        _MAKERS.update(dict.fromkeys(kinds, make))
        return make

    return register


def tensor(b, ranks=(0, 1, 2, 3), most=200, ragged=False, numeric=False):
    """Any tensor of one of these ranks, with at most so many elements."""

    def accepts(type_):
        fits = len(type_.shape) in ranks and math.prod(type_.shape) <= most
        fits = fits and (type_.element in NUMERIC or not numeric)
        return type_.kind == "tensor" and fits and (ragged or not type_.ragged)

    element = b.rng.choice(b.module.elements) if numeric else None
    return b.pick(accepts) or fresh(b, b.tensor_type(element, ranks=ranks))


def of_shape(b, element, shape):
    """A tensor with these sizes at run time. Any of them may be dynamic."""
    shape = tuple(shape)

    def same_sizes(type_):
        return _is_tensor(type_, element) and type_.shape == shape and not type_.ragged

    def larger(type_):
        fits = len(type_.shape) >= len(shape) and all(
            map(int.__le__, shape[::-1], type_.shape[::-1])
        )
        return _is_tensor(type_, element) and fits

    if b.chance(0.85) and (old := b.pick(same_sizes, hollow=True)):
        return old
    if b.chance(0.7) and (whole := b.pick(larger)):
        return window_of(b, whole.shape, b.tensor_type(element, shape)).extract(b, whole)
    return fresh(b, b.tensor_type(element, shape))


def of_type(b, type_):
    """A value of exactly this type."""
    if type_.kind == "scalar":
        return scalar(b, type_.element)
    if type_.is_handle:
        old = b.pick(type_.__eq__) if b.chance(0.6) else None
        return old or _MAKERS[type_.kind](b, type_)
    if not type_.ragged:
        return cast(b, of_shape(b, type_.element, type_.shape), type_)
    old = b.pick(lambda other: _is_tensor(other, type_.element) and len(other.shape) == 1)
    value = old or fresh(b, b.tensor_type(type_.element, ranks=[1]))
    # The shape of a ragged type is the least that its values have.
    is_enough = value.type.shape >= type_.shape
    return cast(b, value if is_enough else of_shape(b, type_.element, type_.shape), type_)


def destination(b, element, shape):
    """A tensor for an op that overwrites all of it: often an empty one, often a shared one."""
    if b.chance(0.6):
        return of_shape(b, element, shape)
    shared = [
        value for value in b.empties if value.shape == tuple(shape) and value.element == element
    ]
    if shared and b.chance(0.7):
        return shared[-1]
    return empty(b, b.tensor_type(element, shape))


def _is_tensor(type_, element):
    return type_.kind == "tensor" and type_.element == element


def cast(b, value, type_):
    if value.type == type_:
        return value
    value.used = True
    return b.op(f"tensor.cast {value} : {value.type} to {type_}", type_, np.asarray, value)


# New tensors


def copy_of(b, source, space=None):
    attributes = f"{{memory_space = {space} : i64}} " if space else ""
    text = f"bufferization.alloc_tensor() copy({source}) {attributes}: {source.type}"
    return b.op(text, source.type, np.asarray, source)


def fresh(b, type_):
    return b.rng.choice([constant, constant, splat, filled, filled])(b, type_)


def numbers(b, shape):
    return np.reshape([float(b.rng.randint(-20, 20)) for _ in range(math.prod(shape))], shape)


def dense(array, element):
    same = array.size and np.all(array == array.flat[0])
    return f"dense<{literal(array.flat[0] if same else array.tolist(), element) if array.size else ''}>"


def constant(b, type_):
    if is_vector(type_.element):
        return splat(b, type_)  # There is no attribute for it.
    # Few different constants, so that equal ones come to share a global.
    array = np.arange(math.prod(type_.shape), dtype=float).reshape(type_.shape) % 23
    array = wrapped(array * b.rng.choice([0, 1, -1]) + b.rng.randint(1, 2), type_.element)
    text = f"arith.constant {dense(array, type_.element)} : {type_.static}"
    return cast(b, b.op(text, type_.static, lambda: array), type_)


def splat(b, type_, number=None):
    number, sizes = number or scalar(b, type_.element), b.dynamic_sizes(type_)
    text = f"tensor.splat {number}{f'[{commas(sizes)}]' if sizes else ''} : {type_}"
    return b.op(text, type_, lambda each: np.full(type_.shape, each), number)


def empty(b, type_, space=None):
    """An undefined tensor. Statements rarely read it, since that hides what they compute."""
    if space is None and "staged" in b.module.families and b.chance(0.2):
        space = b.rng.randint(1, 2)
    name = "bufferization.alloc_tensor" if space or b.chance(0.15) else "tensor.empty"
    attributes = f"{{memory_space = {space} : i64}} " if space else ""
    text = f"{name}({commas(b.dynamic_sizes(type_))}) {attributes}: {type_}"
    value = b.op(text, type_, lambda: np.full(type_.shape, np.nan))
    value.used, value.dead = True, b.chance(0.95)
    b.empties.append(value)
    return value


def fill_into(b, target):
    number, type_ = scalar(b, target.element), target.type
    text = f"linalg.fill ins({number} : {number.type}) outs({target} : {type_}) -> {type_}"
    if is_vector(target.element):  # `linalg.fill` takes no vector.
        body = f"(%old{next(b.module.names)}: {number.type}) {{\nlinalg.yield {number} : {number.type}\n}}"
        text = f"linalg.map outs({target} : {type_}) {body}"
    return b.op(text, type_, np.full_like, target, number)


def filled(b, type_):
    return fill_into(b, empty(b, type_))


# Slices


@dataclass
class Window:
    """Offsets, sizes and strides, each a number or a value, and the type of the slice."""

    offsets: list
    sizes: list
    strides: list
    type: object

    def __str__(self):
        return " ".join(f"[{commas(each)}]" for each in (self.offsets, self.sizes, self.strides))

    def locate(self, env):
        triples = zip(*(evaluate(env, each) for each in (self.offsets, self.sizes, self.strides)))
        return tuple(slice(at, at + size * stride, stride) for at, size, stride in triples)

    def extract(self, b, whole):
        text = f"tensor.extract_slice {whole}{self} : {whole.type} to {self.type}"
        shape = self.type.shape
        return b.emit(text, [self.type], lambda env: [env[whole][self.locate(env)].reshape(shape)])[
            0
        ]

    def written(self, env, part, whole):
        result, where = np.array(whole), self.locate(env)
        result[where] = np.reshape(part, result[where].shape)
        return result

    def insert(self, b, part, whole):
        text = f"tensor.insert_slice {part} into {whole}{self} : {part.type} into {whole.type}"
        return b.emit(text, [whole.type], lambda env: [self.written(env, env[part], env[whole])])[0]


def window_of(b, shape, type_):
    """Some place for a slice of `type_` in a tensor of `shape`. Leading sizes of 1 are dropped."""
    dropped = len(shape) - len(type_.shape)
    return _window(
        b, shape, (1,) * dropped + type_.shape, (False,) * dropped + type_.dynamic, type_
    )


def any_window(b, whole):
    sizes = [b.rng.choice([1, n, max(n // 2, 1), b.rng.randint(1, n)]) for n in whole.shape]
    dynamic = b.dynamic_mask(sizes)
    kept = [axis for axis, n in enumerate(sizes) if n > 1 or dynamic[axis] or b.chance(0.4)]
    type_ = shaped(whole.element, [sizes[i] for i in kept], [dynamic[i] for i in kept])
    return _window(b, whole.shape, sizes, dynamic, type_)


def _window(b, shape, sizes, dynamic, type_):
    window = Window([], [], [], type_)
    for extent, size, hide in zip(shape, sizes, dynamic):
        stride = 2 if 2 * (size - 1) < extent and b.chance(0.3) else 1
        room = extent - max(size - 1, 0) * stride
        window.offsets.append(b.index_below(room) if b.chance(0.35) else b.rng.randrange(room))
        window.sizes.append(b.runtime_index(size) if hide else size)
        window.strides.append(b.runtime_index(stride) if b.chance(0.05) else stride)
    return window


def moved(b, window, shape):
    """The window with one offset drawn anew, so that it is the same, overlaps or is disjoint."""
    offsets = list(window.offsets)
    for axis in b.rng.sample(range(len(shape)), min(len(shape), 1)):
        size, stride = window.sizes[axis], window.strides[axis]
        if not isinstance(size, Value) and not isinstance(stride, Value):
            offsets[axis] = b.rng.randrange(shape[axis] - (size - 1) * stride)
    return Window(offsets, window.sizes, window.strides, window.type)
