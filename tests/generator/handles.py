"""Make handles on memory, read and write through any of them, and await tasks.

A pointer or an address means a view of one element. A descriptor means what its memref means.
A slot means a list of one handle. A token or a future means a `Task`.
"""

from dataclasses import dataclass, replace

import numpy as np

from generator.builder import MEMORY, RUNNING, evaluate
from generator.memrefs import as_memref, memref, reinterpreted, subview, with_strides
from generator.operands import maker, of_type
from generator.scalars import convert, scalar
from generator.values import I64, INDEX, NUMERIC, Type, byte_size, commas, shaped, types_of

MEMORY_KINDS = ("memref", "pointer", "address", "descriptor", "slot")
TALLY = "@tally"
"""A global sum. What a task or a nested block adds to it shows in the program's last result."""
_TALLY_TYPE = shaped("i64", [], kind="memref")


def _like(handle, kind, inner=None):
    type_ = handle.type
    return Type(type_.element, kind, inner=inner, frozen=type_.frozen, local=type_.local)


def holder_type(kind, inner):
    """A descriptor or a slot. A slot is mutable, whatever it holds."""
    return Type(inner.element, kind, inner=inner, frozen=inner.frozen and kind != "slot")


def any_handle(b):
    return b.pick(lambda type_: type_.kind in MEMORY_KINDS) or memref(b)


def _indices(b, buffer):
    return [b.index_below(size) for size in buffer.shape]


def _element(array, *at):
    return array[(*at, ...)]


# From a memref to other handles


def address_of(b, buffer):
    """The address of some element."""
    indices = _indices(b, buffer)
    text = f"memref.extract_aligned_pointer_as_index {buffer} : {buffer.type} -> index"
    start = b.hidden(text, INDEX)
    types = [shaped(buffer.element, [], kind="memref"), *[INDEX] * (1 + 2 * buffer.rank)]
    text = f"memref.extract_strided_metadata {buffer} : {buffer.type} -> {commas(types)}"
    fields = b.emit(text, types, lambda _: [None] * len(types))
    b.hide(*fields)
    offset = fields[1]
    for index, stride in zip(indices, fields[2 + buffer.rank :]):
        steps = b.hidden(f"arith.muli {index}, {stride} : index", INDEX)
        offset = b.hidden(f"arith.addi {offset}, {steps} : index", INDEX)
    width = b.constant_index(byte_size(buffer.element))
    distance = b.hidden(f"arith.muli {offset}, {width} : index", INDEX)
    text = f"arith.addi {start}, {distance} : index"
    return b.op(text, _like(buffer, "address"), _element, buffer, *indices)


def descriptor_of(b, buffer):
    type_ = _like(buffer, "descriptor", replace(buffer.type, local=False))
    text = f"builtin.unrealized_conversion_cast {buffer} : {buffer.type} to {type_}"
    return b.op(text, type_, np.asarray, buffer)


def pointer_from(b, handle):
    if handle.type.kind == "memref":
        handle = b.rng.choice([address_of, descriptor_of])(b, handle)
    type_ = _like(handle, "pointer")
    if handle.type.kind == "address":
        bits = b.hidden(f"arith.index_cast {handle} : index to i64", I64)
        return b.op(f"llvm.inttoptr {bits} : i64 to {type_}", type_, np.asarray, handle)
    data = b.hidden(f"llvm.extractvalue {handle}[1] : {handle.type}", type_)
    offset = b.hidden(f"llvm.extractvalue {handle}[2] : {handle.type}", I64)
    text = f"llvm.getelementptr {data}[{offset}] : ({type_}, i64) -> {type_}, {handle.element}"
    return b.op(text, type_, lambda array: _element(array, *[0] * array.ndim), handle)


def slot_with(b, handle, local):
    type_ = replace(holder_type("slot", handle.type), local=local)
    slot = b.op(f"memref.{'alloca' if local else 'alloc'}() : {type_}", type_, lambda: [None])
    put(b, handle, slot, first=True)
    return slot


def put(b, handle, slot, first=False):
    text = f"memref.store {handle}, {slot}[] : {slot.type}"
    b.effect(text, lambda env: env[slot].__setitem__(0, env[handle]), needed=first)


def taken(b, slot):
    return b.op(f"memref.load {slot}[] : {slot.type}", slot.type.inner, lambda held: held[0], slot)


