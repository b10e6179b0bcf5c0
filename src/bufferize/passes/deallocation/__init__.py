"""Frees every buffer exactly once, after its last use, on every path, in any memref program.

Each allocation has one owner at a time. Where control flow merges, ownership moves along with the
buffer, and is known statically or by one `i1`. A value that may point into another's allocation
borrows from it and keeps it alive. Pointers are compared only when a borrower outlives the block
of its owner. Buffers that the program frees itself, or lets escape, are left alone.

    scope       the owners of one block, and how they are freed or handed over
    joins       what is known of a value at which control flow merges
    flow        the walk over a function; `loops` and `jumps` are its two fixed points
    functions   what returns do, and what callers learn
"""

from bufferize.passes.deallocation.functions import Convention, deallocate

__all__ = ["Convention", "deallocate"]
