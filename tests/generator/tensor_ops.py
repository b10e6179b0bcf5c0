"""Statements of the `tensor` and `arith` dialects."""

import math
from dataclasses import replace

import numpy as np

from generator import operands
from generator.builder import evaluate, family
from generator.linalg_ops import update
from generator.operands import any_window, cast, moved, of_shape, of_type, tensor
from generator.scalars import any_binary, convert, element_of, expression, scalar
from generator.values import INDEX, Type, commas, declared, shaped, types_of


@family(2)
def new_tensor(b):
    operands.fresh(b, b.tensor_type())


@family()
def from_elements(b):
    type_ = b.tensor_type(ranks=(0, 1, 1, 2)).static
    few = [scalar(b, type_.element) for _ in range(3)]
    items = [b.rng.choice(few) for _ in range(math.prod(type_.shape))]
    text = f"tensor.from_elements {commas(items)} : {type_}"
    b.op(text, type_, lambda *each: np.reshape(each, type_.shape), *items)


def _indexed_body(b, rank, element):
    """A region that computes an element from its indices, and the function that runs it."""
    body = b.nested(*[INDEX] * rank)
    indices = body.block.arguments
    result = expression(body, [index for index in indices if b.chance(0.5)], element)
    body.block.yields = [result]

    def tabulate(env, shape):
        return np.reshape([body.block.run(env, *at) for at in np.ndindex(*shape)], shape)

    return (
        f"{{\n^bb0({declared(indices)}):\n{body.block}\ntensor.yield {result} : {element}\n}}",
        tabulate,
    )


@family()
def generate(b):
    type_ = b.tensor_type(ranks=(1, 2))
    sizes = b.dynamic_sizes(type_)
    region, tabulate = _indexed_body(b, len(type_.shape), type_.element)
    text = f"tensor.generate {commas(sizes)} {region} : {type_}"
    b.emit(text, [type_], lambda env: [tabulate(env, type_.shape)])


@family(2)
def pad(b):
    padded(b, tensor(b, (1, 2), most=24))


def padded(b, source):
    widths = [(b.rng.choice([0, 0, 1, 2]), b.rng.choice([0, 0, 1, 2])) for _ in source.shape]
    shape = [n + low + high for n, (low, high) in zip(source.shape, widths)]
    hidden = b.dynamic_mask(shape)
    type_ = shaped(source.element, shape, list(map(max, hidden, source.type.dynamic)))
    lows = [b.runtime_index(low) if hide else low for (low, _), hide in zip(widths, hidden)]
    region, tabulate = _indexed_body(b, source.rank, source.element)

    def meaning(env):
        result = tabulate(env, shape)
        result[tuple(slice(low, low + n) for (low, _), n in zip(widths, source.shape))] = env[
            source
        ]
        return [result]

    highs = commas(high for _, high in widths)
    text = (
        f"tensor.pad {source} {'nofold ' * b.chance(0.2)}low[{commas(lows)}] high[{highs}] {region}"
    )
    b.emit(f"{text} : {source.type} to {type_}", [type_], meaning)


@family(2)
def concat(b):
    first = tensor(b, (1, 2), most=24, ragged=True)
    axis, parts = b.rng.randrange(first.rank), [first]
    for _ in range(b.rng.choice([0, 1, 1, 1, 2])):
        shape = list(first.shape)
        shape[axis] = b.rng.choice([shape[axis], *b.module.sizes])
        parts.append(of_shape(b, first.element, shape))
    concatenated(b, parts, axis)


def concatenated(b, parts, axis):
    first = parts[0]
    b.rng.shuffle(parts)
    shape = list(first.shape)
    shape[axis] = sum(part.shape[axis] for part in parts)
    dynamic = [
        (any if i == axis else all)(part.type.dynamic[i] for part in parts)
        for i in range(first.rank)
    ]
    type_ = replace(shaped(first.element, shape, dynamic), ragged=first.type.ragged)
    text = f"tensor.concat dim({axis}) {commas(parts)} : ({types_of(parts)}) -> {type_}"
    b.op(text, type_, lambda *each: np.concatenate(each, axis), *parts)


