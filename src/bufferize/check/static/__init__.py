"""Checks the memory safety of a program on memrefs without running it, whatever produced it.

It executes each function symbolically, all paths at once. A path is an assignment to Boolean
variables, one for each choice that depends on data. An `i1` is a function of those, and a memref
says under which condition it points into which buffer:

    %b = scf.if %c { alloc A } else { %argument }    // %b: A if c, the argument if not c
    scf.if %c { dealloc %b }                         // A is made if c, and ended if c

A fault is a condition that can hold, such as "this op runs, %b points into A, and A has ended". A
loop is unrolled until its head sees no new state, and a call applies a summary of its callee.

Nothing here comes from the analyses, the passes or the op models, whose mistakes it is to find.

    meanings     what each op does with memory
    findings     what is reported
    conditions   Boolean functions, as decision diagrams
    memory       buffers, their lives, and the work that is in flight on them
    arenas       buffers that are parts of an arena; `offsets` says where they lie
    states       states up to a renaming of buffers, for loops and summaries
    machine      the values of one function
    effects, arithmetic, control, tasks, calls, returns
                 execute its ops
    program      all functions, callees first; `graphs` orders them
"""

from __future__ import annotations

import sys
from collections.abc import Mapping
from typing import Any

from bufferize import hosts
from bufferize.check.static.findings import Finding, StaticResult
from bufferize.check.static.meanings import Meaning, Meanings, Role
from bufferize.check.static.program import check_program

__all__ = ["Finding", "Meaning", "Role", "StaticResult", "check_memory"]


def check_memory(
    module: Any, *, declared: Mapping[str, Meaning] | None = None, original: Any = None
) -> StaticResult:
    """Check the uses, frees and arena offsets of a module, which stays unchanged.

    declared: what the user's own ops mean, by name.
    original: the module that it was bufferized from. A free of an argument, or views that overlap,
        are no fault if the program was written so.
    """
    written = [] if original is None else hosts.lift(original).ops
    lifted, limit = hosts.lift(module), sys.getrecursionlimit()
    # A condition is as deep as the choices that it depends on, and an op may make one.
    sys.setrecursionlimit(limit + len(lifted.ops))
    try:
        return check_program(lifted.root, Meanings(declared or {}, written))
    finally:
        sys.setrecursionlimit(limit)
