"""The allocator under JIT-compiled code. It measures, and makes misuse of memory show.

Fresh memory holds garbage, freed memory is poisoned and kept from reuse for a while, and every
block lies between guard bytes. So a bad read changes a result, and a bad write is reported.
"""

import ctypes
from collections import deque
from dataclasses import dataclass

from bufferize.hosts.mlir.jit.signature import CannotRun

# The lowering adds an allocation's alignment to the size that it asks for. The compiler sets
# every alignment to this, so that the size the program wanted is known.
PADDING = 1

_GUARD_SIZE = 128
_GUARD_BYTE = 0xCB
_FREED_BYTE = 0xDD
_QUARANTINE_BYTES = 64 << 20
_FAULTS_KEPT = 10

_libc = ctypes.CDLL(None)
_libc.malloc.restype = ctypes.c_void_p
_libc.malloc.argtypes = [ctypes.c_size_t]
_libc.free.argtypes = [ctypes.c_void_p]


@dataclass(frozen=True, slots=True)
class Block:
    base: int  # What the C library returned.
    address: int
    size: int


class Heap:
    def __init__(self, garbage: int, alignment: int, limit: int) -> None:
        self.garbage = garbage
        self.alignment = alignment
        self.limit = limit
        self.live: dict[int, Block] = {}
        self.lent: dict[int, Block] = {}  # The caller's buffers, which the callee must not free.
        self.freed: set[int] = set()
        self.faults: list[str] = []
        self.live_bytes = self.peak_bytes = self.allocations = 0
        self._quarantine: deque[Block] = deque()
        self._quarantined_bytes = 0

    def report(self, fault: str) -> None:
        if len(self.faults) < _FAULTS_KEPT and fault not in self.faults:
            self.faults.append(fault)

    def allocate(self, padded_size: int) -> int:
        size = padded_size - PADDING
        block = self._new_block(size)
        self.live[block.address] = block
        self.allocations += 1
        self.live_bytes += size
        self.peak_bytes = max(self.peak_bytes, self.live_bytes)
        return block.address

    def lend(self, size: int) -> int:
        """Make a buffer of the caller's, which counts towards no figure."""
        block = self._new_block(size)
        self.lent[block.address] = block
        return block.address

    def free(self, address: int) -> None:
        block = self.live.pop(address, None)
        if block is None:
            self.report(f"frees {self.describe(address)}")
            return
        self.live_bytes -= block.size
        ctypes.memset(address, _FREED_BYTE, block.size)
        self.freed.add(address)
        self._quarantine.append(block)
        self._quarantined_bytes += block.size + 2 * _GUARD_SIZE
        while self._quarantined_bytes > _QUARANTINE_BYTES:
            self._release_oldest()

    def describe(self, address: int) -> str:
        """Name what lies at an address that is not a live allocation."""
        if address in self.freed:
            return "a buffer that is already freed"
        return "a buffer of the caller's" if address in self.lent else "memory that is not heap"

    def finish(self) -> None:
        """Look for the bad writes that have not shown yet."""
        while self._quarantine:
            self._release_oldest()
        for block in (*self.live.values(), *self.lent.values()):
            self._check_guards(block)

    def _new_block(self, size: int) -> Block:
        fits = 0 <= size <= self.limit - self.live_bytes
        base = _libc.malloc(size + PADDING + 2 * _GUARD_SIZE + self.alignment) if fits else None
        if not base:
            raise CannotRun(f"out of memory: {size} bytes wanted, with {self.live_bytes} in use")
        address = base + _GUARD_SIZE + -(base + _GUARD_SIZE) % self.alignment
        ctypes.memset(address - _GUARD_SIZE, _GUARD_BYTE, _GUARD_SIZE)
        ctypes.memset(address, self.garbage, size)
        ctypes.memset(address + size + PADDING, _GUARD_BYTE, _GUARD_SIZE)
        return Block(base, address, size)

    def _release_oldest(self) -> None:
        block = self._quarantine.popleft()
        self._quarantined_bytes -= block.size + 2 * _GUARD_SIZE
        self._check_guards(block)
        if not _holds(block.address, block.size, _FREED_BYTE):
            self.report(f"writes to a buffer of {block.size} bytes after freeing it")
        self.freed.discard(block.address)
        _libc.free(block.base)

    def _check_guards(self, block: Block) -> None:
        for start in (block.address - _GUARD_SIZE, block.address + block.size + PADDING):
            if not _holds(start, _GUARD_SIZE, _GUARD_BYTE):
                self.report(f"writes outside a buffer of {block.size} bytes")


def _holds(address: int, size: int, byte: int) -> bool:
    return bytes((ctypes.c_char * size).from_address(address)) == bytes([byte]) * size
