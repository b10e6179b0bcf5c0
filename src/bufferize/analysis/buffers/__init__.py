"""The one analysis of a program on memrefs. Every buffer pass and the cost model ask it.

aliases     which values may be which buffers
holders     what else keeps a buffer in use: pointers, tokens, memory that it is stored in
work        when the work that an op has started is over
escapes     what is out of our hands; `held` adds how long the holders keep the rest
liveness    where each buffer is used last; `blocks` is its part for `cf`
summaries   what a call does; `ports` finds that in the graph of holders
indirect    what a call through a function value does
program     all of these for each function, callees first
"""
