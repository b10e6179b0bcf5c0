"""Statements that go through a tensor in parts: scans, padded tiles and swapped halves.

Each is mostly in the form that a pass rewrites, and at times a little off, so that it must not.
"""

import operator
from dataclasses import replace

import numpy as np

from generator.builder import evaluate, family
from generator.handles import settle
from generator.linalg_ops import mapped, structured, update
from generator.operands import Window, cast, empty, filled, of_shape, of_type, tensor
from generator.scalars import scalar
from generator.values import INDEX, commas, shaped


def carrying_loop(b, bounds, init, step, hides_carried=lambda: True):
    """An `scf.for` that carries one tensor. `step` builds the next one."""
    bounds = [b.constant_index(bound) for bound in bounds]
    body = b.nested(INDEX, init.type)
    counter, carried = body.block.arguments
    body.hide(*[carried] * hides_carried())
    body.block.yields = [new] = [step(body, counter, carried)]
    settle(body)

    def meaning(env):
        values = [env[init]]
        for index in range(*evaluate(env, bounds)):
            values = body.block.run(env, index, *values)
        return values

    head = "scf.for {} = {} to {} step {}".format(counter, *bounds)
    region = f"{{\n{body.block}\nscf.yield {new} : {new.type}\n}}"
    text = f"{head} iter_args({carried} = {init}) -> ({init.type}) {region}"
    return b.emit(text, [init.type], meaning)[0]


def _offset(b, counter, last):
    """It rises with the counter, falls, is clamped as JAX has it, or repeats."""
    form = b.rng.choice(["plain"] * 4 + ["falling", "clamped", "repeating"])
    if form == "falling":
        end = b.constant_index(last)
        return b.hidden(f"arith.subi {end}, {counter} : index", INDEX, operator.sub, end, counter)
    if form == "clamped":
        end = b.constant_index(max(last - b.chance(0.3), 0))
        return b.hidden(f"arith.minsi {counter}, {end} : index", INDEX, min, counter, end)
    return b.remainder(counter, max(last, 1)) if form == "repeating" else counter


def _new_tile(b, source, carried, window):
    read = window if b.chance(0.9) else replace(window, offsets=[0] * source.rank)
    old = read.extract(b, source)
    if b.chance(0.2):
        b.nesting += 1
        b.statements(1)
    if b.chance(0.4):
        return update(b, old)
    place = window.extract(b, carried) if b.chance(0.6) else empty(b, window.type)
    return mapped(b, old, update(b, place) if b.chance(0.15) else place, b.chance(0.1))


@family(2, nests=True)
def scan(b):
    """Read a tensor tile by tile, and write the same tiles of another."""
    source = tensor(b, (1, 2, 3), most=72)
    source.dead = b.chance(0.85)
    init = b.rng.choice([empty, filled, filled])(b, source.type)
    axes = b.rng.sample(range(source.rank), b.rng.randint(1, min(source.rank, 2)))

    def level(inner, axes, carried, offsets, sizes):
        if not axes:
            window = Window(offsets, sizes, [1] * source.rank, shaped(source.element, sizes))
            return window.insert(inner, _new_tile(inner, source, carried, window), carried)
        axis, extent = axes[0], source.shape[axes[0]]
        size = inner.rng.choice([1, 1, min(2, extent)])
        last = extent - size - (extent > size and inner.chance(0.15))
        bounds = inner.chance(0.1) * 1, last + 1, size if inner.chance(0.8) else 3 - size

        def step(body, counter, own):
            at = [*offsets[:axis], _offset(body, counter, last), *offsets[axis + 1 :]]
            return level(body, axes[1:], own, at, [*sizes[:axis], size, *sizes[axis + 1 :]])

        return carrying_loop(inner, bounds, carried, step)

    b.hide(init)
    level(b, axes, init, [0] * source.rank, list(source.shape))


def _padded(b, tile, lows, shape):
    border, type_ = scalar(b, tile.element), shaped(tile.element, shape)
    widths = [(low, whole - low - n) for low, n, whole in zip(lows, tile.shape, shape)]
    indices = commas(f"%i{next(b.module.names)}: index" for _ in shape)
    text = (
        f"tensor.pad {tile} low[{commas(lows)}] high[{commas(high for _, high in widths)}] {{\n"
        f"^bb0({indices}):\ntensor.yield {border} : {tile.element}\n}} : {tile.type} to {type_}"
    )
    return b.op(text, type_, lambda x, y: np.pad(x, widths, constant_values=y), tile, border)


@family(nests=True)
def padded_accumulator(b):
    """Each trip pads a tile, updates it, and puts it back without its border."""
    whole = tensor(b, (1, 2), most=36, numeric=True)
    sizes = [b.rng.randint(1, n) for n in whole.shape]
    lows = [b.rng.randrange(2) for _ in sizes]
    shape = [low + n + b.rng.randrange(2) for low, n in zip(lows, sizes)]
    type_, ones = shaped(whole.element, sizes, b.dynamic_mask(sizes)), [1] * whole.rank
    moves = b.chance(0.2)

    def step(body, counter, carried):
        rooms = [extent - n + 1 for extent, n in zip(whole.shape, sizes)]
        offsets = [body.remainder(counter if moves else b.frame.zero, room) for room in rooms]
        extents = [body.runtime_index(n) if hide else n for n, hide in zip(sizes, type_.dynamic)]
        window = Window(offsets, extents, ones, type_)
        padded = _padded(body, window.extract(body, carried), lows, shape)
        starts = lows if body.chance(0.85) else [0] * whole.rank
        tile = Window(starts, extents, ones, type_).extract(body, update(body, padded))
        return window.insert(body, tile, carried)

    carrying_loop(b, (0, b.rng.choice([0, 1, 2, 3, 3]), 1), whole, step)


@family()
def swapped_halves(b):
    """An elementwise op reads a concatenation of a view and another piece."""
    source = tensor(b, (1, 2, 3), most=72)
    source = cast(b, source, source.type.static)
    axis, shape = b.rng.randrange(source.rank), source.shape
    cut, pieces = b.rng.randint(0, shape[axis]), []
    for start, end in ((cut, shape[axis]), (0, cut)):
        offsets = [start * (k == axis) for k in range(source.rank)]
        sizes = [end - start if k == axis else n for k, n in enumerate(shape)]
        window = Window(offsets, sizes, [1] * source.rank, shaped(source.element, sizes))
        pieces += [window.extract(b, source)] if start < end else []
    if b.chance(0.6):
        pieces[0] = mapped(b, pieces[0], empty(b, pieces[0].type))
    types = commas(piece.type for piece in pieces)
    text = f"tensor.concat dim({axis}) {commas(pieces)} : ({types}) -> {source.type}"
    joined = b.op(text, source.type, lambda *each: np.concatenate(each, axis), *pieces)
    b.hide(joined, *pieces)
    loops = b.rng.sample(range(source.rank), source.rank)
    domain = [shape[loops.index(loop)] for loop in range(source.rank)]
    some = [loop for loop in range(source.rank) if b.chance(0.7)]
    other = of_shape(b, source.element, [domain[loop] for loop in some])
    ins = [(joined, loops), (cast(b, other, other.type.static), some), (source, loops)]
    place = empty(b, source.type) if b.chance(0.85) else of_type(b, source.type)
    structured(b, domain, ins[: b.rng.randint(1, 3)], [(place, loops)], False)
