"""Structured control flow: loops and branches of `scf` and `affine`."""

import operator

import numpy as np

from generator.builder import evaluate, family
from generator.handles import settle
from generator.linalg_ops import mapped, update
from generator.operands import Window, cast, empty, filled, of_type, splat, tensor
from generator.scalars import convert, element_of, expression, scalar
from generator.values import INDEX, Type, commas, declared, shaped, typed, types_of


def _passed_types(b):
    """At times, a type that one of the program's families wants passed around."""
    if b.relays:
        return [b.relays]
    passers = b.module.passers
    return [b.rng.choice(passers)(b)] if passers and b.chance(0.5) else []


def carried(b, most=3, plain=False):
    """Values to pass into a region. They often have one type, so that they can be swapped."""
    values = []
    for _ in range(b.rng.choice([1, 1, 2, 2, 3][: 2 * most - 1])):
        if values and b.chance(0.6):
            values.append(of_type(b, values[-1].type))
        elif b.chance(0.15):
            values.append(scalar(b, b.rng.choice(b.module.elements)))
        else:
            value = tensor(b, ragged=True)
            values.append(cast(b, value, b.loosened(value.type)))
    for type_ in [] if plain else _passed_types(b):
        values += [of_type(b, type_) for _ in range(1 + b.chance(0.25))]
    b.hand_over(values)
    return values


def some_types(b, plain=False):
    """Types for the results of a region, mostly those of values at hand."""
    known = [value.type for value in b.pool if value.type.kind == "tensor" and not value.dead]
    first = b.loosened(known[-1] if known and b.chance(0.7) else b.tensor_type())
    others = [first, first, b.tensor_type(), Type(first.element)]
    types = [first, *b.rng.sample(others, b.rng.choice([0, 0, 1, 2]))]
    return types if plain else types + _passed_types(b)


def yields(b, types, own=()):
    """Values of these types: the `own` one, an update of it, or any other, old or new."""
    found = []
    for index, type_ in enumerate(types):
        mine = own[index] if index < len(own) and own[index].type == type_ else None
        if mine and type_.kind == "tensor" and not type_.ragged and b.chance(0.3):
            found.append(update(b, mine))
        else:
            found.append(mine if mine and b.chance(0.1) else of_type(b, type_))
    if len(set(types)) == 1 and b.chance(0.2):
        b.rng.shuffle(found)
    return found


def finish(b, types, terminator="scf.yield", own=()):
    """Fill a block with statements, and end it. Returns its text in braces."""
    b.statements()
    b.block.yields = yields(b, types, own)
    settle(b, b.block.yields)
    return f"{{\n{b.block}\n{terminator} {typed(b.block.yields)}\n}}"


def _bindings(arguments, values):
    return commas(f"{argument} = {value}" for argument, value in zip(arguments, values))


def _counted_loop(b, head, terminator, trips):
    inits = carried(b)
    types = [value.type for value in inits]
    body = b.nested(INDEX, *types)
    counter, *arguments = body.block.arguments
    region = finish(body, types, terminator, arguments)

    def meaning(env):
        values = evaluate(env, inits)
        for step in trips(env):
            values = body.block.run(env, step, *values)
        return values

    b.emit(
        f"{head(counter)} iter_args({_bindings(arguments, inits)}) -> ({commas(types)}) {region}",
        types,
        meaning,
    )


@family(5, nests=True)
def for_loop(b):
    bounds = [
        b.constant_index(b.chance(0.2) * 1),
        b.index_below(5),
        b.constant_index(1 + b.chance(0.2)),
    ]
    head = "scf.for {} = {} to {} step {}".format
    _counted_loop(
        b, lambda i: head(i, *bounds), "scf.yield", lambda env: range(*evaluate(env, bounds))
    )


@family(nests=True)
def affine_for(b):
    trips = b.rng.randrange(4)
    _counted_loop(
        b, lambda i: f"affine.for {i} = 0 to {trips}", "affine.yield", lambda _: range(trips)
    )


def increment(b, counter):
    one = b.constant_index(1)
    return b.op(f"arith.addi {counter}, {one} : index", INDEX, operator.add, counter, one)


@family(3, nests=True)
def while_loop(b):
    def forward(before, arguments):
        before.statements(b.rng.choice([0, 2]))
        if b.chance(0.5):
            return arguments
        types = [value.type for value in arguments]
        return yields(before, types if b.chance(0.6) else some_types(before), arguments)

    def come_back(after, types):
        after.statements()
        return yields(after, types, after.block.arguments[1:])

    _while(b, forward, come_back)


