"""What a program states about its memory: spaces and alignments.

An op at the location `space N` must write in that space, or read there if it is a load.
"""

import numpy as np

from generator.builder import family
from generator.handles import tally
from generator.linalg_ops import mapped, named
from generator.memrefs import allocate, as_memref, initialize
from generator.operands import cast, copy_of, empty, fill_into, of_shape, tensor
from generator.scalars import element_of
from generator.values import INDEX, shaped


def _stays_in(b, space, value):
    """Mark the last op, which made `value`, unless the shrinker has deleted it."""
    if b.block.lines and b.block.lines[-1].startswith(f"{value} ="):
        b.block.lines[-1] += f' loc("space {space}")'
    return value


@family()
def memory_space(b):
    space = b.rng.randint(1, 2)
    copy = copy_of(b, tensor(b, ragged=True), space)
    if b.chance(0.3):
        _stays_in(b, space, element_of(b, copy))


def _filled(b, source, space):
    return fill_into(b, empty(b, source.type, space))


def _copied(b, source, space):
    return named(b, "copy", [source], empty(b, source.type, space), lambda _, x: x)


def _computed(b, source, space):
    return mapped(b, source, empty(b, source.type, space))


def _transposed(b, source, space):
    source, order = cast(b, source, source.type.static), list(range(source.rank))[::-1]
    target = empty(b, shaped(source.element, source.shape[::-1]), space)
    return named(b, "transpose", [source], target, lambda _, x: x.T, f"permutation = {order}")


def _broadcast(b, source, space):
    source, shape = cast(b, source, source.type.static), [2, *source.shape]
    target = empty(b, shaped(source.element, shape), space)
    return named(
        b, "broadcast", [source], target, lambda _, x: np.stack([x, x]), "dimensions = [0]"
    )


@family(4)
def staged(b):
    """A value goes from space to space, and may start accumulators in the last."""
    value = tensor(b, (1, 2), most=24)
    for space in b.rng.sample([0, 1, 2], b.rng.randint(1, 2)):
        ways = [_filled, _copied, _computed] + [_transposed, _broadcast] * (value.rank < 3)
        value.used, value.dead = True, b.chance(0.8)
        value = _stays_in(b, space, b.rng.choice(ways)(b, value, space))
    for _ in range(b.rng.choice([0, 1, 2])):
        value.used, source = True, of_shape(b, value.element, value.shape)
        _stays_in(b, space, mapped(b, source, value, reads_target=True))
    if b.chance(0.5):
        _stays_in(b, space, element_of(b, value))


@family()
def aligned(b):
    """The program adds the misalignment of an allocation to its tally."""
    alignment = b.rng.choice([16, 32, 64, 256])
    buffer = allocate(b, as_memref(b.tensor_type()), alignment)
    initialize(b, buffer)
    if b.chance(0.7):
        text = f"memref.extract_aligned_pointer_as_index {buffer} : {buffer.type} -> index"
        # The trials align an arena to 64 bytes, and no more.
        tally(b, b.remainder(b.hidden(text, INDEX, lambda: 0), min(alignment, 64)))
