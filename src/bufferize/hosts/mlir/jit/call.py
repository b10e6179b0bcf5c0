"""One call of a compiled function: the part of the caller, who also frees what it owns."""

import ctypes
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from bufferize.hosts.mlir.jit.heap import Heap
from bufferize.hosts.mlir.jit.memref import Descriptor, descriptor_words, lend_buffer
from bufferize.hosts.mlir.jit.signature import Array, Parameter, Signature
from bufferize.hosts.mlir.jit.tasks import Scheduler

COMPILE_LIMIT_S = 600
_VECTOR_ALIGNMENT = 64


@dataclass(frozen=True, slots=True)
class Code:
    source: bytes
    check_bounds: bool


@dataclass(frozen=True, slots=True)
class Call:
    function: str
    signature: Signature
    inputs: list[Array]
    other_shapes: list[tuple[int, ...]]  # Of the out-parameters and arenas, in order.
    garbage: int  # The byte that fills fresh memory.
    timeout: float


@dataclass(slots=True)
class Outcome:
    """What one call did. After a crash, nothing else is known."""

    crash: str | None = None
    returned: list[Array] = field(default_factory=list)
    out_parameters: list[Array] = field(default_factory=list)
    arguments: list[Array] = field(default_factory=list)  # The inputs as the call left them.
    held: dict[int, int] = field(default_factory=dict)  # Which results lie in which of those.
    printed: list[float] = field(default_factory=list)  # The numbers given to `vector.print`.
    owned: list[bool | None] = field(default_factory=list)  # The mark on each returned value.
    faults: list[str] = field(default_factory=list)  # Bad frees, writes, copies and results.
    complaints: list[str] = field(default_factory=list)  # What kernels have found wrong.
    peak_bytes: int = 0  # On the heap, by requested size, results included.
    allocations: int = 0
    leaked_bytes: int = 0
    leaked_buffers: int = 0

    @property
    def errors(self) -> list[str]:
        """The problems other than leaks."""
        return [self.crash] if self.crash else self.faults

    @property
    def problems(self) -> list[str]:
        """Everything that went wrong, whatever the values are."""
        leak = f"leaks {self.leaked_bytes} bytes in {self.leaked_buffers} buffer(s)"
        return self.errors + [leak] * bool(self.leaked_buffers)

    def results(self, original: Signature) -> list[Array]:
        """The results of the function as it was on tensors, whichever way they came back."""
        returned, filled = iter(self.returned), iter(self.out_parameters)
        return [
            self.arguments[self.held[position]]
            if position in self.held
            else next(filled if self.out_parameters and parameter.kind == "tensor" else returned)
            for position, parameter in enumerate(original.results)
        ]


def perform(call: Call, entry: int, heap: Heap, scheduler: Scheduler) -> Outcome:
    """Run the function whose packed entry point is at `entry`. It may never return."""
    parameters = call.signature.arguments
    inputs, shapes = iter(call.inputs), iter(call.other_shapes)
    arguments = [
        _Argument(heap, parameter, next(inputs) if parameter.role == "value" else next(shapes))
        for parameter in parameters
    ]
    results = _aligned(_result_layout(call.signature.results))
    cells = [cell for argument in arguments for cell in argument.cells] + [results]
    pointers = (ctypes.c_void_p * len(cells))(*(cell.ctypes.data for cell in cells))
    ctypes.CFUNCTYPE(None, ctypes.c_void_p)(entry)(pointers)
    scheduler.finish()

    outcome = Outcome(
        out_parameters=[each.contents() for each in arguments if each.parameter.role == "out"],
        arguments=[each.contents() for each in arguments if each.parameter.role == "value"],
        held=call.signature.held,
        owned=[parameter.owned for parameter in call.signature.results],
        faults=heap.faults,
        peak_bytes=heap.peak_bytes,
        allocations=heap.allocations,
    )
    outcome.returned = _take_results(heap, call.signature.results, results)
    outcome.leaked_bytes = heap.live_bytes
    outcome.leaked_buffers = len(heap.live)
    heap.finish()
    return outcome


