"""What each op reads, writes and aliases, and what it becomes on buffers.

    model, use          the questions that passes ask about an op; `registry` finds its model
    kinds, reshape      ready-made models of ops on tensors; `library_call` is a ready-made rewrite
    control             those of loops, branches, functions and calls
    asynchrony          those of ops whose work outlasts them
    builders, views, buffers, rewriter
                        the builders that rewrites are given, each a subclass of the one before
    flags, free_list    builders of the code that decides at run time what to free
    options, policy     the choices of a run; `state` applies the user's hooks
    checked*            hold the user's models and hooks to their contracts

Each file with a table `MODELS` describes a dialect, or a few ops of one.
"""
