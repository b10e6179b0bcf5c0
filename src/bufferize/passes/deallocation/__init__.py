"""Frees every buffer exactly once, after its last use, on every path, in any memref program.

Each allocation has one owner at a time. Where control flow merges, ownership moves along with the
buffer, and is known statically or by one `i1`. A value that may point into another's allocation
borrows from it and keeps it alive. Addresses are compared only when a borrower outlives the block
of its owner. Buffers that the program frees itself, or lets escape, are left alone.

    scope       the owners of one block, and how they are freed or handed over
    undo_log    a scope that goes from block to block, and back
    joins       what is known of a value at which control flow merges
    flow        the walk over a function; `loops` and `jumps` are its two fixed points
    deferral    the frees that wait for a pointer, a token or another holder further out
    adoption    the program's own buffers, where they may meet those of a hook
    returns     what a function hands to its callers
    functions   the order of the functions, and what callers learn
"""

from bufferize.passes.deallocation.functions import deallocate
from bufferize.passes.deallocation.returns import Convention

__all__ = ["Convention", "deallocate"]
