"""Statements of the `linalg` dialect."""

import math

import numpy as np

from generator.builder import family
from generator.operands import cast, destination, empty, fill_into, of_shape, of_type, tensor
from generator.scalars import any_binary, binary, expression, scalar
from generator.values import INDEX, Type, commas, declared, shaped, typed, types_of


def structured(b, domain, ins, outs, reads_output, reduced=()):
    """A `linalg.generic`. `ins` and `outs` pair each tensor with the loops that index it."""
    tensors = [value for value, _ in ins + outs]
    body = b.nested(*[Type(value.element) for value in tensors])
    arguments, point = list(body.block.arguments), []
    body.hide(*arguments[len(ins) :])  # Whether the body reads a destination is decided below.
    leaves = [each for each in arguments[: len(ins)] if b.chance(0.9)]
    if domain and b.chance(0.25):
        axis = b.rng.randrange(len(domain))
        leaves.append(body.op(f"linalg.index {axis} : index", INDEX, lambda: point[axis]))
    for old in arguments[len(ins) :]:
        new = expression(body, leaves, old.element)
        if reduced:
            new = binary(body, "add", old, new)
        elif reads_output:
            new = any_binary(body, old, new)
        if reduced:
            body.hide(new)
        body.block.yields.append(new)
        b.rng.shuffle(leaves)

    def meaning(env):
        results = [np.array(env[value]) for value, _ in outs]
        arrays = [env[value] for value, _ in ins] + results
        for point[:] in np.ndindex(*domain):
            places = [tuple(point[loop] for loop in loops) for _, loops in ins + outs]
            new = body.block.run(env, *(array[at] for array, at in zip(arrays, places)))
            for result, at, number in zip(results, places[len(ins) :], new):
                result[at] = number
        return results

    dims = commas(f"d{loop}" for loop in range(len(domain)))
    maps = commas(
        f"affine_map<({dims}) -> ({commas(f'd{i}' for i in loops)})>" for _, loops in ins + outs
    )
    kinds = commas(
        '"reduction"' if loop in reduced else '"parallel"' for loop in range(len(domain))
    )
    targets = tensors[len(ins) :]
    text = (
        f"linalg.generic {{indexing_maps = [{maps}], iterator_types = [{kinds}]}} "
        f"{f'ins({typed(tensors[: len(ins)])}) ' if ins else ''}outs({typed(targets)}) {{\n"
        f"^bb0({declared(arguments)}):\n{body.block}\nlinalg.yield {typed(body.block.yields)}\n"
        f"}} -> ({types_of(targets)})"
    )
    return b.emit(text, [value.type for value in targets], meaning)


def _loops(b, loops, shuffle_rate=0.25):
    loops = list(loops)
    return b.rng.sample(loops, len(loops)) if b.chance(shuffle_rate) else loops


def _inputs(b, domain, count):
    """Tensors read in order, transposed or broadcast."""
    found = []
    for _ in range(count):
        loops = [loop for loop in _loops(b, range(len(domain))) if b.chance(0.85)]
        element = b.element()
        found.append((of_shape(b, element, [domain[loop] for loop in loops]), loops))
    return found


def update(b, target):
    """Some op that has `target` as its destination."""
    if b.chance(0.25):
        return fill_into(b, target)
    loops = list(range(target.rank))
    ins = _inputs(b, target.shape, b.rng.choice([0, 0, 1]))
    if b.chance(0.3):
        ins.append((target, loops))
    return structured(b, target.shape, ins, [(target, loops)], b.chance(0.6))[0]


def mapped(b, source, target, reads_target=False):
    """Compute `target` from `source`, element for element. Their elements may differ in type."""
    loops = list(range(source.rank))
    return structured(b, source.shape, [(source, loops)], [(target, loops)], reads_target)[0]


@family(3)
def fill(b):
    fill_into(b, tensor(b, ragged=True))


@family(8)
def generic(b):
    first = tensor(b, most=72)
    domain, reads_output = first.shape, b.chance(0.3)
    ins = [(first, list(range(first.rank))), *_inputs(b, domain, b.rng.choice([0, 0, 1, 2]))]
    outs = []
    for _ in range(b.rng.choice([1, 1, 1, 1, 2])):
        loops, element = _loops(b, range(first.rank)), b.element()
        shape = tuple(domain[loop] for loop in loops)
        if shape == first.shape and b.chance(0.25):
            outs.append((first, loops))
        else:
            outs.append(((of_shape if reads_output else destination)(b, element, shape), loops))
    structured(b, domain, ins, outs, reads_output)


