"""Passes on any memref program. What they know of it comes from `analysis.buffers`.

interfaces          edits to signatures and their calls
holding             buffers come within reach of the pointers and tokens that hold them
double_buffering    two buffers take turns in a loop
recycle             a freed buffer serves the next allocation
aliased_results     results that lie in an argument leave a public signature
out_params          results become arguments; `result_buffers` computes them there
equivalent_results  results that are an argument go
hoisting, stack     allocations move up, or onto the stack
liveness            frees move up
"""
