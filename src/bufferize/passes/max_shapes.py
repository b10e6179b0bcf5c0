"""Records the largest shapes that the user allows, on the arguments of the public functions.

Every analysis of sizes starts from those attributes, and the arena guards them.
"""

from __future__ import annotations

import re
from collections.abc import Sequence

from bufferize.analysis.callgraph import CallGraph
from bufferize.ir.attributes import Ints
from bufferize.ir.errors import Message, UsageError
from bufferize.ir.graph import Op
from bufferize.ir.types import MemRef, Tensor, Type, form_of, is_integer
from bufferize.ops.control import MAX_SHAPE, Function
from bufferize.passes.buffers.interfaces import entry_points
from bufferize.passes.job import Job, MaxShapes

_ARGUMENT = re.compile(r"(?:@?(.+)\.)?%?arg([0-9]{1,9})")
_LARGEST_SIZE = 1 << 62


def state_max_shapes(job: Job, given: MaxShapes) -> None:
    functions = CallGraph(job.root, job.models).functions
    public = [x for x in functions if Function.is_public(x) and not Function.is_declaration(x)]
    chosen: dict[Op, dict[int, tuple[int, ...]]] = {}
    # What names its function comes last, and so wins.
    for key, sizes in sorted(given.items(), key=lambda item: "." in str(item[0])):
        shape = (sizes,) if isinstance(sizes, int) else tuple(sizes)
        position, takers = _resolve(f"arg{key}" if isinstance(key, int) else key, shape, public)
        for function in takers:
            chosen.setdefault(function, {})[position] = shape
    # The bounds are for calls from outside, so the program's own calls go past them.
    for function in entry_points(job, chosen.__contains__):
        annotations = Function.annotations(function, "arg_attrs", len(function.body.args))
        for position, shape in chosen[function].items():
            annotations[position][MAX_SHAPE] = Ints(shape)
        Function.annotate(function, "arg_attrs", annotations)


def _resolve(key: str, shape: tuple[int, ...], public: list[Op]) -> tuple[int, list[Op]]:
    """The position of the argument, and the functions in which the shape fits it."""
    match = _ARGUMENT.fullmatch(key)
    named = [x for x in public if match and match[1] in (None, x.attr("sym_name"))]
    if not all(isinstance(size, int) and 0 <= size < _LARGEST_SIZE for size in shape):
        problem = "sizes are whole numbers from 0 on, and below 2^62"
    elif match is None:
        problem = "there is no such argument; they are arg0, arg1 and so on, or main.arg0"
    elif not named:
        problem = f"there is no public function{f' @{match[1]}' if match[1] else ''}"
    else:
        position = int(match[2])
        problems = {x: _misfit(Function.signature(x).inputs, position, shape) for x in named}
        if takers := [function for function, found in problems.items() if found is None]:
            return position, takers
        problem = "; ".join(dict.fromkeys(filter(None, problems.values())))
    text = f"--max-shapes {key}:{'x'.join(map(str, shape))}: {problem}"
    raise UsageError(text, None, [signature_note(function) for function in named or public])


def _misfit(inputs: Sequence[Type], position: int, shape: tuple[int, ...]) -> str | None:
    if position >= len(inputs):
        return "there is no such argument"
    type_ = inputs[position]
    if is_integer(type_):
        if len(shape) != 1:
            return f"the argument is an {type_}, which takes one number: its largest value"
        return f"that is too large for an {type_}" if shape[0] >> form_of(type_).bits - 1 else None
    if not isinstance(type_, (Tensor, MemRef)) or type_.shape is None:
        return f"the argument is a {type_}, not a ranked tensor or memref, or a signless integer"
    if len(shape) != len(type_.shape):
        return (
            f"the argument is a {type_}, of rank {len(type_.shape)}; give a size for each dimension"
        )
    for axis, (static, size) in enumerate(zip(type_.shape, shape)):
        if static is not None and size < static:
            return f"dimension {axis} of {type_} is always {static}; give at least that"
    return None


def signature_note(function: Op) -> Message:
    inputs = enumerate(Function.signature(function).inputs)
    arguments = ", ".join(f"arg{position}: {type_}" for position, type_ in inputs)
    return Message("note", function.location, f"@{function.attr('sym_name')}({arguments})")
