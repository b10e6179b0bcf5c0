"""Statements where tensors meet memory: globals, memory spaces and the program's own memrefs."""

from dataclasses import replace

import numpy as np

from generator import operands
from generator.builder import MEMORY, evaluate, family
from generator.calls import call_to, define
from generator.operands import destination, of_shape, of_type, tensor
from generator.scalars import scalar
from generator.values import Type, commas


def _global(b):
    """The name and type of a global. There are few, so that statements meet at them."""
    name = f"@g{b.rng.randrange(2)}"
    type_ = b.tensor_type(ranks=(1, 2)).static
    return name, b.module.globals.setdefault(name, (type_, operands.numbers(b, type_.shape)))[0]


def _load_global(b, name, type_):
    return b.emit(
        f"ml_program.global_load {name} : {type_}", [type_], lambda env: [env[MEMORY][name]]
    )


def _store_global(b, name, value):
    _store(b, f"ml_program.global_store {name} = {value} : {value.type}", name, value)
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


def _store(b, text, place, value):
    def meaning(env):
        env[MEMORY][place] = env[value]
        return []

    b.emit(text, [], meaning)


def _copy(b, source, space=""):
    text = f"bufferization.alloc_tensor() copy({source}) {space} : {source.type}"
    return b.op(text, source.type, np.asarray, source)


@family()
def explicit_copy(b):
    _copy(b, tensor(b, ragged=True))


@family()
def memory_space(b):
    _copy(b, tensor(b, ragged=True), f"{{memory_space = {b.rng.randint(1, 2)} : i64}}")


@family()
def materialize(b):
    source = tensor(b)
    target = destination(b, source.element, source.shape)
    text = f"bufferization.materialize_in_destination {source} in {target}"
    b.op(
        f"{text} : ({source.type}, {target.type}) -> {target.type}", target.type, np.asarray, source
    )


def _materialize_text(source, buffer):
    return f"bufferization.materialize_in_destination {source} in writable {buffer} : ({source.type}, {buffer.type}) -> ()"


def _load(b, buffer, shape, element, contents):
    indices = [b.index_below(size) for size in shape]
    text = f"memref.load {buffer}[{commas(indices)}] : {buffer.type}"
    b.emit(text, [Type(element)], lambda env: [contents(env)[tuple(evaluate(env, indices))]])


@family(effects=True)
def memref_argument(b):
    for buffer in b.frame.memrefs:
        if b.chance(0.6):
            source = of_shape(b, buffer.element, buffer.shape)
            _store(b, _materialize_text(source, buffer), buffer, source)
        _load(b, buffer, buffer.shape, buffer.element, lambda env, at=buffer: env[MEMORY][at])


@family()
def to_buffer(b):
    """A write through the buffer must not show in the tensor."""
    source, read_only = tensor(b), b.chance(0.6)
    plain = str(replace(source.type, kind="memref"))
    strided = f"{plain[:-1]}, strided<[{commas('?' * source.rank)}], offset: ?>>"
    type_ = Type(b.rng.choice([plain, strided]))
    text = f"bufferization.to_buffer {source} {'read_only ' * read_only}: {source.type} to {type_}"
    buffer = b.op(text, type_, np.array, source)
    if not read_only:
        number, indices = scalar(b, source.element), [b.index_below(size) for size in source.shape]

        def store(env):
            env[buffer][tuple(evaluate(env, indices))] = env[number]
            return []

        b.emit(f"memref.store {number}, {buffer}[{commas(indices)}] : {type_}", [], store)
    _load(b, buffer, source.shape, source.element, lambda env: env[buffer])


@family(nests=True)
def own_buffer(b):
    """Allocate, view as a tensor, compute, and free. Only a copy outlives the buffer."""
    source, writable = tensor(b), b.chance(0.5)
    type_ = replace(source.type, kind="memref")
    buffer = b.op(f"memref.alloc({commas(b.dynamic_sizes(type_))}) : {type_}", type_, lambda: None)
    b.emit(_materialize_text(source, buffer), [], lambda _: [])
    inner = b.nested()
    text = f"bufferization.to_tensor {buffer} restrict {'writable ' * writable}: {type_} to {source.type}"
    inner.op(text, source.type, np.asarray, source)
    inner.statements()
    kept = tensor(inner, ragged=True)
    b.emit(str(inner.block), [], inner.block.run)
    _copy(b, kept)
    if not writable:
        _load(b, buffer, source.shape, source.element, lambda env: env[source])
    b.emit(f"memref.dealloc {buffer} : {type_}", [], lambda _: [])
