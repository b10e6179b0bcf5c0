"""Pieces of neural networks, whose large intermediates can be computed in strips.

Numbers are kept small by a remainder, which, unlike a clamp, hides no wrong element.
"""

from dataclasses import replace

import numpy as np

from generator.builder import family
from generator.operands import Window, cast, dense, empty, fill_into, of_type
from generator.values import commas, literal, shaped, typed

_MODULUS = 7


class _Layers:
    """Builds on one element type. All values but a few stay hidden from later statements."""

    def __init__(self, b):
        self.b = b
        self.element = b.rng.choice(b.module.elements)
        self.is_float = self.element.startswith("f")

    def op(self, text, type_, function, *operands):
        value = self.b.op(text, type_, function, *operands)
        value.dead = True
        return value

    def type(self, shape, dynamic=None):
        return shaped(self.element, shape, dynamic)

    def arith(self, name):
        return (
            f"arith.{name}f" if self.is_float else f"arith.{name}{'si' if name == 'rem' else 'i'}"
        )

    def weights(self, *shape):
        array = np.reshape([self.b.rng.randint(-2, 2) for _ in range(np.prod(shape))], shape) * 1.0
        type_ = self.type(shape)
        return self.op(
            f"arith.constant {dense(array, self.element)} : {type_}", type_, lambda: array
        )

    def number(self, number):
        text = f"arith.constant {literal(number, self.element)} : {self.element}"
        return self.op(text, replace(self.type(()), kind="scalar"), lambda: number)

    def filled(self, type_):
        number, blank = self.number(self.b.rng.randint(-1, 1)), empty(self.b, type_)
        text = f"linalg.fill ins({typed([number])}) outs({typed([blank])}) -> {type_}"
        return self.op(text, type_, np.full_like, blank, number)

    def source(self, type_):
        given = of_type(self.b, type_) if self.b.chance(0.5) else None
        return self.mixed([given or fill_into(self.b, empty(self.b, type_))], indexed=True)

    def named(self, name, ins, target, function, tail=None):
        tail = f"-> {target.type}" if tail is None else tail
        text = f"linalg.{name} ins({typed(ins)}) outs({typed([target])}) {tail}"
        return self.op(text, target.type, function, target, *ins)

    def generic(self, ins, maps, target, body, function, reduced=()):
        """`body` has the lines that make `%y` from `%x0`, `%x1`... and `%old`."""
        loops, unique = range(len(maps[0])), next(self.b.module.names)
        dims = commas(f"d{loop}" for loop in loops)
        maps = commas(f"affine_map<({dims}) -> ({commas(f'd{k}' for k in x)})>" for x in maps)
        kinds = commas('"reduction"' if loop in reduced else '"parallel"' for loop in loops)
        names = [*(f"%x{k}" for k in range(len(ins))), "%old"]
        lines = [f"^bb0({commas(f'{x}: {self.element}' for x in names)}):", *body]
        region = "\n".join([*lines, f"linalg.yield %y : {self.element}"])
        text = (
            f"linalg.generic {{indexing_maps = [{maps}], iterator_types = [{kinds}]}} "
            f"ins({typed(ins)}) outs({typed([target])}) {{\n"
            f"{region.replace('%', f'%b{unique}')}\n}} -> {target.type}"
        )
        return self.op(text, target.type, function, target, *ins)

    def mixed(self, ins, axes=None, indexed=None):
        """The remainder of a sum of tensors, and perhaps of the position. Later ones may repeat."""
        first, element, add = ins[0], self.element, self.arith("add")
        loops = list(range(first.rank))
        maps = [loops, *[axes or loops] * (len(ins) - 1), loops]
        indexed = self.b.chance(0.3) if indexed is None else indexed
        factors = [self.b.rng.randint(1, 3) for _ in loops] if indexed else []
        body = [f"%m = arith.constant {literal(_MODULUS, element)} : {element}"]
        terms = [f"%x{k}" for k in range(len(ins))]
        for loop, factor in enumerate(factors):
            integer = f"%n{loop}" if self.is_float else f"%t{loop}"
            body += [f"%i{loop} = linalg.index {loop} : index"]
            body += [f"{integer} = arith.index_cast %i{loop} : index to i{element[1:]}"]
            body += [
                f"%t{loop} = arith.sitofp {integer} : i{element[1:]} to {element}"
            ] * self.is_float
            terms += [f"%t{loop}"] * factor
        total = terms[0]
        for k, term in enumerate(terms[1:]):
            body.append(f"%s{k} = {add} {total}, {term} : {element}")
            total = f"%s{k}"
        body.append(f"%y = {self.arith('rem')} {total}, %m : {element}")

        def function(_, array, *others):
            missing = [loop for loop in loops if loop not in (axes or loops)]
            position = sum(n * index for n, index in zip(factors, np.indices(array.shape)))
            return np.fmod(
                array + sum(np.expand_dims(x, missing) for x in others) + position, _MODULUS
            )

        return self.generic(ins, maps, empty(self.b, first.type), body, function)

    def folded(self, source, reduced):
        """A reduction in which any other order of the terms gives another result."""
        kept = [axis for axis in range(source.rank) if axis not in reduced]
        target = self.filled(_axes(source.type, kept))

        def function(total, array):
            for term in np.transpose(array, [*reduced, *kept]).reshape(-1, *target.shape):
                total = np.fmod(total + total + term, _MODULUS)
            return total

        add, element = self.arith("add"), self.element
        body = [
            f"%m = arith.constant {literal(_MODULUS, element)} : {element}",
            f"%twice = {add} %old, %old : {element}",
            f"%sum = {add} %twice, %x0 : {element}",
            f"%y = {self.arith('rem')} %sum, %m : {element}",
        ]
        return self.generic([source], [range(source.rank), kept], target, body, function, reduced)

    def product(self, left, right):
        type_ = _resized(left.type, -1, right.shape[-1], right.type.dynamic[-1])
        name = "batch_matmul" if left.rank == 3 else "matmul"
        return self.mixed([self.named(name, [left, right], self.filled(type_), _multiply_add)])

    def projected(self, source, width):
        return self.product(source, self.weights(source.shape[-1], width))

    def transposed(self, source, order):
        target, tail = empty(self.b, _axes(source.type, order)), f"permutation = {order}"
        return self.named("transpose", [source], target, lambda _, x: x.transpose(order), tail)

    def repeated(self, source, axis, type_):
        def function(_, array):
            return np.broadcast_to(np.expand_dims(array, axis), type_.shape)

        target = empty(self.b, type_)
        return self.named("broadcast", [source], target, function, f"dimensions = [{axis}]")

    def sliced(self, source, axis, offset, size, stride=1):
        source = self.static(source)
        window = _window(_resized(source.type, axis, size), axis, offset, stride)
        self.b.hide(part := window.extract(self.b, source))
        return part

    def static(self, source):
        self.b.hide(result := cast(self.b, source, source.type.static))
        return result

    def split(self, source, axis, outer):
        shape, dynamic = list(source.shape), list(source.type.dynamic)
        shape[axis : axis + 1], dynamic[axis : axis + 1] = (
            [outer, shape[axis] // outer],
            [False] * 2,
        )
        type_ = self.type(shape, dynamic)
        sizes = [self.b.runtime_index(n) if hidden else n for n, hidden in zip(shape, dynamic)]
        text = (
            f"tensor.expand_shape {source} {_groups(source.rank, axis)} output_shape"
            f" [{commas(sizes)}] : {source.type} into {type_}"
        )
        return self.op(text, type_, lambda array: array.reshape(shape), source)

    def joined(self, source, axis):
        shape, dynamic = list(source.shape), list(source.type.dynamic)
        shape[axis : axis + 2] = [shape[axis] * shape[axis + 1]]
        dynamic[axis : axis + 2] = [any(dynamic[axis : axis + 2])]
        type_, groups = self.type(shape, dynamic), _groups(source.rank - 1, axis)
        text = f"tensor.collapse_shape {source} {groups} : {source.type} into {type_}"
        return self.op(text, type_, lambda array: array.reshape(shape), source)

    def concatenated(self, pieces, axis):
        size = sum(piece.shape[axis] for piece in pieces)
        type_ = _resized(pieces[0].type, axis, size, pieces[0].type.dynamic[axis])
        types = commas(piece.type for piece in pieces)
        text = f"tensor.concat dim({axis}) {commas(pieces)} : ({types}) -> {type_}"
        return self.op(text, type_, lambda *arrays: np.concatenate(arrays, axis), *pieces)

    def padded(self, source, widths):
        type_ = replace(source.type, shape=tuple(np.add(source.shape, np.sum(widths, 1)).tolist()))
        low, high = zip(*widths)
        border = self.number(self.b.rng.randint(-3, 3))
        indices = commas(f"%p{next(self.b.module.names)}: index" for _ in widths)
        text = (
            f"tensor.pad {source} low[{commas(low)}] high[{commas(high)}] {{\n^bb0({indices}):\n"
            f"tensor.yield {typed([border])}\n}} : {source.type} to {type_}"
        )
        return self.op(
            text, type_, lambda x, n: np.pad(x, widths, constant_values=n), source, border
        )

    def spread(self, source, axis):
        """As before a transposed convolution."""
        source, offset = self.static(source), self.b.rng.randint(0, 1)
        whole = self.filled(_resized(source.type, axis, 2 * source.shape[axis]))
        self.b.hide(result := _window(source.type, axis, offset, 2).insert(self.b, source, whole))
        return result

    def windowed(self, source, keeps_shape=False):
        """A convolution or a pool of an image in NCHW."""
        rng, (batch, channels, *_) = self.b.rng, source.shape
        taps, dilation = (rng.randint(1, 3), rng.randint(1, 2)), rng.choice([1, 1, 2])
        stride = 1 if keeps_shape else rng.choice([1, 1, 2, 3])
        reach = [(count - 1) * dilation for count in taps]
        if keeps_shape or rng.random() < 0.6 or any(map(int.__ge__, reach, source.shape[2:])):
            widths = [(low := rng.randint(0, n), n - low) for n in reach]
            source = self.padded(source, [(0, 0), (0, 0), *widths])
        sizes = [(size - n - 1) // stride + 1 for size, n in zip(source.shape[2:], reach)]
        name = rng.choice(["conv_2d_nchw_fchw", "depthwise_conv_2d_nchw_chw", "pooling_nchw_sum"])
        filters = channels if keeps_shape or name[0] != "c" else rng.choice([1, 2, 4, 6])
        kernel = self.weights(
            *{"c": (filters, channels), "d": (channels,), "p": ()}[name[0]], *taps
        )

        def function(total, image, weights):
            for tap in np.ndindex(*taps):
                rows, columns = (k * dilation + stride * np.arange(n) for k, n in zip(tap, sizes))
                part, factors = image[:, :, rows][..., columns], weights[(..., *tap)]
                if name[0] == "c":
                    total = total + np.einsum("nchw,fc->nfhw", part, factors)
                else:
                    total = total + part * (factors[:, None, None] if name[0] == "d" else 1)
            return total

        steps = {"dilations": dilation, "strides": stride}
        attributes = commas(f"{key} = dense<{n}> : vector<2xi64>" for key, n in steps.items())
        target = self.filled(replace(source.type, shape=(batch, filters, *sizes)))
        return self.mixed(
            [self.named(f"{name} {{{attributes}}}", [source, kernel], target, function)]
        )

    def show(self, *values):
        """Let later statements use these, or else the function return them."""
        for value in values:
            value.dead = value.used = False


def _multiply_add(total, left, right):
    return total + left @ right


def _axes(type_, axes):
    return shaped(type_.element, [type_.shape[k] for k in axes], [type_.dynamic[k] for k in axes])


def _resized(type_, axis, size, is_dynamic=False):
    shape, dynamic = list(type_.shape), list(type_.dynamic)
    shape[axis], dynamic[axis] = size, is_dynamic
    return shaped(type_.element, shape, dynamic)


def _window(type_, axis, offset, stride):
    axes = range(len(type_.shape))
    offsets, strides = (
        [n if k == axis else n0 for k in axes] for n, n0 in ((offset, 0), (stride, 1))
    )
    return Window(offsets, list(type_.shape), strides, type_)


def _groups(rank, axis):
    """For a rank that is one higher, in which `axis` and the next belong together."""
    return [[k, k + 1] if k == axis else [k + (k > axis)] for k in range(rank)]


@family(0.3)
def convolution_chain(b):
    net, rng = _Layers(b), b.rng
    shape = (rng.choice([1, 1, 2, 3]), rng.randint(1, 3), rng.randint(5, 17), rng.randint(1, 4))
    dynamic = (b.chance(b.module.dynamic_rate), False, b.chance(b.module.dynamic_rate), False)
    images = [net.source(net.type(shape, dynamic))]
    for _ in range(rng.randint(1, 4)):
        image, axis = images[-1], rng.choice([1, 2, 2])
        match rng.choice(["plain"] * 3 + ["residual", "concat", "spread", "crop"]):
            case "residual":
                branch = net.windowed(image, keeps_shape=True)
                branch = net.windowed(branch, keeps_shape=True) if b.chance(0.4) else branch
                image = net.mixed([branch, image])
            case "concat":
                image = net.concatenated([image, net.windowed(image, keeps_shape=True)], axis)
            case "spread" if image.shape[2] < 12:
                image = net.windowed(net.spread(image, 2))
            case "crop" if image.shape[2] > 4:
                stride = rng.randint(1, 2)
                image = net.sliced(
                    image, 2, rng.randint(0, 1), (image.shape[2] - 1) // stride, stride
                )
            case _:
                image = net.windowed(image)
        images.append(image)
    last = (
        net.folded(images[-1], rng.choice([[2, 3], [1], [1, 2]])) if b.chance(0.4) else images[-1]
    )
    net.show(last, *[image for image in images if b.chance(0.1)])


@family(0.2)
def attention(b):
    net, rng = _Layers(b), b.rng
    rows, heads, size = rng.choice([4, 6, 7, 8]), rng.randint(2, 3), rng.randint(1, 2)
    width = heads * size
    stream = net.source(net.type((rows, width), (b.chance(b.module.dynamic_rate), False)))
    normed = net.mixed([stream, net.folded(stream, [1])], [0]) if b.chance(0.6) else stream
    if b.chance(0.5):
        joint = net.projected(normed, 3 * width)
        parts = [net.sliced(joint, 1, k * width, width) for k in range(3)]
        stream = net.static(stream)
    else:
        parts = [net.projected(normed, width) for _ in range(3)]
    orders = [1, 0, 2], [1, 2, 0], [1, 0, 2]
    queries, keys, values = map(net.transposed, [net.split(x, 1, heads) for x in parts], orders)
    scores = net.product(queries, keys)
    if b.chance(0.6):
        mask = net.mixed([net.filled(_axes(scores.type, [1, 2]))], indexed=True)
        scores = net.mixed([scores, mask], [1, 2])
        net.show(*[mask] * b.chance(0.3))
    weights = net.mixed([scores, net.folded(scores, [2])], [0, 1])
    attended = net.joined(net.transposed(net.product(weights, values), [1, 0, 2]), 1)
    net.show(net.mixed([net.projected(attended, width), stream]))


@family(0.3)
def shared_producers(b):
    """Matrices with several readers, which walk them in different ways."""
    net, rng = _Layers(b), b.rng
    shape = rng.choice([4, 6, 8, 9, 12]), rng.choice([2, 4, 6])
    made = [net.source(net.type(shape, b.dynamic_mask(shape)))]
    for _ in range(rng.randint(2, 7)):
        x = rng.choice(made[-3:])
        rows, columns = x.shape
        alike = [other for other in made if other.type == x.type]
        match rng.choice(
            ["project", "add", "add", "norm", "repeat", "turn", "shift", "regroup", "halves"]
        ):
            case "project" if not x.type.dynamic[1] or b.chance(0.3):
                x = net.projected(x, rng.choice([2, 6, rows, shape[1]]))
            case "norm":
                axis = rng.randrange(2)
                x = net.mixed([x, net.folded(x, [axis])], [1 - axis])
            case "repeat":
                axis = rng.randrange(2)
                spread = net.repeated(net.folded(x, [axis]), axis, x.type)
                x = net.mixed([spread, x][: rng.randint(1, 2)])
            case "turn":
                x = net.transposed(x, [1, 0])
            case "shift" if rows > 2:
                lag = rng.randint(1, rows - 2)
                x = net.mixed([net.sliced(x, 0, offset, rows - lag) for offset in (0, lag)])
            case "regroup" if rows % 2 == 0:
                x = net.joined(net.split(net.static(x), 0, rng.choice([1, 2, rows // 2])), 1)
            case "halves" if columns % 2 == 0:
                halves = [net.sliced(x, 1, k * columns // 2, columns // 2) for k in (1, 0)]
                x = net.concatenated(halves, rng.randrange(2))
            case _:
                x = net.mixed([x, rng.choice(alike)])
        made.append(x)
    last = net.folded(made[-1], rng.choice([[0], [1], [0, 1]])) if b.chance(0.5) else made[-1]
    net.show(last, *[x for x in made if b.chance(0.15)])
