"""Facts and decisions, each with its reason. Nothing here changes the graph.

The analysis of tensors, in the order in which it runs:

    program      all functions, callees first; `decisions` takes one of them through the rest
    scan         records the `facts`, as `records`; `loops` and `loop_groups` are its part for loops
    memory       tensors that are views of memrefs and globals; `overlap` compares those memrefs
    read_only    what must not be written
    in_flight    reads that outlast their op
    ranges       the program points that each read protects
    inplace      the decisions, in the order of `visiting`; `exemptions` excuses a conflict, and
                 `time_index` and `subset_index` find the pairs to compare
    snapshots    the loads that would be read too late
    promises     ops that had to work in the buffer that they name
    summaries    what callers learn of a function

`explanations` puts a decision into words. `effects`, `sizes` and `residence` serve the passes that
move ops, and `buffers` is the analysis of programs on memrefs.
"""
