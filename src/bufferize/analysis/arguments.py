"""What the attributes of a function say about its arguments."""

from __future__ import annotations

from collections.abc import Mapping

from bufferize.ir.attributes import Integer
from bufferize.ir.graph import Op
from bufferize.ir.types import Attribute
from bufferize.ops.control import Function
from bufferize.ops.model import tensor_positions
from bufferize.ops.options import Args, Options

WRITABLE = "bufferization.writable"
ALIASING_OUTPUT, BUFFER_DONOR = "tf.aliasing_output", "jax.buffer_donor"
"""How JAX marks a donated argument: with the position of the result that it is for, or without."""
HOLDS_RESULT = "bufferize.holds_result"
"""The position that a result had before it left the signature."""


def stated_mode(attrs: Mapping[str, Attribute]) -> Args | None:
    """The convention that the attributes of one argument ask for."""
    if WRITABLE in attrs:
        return Args.DONATE if attrs[WRITABLE] else Args.PRESERVE
    return Args.DONATE if ALIASING_OUTPUT in attrs or attrs.get(BUFFER_DONOR) else None


def argument_modes(function: Op, options: Options) -> dict[int, Args]:
    """The convention for each tensor argument of a function that has a body."""
    default = options.args if Function.is_public(function) else Args.UPDATE
    modes = dict.fromkeys(tensor_positions(function.body.args), default)
    for position, attrs in enumerate(function.attr("arg_attrs") or ()):
        if attrs and position in modes:
            modes[position] = stated_mode(attrs) or default
    return modes


def preserved_arguments(function: Op, options: Options) -> list[int]:
    """The positions of those that are never written."""
    if not function.attr("arg_attrs") and not Function.is_public(function):
        return []
    return [k for k, mode in argument_modes(function, options).items() if mode is Args.PRESERVE]


def paired_results(function: Op) -> dict[int, int]:
    """For the position of a result, that of the first argument which is donated for it."""
    paired: dict[int, int] = {}
    for position, attrs in enumerate(function.attr("arg_attrs") or ()):
        result = attrs.get(ALIASING_OUTPUT)
        if isinstance(result, Integer) and stated_mode(attrs) is Args.DONATE:
            paired.setdefault(result.value, position)
    return paired


def held_results(function: Op) -> dict[int, int]:
    """For the former position of each result that has left the signature, that of its argument."""
    marks = (attrs.get(HOLDS_RESULT) for attrs in function.attr("arg_attrs") or ())
    return {mark.value: k for k, mark in enumerate(marks) if isinstance(mark, Integer)}