@family(3)
def extract(b):
    element_of(b, tensor(b, ragged=True))


@family(5)
def insert(b, target=None, number=None):
    target = target or tensor(b, ragged=True)
    target.used = True
    number, indices = (
        number or scalar(b, target.element),
        [b.index_below(size) for size in target.shape],
    )

    def inserted(array, element, *at):
        result = np.array(array)
        result[at] = element
        return result

    text = f"tensor.insert {number} into {target}[{commas(indices)}] : {target.type}"
    return b.op(text, target.type, inserted, target, number, *indices)


@family()
def dim(b):
    source = tensor(b, (1, 2, 3), ragged=True)
    axis = b.index_below(source.rank)
    size = b.op(f"tensor.dim {source}, {axis} : {source.type}", INDEX, np.size, source, axis)
    convert(b, size, source.element)


@family(3)
def extract_slice(b):
    whole = tensor(b, (1, 2, 3), ragged=True)
    any_window(b, whole).extract(b, whole)


@family(4)
def insert_slice(b):
    whole = tensor(b, (1, 2, 3), ragged=True)
    window = any_window(b, whole)
    window.insert(b, of_type(b, window.type), whole)


@family(5, nests=True)
def update_slice(b, whole=None):
    """Extract, update and insert: in place at best, and wrong in place after a small change."""
    whole = whole or tensor(b, (1, 2, 3), ragged=True)
    window = any_window(b, whole)
    part = window.extract(b, whole)
    for _ in range(b.rng.choice([0, 1, 1, 1, 2])):
        part.used, part.dead = True, b.chance(b.module.death_rate)
        part = update_slice(b, part) if part.rank and b.chance(0.25) else update(b, part)
    if b.chance(0.3):
        b.nesting += 1
        b.statements(2)
        b.nesting -= 1
    part.used, part.dead = True, b.chance(b.module.death_rate)
    if b.chance(0.25):
        window = moved(b, window, whole.shape)
    return window.insert(
        b, part, of_type(b, whole.type) if b.chance(0.1) and not whole.type.ragged else whole
    )


@family(2)
def assemble(b):
    """Compute the rows of a tensor one by one, and put each in its place."""
    type_ = b.tensor_type(ranks=(1, 2))
    whole = cast(b, operands.destination(b, type_.element, type_.shape), type_.static)
    step = b.rng.choice(
        [n for n in (1, 2, 3) if type_.shape[0] % n == 0 and type_.shape[0] <= 3 * n]
    )
    sizes = [step, *type_.shape[1:]]
    for row in range(0, type_.shape[0], step):
        offsets = [row] + [0] * (len(sizes) - 1)
        window = operands.Window(offsets, sizes, [1] * len(sizes), shaped(type_.element, sizes))
        part = operands.fill_into(b, operands.destination(b, type_.element, sizes))
        b.hide(whole, part)
        part = cast(b, update(b, part), window.type)
        part.used, part.dead = True, b.chance(b.module.death_rate)
        whole = window.insert(b, part, whole)


@family()
def repeating_slice(b):
    """A slice with a stride of 0, whose elements would all be one in a view."""
    whole = tensor(b, (1, 2), most=24)
    axis, shape = b.rng.randrange(whole.rank), list(whole.shape)
    shape[axis] = b.rng.choice(b.module.sizes)
    offsets, strides = [0] * whole.rank, [1] * whole.rank
    offsets[axis] = b.index_below(whole.shape[axis])
    strides[axis] = b.runtime_index(0) if b.chance(0.2) else 0
    window = operands.Window(offsets, shape, strides, shaped(whole.element, shape))
    text = f"tensor.extract_slice {whole}{window} : {whole.type} to {window.type}"

    def repeated(array, at):
        return np.take(array, [at] * shape[axis], axis)

    part = b.op(text, window.type, repeated, whole, offsets[axis])
    if b.chance(0.6):
        b.hide(part)
        update(b, part)