@family(2)
def generic_reduction(b):
    first = tensor(b, (1, 2, 3), most=72)
    reduced = b.rng.sample(range(first.rank), b.rng.randint(1, first.rank))
    ins = [(first, list(range(first.rank))), *_inputs(b, first.shape, b.rng.choice([0, 1]))]
    kept = [loop for loop in range(first.rank) if loop not in reduced]
    shape = [first.shape[loop] for loop in kept]
    outs = [(of_shape(b, first.element, shape), kept) for _ in range(b.rng.choice([1, 1, 2]))]
    structured(b, first.shape, ins, outs, True, reduced)


@family(0.5)
def generic_diagonal(b):
    """It writes part of its destination without reading any, or reads a diagonal."""
    line = tensor(b, (1,), most=6)
    pair = [(line, [0]), (of_shape(b, line.element, line.shape * 2), [0, 0])]
    b.rng.shuffle(pair)
    structured(b, line.shape, pair[:1], pair[1:], False)


def named(b, name, ins, target, function, tail=None):
    tail = f"-> {target.type}" if tail is None else tail
    text = f"linalg.{name} ins({typed(ins)}) outs({typed([target])}) {tail}"
    return b.op(text, target.type, b.exact(function), target, *ins)


@family(3)
def named_elementwise(b):
    name = b.rng.choice(
        ["copy", "add", "sub", "max", "elementwise kind=#linalg.elementwise_kind<add>"]
    )
    left = tensor(b, numeric=name != "copy")
    function = {"copy": np.asarray, "sub": np.subtract, "max": np.maximum}.get(name, np.add)
    ins = [left] if name == "copy" else [left, of_shape(b, left.element, left.shape)]
    target = b.rng.choice(ins) if b.chance(0.3) else destination(b, left.element, left.shape)
    named(b, name, ins, target, lambda _, *arrays: function(*arrays))


@family(2)
def matmul(b):
    left = tensor(b, (1, 2, 3), most=36, numeric=True)
    name = b.rng.choice(
        {1: ["dot", "vecmat"], 2: ["matmul", "matmul", "matvec"], 3: ["batch_matmul"]}[left.rank]
    )
    columns = [] if name in ("dot", "matvec") else [b.rng.choice(b.module.sizes)]
    right = of_shape(b, left.element, [*left.shape[:-2], left.shape[-1], *columns])
    target = of_shape(b, left.element, [*left.shape[:-1], *columns])
    named(b, name, [left, right], target, lambda old, x, y: old + x @ y)


@family(0.5)
def grouped_matmul(b):
    """Each right matrix is repeated, in a row or in turn, and may be transposed."""
    cache = tensor(b, (3,), most=24, numeric=True)
    element, axis, order = cache.element, b.rng.choice([0, 1, 1, 1]), [0, 2, 1]
    shape = [*cache.shape[:axis], b.rng.randint(1, 3), *cache.shape[axis:]]

    def spread(_, array):
        return np.broadcast_to(np.expand_dims(array, axis), shape)

    hidden = [*cache.type.dynamic[:axis], b.chance(0.1), *cache.type.dynamic[axis:]]
    place = empty(b, shaped(element, shape, hidden))
    repeated = named(b, "broadcast", [cache], place, spread, f"dimensions = [{axis}]")
    heads = shaped(element, [shape[0] * shape[1], *shape[2:]], [any(hidden[:2]), *hidden[2:]])
    text = f"tensor.collapse_shape {repeated} [[0, 1], [2], [3]] : {repeated.type} into {heads}"
    right = b.op(text, heads, lambda array: np.reshape(array, heads.shape), repeated)
    b.hide(repeated, right)  # Another use would have it stored anyway.
    if b.chance(0.5):
        sizes, hidden = ([each[k] for k in order] for each in (heads.shape, heads.dynamic))
        place = empty(b, shaped(element, sizes, hidden))
        right = named(
            b,
            "transpose",
            [right],
            place,
            lambda _, x: x.transpose(order),
            f"permutation = {order}",
        )
    rows = b.rng.randint(1, 2)
    left, target = (
        of_type(b, b.tensor_type(element, [right.shape[0], rows, width]))
        for width in right.shape[1:]
    )
    named(b, "batch_matmul", [left, right], target, lambda old, x, y: old + x @ y)


@family(0.5)
def convolution(b):
    signal = tensor(b, (1,), most=24, numeric=True)
    kernel = of_shape(b, signal.element, [b.rng.randint(1, min(signal.shape[0], 3))])
    target = of_shape(b, signal.element, [signal.shape[0] - kernel.shape[0] + 1])
    named(b, "conv_1d", [signal, kernel], target, lambda old, x, y: old + np.correlate(x, y))


@family(2)
def transpose(b):
    source = tensor(b, (2, 3))
    order = _loops(b, range(source.rank), 1)
    target = destination(b, source.element, [source.shape[axis] for axis in order])
    source = _alike(b, source, dict(zip(order, target.type.dynamic)))
    named(
        b, "transpose", [source], target, lambda _, x: x.transpose(order), f"permutation = {order}"
    )


