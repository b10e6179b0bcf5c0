"""Dynamic sizes, as expressions of the arguments' dimensions. It works on tensors and on memrefs.

A walk asks each op's model what it computes, and what holds behind it: an assertion, or that a
slice lies in its source. A fact counts only where its op has certainly run.

    hindsight  sizes without a walk, which hold wherever ops are moved
    walk       sizes along the control flow of one function
    carried    sizes that go round a loop
    function   questions about one function
    program    upper bounds over all calls
    slices     that a slice is in bounds
    overlap    that two slices are disjoint

Only a program with a dynamic size imports these.
"""
