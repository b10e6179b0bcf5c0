"""When a write at a protected point does no harm after all."""

from __future__ import annotations

from itertools import islice

from bufferize.analysis.records import CARRIED, HELD, READ, Access, Range, SparseRange
from bufferize.ir.slices import Subset
from bufferize.limits import MAX_INSERTIONS_COMPARED


def is_harmless(protected: Range, write: Access, precise: bool) -> bool:
    """Without `precise`, only upstream's exemptions apply, so that decisions match its."""
    _, _, read, kind = protected
    if type(protected) is SparseRange and not protected.holds(write.point):
        return True
    if read is write:
        return kind != CARRIED
    if kind == READ and (
        _is_elementwise(read, write)
        or _puts_back(read, write, precise)
        or _is_overwritten_anyway(read, write, precise)
    ):
        return True
    if precise and kind in (READ, CARRIED) and _is_newer(write, read):
        return True
    touched = exposed(protected)
    return precise and touched is not None and touched.avoids(write.subset)


def exposed(protected: Range) -> Subset | None:
    """The subset outside which a write does no harm, if there is one."""
    _, _, read, kind = protected
    if kind in (CARRIED, HELD):
        return None
    # The destination of an insertion is read everywhere but in its `subset`.
    return read.node.subset if read.ignores and kind == READ else read.subset


def _is_elementwise(read: Access, write: Access) -> bool:
    """Each element is read just before that same element is written."""
    return (
        read.op is write.op
        and read.use.elementwise
        and write.use.elementwise
        and read.node.subset.key == write.node.subset.key
    )


def _is_newer(write: Access, read: Access) -> bool:
    """The written buffer was made after the value that is read. The two only meet at a join."""
    return read.node.point < write.node.allocated and read.use.index >= 0


def _puts_back(read: Access, write: Access, precise: bool) -> bool:
    """The write inserts the value that is read at the place where it already is."""
    source = write.source
    if source is None or write.inserted is None or source.subset.key != write.inserted.key:
        return False
    if read.node is source:
        return True
    return (
        precise and read.node.content is source.content and source.subset.covers(read.node.subset)
    )


def _is_overwritten_anyway(read: Access, write: Access, precise: bool) -> bool:
    """The read is an insertion's destination, and the write stays within what is inserted."""
    ignored = read.ignores
    if not ignored:
        return False
    # Upstream follows the written operand back, and so misses an insertion into the same part.
    written = write.node.subset if write.targets and not precise else write.subset
    if any(subset.key in ignored for subset in written.ancestry()):
        return True
    return precise and any(
        part.covers(written) for part in islice(ignored.values(), MAX_INSERTIONS_COMPARED + 1)
    )
