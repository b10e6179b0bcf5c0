"""Runs the ops of a user whose models give their meaning in NumPy.

sites          one such op of the original, and its meaning on values
promises       tries what its model promises against that meaning
calls          builds the calls by which a program reaches Python
reference      the op as a function of values, whatever its model says
counterparts   finds what the op has become in the candidate
candidate      that op, at work in the buffers that it is given
"""

from __future__ import annotations

from typing import Any, NamedTuple

from bufferize import api, hosts
from bufferize.check.own_ops import candidate, counterparts, reference
from bufferize.check.own_ops.calls import Calls
from bufferize.check.own_ops.sites import Site
from bufferize.hosts.mlir.jit.kernels import Kernel
from bufferize.hosts.mlir.tree import copy_module
from bufferize.ops.registry import Models


class Runnable(NamedTuple):
    """Two modules in which calls of `kernels` stand for the ops that have a meaning."""

    original: Any
    candidate: Any
    kernels: list[Kernel]


def make_runnable(original: Any, bufferized: Any, models: Models) -> Runnable:
    """Neither module is changed. The original comes back as a copy, still on tensors."""
    on_tensors = copy_module(original)
    if not any(model.meaning for model in models.declared.values()):
        return Runnable(on_tensors, bufferized, [])
    ops = hosts.lift(original).root.walk()
    sites = {k: Site(op, models) for k, op in enumerate(ops) if models.of(op).meaning}
    kernels: list[Kernel] = []
    with api.editing(on_tensors) as root:
        calls, twins = Calls(kernels), root.walk()
        for position, site in sites.items():
            reference.replace(twins[position], site, calls)
    known, on_buffers = counterparts.Counterparts(original, sites, models), copy_module(bufferized)
    with api.editing(on_buffers) as root:
        calls = Calls(kernels)
        for op in root.walk():
            if counterpart := known.of(op):
                candidate.replace(op, counterpart, calls)
    return Runnable(on_tensors, on_buffers, kernels)
