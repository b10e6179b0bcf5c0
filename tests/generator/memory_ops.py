"""Statements where tensors meet memory: globals, copies and the program's own memrefs."""

import numpy as np

from generator import operands
from generator.builder import MEMORY, family
from generator.calls import call_to, define
from generator.handles import access, alias_of, any_handle, read, settle, write
from generator.linalg_ops import mapped, update
from generator.memrefs import (
    allocate,
    as_memref,
    buffer_of,
    materialize_in,
    memref,
    memref_type,
    new_memref,
    tensor_of,
)
from generator.operands import cast, copy_of, destination, of_shape, of_type, tensor
from generator.tensor_ops import update_slice
from generator.values import Type


def _global(b):
    """The name and type of a global. There are few, so that statements meet at them."""
    name = f"@g{b.rng.randrange(2)}"
    type_ = b.tensor_type(b.rng.choice(b.module.elements), ranks=(1, 2)).static
    return name, b.module.globals.setdefault(name, (type_, operands.numbers(b, type_.shape)))[0]


def _load_global(b, name, type_):
    return b.emit(
        f"ml_program.global_load {name} : {type_}", [type_], lambda env: [env[MEMORY][name]]
    )


def _store_global(b, name, value):
    text = f"ml_program.global_store {name} = {value} : {value.type}"
    b.effect(text, lambda env: env[MEMORY].update({name: env[value]}))
    return []


@family(2, effects=True)
def global_load(b):
    _load_global(b, *_global(b))
    if b.chance(0.4):
        global_store(b)


@family(effects=True)
def global_store(b):
    name, type_ = _global(b)
    _store_global(b, name, of_type(b, type_))


@family(2, nests=True, effects=True)
def global_update(b):
    """Load, update and store: in the global at best, and wrong there after a small change."""
    name, type_ = _global(b)
    [value] = _load_global(b, name, type_)
    for _ in range(b.rng.choice([1, 1, 2])):
        value.used, value.dead = True, b.chance(b.module.death_rate)
        value = cast(b, b.rng.choice([update, update, update_slice])(b, value), type_)
        if b.chance(0.3):
            b.nesting += 1
            b.statements(2)
            b.nesting -= 1
    value.used, value.dead = True, b.chance(0.3)
    _store_global(b, name, value)


@family(nests=True, effects=True)
def global_accessors(b):
    """Load a global and then store to it, each here or in a function of its own."""
    name, type_ = _global(b)
    if b.chance(0.6):
        call_to(b, define(b, [], [type_], lambda inner: _load_global(inner, name, type_)), [])
    else:
        _load_global(b, name, type_)
    new = operands.fresh(b, type_) if b.chance(0.6) else of_type(b, type_)
    if b.chance(0.6):
        setter = define(
            b, [type_], [], lambda inner: _store_global(inner, name, inner.frame.arguments[-1])
        )
        call_to(b, setter, [new])
    else:
        _store_global(b, name, new)


@family()
def explicit_copy(b):
    copy_of(b, tensor(b, ragged=True))


@family()
def materialize(b):
    source = tensor(b)
    target = destination(b, source.element, source.shape)
    text = f"bufferization.materialize_in_destination {source} in {target}"
    b.op(
        f"{text} : ({source.type}, {target.type}) -> {target.type}", target.type, np.asarray, source
    )


@family(effects=True)
def memref_argument(b):
    for buffer in b.frame.memrefs:
        if b.chance(0.6):
            materialize_in(b, of_shape(b, buffer.element, buffer.shape), buffer)
        read(b, buffer)


@family(passes=memref_type)
def to_buffer(b):
    """A write through the buffer must not show in the tensor, nor an update of that in it."""
    source = tensor(b)
    buffer = buffer_of(
        b, source, as_memref(source.type, strided=b.chance(0.5), frozen=b.chance(0.6))
    )
    if not buffer.type.frozen:
        write(b, buffer)
    if b.chance(0.3):
        b.hide(source)
        update(b, source)
    read(b, buffer)


@family(nests=True)
def own_buffer(b):
    """Allocate, view as a tensor, compute, and free. Only a copy outlives the buffer."""
    source, writable, manual = tensor(b), b.chance(0.5), b.chance(0.3)
    buffer = allocate(b, as_memref(source.type), manual=manual)
    b.hide(buffer)
    materialize_in(b, source, buffer)
    inner = b.nested()
    inner.pool = [value for value in inner.pool if value.type.kind != "slot"]
    tensor_of(inner, buffer, "restrict writable" if writable else "restrict")
    inner.statements()
    settle(inner)
    kept = tensor(inner, ragged=True)
    b.effect(str(inner.block), inner.block.run)
    copy_of(b, kept)
    if not writable:
        read(b, buffer)
    b.effect(f"memref.dealloc {buffer} : {buffer.type}", needed=manual)


