"""One transformation per file or package. `pipeline` runs the whole job, in this order:

    validate      refuse what cannot be done
    tensors       choose where each tensor is computed
    rewrite       turn tensors into memrefs, as the analysis decided
    buffers       rotate a loop's buffers, and turn results into out-parameters
    arena         plan buffers into one workspace
    deallocation  free them; `buffers.recycle` then lets them serve again
    guarantees    check what the user demands

`bufferize-opt` composes the same passes in the user's order. `one_shot` is its analysis and
rewrite; `annotate`, `copy_insertion` and the `empty_` passes are those that stay on tensors.
"""