def _alike(b, value, dynamic):
    """`value` with just these axes dynamic, for ops whose verifier compares sizes as written."""
    return cast(
        b, value, shaped(value.element, value.shape, [dynamic[i] for i in range(value.rank)])
    )


@family(2)
def broadcast(b):
    source = tensor(b, (0, 1, 2), most=16)
    axis, shape = b.rng.randint(0, source.rank), list(source.shape)
    shape.insert(axis, b.rng.choice(b.module.sizes))
    target = destination(b, source.element, shape)
    source = _alike(b, source, target.type.dynamic[:axis] + target.type.dynamic[axis + 1 :])

    def spread(_, array):
        return np.broadcast_to(np.expand_dims(array, axis), shape)

    named(b, "broadcast", [source], target, spread, f"dimensions = [{axis}]")


@family()
def map_elements(b):
    left = tensor(b)
    target = destination(b, left.element, left.shape)
    ins = [
        _alike(b, each, target.type.dynamic)
        for each in (left, of_shape(b, left.element, left.shape))
    ]
    body = b.nested(*[Type(left.element)] * 3)
    x, y, old = body.block.arguments
    body.hide(old)
    body.block.yields = [expression(body, [x, y, old] if b.chance(0.2) else [x, y], left.element)]

    def meaning(env):
        points = zip(*(np.ravel(env[value]) for value in (*ins, target)))
        return [np.reshape([body.block.run(env, *point) for point in points], left.shape)]

    region = (
        f"({declared([x, y, old])}) {{\n{body.block}\nlinalg.yield {typed(body.block.yields)}\n}}"
    )
    b.emit(f"linalg.map ins({typed(ins)}) outs({typed([target])}) {region}", [target.type], meaning)


@family()
def reduce(b):
    source = tensor(b, (1, 2, 3), numeric=True)
    axis = b.rng.randrange(source.rank)
    target = of_shape(b, source.element, source.shape[:axis] + source.shape[axis + 1 :])
    target = _alike(b, target, source.type.dynamic[:axis] + source.type.dynamic[axis + 1 :])
    name = f"reduce {{ arith.add{source.element[0]} }}"
    named(b, name, [source], target, lambda old, x: old + x.sum(axis), f"dimensions = [{axis}]")


class _Tiling:
    """The attributes that `linalg.pack` and `unpack` share, for a plain tensor of `shape`."""

    def __init__(self, b, shape):
        self.axes = b.rng.sample(
            range(len(shape)), b.rng.randint(1, len(shape)) if len(shape) < 2 else 1 + b.chance(0.5)
        )
        self.tiles = [b.rng.randint(1, 3) for _ in self.axes]
        self.order = _loops(b, range(len(shape)), 0.5)
        outer = list(shape)
        for axis, tile in zip(self.axes, self.tiles):
            outer[axis] = math.ceil(shape[axis] / tile)
        self.shape = [outer[axis] for axis in self.order] + self.tiles

    def __str__(self):
        return f"outer_dims_perm = {self.order} inner_dims_pos = {self.axes} inner_tiles = {self.tiles}"

    def place(self, plain):
        outer, inner = list(plain), []
        for axis, tile in zip(self.axes, self.tiles):
            outer[axis] //= tile
            inner.append(plain[axis] % tile)
        return (*(outer[axis] for axis in self.order), *inner)


def _pack(b, source):
    tiling = _Tiling(b, source.shape)
    type_ = shaped(source.element, tiling.shape)
    target = cast(b, destination(b, source.element, tiling.shape), type_)
    padded = math.prod(tiling.shape) > math.prod(source.shape) or b.chance(0.2)
    number = scalar(b, source.element)

    def packed(array, padding):
        result = np.full(tiling.shape, padding)
        for at in np.ndindex(*source.shape):
            result[tiling.place(at)] = array[at]
        return result

    text = f"linalg.pack {source} {f'padding_value({typed([number])}) ' * padded}{tiling} into {target}"
    return b.op(f"{text} : {source.type} -> {type_}", type_, packed, source, number), tiling


@family()
def pack(b):
    source = tensor(b, (1, 2), most=24)
    packed, tiling = _pack(b, source)
    if b.chance(0.3) and packed.rank <= 3:
        return
    b.hide(packed)
    packed = update(b, packed) if b.chance(0.5) else packed
    b.hide(packed)
    target = destination(b, source.element, source.shape)

    def unpacked(array):
        return np.reshape(
            [array[tiling.place(at)] for at in np.ndindex(*source.shape)], source.shape
        )

    b.op(
        f"linalg.unpack {packed} {tiling} into {target} : {packed.type} -> {target.type}",
        target.type,
        unpacked,
        packed,
    )
