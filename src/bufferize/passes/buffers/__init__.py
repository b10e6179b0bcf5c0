"""Passes on any memref program, and what they share.

lifetimes, reach    where each buffer may get to, and where it is used last
interfaces          edits to signatures and their calls

rotate              two buffers take turns in a loop
recycle             a freed buffer serves the next allocation
out_params          results become arguments; `result_buffers` computes them there
equivalent_results  results that are an argument go
hoisting, stack     allocations move up, or onto the stack
liveness            frees move up
"""
