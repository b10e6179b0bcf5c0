"""Asynchronous tasks. None races: a task sees tensors and frozen memory, and little else."""

from generator.builder import MEMORY, RUNNING, evaluate, family
from generator.calls import call_to, define
from generator.handles import MEMORY_KINDS, Task, await_task, read, settle, tally
from generator.linalg_ops import update
from generator.memrefs import allocate, as_memref, buffer_of, initialize, tensor_of
from generator.operands import filled, maker, of_type, tensor
from generator.relay import relayed
from generator.scalars import element_of, expression
from generator.values import INDEX, TOKEN, Type, typed

_GROUP = Type("!async.group")


def _future_type(b):
    inner = Type(b.rng.choice(b.module.elements))
    if b.chance(0.2):
        inner = as_memref(b.tensor_type(inner.element, ranks=(1, 2)), frozen=True)
    return Type("", "future", inner=inner)


def _is_shareable(type_):
    return type_.frozen or type_.kind not in MEMORY_KINDS


def _input(b):
    """Something for a task to read: a tensor, its buffer, or any handle on frozen memory."""
    if b.chance(0.3) and (old := b.pick(lambda type_: type_.frozen)):
        return old
    source = tensor(b)
    if b.chance(0.5):
        source = update(b, source)
    if b.chance(0.3):
        return source
    return buffer_of(b, source, as_memref(source.type, strided=b.chance(0.3), frozen=True))


def _start(b, inner=None, output=None, inputs=None):
    """Start a task. It gives a value of type `inner`, or fills the memref `output`, or neither.

    Returns its token, and its future if it has one. Only the last of them is pending.
    """
    inputs = inputs or [_input(b) for _ in range(b.rng.choice([1, 1, 2]))]
    after = b.pick(TOKEN.__eq__) if b.chance(0.5) else None
    awaited = b.pick(lambda type_: type_.kind == "future") if b.chance(0.4) else None
    dependencies = [each for each in (after, awaited) if each]
    body = b.nested(*[awaited.type.inner] if awaited else [], pure=True)
    body.pool = [value for value in body.pool if _is_shareable(value.type)]
    if b.nesting < 3 and b.chance(0.4):
        body.statements(2)
    leaves = [_number_from(body, value) for value in inputs + body.block.arguments]
    is_number = inner and not inner.is_handle
    total = expression(body, leaves, inner.element if is_number else b.module.elements[0])
    if not is_number:
        tally(body, total)
    if output:
        initialize(body, output)
    body.block.yields = [total if is_number else of_type(body, inner)] if inner else []
    settle(body)
    types = [TOKEN] + [Type("", "future", inner=inner)] * bool(inner)

    def meaning(env):
        earlier, identity = evaluate(env, dependencies), object()
        env[MEMORY][RUNNING].add(identity)
        results = body.block.run(env, *[env[awaited].result] if awaited else [])
        finishes = frozenset([identity]).union(*(task.finishes for task in earlier))
        return [Task(finishes, *results)] * len(types)

    head = f"[{after}] " if after else ""
    head += f"({awaited} as {body.block.arguments[0]}: {awaited.type}) " if awaited else ""
    head += f"-> {types[1]} " if inner else ""
    region = f"{{\n{body.block}\nasync.yield {typed(body.block.yields)}\n}}"
    handles = b.emit(f"async.execute {head}{region}", types, meaning)
    b.hand_over(dependencies + handles[:-1])
    _meanwhile(b, inputs)
    return handles


def _number_from(b, value):
    if value.type.kind == "scalar":
        return value
    return read(b, value) if value.type.is_handle else element_of(b, value)


def _meanwhile(b, inputs):
    """Tempt the bufferizer to reuse what a running task reads."""
    for value in inputs:
        if value.type.kind == "tensor" and b.chance(0.5):
            update(b, value)
        elif value.type.kind in ("tensor", "memref") and b.chance(0.5):
            element_of(b, filled(b, value.type.tensor))
        if b.chance(0.7):
            b.hide(value)


@maker("token", "future")
def _new_task(b, type_):
    return _start(b, type_.inner)[-1]


def _some_statements(b):
    b.nesting += 1
    b.statements(2)
    b.nesting -= 1


@family(3, passes=lambda _: TOKEN)
def task(b):
    _start(b)


@family(3, passes=_future_type)
def task_with_result(b):
    _start(b, _future_type(b).inner)


def _await(b, handle):
    for result in await_task(b, handle):
        if result.type.is_handle:
            read(b, result)


@family(2)
def wait(b):
    _await(b, b.rng.choice(b.pending) if b.pending else _new_task(b, _future_type(b)))


@family(4, nests=True)
def relayed_task(b):
    handle = relayed(b, TOKEN if b.chance(0.5) else _future_type(b))
    element_of(b, filled(b, b.tensor_type()))
    _await(b, handle)


@family(2, nests=True)
def task_from_callee(b):
    """A function updates its argument, and leaves a task that reads the result."""
    given = update(b, tensor(b))

    def start(inner):
        return _start(inner, inputs=[update(inner, inner.frame.arguments[-1])])

    [token] = call_to(b, define(b, [given.type], [TOKEN], start), [given])
    _meanwhile(b, [given])
    _await(b, token)


@family(nests=True)
def task_with_output(b):
    """Nothing else sees the buffer that the task fills, until it is awaited."""
    output = allocate(b, as_memref(b.tensor_type()))
    b.hide(output)
    [token] = _start(b, output=output)
    _some_statements(b)
    await_task(b, token)
    tensor_of(b, output, b.rng.choice(["", "restrict", "restrict writable"]))


def _add_task(b, group):
    [token] = _start(b)

    def meaning(env):
        env[group].update(env[token].finishes)
        return [None]

    b.hide(*b.emit(f"async.add_to_group {token}, {group} : {TOKEN}", [INDEX], meaning))
    b.hand_over([token])


@family(2, nests=True)
def task_group(b):
    """Tasks that are started in a row or in a loop, and are all awaited at once."""
    in_loop, count = b.chance(0.6), b.rng.randint(1, 2)
    size = b.index_below(4) if in_loop else b.constant_index(count)
    group = b.hidden(f"async.create_group {size} : {_GROUP}", _GROUP, set)
    if in_loop:
        zero, one, body = b.constant_index(0), b.constant_index(1), b.nested(INDEX)
        _add_task(body, group)
        settle(body)
        head = f"scf.for {body.block.arguments[0]} = {zero} to {size} step {one}"
        b.effect(
            f"{head} {{\n{body.block}\n}}",
            lambda env: [body.block.run(env, step) for step in range(env[size])],
        )
    else:
        for _ in range(count):
            _add_task(b, group)
    _some_statements(b)
    b.effect(
        f"async.await_all {group}", lambda env: env[MEMORY][RUNNING].difference_update(env[group])
    )