def _pointee(b, type_):
    """A memref that a pointer or address of this type may point into."""
    traits = {"strided": b.chance(0.3), "frozen": type_.frozen, "local": type_.local}
    return of_type(b, as_memref(b.tensor_type(type_.element), **traits))


@maker("address")
def _new_address(b, type_):
    return address_of(b, _pointee(b, type_))


@maker("pointer")
def _new_pointer(b, type_):
    return pointer_from(b, _pointee(b, type_))


@maker("descriptor")
def _new_descriptor(b, type_):
    return descriptor_of(b, of_type(b, replace(type_.inner, local=type_.local)))


@maker("slot")
def _new_slot(b, type_):
    return slot_with(b, of_type(b, type_.inner), type_.local)


def alias_of(b, handle):
    """Another handle on the same memory or a part of it, of a kind that the program uses."""
    if handle.type.kind != "memref":
        return handle
    families, ways = b.module.families, [lambda *_: handle, with_strides]
    ways += [subview] * (handle.rank > 0) + [reinterpreted] * (not handle.type.strided)
    if handle.element in NUMERIC:
        ways += [address_of] * ("address" in families) + [pointer_from] * ("pointer" in families)
        ways += [descriptor_of] * ("descriptor" in families)
    if "slot" in families and not handle.type.local:
        ways += [lambda *_: slot_with(b, handle, local=b.chance(0.7))] * 2
    return b.rng.choice(ways)(b, handle)


# Reading and writing


def _opened(b, handle):
    """A memref or a pointer."""
    if handle.type.kind == "slot":
        handle = taken(b, handle)
    return handle if handle.type.kind in ("memref", "pointer") else pointer_from(b, handle)


def read(b, handle):
    place = _opened(b, handle)
    indices = _indices(b, place)
    if place.type.kind == "pointer":
        text = f"llvm.load {place} : {place.type} -> {place.element}"
    else:
        text = f"memref.load {place}[{commas(indices)}] : {place.type}"
    number = b.op(text, Type(place.element), lambda array, *at: array[at], place, *indices)
    if b.nesting and b.chance(0.3):
        tally(b, number)
    return number


def write(b, handle):
    place = _opened(b, handle)
    number, indices = scalar(b, place.element), _indices(b, place)
    if place.type.kind == "pointer":
        text = f"llvm.store {number}, {place} : {types_of([number, place])}"
    else:
        text = f"memref.store {number}, {place}[{commas(indices)}] : {place.type}"
    b.effect(
        text, lambda env: np.copyto(_element(env[place], *evaluate(env, indices)), env[number])
    )


def access(b, handle):
    """Read an element. Where that is allowed, often write one too."""
    number = read(b, handle)
    if not (handle.type.inner or handle.type).frozen and not b.pure and b.chance(0.6):
        write(b, handle)
    return number


def _tally_buffer(b):
    b.module.globals[TALLY] = _TALLY_TYPE, np.zeros(())
    return b.hidden(f"memref.get_global {TALLY} : {_TALLY_TYPE}", _TALLY_TYPE)


def tally(b, number):
    """Add atomically, so that tasks and parallel loops may do it in any order."""
    term = convert(b, number, "i64")

    def add(env):
        env[MEMORY][TALLY] += env[term]
        return [None]

    text = f"memref.atomic_rmw addi {term}, {_tally_buffer(b)}[] : (i64, {_TALLY_TYPE}) -> i64"
    b.hide(*b.emit(text, [I64], add))


def read_tally(b):
    text = f"memref.load {_tally_buffer(b)}[] : {_TALLY_TYPE}"
    return b.emit(text, [I64], lambda env: [env[MEMORY][TALLY][()]])[0]


# Awaiting


@dataclass(frozen=True)
class Task:
    """A task is evaluated where it starts. Without races, that is what any schedule gives."""

    finishes: frozenset  # Itself, and those that it depends on.
    result: object = None


def await_task(b, handle):
    def meaning(env):
        env[MEMORY][RUNNING] -= env[handle].finishes
        return [env[handle].result] * len(types)

    types = [handle.type.inner] if handle.type.inner else []
    b.hand_over([handle])
    return b.emit(f"async.await {handle} : {handle.type}", types, meaning)


def settle(b, handed_over=()):
    """Before a block ends, await each of its tasks that it does not hand over."""
    b.hand_over(handed_over)
    for handle in list(b.pending):
        for result in await_task(b, handle):
            tally(b, read(b, result) if result.type.is_handle else result)