def _global_memref(b, name=None):
    name = name or f"@m{b.rng.randrange(2)}"
    type_ = as_memref(b.tensor_type(b.rng.choice(b.module.elements), ranks=(1, 1, 2)).static)
    type_, _ = b.module.globals.setdefault(name, (type_, operands.numbers(b, type_.shape)))
    text = f"memref.get_global {name} : {type_}"
    return name, b.emit(text, [type_], lambda env: [env[MEMORY][name]])[0]


@family(effects=True)
def global_memref(b):
    access(b, _global_memref(b)[1])


@family(3, effects=True, passes=memref_type)
def load_or_store(b):
    for _ in range(b.rng.randint(1, 2)):
        access(b, any_handle(b))


@family(2, nests=True, effects=True)
def access_in_callee(b):
    _access_in_callee(b, any_handle(b))


def _access_in_callee(b, handle):
    def start(inner):
        return [access(inner, inner.frame.arguments[-1])]

    call_to(b, define(b, [handle.type], [Type(handle.element)], start), [handle])


def _disturb(b, buffer, name=None):
    """Read or write the memory of `buffer` in some other way. `name` is its global, if any."""
    if name and b.chance(0.6):

        def start(inner):
            return [access(inner, _global_memref(inner, name)[1])]

        call_to(b, define(b, [], [Type(buffer.element)], start), [])
    elif b.chance(0.4):
        _access_in_callee(b, alias_of(b, buffer))
    else:
        access(b, alias_of(b, buffer))


def _mutable_memref(b):
    return _global_memref(b) if b.chance(0.3) else (None, memref(b, mutable=True))


def _computed(b, buffer):
    """A tensor that could be computed straight into `buffer`."""
    target = operands.empty(b, buffer.type.tensor)
    b.hide(result := mapped(b, of_shape(b, buffer.element, buffer.shape), target))
    return result


@family(3, nests=True, effects=True)
def materialize_among_effects(b):
    """Between a value and its write to memory lies an access that must see the old contents."""
    if restrict := b.chance(0.3):  # No other tensor may ever be made over this memory.
        name, buffer = None, new_memref(b, as_memref(b.tensor_type()), exclusive=True)
    else:
        name, buffer = _mutable_memref(b)
    first = len(b.pool)

    def steps(b, buffer, other):
        source = _computed(b, buffer)
        if restrict:
            access(b, other)
        else:
            _disturb(b, other, name)
        materialize_in(b, source, buffer, restrict)
        return read(b, other)

    if b.chance(0.6):
        steps(b, buffer, alias_of(b, buffer) if restrict else buffer)
    else:
        other = alias_of(b, buffer)

        def start(inner):
            if restrict:
                inner.hide(*inner.frame.arguments[3:])
            return [steps(inner, *inner.frame.arguments[3:])]

        function = define(b, [buffer.type, other.type], [Type(buffer.element)], start)
        if restrict:
            b.module.functions.remove(function)
            b.module.single_use[function.name] = function.text
        call_to(b, function, [buffer, other])
    if restrict:
        b.hide(buffer, *(value for value in b.pool[first:] if value.type.is_handle))


@family(2, nests=True, effects=True)
def snapshot(b):
    """A tensor keeps its value when the memory that it came from changes."""
    name, buffer = _mutable_memref(b)
    early = alias_of(b, buffer)
    before = tensor_of(b, buffer)
    if b.chance(0.8):
        _disturb(b, b.rng.choice([early, buffer]), name)
    if b.chance(0.3):
        materialize_in(b, update(b, before), buffer)


@family(nests=True, effects=True)
def snapshot_from_callee(b):
    """A function gives a memref, and beside it a tensor over it or the buffer of that tensor."""
    type_ = as_memref(b.tensor_type())
    given = [of_type(b, type_)] if b.chance(0.5) else []
    kept = b.rng.choice([type_.tensor, as_memref(type_, frozen=True)])

    def start(inner):
        buffer = inner.frame.arguments[-1] if given else new_memref(inner, type_)
        before = tensor_of(inner, buffer)
        return [buffer, buffer_of(inner, before, kept) if kept.frozen else before]

    buffer, before = call_to(b, define(b, [type_] * len(given), [type_, kept], start), given)
    write(b, buffer)
    if kept.frozen:
        read(b, before)


@family()
def to_tensor(b):
    tensor_of(b, memref(b))


@family(0.5)
def assertion(b):
    bound = b.rng.randint(1, 4)
    flag = b.compare("ult", b.index_below(bound), b.runtime_index(bound))
    b.effect(f'cf.assert {flag}, "out of range"')
