"""Values that have a place to go to, behind a branch, a call or the trips of a loop.

Each family is near the edge of what may be rewritten: at times the old value is still needed, the
tiles overlap, or the slices only seem to be the same.
"""

import numpy as np

from generator.builder import family
from generator.calls import call_to, define
from generator.handles import settle
from generator.linalg_ops import mapped, structured, update
from generator.operands import (
    Window,
    any_window,
    constant,
    empty,
    filled,
    moved,
    of_type,
    tensor,
)
from generator.scalars import element_of, scalar
from generator.tile_ops import carrying_loop
from generator.values import INDEX, commas, shaped, typed


def _built(b, type_, source=None):
    """A new tensor, mostly at the end of a chain that could be computed anywhere."""
    source = source or of_type(b, type_)
    start = b.rng.choice([empty, empty, filled, constant])(b, type_)
    b.hide(start)
    value = mapped(b, source, start, reads_target=start not in b.empties)
    while b.chance(0.3):
        b.hide(value)
        value = update(b, value)
    b.hide(value)
    return value


def _target(b):
    """A tensor, and a part of it to be replaced."""
    whole = tensor(b, (1, 2, 3))
    return whole, any_window(b, whole)


def _put(b, window, part, whole):
    b.hide(*[part] * b.chance(0.9))
    if b.chance(0.2):
        part = update(b, part)
        b.hide(part)
    b.statements(b.chance(0.3))
    return window.insert(b, part, whole)


def _branch(b, type_, arm):
    """One result, which `arm` makes in each region."""
    blocks, texts = [], []
    for _ in range(1 + b.chance(0.75)):
        inner = b.nested()
        inner.statements(inner.chance(0.3))
        is_nested = inner.nesting < 3 and inner.chance(0.15)
        inner.block.yields = [_branch(inner, type_, arm) if is_nested else arm(inner)]
        settle(inner, inner.block.yields)
        blocks.append(inner.block)
        texts.append(f"{{\n{inner.block}\nscf.yield {typed(inner.block.yields)}\n}}")
    if len(blocks) == 1:
        return b.emit(f"scf.execute_region -> {type_} {texts[0]}", [type_], blocks[0].run)[0]
    flag = b.condition()
    text = f"scf.if {flag} -> ({type_}) {texts[0]} else {texts[1]}"
    return b.emit(text, [type_], lambda env: blocks[not env[flag]].run(env))[0]


@family(2, nests=True)
def tile_from_branches(b):
    whole, window = _target(b)

    def arm(inner):
        nearby = window if inner.chance(0.6) else moved(inner, window, whole.shape)
        old = nearby.extract(inner, whole) if inner.chance(0.3) else None
        if inner.chance(0.25):
            return old or of_type(inner, window.type)
        return _built(inner, window.type, old)

    _put(b, window, _branch(b, window.type, arm), whole)


def _tile_maker(b, type_):
    """A function from two tensors to a third: new, the second one updated, or a callee's."""

    def start(inner):
        source, given = inner.frame.arguments[3:]
        if inner.nesting < 3 and inner.chance(0.2):
            return call_to(inner, _tile_maker(inner, type_), [source, given])
        if inner.chance(0.3):
            return [mapped(inner, source, given, reads_target=inner.chance(0.3))]
        if inner.chance(0.2):
            return [_branch(inner, type_, lambda x: source if x.chance(0.4) else _built(x, type_))]
        return [_built(inner, type_, source)]

    return define(b, [type_, type_], [type_], start)


@family(2, nests=True)
def tile_from_call(b):
    whole, window = _target(b)
    function = _tile_maker(b, window.type)
    for _ in range(1 + b.chance(0.3)):
        source = of_type(b, window.type)
        if b.chance(0.5):
            source = _built(b, window.type) if b.chance(0.6) else window.extract(b, whole)
        given = filled(b, window.type) if b.chance(0.7) else of_type(b, window.type)
        b.hide(*[source, given] * b.chance(0.8))
        [part] = call_to(b, function, [source, given])
        if b.chance(0.85):
            whole, window = _put(b, window, part, whole), moved(b, window, whole.shape)


@family()
def piece_through_scratch(b):
    whole, window = _target(b)
    scratch = (empty if b.chance(0.5) else filled)(b, whole.type)
    is_blank = scratch in b.empties
    piece = _built(b, window.type) if b.chance(0.7) else of_type(b, window.type)
    staged = window.insert(b, piece, scratch)
    b.hide(scratch, *[staged] * (is_blank or b.chance(0.7)))
    back = window if is_blank or b.chance(0.8) else moved(b, window, whole.shape)
    _put(b, window, back.extract(b, staged), whole)


@family()
def nested_slice_update(b):
    whole, outer = _target(b)
    layer = outer.extract(b, whole)
    inner = any_window(b, layer)
    row = inner.extract(b, layer)
    b.hide(*[layer, row] * b.chance(0.8))
    _put(b, outer, _put(b, inner, update(b, row), layer), whole)


