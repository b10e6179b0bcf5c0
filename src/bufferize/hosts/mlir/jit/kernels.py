"""Lets a running program call Python functions of the client's process, which we call kernels.

The program gives its buffers one by one, runs a kernel by its number, and takes each output into a
buffer. Only copies cross between the processes, so a kernel can be any closure, and cannot crash.
"""

import signal
from collections.abc import Callable, Mapping, Sequence
from multiprocessing.connection import Connection
from typing import NamedTuple

import numpy as np

from bufferize.hosts.mlir.jit.memref import Descriptor
from bufferize.hosts.mlir.jit.signature import Array

GIVE = "bufferize_give"
"""(bytes of an element, unranked memref)"""
RUN = "bufferize_run"
"""(number of a kernel)"""
TAKE = "bufferize_take"
"""(position of an output, unranked memref)"""


class Given(NamedTuple):
    buffer: Descriptor
    stored: Array
    """Its elements, as opaque bytes."""


class Reply(NamedTuple):
    outputs: Mapping[int, Array]
    """As they are stored. Taking one that is missing leaves the buffer as it is."""
    printed: Sequence[float] = ()
    complaints: Sequence[str] = ()


Kernel = Callable[[list[Given]], Reply]


class Caller:
    """The end that lies in the process of a call."""

    def __init__(self, client: Connection, printed: list[float]) -> None:
        self._client = client
        self._printed = printed
        self._given: list[Given] = []
        self._outputs: Mapping[int, Array] = {}
        self.complaints: dict[str, None] = {}

    def give(self, width: int, rank: int, descriptor: int) -> None:
        buffer = Descriptor.read(descriptor, rank)
        self._given.append(Given(buffer, buffer.view(np.dtype(f"V{width}")).copy()))

    def run(self, number: int) -> None:
        # A call that timed out meanwhile would leave its reply to the next one.
        seconds_left, _ = signal.setitimer(signal.ITIMER_REAL, 0)
        self._client.send((number, self._given))
        reply: Reply = self._client.recv()
        signal.setitimer(signal.ITIMER_REAL, seconds_left)
        self._given, self._outputs = [], reply.outputs
        self._printed += reply.printed
        self.complaints |= dict.fromkeys(reply.complaints)

    def take(self, position: int, rank: int, descriptor: int) -> None:
        if (output := self._outputs.get(position)) is not None:
            Descriptor.read(descriptor, rank).view(output.dtype)[...] = output


FUNCTIONS: dict[str, Callable[..., int | None]] = {
    GIVE: Caller.give,
    RUN: Caller.run,
    TAKE: Caller.take,
}
