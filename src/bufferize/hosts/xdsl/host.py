"""Lift and write-back for one xDSL op."""

from __future__ import annotations

from xdsl.ir import Operation

from bufferize.hosts.lifting import Lifted
from bufferize.hosts.xdsl.codec import Codec
from bufferize.hosts.xdsl.write import Writer


class XdslHost:
    def __init__(self, operation: Operation) -> None:
        self._codec = Codec()
        self._lifted = Lifted(self._codec, operation)
        self.root = self._lifted.root

    def write_back(self) -> None:
        Writer(self._lifted, self._codec).write()