def _temporary(b, source):
    """A new tensor that is written first, and only then computed from `source`."""
    start = filled(b, b.tensor_type(b.element(), source.shape))
    b.hide(start)
    return mapped(b, source, start, reads_target=True)


def _through_temporaries(b, values):
    """Numbers and new tensors that come from `values`, which are not used again."""
    found = []
    for value in values:
        if value.type.kind == "tensor" and not value.type.ragged and 0 not in value.shape:
            for _ in range(b.rng.randint(1, 2)):
                b.hide(value)
                value = _temporary(b, value)
            if b.chance(0.5):
                b.hide(value)
                value = element_of(b, value)
        found.append(value)
    b.statements(1)
    return found


@family(3, nests=True)
def while_with_temporaries(b):
    """Each region makes anew what it hands to the other, and has temporaries beside that."""

    def come_back(after, types):
        sources = _through_temporaries(after, after.block.arguments[1:])
        return [_made_from(after, source, type_) for source, type_ in zip(sources, types)]

    _while(b, _through_temporaries, come_back)


def _made_from(b, source, type_):
    if source.type == type_:
        return source
    if source.type.kind == "scalar":
        return splat(b, type_, convert(b, source, type_.element))
    return mapped(b, source, empty(b, type_))


def _while(b, forward, come_back):
    """`forward` and `come_back` fill the two regions, and give what each hands to the other."""
    limit, inits = b.index_below(4), [b.constant_index(0), *carried(b)]
    types = [value.type for value in inits[1:]]
    before = b.nested(INDEX, *types)
    count, *arguments = before.block.arguments
    forwarded = forward(before, arguments)
    settle(before, forwarded)
    before.block.yields = [before.compare("ult", count, limit), count, *forwarded]
    results = [value.type for value in before.block.yields[1:]]
    after = b.nested(*results)
    returned = come_back(after, types)
    settle(after, returned)
    after.block.yields = [increment(after, after.block.arguments[0]), *returned]

    def meaning(env):
        goes_on, *values = before.block.run(env, *evaluate(env, inits))
        while goes_on:
            goes_on, *values = before.block.run(env, *after.block.run(env, *values))
        return values

    flag, *passed = before.block.yields
    text = (
        f"scf.while ({_bindings(before.block.arguments, inits)}) : ({types_of(inits)}) -> ({commas(results)}) "
        f"{{\n{before.block}\nscf.condition({flag}) {typed(passed)}\n}} do {{\n"
        f"^bb0({declared(after.block.arguments)}):\n{after.block}\nscf.yield {typed(after.block.yields)}\n}}"
    )
    b.emit(text, results, meaning)


def branches(b, count, types, terminator="scf.yield"):
    """Blocks of which one runs, and their texts. A value that dies in one may live in the next."""
    blocks, texts, alive = [], [], [value for value in b.pool if not value.dead]
    killed = set()
    for _ in range(count):
        for value in alive:
            value.dead = False
        inner = b.nested()
        texts.append(finish(inner, types, terminator))
        blocks.append(inner.block)
        killed.update(value for value in alive if value.dead)
    b.hide(*killed)
    return blocks, texts


@family(4, nests=True)
def if_else(b):
    flag, types = b.condition(), some_types(b)
    blocks, (then, otherwise) = branches(b, 2, types)
    text = f"scf.if {flag} -> ({commas(types)}) {then} else {otherwise}"
    b.emit(text, types, lambda env: blocks[not env[flag]].run(env))


@family(0.5, nests=True)
def affine_if(b):
    knob, types = b.frame.knob, some_types(b)
    blocks, (then, otherwise) = branches(b, 2, types, "affine.yield")
    text = f"affine.if affine_set<()[s0] : (s0 - 3 >= 0)>()[{knob}] -> ({commas(types)}) {then} else {otherwise}"
    b.emit(text, types, lambda env: blocks[env[knob] < 3].run(env))


@family(nests=True)
def index_switch(b):
    case, types = b.index_below(3), some_types(b)
    blocks, texts = branches(b, 3, types)
    text = f"scf.index_switch {case} -> {commas(types)}\ncase 0 {texts[0]}\ncase 1 {texts[1]}\ndefault {texts[2]}"
    b.emit(text, types, lambda env: blocks[env[case]].run(env))


@family(nests=True)
def execute_region(b):
    types = some_types(b)
    [block], [region] = branches(b, 1, types)
    b.emit(f"scf.execute_region -> ({commas(types)}) {region}", types, block.run)


