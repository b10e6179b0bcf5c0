"""Views of the program's own memory: of heap and stack, owned and borrowed."""

from generator.builder import family
from generator.calls import call_to, define
from generator.handles import access, settle
from generator.memrefs import (
    allocate,
    as_memref,
    initialize,
    memref,
    memref_type,
    new_memref,
    reinterpreted,
    subview,
    tensor_of,
    views_of_bytes,
)
from generator.operands import of_type
from generator.relay import relayed
from generator.values import typed


@family(2, passes=memref_type)
def sub_view(b):
    access(b, subview(b, memref(b, ranks=(1, 2, 3))))


@family()
def reinterpret_cast(b):
    access(b, reinterpreted(b, memref(b, dense=True)))


@family(passes=memref_type)
def byte_views(b):
    element, local = b.rng.choice(b.module.elements), b.chance(0.2)
    types = [as_memref(b.tensor_type(element), local=local) for _ in range(2)]
    views = views_of_bytes(b, types)
    for view in views:
        initialize(b, view)
    access(b, views[0])


def _either(b, left, right):
    flag = b.condition()
    text = f"arith.select {flag}, {left}, {right} : {left.type}"
    return b.op(text, left.type, lambda pick, x, y: x if pick else y, flag, left, right)


@family(2)
def select_memref(b):
    type_ = memref_type(b)
    access(b, _either(b, of_type(b, type_), of_type(b, type_)))


@family(2, nests=True)
def owned_or_borrowed(b):
    """A branch gives an outer memref or a view of a new one. Only the run tells which."""
    borrowed, flag = of_type(b, memref_type(b)), b.condition()
    arms = [b.nested(), b.nested()]
    for arm, makes in zip(arms, (True, b.chance(0.3))):
        chosen = new_memref(arm, borrowed.type) if makes else borrowed
        arm.block.yields = [_either(arm, chosen, borrowed) if makes and b.chance(0.6) else chosen]
        settle(arm)
    then, otherwise = (f"{{\n{arm.block}\nscf.yield {typed(arm.block.yields)}\n}}" for arm in arms)
    text = f"scf.if {flag} -> ({borrowed.type}) {then} else {otherwise}"
    access(b, *b.emit(text, [borrowed.type], lambda env: arms[not env[flag]].block.run(env)))


@family(3, nests=True)
def relayed_memref(b):
    access(b, relayed(b, memref_type(b)))


def _over_stack(b, type_):
    buffer = allocate(b, as_memref(type_, local=True))
    b.hide(buffer)
    initialize(b, buffer)
    return tensor_of(b, buffer, b.rng.choice(["", "restrict", "restrict writable"]))


@family()
def tensor_over_stack(b):
    _over_stack(b, b.tensor_type())


@family(nests=True)
def tensor_over_stack_of_callee(b):
    type_ = b.tensor_type()
    function = define(b, [], [type_], lambda inner: [_over_stack(inner, type_)])
    for _ in range(b.rng.randint(1, 2)):
        call_to(b, function, [])
