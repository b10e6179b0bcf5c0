"""From a bufferized module to plain C functions: in an object file, or loaded into this process.

    interface, storage   those functions and their parameters, as plain data
    library              the lowering, with `entries` and `failures` in it
    entries              the functions that turn pointers and sizes into memrefs, and back
    failures             how a failed assertion becomes a status; its code is in `runtime.mlir`
    header               the interface, for C and C++
    objects              LLVM's tools, which make an object file
    loading              MLIR's JIT
    calling, arrays      a call from Python, and its arguments and results

Nothing here is imported unless it is asked for.
"""
