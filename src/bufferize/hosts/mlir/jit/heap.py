"""The allocator under JIT-compiled code. It measures, and makes misuse of memory show.

Fresh memory holds garbage, and every block lies between guard bytes. A block has pages of its own,
which are locked once it is freed, so that any later access stops the program. Where pages are not
to be had, freed memory is poisoned instead. Either way it stays out of use for a long while.
"""

import ctypes
import mmap
from collections import deque
from typing import NamedTuple

from bufferize.hosts.mlir.jit.signature import OutOfMemory

# The lowering adds an allocation's alignment to the size that it asks for. The compiler sets
# every alignment to this, so that the size the program wanted is known.
PADDING = 1
AFTER_FREEING = "after freeing it"

_GUARD_SIZE = 128
_GUARD_MASK = 0x91  # Any but 0: the guard byte is the garbage byte with these bits flipped.
_FREED_BYTE = 0xDD
_OVERHEAD = 768  # The guards of a block and our records of it, in bytes.
_MOST_PAGED = 8192  # Live blocks with pages of their own: a process has only so many mappings.
_QUARANTINE_BLOCKS = 32768
_QUARANTINE_BYTES = 1 << 30
_FAULTS_KEPT = 10
_PROT_NONE = 0

_libc = ctypes.CDLL(None)
_libc.malloc.restype = ctypes.c_void_p
_libc.malloc.argtypes = [ctypes.c_size_t]
_libc.free.argtypes = [ctypes.c_void_p]
_libc.mprotect.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int]


class Block(NamedTuple):
    base: int  # What the system returned.
    address: int
    size: int
    pages: mmap.mmap | None


class Heap:
    def __init__(self, garbage: int, alignment: int, limit: int, locks: bool) -> None:
        self.garbage = garbage
        self.alignment = alignment
        self.limit = limit
        self.locks = locks
        self.live: dict[int, Block] = {}
        self.lent: dict[int, Block] = {}  # The caller's buffers, which the callee must not free.
        self.freed: set[int] = set()
        self.faults: list[str] = []
        self.live_bytes = self.peak_bytes = self.allocations = 0
        self._frames: dict[int, Block] = {}
        # It changes with the garbage, so that what is read from a guard counts as undefined.
        self._guard = garbage ^ _GUARD_MASK
        self._quarantine: deque[Block] = deque()
        self._quarantined_bytes = 0

    def report(self, fault: str) -> None:
        if len(self.faults) < _FAULTS_KEPT and fault not in self.faults:
            self.faults.append(fault)

    def allocate(self, padded_size: int) -> int:
        size = max(padded_size - PADDING, 0) if padded_size >= 0 else padded_size
        block = self._new_block(size, self.alignment)
        self.live[block.address] = block
        self.allocations += 1
        self.live_bytes += size
        self.peak_bytes = max(self.peak_bytes, self.live_bytes)
        return block.address

    def allocate_frame(self, alignment: int, size: int) -> int:
        """`aligned_alloc`, which holds the state of a task. It counts towards no figure."""
        block = self._new_block(size, max(alignment, self.alignment))
        self._frames[block.address] = block
        return block.address

    def lend(self, size: int) -> int:
        """Make a buffer of the caller's, which counts towards no figure."""
        block = self._new_block(size, self.alignment)
        self.lent[block.address] = block
        return block.address

    def free(self, address: int) -> None:
        if block := self.live.pop(address, None):
            self.live_bytes -= block.size
        elif not (block := self._frames.pop(address, None)):
            if address:  # C lets a null pointer be freed.
                self.report(f"frees {self.describe(address)}")
            return
        self._check_guards(block)
        if block.pages is None:
            ctypes.memset(address, _FREED_BYTE, block.size)
        else:
            _libc.mprotect(block.base, len(block.pages), _PROT_NONE)
            block.pages.madvise(mmap.MADV_DONTNEED)
        self.freed.add(address)
        self._quarantine.append(block)
        self._quarantined_bytes += block.size
        while len(self._quarantine) > 1 and (
            len(self._quarantine) > _QUARANTINE_BLOCKS
            or self._quarantined_bytes > _QUARANTINE_BYTES
        ):
            self._release_oldest()

    def check_alignment(self, address: int, alignment: int) -> None:
        if address % alignment:
            self.report(f"assumes an alignment of {alignment} that a buffer does not have")

    def describe(self, address: int) -> str:
        """Name what lies at an address that is not a live allocation."""
        if address in self.freed:
            return "a buffer that is already freed"
        return "a buffer of the caller's" if address in self.lent else "memory that is not heap"

    def finish(self) -> None:
        """Look for the bad writes that have not shown yet."""
        for block in self._quarantine:
            self._check_poison(block)
        for block in (*self.live.values(), *self.lent.values()):
            self._check_guards(block)

    def _new_block(self, size: int, alignment: int) -> Block:
        extent = size + PADDING + 2 * _GUARD_SIZE + alignment
        fits = 0 <= size <= self.limit - self.live_bytes - _OVERHEAD * len(self.live)
        base, pages = self._obtain(extent) if fits else (None, None)
        if not base:
            raise OutOfMemory(
                f"there is no memory for {size:,} bytes, with {self.live_bytes:,} in use"
            )
        address = base + _GUARD_SIZE + -(base + _GUARD_SIZE) % alignment
        ctypes.memset(address - _GUARD_SIZE, self._guard, _GUARD_SIZE)
        ctypes.memset(address, self.garbage, size + PADDING)
        ctypes.memset(address + size + PADDING, self._guard, _GUARD_SIZE)
        return Block(base, address, size, pages)

    def _obtain(self, extent: int) -> tuple[int | None, mmap.mmap | None]:
        if not self.locks or len(self.live) + len(self._frames) >= _MOST_PAGED:
            return _libc.malloc(extent), None
        try:
            pages = mmap.mmap(-1, extent, mmap.MAP_PRIVATE)
        except OSError:
            return None, None
        return ctypes.addressof(ctypes.c_char.from_buffer(pages)), pages

    def _release_oldest(self) -> None:
        block = self._quarantine.popleft()
        self._quarantined_bytes -= block.size
        self._check_poison(block)
        self.freed.discard(block.address)
        if block.pages is None:
            _libc.free(block.base)
        else:
            block.pages.close()

    def _check_poison(self, block: Block) -> None:
        if block.pages is None and not _holds(block.address, block.size, _FREED_BYTE):
            self.report(f"writes to a buffer of {block.size} bytes {AFTER_FREEING}")

    def _check_guards(self, block: Block) -> None:
        for start in (block.address - _GUARD_SIZE, block.address + block.size + PADDING):
            if not _holds(start, _GUARD_SIZE, self._guard):
                self.report(f"writes outside a buffer of {block.size} bytes")


def _holds(address: int, size: int, byte: int) -> bool:
    return bytes((ctypes.c_char * size).from_address(address)) == bytes([byte]) * size
