"""Memory that is reached without its memref: by addresses, pointers, descriptors and slots."""

from dataclasses import replace

from generator.builder import MEMORY, Builder, evaluate, family
from generator.calls import Function, call_to, define
from generator.handles import (
    access,
    address_of,
    descriptor_of,
    holder_type,
    pointer_from,
    put,
    read,
    settle,
    taken,
)
from generator.memrefs import as_memref, memref_type
from generator.operands import filled, of_type, splat, tensor
from generator.relay import relayed
from generator.scalars import element_of, expression
from generator.values import I64, INDEX, Type, commas, declared, types_of


def _pointing_type(b, kind):
    return Type(b.rng.choice(b.module.elements), kind, frozen=b.chance(0.6))


def _address_type(b):
    return _pointing_type(b, "address")


def _pointer_type(b):
    return _pointing_type(b, "pointer")


def _numeric_memref_type(b):
    type_ = b.tensor_type(b.rng.choice(b.module.elements), ranks=(0, 1, 1, 2))
    return as_memref(type_, strided=b.chance(0.3), frozen=b.chance(0.6))


def _descriptor_type(b):
    return holder_type("descriptor", _numeric_memref_type(b))


def _slot_type(b):
    old = b.pick(lambda type_: type_.kind == "slot") if b.chance(0.6) else None
    if old:
        return replace(old.type, local=False)
    return holder_type("slot", _address_type(b) if b.chance(0.2) else memref_type(b))


def _use_later(b, handle):
    """Use a handle after an allocation that could take the place of a buffer freed too soon."""
    if b.chance(0.5):
        element_of(b, filled(b, b.tensor_type(handle.element)))
    access(b, handle)


@family(2, passes=_address_type)
def address(b):
    _use_later(b, of_type(b, _address_type(b)))


@family(2, passes=_pointer_type)
def pointer(b):
    _use_later(b, of_type(b, _pointer_type(b)))


@family(passes=_descriptor_type)
def descriptor(b):
    _use_later(b, of_type(b, _descriptor_type(b)))


@family(2, passes=_slot_type)
def slot(b):
    _use_later(b, of_type(b, replace(_slot_type(b), local=b.chance(0.7))))


@family(4, nests=True)
def relayed_pointer(b):
    draw = b.rng.choice([_address_type, _pointer_type, _descriptor_type, _slot_type])
    _use_later(b, relayed(b, draw(b)))


@family(2, effects=True)
def refill_slot(b):
    """Put another handle in a slot, which may be an outer block's or the caller's."""
    holder = b.pick(lambda type_: type_.kind == "slot") or of_type(b, _slot_type(b))
    old = taken(b, holder) if b.chance(0.5) else None
    (_put_indirectly if b.chance(0.3) else put)(b, of_type(b, holder.type.inner), holder)
    _use_later(b, old or holder)


def _put_indirectly(b, handle, holder):
    """By a function that does nothing else, and is called through its address."""
    name, types = f"@put{next(b.module.names)}", f"({handle.type}, {holder.type}) -> ()"
    b.module.single_use[name] = (
        f"func.func private {name}(%new: {handle.type}, %slot: {holder.type}) {{\n"
        f"memref.store %new, %slot[] : {holder.type}\nreturn\n}}"
    )
    address = b.hidden(f"func.constant {name} : {types}", Type(types))
    text = f"func.call_indirect {address}({handle}, {holder}) : {types}"
    b.effect(text, lambda env: env[holder].__setitem__(0, env[handle]))


@family(2, nests=True)
def pointer_from_callee(b):
    """A function gives a way into its argument, whose memref the caller never names again."""
    buffer = of_type(b, _numeric_memref_type(b))
    convert, kind = b.rng.choice(
        [(address_of, "address"), (pointer_from, "pointer"), (descriptor_of, "descriptor")]
    )
    inner = buffer.type if kind == "descriptor" else None
    type_ = Type(buffer.element, kind, inner=inner, frozen=buffer.type.frozen)
    function = define(b, [buffer.type], [type_], lambda f: [convert(f, f.frame.arguments[-1])])
    b.hide(buffer)
    _use_later(b, *call_to(b, function, [buffer]))


@family(nests=True)
def llvm_function(b):
    """An `llvm.func` that takes a pointer, and works on tensors inside."""
    given, name = of_type(b, _pointer_type(b)), f"@f{next(b.module.names)}"
    inner = Builder(b.module, pure=b.pure, nesting=b.nesting + 1)
    inner.block.arguments = [inner.define(type_) for type_ in [I64] * 3 + [given.type]]
    *counts, received = inner.block.arguments
    indices = [inner.op(f"arith.index_cast {n} : i64 to index", INDEX, int, n) for n in counts]
    inner.frame = Function(name, indices, [], b.pure)
    inner.hide(*counts, inner.frame.zero)
    splat(inner, b.tensor_type(given.element), read(inner, received))
    b.module.llvm_functions += 1
    inner.statements()
    b.module.llvm_functions -= 1
    settle(inner)
    result = expression(inner, [element_of(inner, tensor(inner, ragged=True))], given.element)
    inner.block.yields = [result]
    b.module.single_use[name] = (
        f"llvm.func {name}({declared(inner.block.arguments)}) -> {result.type} "
        f"{{\n{inner.block}\nllvm.return {result} : {result.type}\n}}"
    )
    passed = [
        b.hidden(f"arith.index_cast {index} : index to i64", I64, int, index)
        for index in (b.frame.zero, b.index_below(6), b.frame.depth)
    ] + [given]
    b.emit(
        f"llvm.call {name}({commas(passed)}) : ({types_of(passed)}) -> {result.type}",
        [result.type],
        lambda env: inner.block.run({MEMORY: env[MEMORY]}, *evaluate(env, passed)),
    )
