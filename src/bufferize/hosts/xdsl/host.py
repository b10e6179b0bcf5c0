"""Lift and write-back for one xDSL op."""

from __future__ import annotations

from xdsl.ir import Operation

from bufferize.hosts.lifting import Lifted
from bufferize.hosts.xdsl.codec import Codec
from bufferize.hosts.xdsl.write import Writer


class XdslHost(Lifted):
    codec: Codec

    def __init__(self, operation: Operation) -> None:
        super().__init__(Codec(), operation)

    def write_back(self) -> None:
        Writer(self, self.codec).write()