def _scaled(b, counter, factor, shift):
    if b.chance(0.5):
        text = f"affine.apply affine_map<(d0) -> (d0 * {factor} + {shift})>({counter})"
        return b.hidden(text, INDEX, lambda i: i * factor + shift, counter)
    text = f"arith.muli {counter}, {b.constant_index(factor)} : index"
    product = b.hidden(text, INDEX, lambda i: i * factor, counter)
    text = f"arith.subi {product}, {b.constant_index(-shift)} : index"
    return b.hidden(text, INDEX, lambda i: i + shift, product)


def _loop(b, init, trips, step, fill_body):
    """`fill_body` takes the body's builder, the counter and the carried tensor."""
    return carrying_loop(b, (0, trips * step, step), init, fill_body, lambda: b.chance(0.9))


def _large(b, shape):
    return of_type(b, shaped(b.rng.choice(b.module.elements), shape))


@family(2, nests=True)
def tiles_of_initial_tensor(b):
    """A nest of loops reads each tile from where it started. The tiles may overlap."""
    sizes = [b.rng.randint(1, 3) for _ in range(1 + b.chance(0.4))]
    init = _large(b, [8] * len(sizes))

    def level(outer, carried, offsets):
        if len(offsets) == len(sizes):
            window = Window(offsets, sizes, [1] * len(sizes), shaped(init.element, sizes))
            old = window.extract(outer, init)
            outer.hide(old)
            new = update(outer, old) if outer.chance(0.6) else _built(outer, old.type, old)
            return _put(outer, window, new, carried)
        step = outer.rng.randint(1, 2)
        factor = outer.rng.randint(0, 2 // step)

        def fill_body(body, counter, inner):
            offset = _scaled(body, counter, factor, body.rng.randint(0, 1))
            return level(body, inner, [*offsets, offset])

        return _loop(outer, carried, outer.rng.randint(1, 3), step, fill_body)

    level(b, init, [])


@family(2, nests=True)
def block_from_its_neighbour(b):
    """Each trip computes a block from another, at a distance that may be less than their size."""
    init, size = _large(b, [12]), b.rng.randint(1, 3)

    def fill_body(body, counter, carried):
        factors = [2, 2 if body.chance(0.7) else 1]
        offsets = [_scaled(body, counter, k, body.rng.randint(0, 4)) for k in factors]
        windows = [Window([at], [size], [1], shaped(init.element, [size])) for at in offsets]
        block, other = (window.extract(body, carried) for window in windows)
        body.hide(block, other)
        block = update(body, block)
        body.hide(block)
        return _put(body, windows[0], mapped(body, other, block, reads_target=True), carried)

    _loop(b, init, 3, 1, fill_body)


@family(nests=True)
def old_value_read_after_update(b):
    def fill_body(body, _, carried):
        value = carried
        for _ in range(body.rng.randint(1, 2)):
            old, value = value, update(body, value)
            body.hide(value)
            late = element_of(body, update(body, old) if body.chance(0.4) else old)
        at = [body.index_below(size) for size in value.shape]

        def stored(array, number, *position):
            result = np.array(array)
            result[position] = number
            return result

        text = f"tensor.insert {late} into {value}[{commas(at)}] : {value.type}"
        return body.op(text, value.type, stored, value, late, *at)

    _loop(b, tensor(b), b.rng.randint(0, 3), 1, fill_body)


@family()
def generic_with_spare_outputs(b):
    """Its outputs may start from one tensor, and one of them may never be used."""
    first = tensor(b, (1, 2), most=36)
    loops = list(range(first.rank))
    reduced = loops[-1:] if b.chance(0.3) else []
    kept = [loop for loop in loops if loop not in reduced]
    type_ = shaped(first.element, [first.shape[loop] for loop in kept])
    starts = [of_type(b, type_)]
    starts += [
        starts[0] if b.chance(0.5) else of_type(b, type_) for _ in range(b.rng.randint(1, 2))
    ]
    outs = [(start, kept) for start in starts]
    results = structured(b, first.shape, [(first, loops)], outs, b.chance(0.7), reduced)
    b.hide(*b.rng.sample(results, b.chance(0.6)))


def _single(b, element):
    type_, number = shaped(element, [1] * b.rng.choice([0, 0, 0, 1, 2])), scalar(b, element)
    text = f"tensor.from_elements {number} : {type_}"
    return b.hidden(text, type_, lambda x: np.full(type_.shape, x), number)


@family(2, nests=True)
def scalars_in_tensors(b):
    """Tensors of one element go round a loop and through branches, and mostly end as a number."""
    init = _single(b, b.rng.choice(b.module.elements))

    def fill_body(body, _, carried):
        def arm(inner):
            return carried if inner.chance(0.3) else _built(inner, carried.type, carried)

        return _branch(body, carried.type, arm) if body.chance(0.4) else arm(body)

    result = _loop(b, init, b.rng.randint(0, 3), 1, fill_body)
    if result.rank == 0 and b.chance(0.4):
        target = tensor(b, (1, 2), most=36, numeric=True)
        loops = list(range(target.rank))
        structured(b, target.shape, [(result, []), (target, loops)], [(target, loops)], False)
    element_of(b, result)
    b.hide(*[result] * b.chance(0.85))
