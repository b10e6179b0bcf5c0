"""Memref descriptors, as MLIR's lowering to LLVM lays them out, and the copy between two."""

import ctypes
from typing import Any, NamedTuple, Self

import numpy as np

from bufferize.hosts.mlir.jit.heap import AFTER_FREEING, Heap
from bufferize.hosts.mlir.jit.signature import Array, Parameter

_DYNAMIC_OFFSET = 3  # Any but 0, so that code which ignores the offset shows.


def descriptor_words(rank: int | None) -> int:
    """Two pointers, an offset, the sizes and the strides. Unranked: the rank and a pointer."""
    return 2 if rank is None else 3 + 2 * rank


class Descriptor(NamedTuple):
    allocated: int
    aligned: int
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    @classmethod
    def read(cls, address: int, rank: int) -> Self:
        words = _words(address, descriptor_words(rank))
        return cls(words[0], words[1], words[2], words[3 : 3 + rank], words[3 + rank :])

    @classmethod
    def read_unranked(cls, address: int) -> Self:
        rank, ranked = _words(address, descriptor_words(None))
        return cls.read(ranked, rank)

    def words(self) -> tuple[int, ...]:
        return (self.allocated, self.aligned, self.offset, *self.shape, *self.strides)

    def extent(self) -> tuple[int, int]:
        """The first element that it reaches, and the one after the last, from `aligned`."""
        if 0 in self.shape:
            return 0, 0
        reach = [(size - 1) * stride for size, stride in zip(self.shape, self.strides)]
        below = sum(step for step in reach if step < 0)
        return self.offset + below, self.offset + sum(reach) - below + 1

    def view(self, dtype: np.dtype[Any]) -> Array:
        """Its elements as an array that shares their memory."""
        first, end = self.extent()
        if first == end:
            return np.empty(self.shape, dtype)
        width = dtype.itemsize
        memory = (ctypes.c_char * ((end - first) * width)).from_address(
            self.aligned + first * width
        )
        strides = [stride * width for stride in self.strides]
        return np.ndarray(
            self.shape, dtype, memoryview(memory), (self.offset - first) * width, strides
        )

    def has_layout(self, parameter: Parameter) -> bool:
        """Whether code that trusts the static type of `parameter` would find the same elements."""
        if parameter.shape is None or 0 in self.shape:
            return True
        promised = _dense_strides(self.shape) if parameter.strides is None else parameter.strides
        return parameter.offset in (None, self.offset) and all(
            size == 1 or wanted in (None, stride)
            for size, stride, wanted in zip(self.shape, self.strides, promised)
        )


def lend_buffer(heap: Heap, parameter: Parameter, shape: tuple[int, ...]) -> Descriptor:
    """A caller's buffer. It has gaps where the layout allows, so that assuming none shows."""
    is_dense = parameter.strides is None
    strides = _dense_strides(shape) if is_dense else _sparse_strides(parameter, shape)
    offset = _DYNAMIC_OFFSET if parameter.offset is None else parameter.offset
    layout = Descriptor(0, 0, offset, shape, strides)
    first, end = layout.extent()
    below, width = max(-first, 0), parameter.format.storage.itemsize
    address = heap.lend((below + end) * width)
    return layout._replace(allocated=address, aligned=address + below * width)


def copy(heap: Heap, width: int, source_address: int, target_address: int) -> None:
    """The run-time function `memrefCopy`. It also reports copies whose meaning is undefined."""
    source = Descriptor.read_unranked(source_address)
    target = Descriptor.read_unranked(target_address)
    if source.shape != target.shape:
        heap.report(f"copies shape {list(source.shape)} into shape {list(target.shape)}")
        return
    if 0 not in source.shape and not heap.freed.isdisjoint((source.allocated, target.allocated)):
        verb = "reads" if source.allocated in heap.freed else "writes to"
        heap.report(f"{verb} a buffer {AFTER_FREEING}, in a copy")
        return
    element = np.dtype(f"u{width}" if width in (1, 2, 4, 8) else f"V{width}")
    read, written = source.view(element), target.view(element)
    if source.allocated == target.allocated and _overlap_partly(read, written):
        heap.report("copies between views that overlap in part")
    written[...] = read


def _overlap_partly(first: Array, second: Array) -> bool:
    same = first.ctypes.data == second.ctypes.data and all(
        size == 1 or one == other
        for size, one, other in zip(first.shape, first.strides, second.strides)
    )
    return not same and np.shares_memory(first, second)


def _words(address: int, count: int) -> tuple[int, ...]:
    return tuple((ctypes.c_int64 * count).from_address(address)[:])


def _dense_strides(shape: tuple[int, ...]) -> tuple[int, ...]:
    strides = [1]
    for size in reversed(shape):
        strides.append(strides[-1] * size)
    return tuple(reversed(strides[:-1]))


def _sparse_strides(parameter: Parameter, shape: tuple[int, ...]) -> tuple[int, ...]:
    strides = list(parameter.strides or ())
    span = 1 + sum(abs(stride or 0) * size for stride, size in zip(strides, shape))
    for axis in reversed(range(len(shape))):
        if strides[axis] is None:
            strides[axis] = span + 1
            span = (span + 1) * shape[axis]
    return tuple(stride or 0 for stride in strides)