def _tile(b, counter, whole, trips):
    """The rows of `whole` that belong to one iteration: a run of them, or every so many."""
    rows, rest = whole.shape[0] // trips, list(whole.shape[1:])
    offset, stride = counter, trips
    if b.chance(0.7):
        text = f"affine.apply affine_map<(d0) -> (d0 * {rows})>({counter})"
        offset, stride = b.op(text, INDEX, lambda i: i * rows, counter), 1
    shape = rest if rows == 1 and b.chance(0.5) else [rows, *rest]
    return Window(
        [offset] + [0] * len(rest),
        [rows, *rest],
        [stride] + [1] * len(rest),
        shaped(whole.element, shape),
    )


@family(3, nests=True)
def tiled_for(b):
    """The loop that tiling makes. Unlike in `forall`, its body may read any part of the whole."""
    init = tensor(b, (1, 2, 3))
    trips = b.rng.randint(1, min(init.shape[0], 3))
    bounds = [b.constant_index(number) for number in (0, trips, 1)]
    body = b.nested(INDEX, init.type)
    counter, whole = body.block.arguments
    whole.used, whole.dead = True, b.chance(0.7)
    window = _tile(body, counter, whole, trips)
    old = window.extract(body, whole)
    body.statements(2)
    settle(body)
    body.block.yields = [window.insert(body, update(body, old), whole)]

    def meaning(env):
        values = [env[init]]
        for step in range(trips):
            values = body.block.run(env, step, *values)
        return values

    head = "scf.for {} = {} to {} step {}".format(counter, *bounds)
    region = f"{{\n{body.block}\nscf.yield {typed(body.block.yields)}\n}}"
    b.emit(f"{head} iter_args({whole} = {init}) -> ({init.type}) {region}", [init.type], meaning)


@family(3, nests=True)
def forall(b):
    inits = [tensor(b, (1, 2, 3)) for _ in range(1 + b.chance(0.25))]
    trips = b.rng.randint(1, min(3, *(init.shape[0] for init in inits)))
    bound = b.runtime_index(trips) if b.chance(0.2) else trips
    body = b.nested(INDEX, *(init.type for init in inits), pure=True)
    counter, *shared = body.block.arguments
    body.hide(*shared)  # Reading another iteration's tile would be a race.
    windows = [_tile(body, counter, whole, trips) for whole in shared]
    tiles = [window.extract(body, whole) for window, whole in zip(windows, shared) if b.chance(0.8)]
    body.statements()
    settle(body)
    body.block.yields = [
        yields(body, [window.type], tiles[i:])[0] for i, window in enumerate(windows)
    ]

    def meaning(env):
        wholes = evaluate(env, inits)
        for step in range(trips):
            parts = body.block.run(env, step, *evaluate(env, inits))
            wholes = [window.written(env, *pair) for window, *pair in zip(windows, parts, wholes)]
        return wholes

    inserts = "\n".join(
        f"tensor.parallel_insert_slice {part} into {whole}{window} : {part.type} into {whole.type}"
        for part, whole, window in zip(body.block.yields, shared, windows)
    )
    text = (
        f"scf.forall ({counter}) in ({bound}) shared_outs({_bindings(shared, inits)}) -> ({types_of(inits)}) "
        f"{{\n{body.block}\nscf.forall.in_parallel {{\n{inserts}\n}}\n}}"
    )
    b.emit(text, [init.type for init in inits], meaning)


@family(nests=True)
def parallel(b):
    element = b.rng.choice(b.module.elements)
    init, bounds = scalar(b, element), [b.constant_index(0), b.index_below(4), b.constant_index(1)]
    body = b.nested(INDEX, pure=True)
    body.statements()
    settle(body)
    source = tensor(body, ragged=True)
    body.block.yields = [expression(body, [element_of(body, source)], element)]
    left, right, total = (body.define(Type(element)) for _ in range(3))

    def meaning(env):
        terms = [body.block.run(env, step)[0] for step in range(*evaluate(env, bounds))]
        return [b.exact(np.sum)([env[init], *terms])]

    text = (
        "scf.parallel ({}) = ({}) to ({}) step ({}) ".format(*body.block.arguments, *bounds)
        + f"init ({init}) -> {element} {{\n{body.block}\nscf.reduce({typed(body.block.yields)}) {{\n"
        f"^bb0({declared([left, right])}):\n{total} = arith.add{element[0]} {left}, {right} : {element}\n"
        f"scf.reduce.return {total} : {element}\n}}\n}}"
    )
    b.emit(text, [Type(element)], meaning)
