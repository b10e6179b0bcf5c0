"""Vector transfers: whole, partial, of lower rank, transposed, out of bounds and masked."""

import math

import numpy as np

from generator.builder import evaluate, family
from generator.operands import tensor, window_of
from generator.scalars import scalar
from generator.values import commas, literal, shaped


class _Transfer:
    """Where the lanes of a vector lie in a tensor."""

    def __init__(self, b, whole, shape):
        rank = len(shape)
        self.shape, self.whole = shape, whole
        permuted = b.chance(0.2)
        self.axes = (
            b.rng.sample(range(whole.rank), rank) if permuted else list(range(whole.rank))[-rank:]
        )
        lanes = dict(zip(self.axes, shape))
        inside = [
            lanes.get(axis, 1) <= size and b.chance(0.75) for axis, size in enumerate(whole.shape)
        ]
        self.starts = [
            b.index_below(size - (lanes.get(axis, 1) - 1) * inside[axis])
            for axis, size in enumerate(whole.shape)
        ]
        dims = commas(f"d{axis}" for axis in range(whole.rank))
        self.attributes = (
            f"{{in_bounds = [{commas(str(inside[axis]).lower() for axis in self.axes)}], "
            f"permutation_map = affine_map<({dims}) -> ({commas(f'd{axis}' for axis in self.axes)})>}}"
        )
        self.mask, self.in_region = None, b.chance(0.5) and not b.module.llvm_functions
        if not permuted and b.chance(0.35):
            self.mask = _mask(b, shape)

    def lanes(self, env):
        """Each lane that is transferred, with the indices of its element."""
        for lane in np.ndindex(*self.shape):
            at = evaluate(env, self.starts)
            for axis, step in zip(self.axes, lane):
                at[axis] += step
            if all(map(int.__lt__, at, self.whole.shape)) and (
                not self.mask or env[self.mask][lane]
            ):
                yield lane, tuple(at)

    def text(self, head, types, result):
        if self.mask and self.in_region:
            op = f"{head} {self.attributes} : {types}"
            return f"vector.mask {self.mask} {{ {op} }} : {self.mask.type} -> {result}"
        return f"{head}{f', {self.mask}' if self.mask else ''} {self.attributes} : {types}"


def _mask(b, shape):
    bounds, type_ = [b.index_below(size + 1) for size in shape], shaped("i1", shape, kind="vector")

    def created(*ends):
        mask = np.zeros(shape, bool)
        mask[tuple(map(slice, ends))] = True
        return mask

    return b.op(f"vector.create_mask {commas(bounds)} : {type_}", type_, created, *bounds)


def _vector_type(b, whole):
    sizes = whole.shape[-b.rng.choice([1, 1, 2]) :]
    shape = [min(size, 6) if b.chance(0.6) else b.rng.randint(1, 4) for size in sizes]
    return shaped(whole.element, shape, kind="vector")


@family()
def transfer_read(b, source=None):
    source = source or tensor(b, (1, 2, 3), numeric=True)
    type_, padding = _vector_type(b, source), scalar(b, source.element)
    transfer = _Transfer(b, source, type_.shape)

    def meaning(env):
        result = np.full(type_.shape, env[padding])
        for lane, at in transfer.lanes(env):
            result[lane] = env[source][at]
        return [result]

    head = f"vector.transfer_read {source}[{commas(transfer.starts)}], {padding}"
    b.emit(transfer.text(head, f"{source.type}, {type_}", type_), [type_], meaning)
    if b.chance(0.7):
        transfer_write(b)


@family(0.5)
def vector_gather(b):
    """Its offsets count through the tensor as if that were dense, also where it is a slice."""
    whole = tensor(b, (1, 2), numeric=True)
    sizes = [b.rng.randint(1, size) for size in whole.shape]
    source = window_of(b, whole.shape, shaped(whole.element, sizes)).extract(b, whole)
    offsets = [b.rng.randrange(math.prod(sizes)) for _ in range(b.rng.randint(1, 4))]
    types = [shaped(each, [len(offsets)], kind="vector") for each in ("i32", "i1", whole.element)]
    listed, mask, rest = (
        b.hidden(f"arith.constant dense<{contents}> : {type_}", type_)
        for contents, type_ in zip((offsets, "true", literal(0, whole.element)), types)
    )
    start = commas([b.constant_index(0)] * source.rank)
    text = f"vector.gather {source}[{start}] [{listed}], {mask}, {rest} : {source.type}, {commas(types)}"
    b.op(f"{text} into {rest.type}", rest.type, lambda array: np.ravel(array)[offsets], source)
    transfer_write(b)


@family(2)
def transfer_write(b):
    target = tensor(b, (1, 2, 3), numeric=True)

    def fits(type_):
        return (
            type_.kind == "vector"
            and type_.element == target.element
            and len(type_.shape) <= target.rank
        )

    vector = b.pick(fits) if b.chance(0.8) else None
    if not vector:
        type_, number = _vector_type(b, target), scalar(b, target.element)
        text = f"vector.broadcast {number} : {number.type} to {type_}"
        vector = b.op(text, type_, lambda each: np.full(type_.shape, each), number)
    transfer = _Transfer(b, target, vector.shape)

    def meaning(env):
        result = np.array(env[target])
        for lane, at in transfer.lanes(env):
            result[at] = env[vector][lane]
        return [result]

    head = f"vector.transfer_write {vector}, {target}[{commas(transfer.starts)}]"
    b.emit(
        transfer.text(head, f"{vector.type}, {target.type}", target.type), [target.type], meaning
    )
    if b.chance(0.3):  # The old value is read, perhaps only beside what was written.
        transfer_read(b, target)
