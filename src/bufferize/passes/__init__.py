"""One transformation per file or package. `pipeline` has the stages of the whole job, in order.

`bufferize-opt` composes the same passes in the user's order. `one_shot` is its analysis and
rewrite; `annotate`, `copy_insertion` and the `empty_` passes are those that stay on tensors.
"""