@family(0.5)
def empty_slice(b):
    """A slice with no elements, such as the last tile of a loop can be. It changes nothing."""
    whole = tensor(b, (1,))
    size, type_ = b.runtime_index(0), shaped(whole.element, [0], [True])
    window = operands.Window([b.index_below(whole.shape[0])], [size], [1], type_)
    part = window.extract(b, whole)
    filled = operands.fill_into(b, part)
    b.hide(part, filled)
    window.insert(b, filled, whole)


def _rows(b, whole):
    """Some different rows of `whole`, the tensor that lists them, and the type that holds them."""
    rows = b.rng.sample(range(whole.shape[0]), b.rng.randint(1, min(whole.shape[0], 3)))
    type_ = shaped("index", [len(rows), 1])
    listed = b.op(f"arith.constant dense<{[[row] for row in rows]}> : {type_}", type_, lambda: rows)
    b.hide(listed)
    return rows, listed, shaped(whole.element, [len(rows), *whole.shape[1:]])


@family(0.5)
def gather(b):
    whole = tensor(b, (1, 2))
    whole = cast(b, whole, whole.type.static)
    rows, listed, type_ = _rows(b, whole)
    text = f"tensor.gather {whole}[{listed}] gather_dims([0]) : ({types_of([whole, listed])})"
    b.op(f"{text} -> {type_}", type_, lambda array: array[rows], whole)


@family(0.5)
def scatter(b):
    whole = tensor(b, (1, 2))
    whole = cast(b, whole, whole.type.static)
    rows, listed, type_ = _rows(b, whole)
    part = of_type(b, type_)

    def scattered(array, new):
        result = np.array(array)
        result[rows] = new
        return result

    text = f"tensor.scatter {part} into {whole}[{listed}] scatter_dims([0]) unique"
    types = f"({types_of([part, whole, listed])}) -> {whole.type}"
    b.op(f"{text} : {types}", whole.type, scattered, whole, part)


@family()
def change_type(b):
    source = tensor(b, (1, 2, 3))
    cast(b, source, shaped(source.element, source.shape, [b.chance(0.5) for _ in source.shape]))


@family(0.5)
def unranked(b):
    source = tensor(b)
    star = Type(f"tensor<*x{source.element}>")
    erased = cast(b, source, star)
    if b.chance(0.5):
        other, flag = cast(b, of_shape(b, source.element, source.shape), star), b.condition()
        erased = _select(b, flag, erased, other)
    b.op(f"tensor.rank {erased} : {star}", INDEX, np.ndim, erased)
    cast(b, erased, b.tensor_type(source.element, source.shape))


def _reshaped(b, text, source, type_):
    return b.op(text, type_, lambda array: np.reshape(array, type_.shape), source)


@family()
def update_pieces(b):
    """Cut a tensor into disjoint pieces, update some, and only then put some back."""
    whole = tensor(b, (1,), most=12)
    size, count = b.rng.randint(1, 2), whole.shape[0]
    type_, pieces = shaped(whole.element, [size]), {}
    for start in range(0, count - size + 1, size):
        text = f"tensor.extract_slice {whole}[{start}] [{size}] [1] : {whole.type} to {type_}"
        piece = b.op(text, type_, lambda array, k=start: array[k : k + size], whole)
        pieces[start] = operands.fill_into(b, piece) if b.chance(0.6) else piece
    for start in b.rng.sample(list(pieces), b.rng.randint(0, len(pieces))):
        piece = pieces[start if b.chance(0.85) else b.rng.choice(list(pieces))]
        text = f"{piece} into {whole}[{start}] [{size}] [1] : {type_} into {whole.type}"

        def put(array, part, k=start):
            return np.concatenate([array[:k], part, array[k + size :]])

        earlier, whole = whole, b.op(f"tensor.insert_slice {text}", whole.type, put, whole, piece)
        if b.chance(0.5):
            b.hide(earlier)


