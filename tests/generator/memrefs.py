"""Find a memref for an operand, make views of it, and go between it and tensors."""

import math
from dataclasses import replace

import numpy as np

from generator.operands import maker, of_shape, of_type, window_of
from generator.scalars import is_vector, scalar
from generator.values import NUMERIC, Type, byte_size, commas, shaped, typed


def as_memref(type_, **traits):
    return replace(type_, kind="memref", **traits)


def memref_type(b):
    """A type that may be yielded and stored, mostly that of a memref at hand."""
    old = b.pick(lambda type_: type_.kind == "memref" and not type_.local)
    if old and b.chance(0.7):
        return old.type
    return as_memref(b.tensor_type(ranks=(0, 1, 1, 2)), strided=b.chance(0.4), frozen=b.chance(0.5))


def memref(b, mutable=False, ranks=(0, 1, 2, 3), dense=False):
    def accepts(type_):
        fits = type_.kind == "memref" and len(type_.shape) in ranks
        return fits and not (mutable and type_.frozen) and not (dense and type_.strided)

    if b.chance(0.75) and (old := b.pick(accepts)):
        return old
    frozen = not mutable and b.chance(0.5)
    traits = {"frozen": frozen, "local": not frozen and b.chance(0.2)}
    return new_memref(b, as_memref(b.tensor_type(ranks=ranks), **traits))


# New memory


@maker("memref")
def new_memref(b, type_, exclusive=False):
    """A memref with defined contents. An `exclusive` one was never a tensor's."""
    if type_.strided and b.chance(0.6):
        larger = shaped(type_.element, [n + b.rng.randint(0, 2) for n in type_.shape or [2]])
        whole = new_memref(b, as_memref(larger, frozen=type_.frozen, local=type_.local))
        return subview(b, whole, window_of(b, whole.shape, type_.tensor))
    if not exclusive and not type_.local and b.chance(0.85 if type_.frozen else 0.3):
        if type_.frozen and b.chance(0.3):  # Of memory that may be written while this is in use.
            return buffer_of(b, tensor_of(b, of_type(b, as_memref(type_.tensor))), type_)
        return buffer_of(b, of_type(b, type_.tensor), type_)
    plain = replace(type_, strided=False)
    if type_.element in NUMERIC and "byte_views" in b.module.families and b.chance(0.4):
        *others, buffer = views_of_bytes(b, [plain] * (1 + (not exclusive and b.chance(0.5))))
        for other in others:
            initialize(b, other)
    else:
        buffer = allocate(b, plain)
    initialize(b, buffer)
    return with_strides(b, buffer) if type_.strided else buffer


def allocate(b, type_, alignment=None, manual=False):
    name = "alloca" if type_.local else "alloc"
    marks = [f"alignment = {alignment}"] * bool(alignment)
    marks += ["bufferization.manual_deallocation"] * manual
    attributes = f"{{{commas(marks)}}} " if marks else ""
    text = f"memref.{name}({commas(b.dynamic_sizes(type_))}) {attributes}: {type_}"
    return b.op(text, type_, lambda: np.full(type_.shape, np.nan))


def views_of_bytes(b, types):
    """Views of one new allocation of bytes, at offsets that may make them overlap."""
    width = byte_size(types[0].element)
    starts = [b.rng.choice([0, 1, 2, 4, 16]) for _ in types]
    count = max(start + math.prod(type_.shape) for start, type_ in zip(starts, types))
    raw = shaped("i8", [count * width], kind="memref")
    text = f"memref.{'alloca' if types[0].local else 'alloc'}() {{alignment = 8}} : {raw}"
    whole = b.hidden(text, raw, lambda: np.full(count, np.nan))

    def view(start, type_):
        shift = (b.runtime_index if b.chance(0.3) else b.constant_index)(start * width)
        text = f"memref.view {whole}[{shift}][{commas(b.dynamic_sizes(type_))}] : {raw} to {type_}"
        end = start + math.prod(type_.shape)
        return b.op(text, type_, lambda flat: flat[start:end].reshape(type_.shape), whole)

    return list(map(view, starts, types))


def initialize(b, buffer):
    if b.chance(0.3) and not is_vector(buffer.element):
        number = scalar(b, buffer.element)
        text = f"linalg.fill ins({typed([number])}) outs({typed([buffer])})"
        b.effect(text, lambda env: np.copyto(env[buffer], env[number]))
    else:
        materialize_in(b, of_shape(b, buffer.element, buffer.shape), buffer)


# Between tensors and memrefs


def materialize_in(b, source, buffer, restrict=False):
    text = f"bufferization.materialize_in_destination {source} in {'restrict ' * restrict}writable {buffer}"
    b.effect(
        f"{text} : ({source.type}, {buffer.type}) -> ()",
        lambda env: np.copyto(env[buffer], env[source]),
    )


def buffer_of(b, source, type_):
    text = (
        f"bufferization.to_buffer {source} {'read_only ' * type_.frozen}: {source.type} to {type_}"
    )
    return b.op(text, type_, lambda array: np.array(array, float, order="C"), source)


def tensor_of(b, buffer, keywords=""):
    text = f"bufferization.to_tensor {buffer} {keywords} : {buffer.type} to {buffer.type.tensor}"
    return b.op(text, buffer.type.tensor, np.array, buffer)


# Views


def _view_type(buffer, type_):
    return as_memref(type_, strided=True, frozen=buffer.type.frozen, local=buffer.type.local)


def with_strides(b, buffer):
    if buffer.type.strided:
        return buffer
    type_ = replace(buffer.type, strided=True)
    return b.op(f"memref.cast {buffer} : {buffer.type} to {type_}", type_, np.asarray, buffer)


def subview(b, whole, window=None):
    """It drops a size of 1 only if there is no other: under dynamic strides, MLIR mixes them up."""
    if not window:
        sizes = [b.rng.choice([1, n, b.rng.randint(1, n)]) for n in whole.shape]
        if sizes[0] == 1 and 1 not in sizes[1:] and b.chance(0.5):
            del sizes[0]
        window = window_of(b, whole.shape, b.tensor_type(whole.element, sizes))
    whole = with_strides(b, whole)
    type_ = _view_type(whole, window.type)
    text = f"memref.subview {whole}{window} : {whole.type} to {type_}"
    return b.emit(text, [type_], lambda env: [env[whole][window.locate(env)].reshape(type_.shape)])[
        0
    ]


def reinterpreted(b, whole):
    """Evenly spaced elements of a dense memref."""
    flat = Type(whole.element, shape=(math.prod(whole.shape),))
    size = b.rng.randint(1, min(flat.shape[0], 6))
    window = window_of(b, flat.shape, b.tensor_type(whole.element, [size]))
    type_ = _view_type(whole, window.type)
    layout = "offset: [{}], sizes: [{}], strides: [{}]".format(
        *window.offsets, *window.sizes, *window.strides
    )
    text = f"memref.reinterpret_cast {whole} to {layout} : {whole.type} to {type_}"
    return b.emit(text, [type_], lambda env: [env[whole].reshape(-1)[window.locate(env)]])[0]
