"""Tensors whose sizes are computed: by arithmetic, as front ends reshape, and as loops tile."""

import math
import operator
from dataclasses import replace

import numpy as np

from generator.builder import evaluate, family
from generator.operands import Window, cast, of_type, tensor
from generator.scalars import scalar
from generator.values import BOOL, INDEX, Type, commas, shaped

_LARGEST = 24
_WORD = 2**64


def _truncated(number, divisor):
    return abs(number) // divisor * (-1 if number < 0 else 1)


def _signed(number, bits=64):
    return (number + 2 ** (bits - 1)) % 2**bits - 2 ** (bits - 1)


def _unsigned(function):
    return lambda left, right: function(left % _WORD, right % _WORD)


_BINARY = {
    "arith.addi": operator.add,
    "arith.subi": operator.sub,
    "arith.muli": operator.mul,
    "arith.minsi": min,
    "arith.maxsi": max,
    "arith.minui": _unsigned(min),
}
_DIVISIONS = {
    "arith.divsi": _truncated,
    "arith.floordivsi": operator.floordiv,
    "arith.ceildivsi": lambda number, divisor: -(-number // divisor),
    "arith.remsi": lambda number, divisor: number - divisor * _truncated(number, divisor),
    "arith.remui": _unsigned(operator.mod),
}
_ORDERS = {"lt": operator.lt, "le": operator.le, "gt": operator.gt, "ge": operator.ge}
_PREDICATES = {
    "eq": operator.eq,
    "ne": operator.ne,
    **{f"s{name}": holds for name, holds in _ORDERS.items()},
    **{f"u{name}": _unsigned(holds) for name, holds in _ORDERS.items()},
}
_MAPS = {
    "affine.apply affine_map<(a, b) -> (a * 2 - b + 1)>": lambda a, b: a * 2 - b + 1,
    "affine.apply affine_map<(a, b) -> ((a + b) floordiv 2)>": lambda a, b: (a + b) // 2,
    "affine.apply affine_map<(a, b) -> (a mod 3 + b ceildiv 2)>": lambda a, b: a % 3 - (-b // 2),
    "affine.min affine_map<(a, b) -> (3, a - b)>": lambda a, b: min(3, a - b),
    "affine.max affine_map<(a, b) -> (a - 2, b, 1)>": lambda a, b: max(a - 2, b, 1),
}


def _binary(b, name, left, right):
    function = {**_BINARY, **_DIVISIONS}[name]
    text = f"{name} {left}, {right} : index"
    return b.hidden(text, INDEX, lambda x, y: _signed(function(x, y)), left, right)


def _dim(b, source, axis):
    text = f"tensor.dim {source}, {b.constant_index(axis)} : {source.type}"
    return b.hidden(text, INDEX, lambda array: np.shape(array)[axis], source)


def _select(b, flag, one, other):
    text = f"arith.select {flag}, {one}, {other} : index"
    return b.hidden(text, INDEX, lambda pick, x, y: x if pick else y, flag, one, other)


def _compare(b, predicate, left, right):
    text = f"arith.cmpi {predicate}, {left}, {right} : index"
    return b.hidden(text, BOOL, _PREDICATES[predicate], left, right)


def _narrowed(b, number):
    """By way of a narrower integer, which may not hold it."""
    bits, is_signed = b.rng.choice([3, 8, 32, 64]), b.chance(0.7)
    type_ = Type(f"i{bits}")
    text = f"arith.index_cast {number} : index to {type_}"
    narrow = b.hidden(text, type_, lambda n: _signed(n, bits), number)
    if is_signed or bits > 8:
        return b.hidden(f"arith.index_cast {narrow} : {type_} to index", INDEX, int, narrow)
    text = f"arith.index_castui {narrow} : {type_} to index"
    return b.hidden(text, INDEX, lambda n: n % 2**bits, narrow)


def _leaf(b):
    if b.chance(0.3):
        return b.constant_index(b.rng.randint(-2, 6))
    if b.chance(0.4):
        return b.pick(lambda type_: type_ == INDEX)
    source = tensor(b, (1, 2, 3), ragged=True)
    return _dim(b, source, b.rng.randrange(source.rank))


def _arithmetic(b):
    """Some index, which may be negative. Its steps share their operands."""
    known = [_leaf(b) for _ in range(b.rng.randint(1, 3))]
    for _ in range(b.rng.randint(0, 4)):
        left, right, kind = known[-1], b.rng.choice(known), b.rng.randrange(7)
        if kind < 3:
            result = _binary(b, b.rng.choice(list(_BINARY)), *b.rng.sample([left, right], 2))
        elif kind == 3:
            divisor = b.constant_index(b.rng.randint(1, 4))
            result = _binary(b, b.rng.choice(list(_DIVISIONS)), left, divisor)
        elif kind == 4:
            flag = _compare(b, b.rng.choice(list(_PREDICATES)), left, right)
            result = _select(b, flag, b.rng.choice(known), b.rng.choice(known))
        elif kind == 5:
            text, function = b.rng.choice(list(_MAPS.items()))
            result = b.hidden(f"{text}({left}, {right})", INDEX, function, left, right)
        else:
            result = _narrowed(b, left)
        known.append(result)
    return known[-1]


def _filled(b, size, element):
    type_ = replace(shaped(element, [1], [True]), ragged=True)
    number = scalar(b, element)
    return b.op(f"tensor.splat {number}[{size}] : {type_}", type_, np.full, size, number)


@family(2)
def computed_size(b):
    """Its limit is mostly idle, so that the bound of its size rests on the arithmetic."""
    size = _binary(b, "arith.minsi", _arithmetic(b), b.constant_index(_LARGEST))
    _filled(b, _binary(b, "arith.maxsi", size, b.constant_index(1)), b.module.elements[0])


@family()
def guarded_size(b):
    """A size that only the condition of a branch limits."""
    size, element = _arithmetic(b), b.module.elements[0]
    limit = _binary(b, "arith.minui", _arithmetic(b), b.constant_index(_LARGEST))
    inside = _compare(b, "ult", size, limit)
    arms = [b.nested(), b.nested()]
    for arm, number in zip(arms, (size, limit)):
        enough = _binary(arm, "arith.addi", number, arm.constant_index(1))
        arm.block.yields = [_filled(arm, enough, element)]
    type_ = arms[0].block.yields[0].type
    texts = [f"{{\n{x.block}\nscf.yield {x.block.yields[0]} : {type_}\n}}" for x in arms]
    b.emit(
        f"scf.if {inside} -> ({type_}) {' else '.join(texts)}",
        [type_],
        lambda env: arms[not env[inside]].block.run(env),
    )


@family(effects=True)
def asserted_sizes(b):
    one = tensor(b, (1, 2))
    other = of_type(b, b.tensor_type(one.element, one.shape))
    for axis in range(one.rank):
        equal = _compare(b, "eq", _dim(b, one, axis), _dim(b, other, axis))
        b.effect(f'cf.assert {equal}, "mismatched size"')


def _hidden_sizes(b, source):
    return cast(b, source, replace(source.type, dynamic=tuple(b.chance(0.7) for _ in source.shape)))


def _empty(b, type_, sizes):
    given = [size for size, is_dynamic in zip(sizes, type_.dynamic) if is_dynamic]
    text = f"tensor.empty({commas(given)}) : {type_}"
    return b.hidden(text, type_, lambda: np.full(type_.shape, np.nan))


@family()
def reshape_by_dims(b):
    """To products of the source's dimensions, which may have changed their order."""
    source = _hidden_sizes(b, tensor(b, (2, 3)))
    axes = list(range(source.rank))
    if b.chance(0.3):
        b.rng.shuffle(axes)
    cut = b.rng.randint(0, source.rank)
    groups = [axes[:cut], axes[cut:]] if b.chance(0.6) else [[axis] for axis in axes] + [[]]
    sizes = []
    for group in groups:
        sizes.append(b.constant_index(1))
        for axis in group:
            sizes[-1] = _binary(b, "arith.muli", sizes[-1], _dim(b, source, axis))
    shape = [math.prod(source.shape[axis] for axis in group) for group in groups]
    type_ = shaped(source.element, shape, [b.chance(0.7) for _ in shape])
    listed = shaped("index", [len(sizes)])
    row = b.hidden(f"tensor.from_elements {commas(sizes)} : {listed}", listed)
    text = f"tensor.reshape {source}({row}) : ({source.type}, {listed}) -> {type_}"
    b.op(text, type_, lambda array: np.reshape(array, shape), source)


@family()
def lookup_broadcast(b):
    """As torch-mlir writes it: whether a dimension is repeated is decided at run time."""
    source = _hidden_sizes(b, tensor(b, (1, 2), numeric=True))
    shape = [b.rng.randint(1, 3)] * b.chance(0.3)
    added, sizes = len(shape), [b.runtime_index(size) for size in shape]
    own = [_dim(b, source, axis) for axis in range(source.rank)]
    for size, asked in zip(source.shape, own):
        shape.append(b.rng.randint(1, 3) if size == 1 else size)
        is_asked = shape[-1] == size and b.chance(0.8)
        sizes.append(asked if is_asked else b.runtime_index(shape[-1]))
    type_ = shaped(source.element, shape, [b.chance(0.7) for _ in shape])
    out, body, indices = _empty(b, type_, sizes), b.nested(Type(source.element)), []
    for axis, asked in enumerate(own):
        index = body.hidden(f"linalg.index {added + axis} : index", INDEX)
        is_one = _compare(body, "eq", asked, body.constant_index(1))
        indices.append(_select(body, is_one, body.constant_index(0), index))
    element = Type(source.element)
    found = body.hidden(f"tensor.extract {source}[{commas(indices)}] : {source.type}", element)
    loops = commas(f"d{dim}" for dim in range(len(shape)))
    kinds = commas(['"parallel"'] * len(shape))
    text = (
        f"linalg.generic {{indexing_maps = [affine_map<({loops}) -> ({loops})>],"
        f" iterator_types = [{kinds}]}} outs({out} : {type_}) {{\n"
        f"^bb0({body.block.arguments[0]}: {element}):\n{body.block}\n"
        f"linalg.yield {found} : {element}\n}} -> {type_}"
    )
    b.op(text, type_, lambda array: np.broadcast_to(array, shape), source)


@family()
def ragged_tiles(b):
    """Each tile goes through a temporary of its own size, which the last tile may lower."""
    source = _hidden_sizes(b, tensor(b, (1, 2), numeric=True))
    target, step = of_type(b, source.type), b.rng.randint(1, 4)
    whole = [_dim(b, source, axis) for axis in range(source.rank)]
    bounds = b.constant_index(0), whole[0], b.constant_index(step)
    body = b.nested(INDEX, source.type)
    start, carried = body.block.arguments
    if b.chance(0.5):
        text = f"affine.min affine_map<(i, n) -> ({step}, n - i)>({start}, {whole[0]})"
        size = body.hidden(text, INDEX, lambda i, n: min(step, n - i), start, whole[0])
    else:
        end = _binary(body, "arith.minsi", _binary(body, "arith.addi", start, bounds[2]), whole[0])
        size = _binary(body, "arith.subi", end, start)
    type_ = shaped(source.element, [1] * source.rank, [True] * source.rank)
    window = Window([start, 0][: source.rank], [size, *whole[1:]], [1] * source.rank, type_)
    text = f"tensor.extract_slice {source}{window} : {source.type} to {type_}"
    [tile] = body.emit(text, [type_], lambda env: [env[source][window.locate(env)]])
    # A reversal cannot work in place.
    for _ in range(b.rng.randint(1, 2)):
        tile = _reversed(body, tile, window.sizes)
    body.block.yields = [window.insert(body, tile, carried)]

    def meaning(env):
        values = [env[target]]
        for index in range(*evaluate(env, bounds)):
            values = body.block.run(env, index, *values)
        return values

    b.emit(
        "scf.for {} = {} to {} step {}".format(start, *bounds)
        + f" iter_args({carried} = {target}) -> ({source.type}) {{\n{body.block}\n"
        f"scf.yield {body.block.yields[0]} : {source.type}\n}}",
        [source.type],
        meaning,
    )


def _reversed(b, tile, sizes):
    body = b.nested(*[INDEX] * tile.rank)
    first, *others = body.block.arguments
    last = _binary(body, "arith.subi", sizes[0], body.constant_index(1))
    indices = [_binary(body, "arith.subi", last, first), *others]
    text = f"tensor.extract {tile}[{commas(indices)}] : {tile.type}"
    found = body.hidden(text, Type(tile.element))
    arguments = commas(f"{index}: index" for index in body.block.arguments)
    region = f"{{\n^bb0({arguments}):\n{body.block}\ntensor.yield {found} : {tile.element}\n}}"
    text = f"tensor.generate {commas(sizes)} {region} : {tile.type}"
    return b.op(text, tile.type, lambda array: array[::-1], tile)