class _Argument:
    """The memory behind one argument. `cells` are its LLVM-level arguments."""

    def __init__(self, heap: Heap, parameter: Parameter, content: Array | tuple[int, ...]) -> None:
        self.parameter = parameter
        values = None if isinstance(content, tuple) else parameter.format.encode(content)
        if parameter.kind == "scalar":
            self.stored = _aligned(parameter.format.storage)
            self.stored[...] = values
            self.cells = [self.stored]
            return
        buffer = lend_buffer(heap, parameter, tuple(content) if values is None else values.shape)
        self.stored = buffer.view(parameter.format.storage)
        if values is not None:
            self.stored[...] = values
        self.ranked = np.array(buffer.words(), np.int64)
        unranked = (len(buffer.shape), self.ranked.ctypes.data)
        words = unranked if parameter.shape is None else buffer.words()
        self.cells = [np.array(word, np.int64) for word in words]

    def contents(self) -> Array:
        return self.parameter.format.decode(self.stored)


def _aligned(dtype: np.dtype[Any]) -> Array:
    """One value, placed as the widest vector needs."""
    room = np.zeros(dtype.itemsize + _VECTOR_ALIGNMENT, np.uint8)
    return np.ndarray((), dtype, room.data, -room.ctypes.data % _VECTOR_ALIGNMENT)


def _result_layout(parameters: tuple[Parameter, ...]) -> np.dtype[Any]:
    """The struct in which LLVM returns them."""
    members: list[np.dtype[Any]] = []
    offsets, end = [], 0
    for parameter in parameters:
        if parameter.kind == "scalar":
            member, alignment = parameter.format.storage, parameter.format.alignment
        else:
            words = descriptor_words(None if parameter.shape is None else len(parameter.shape))
            member = np.dtype((np.int64, (words,)))
            alignment = member.alignment
        members.append(member)
        offsets.append(end + -end % alignment)
        end = offsets[-1] + member.itemsize
    names = [str(index) for index in range(len(parameters))]
    return np.dtype({"names": names, "formats": members, "offsets": offsets})


def _take_results(heap: Heap, parameters: tuple[Parameter, ...], packed: Array) -> list[Array]:
    values, buffers = [], []
    for index, parameter in enumerate(parameters):
        cell = packed[str(index)]
        if parameter.kind == "scalar":
            values.append(parameter.format.decode(cell))
            continue
        if parameter.shape is None:
            buffer = Descriptor.read_unranked(cell.ctypes.data)
            heap.free(int(cell[1]))  # An unranked result comes with its descriptor on the heap.
        else:
            buffer = Descriptor.read(cell.ctypes.data, len(parameter.shape))
        _check_result(heap, index, parameter, buffer)
        storage, is_gone = parameter.format.storage, buffer.allocated in heap.freed
        stored = np.zeros(buffer.shape, storage) if is_gone else buffer.view(storage)
        values.append(parameter.format.decode(stored))
        buffers.append((index, parameter.owned, buffer.allocated))
    _free_results(heap, buffers)
    return values


def _check_result(heap: Heap, index: int, parameter: Parameter, buffer: Descriptor) -> None:
    if buffer.allocated in heap.freed:
        heap.report(f"result {index} is {heap.describe(buffer.allocated)}")
    if not (parameter.fits(buffer.shape) and buffer.has_layout(parameter)):
        heap.report(f"result {index} does not have the shape or layout of its type")


def _free_results(heap: Heap, buffers: list[tuple[int, bool | None, int]]) -> None:
    """Free each result marked as owned, and each unmarked one that turns out to be on the heap."""
    owners: dict[int, int] = {}
    for index, owned, address in buffers:
        if owned and address in owners:
            heap.report(f"results {owners[address]} and {index} are owned, but share a buffer")
        elif owned and address not in heap.live:
            heap.report(f"result {index} is owned, but is {heap.describe(address)}")
        elif owned:
            owners[address] = index
    for address in {address for _, owned, address in buffers if owned is not False}:
        if address in heap.live:
            heap.free(address)
