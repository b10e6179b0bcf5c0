"""The one analysis of a program on memrefs. Every buffer pass and the cost model ask it.

aliases     which values may be which buffers
holders     what else keeps a buffer in use: pointers, tokens, memory that it is stored in
work        when the work that an op has started is over
escapes     from those: what is out of our hands, and how long the rest is held
liveness    where each buffer is used last; `blocks` is its part for `cf`
summaries   what a call does
program     all of these for each function, callees first
"""