@family(2)
def collapse_shape(b):
    source = tensor(b, (2, 3))
    joined = b.rng.randrange(source.rank - 1)
    groups = [[axis] for axis in range(source.rank)]
    groups[joined : joined + 2] = [[joined, joined + 1]]
    if b.chance(0.3):
        groups = [list(range(source.rank))]
    shape = [math.prod(source.shape[axis] for axis in group) for group in groups]
    dynamic = [any(source.type.dynamic[axis] for axis in group) for group in groups]
    if any(hidden and size > 48 for size, hidden in zip(shape, dynamic)):
        return  # With some padding, it would exceed the arena's bound in the trials.
    type_ = shaped(source.element, shape, dynamic)
    _reshaped(
        b, f"tensor.collapse_shape {source} {groups} : {source.type} into {type_}", source, type_
    )


def _factors(b, number):
    first = b.rng.choice([n for n in range(1, number + 1) if number % n == 0])
    return [first, number // first]


@family(2)
def expand_shape(b):
    source = tensor(b, (1, 2))
    axis, shape, dynamic = (
        b.rng.randrange(source.rank),
        list(source.shape),
        list(source.type.dynamic),
    )
    shape[axis : axis + 1] = _factors(b, shape[axis])
    hidden = b.rng.choice([[True, False], [False, True]] * 3 + [[True, True]])
    dynamic[axis : axis + 1] = hidden if dynamic[axis] else [False, False]
    groups = [[i] if i < axis else [i, i + 1] if i == axis else [i + 1] for i in range(source.rank)]
    sizes = [b.runtime_index(n) if hide else n for n, hide in zip(shape, dynamic)]
    type_ = shaped(source.element, shape, dynamic)
    text = f"tensor.expand_shape {source} {groups} output_shape [{commas(sizes)}]"
    _reshaped(b, f"{text} : {source.type} into {type_}", source, type_)


@family()
def reshape(b):
    source = tensor(b, (1, 2, 3))
    count = math.prod(source.shape)
    type_ = b.tensor_type(source.element, _factors(b, count) if b.chance(0.7) else [count])
    sizes = [b.runtime_index(n) for n in type_.shape]
    listed = shaped("index", [len(sizes)])
    [shape] = b.emit(
        f"tensor.from_elements {commas(sizes)} : {listed}",
        [listed],
        lambda env: [evaluate(env, sizes)],
    )
    b.hide(shape)
    _reshaped(
        b, f"tensor.reshape {source}({shape}) : ({source.type}, {listed}) -> {type_}", source, type_
    )


@family(2)
def whole_arithmetic(b):
    left = tensor(b, numeric=True)
    if b.chance(0.2):
        b.op(f"math.abs{left.element[0]} {left} : {left.type}", left.type, np.abs, left)
    elif (element := b.rng.choice(b.module.elements)) != left.element:
        convert(b, left, element)
    else:
        any_binary(b, left, of_type(b, left.type))


def _select(b, flag, left, right):
    text = f"arith.select {flag}, {left}, {right} : {left.type}"
    return b.op(text, left.type, lambda pick, one, other: one if pick else other, flag, left, right)


@family(2)
def select(b):
    type_ = b.loosened(tensor(b).type)
    _select(b, b.condition(), of_type(b, type_), of_type(b, type_))


@family(0.5)
def select_elements(b):
    left = tensor(b, numeric=True)
    right, other, flags = (
        of_type(b, left.type),
        of_type(b, left.type),
        replace(left.type, element="i1"),
    )
    compare = "cmpf olt" if left.element.startswith("f") else "cmpi slt"
    text = f"arith.{compare}, {left}, {right} : {left.type}"
    mask = b.op(text, flags, lambda x, y: np.where(np.isnan(x + y), np.nan, x < y), left, right)
    b.hide(mask)

    def selected(flag, x, y):
        return np.where(np.isnan(flag), np.nan, np.where(flag == 1, x, y))

    b.op(
        f"arith.select {mask}, {left}, {other} : {flags}, {left.type}",
        left.type,
        selected,
        mask,
        left,
        other,
    )
