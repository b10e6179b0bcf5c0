"""Gives a program with dynamic sizes the form that a front end gives one with static sizes.

The other passes go by that form, and by equal sizes being one value.

    numbering   equal sizes become one value, which asks no computed tensor for its size
    reshapes    a reshape to sizes in a tensor becomes one that splits and joins dimensions
    redundancy  a broadcast that is decided at run time, and an insertion over a whole tensor
"""

from __future__ import annotations

from bufferize.analysis.sizes.function import Sizes
from bufferize.ir.graph import Op
from bufferize.ops.linalg import Generic
from bufferize.ops.tensor import DynamicReshape
from bufferize.passes.dead_code import remove_unused
from bufferize.passes.size_values import SizeValues
from bufferize.passes.tensors.shapes.numbering import number_sizes
from bufferize.passes.tensors.shapes.redundancy import as_rearrangement, whole_source
from bufferize.passes.tensors.shapes.reshapes import as_regrouping


def simplify_shapes(ops: list[Op], sizes: Sizes) -> None:
    """`ops` are those of the function that give tensors."""
    values, models = SizeValues(sizes), sizes.models
    replaced = number_sizes(sizes, values)
    for op in ops:
        model = models.of(op)
        if isinstance(model, DynamicReshape):
            simpler = as_regrouping(op, sizes, values)
        elif isinstance(model, Generic):
            simpler = as_rearrangement(op, sizes)
        else:
            simpler = whole_source(op, sizes)
        if simpler is not None:
            sizes.shapes.setdefault(simpler, sizes.shape(op.result))
            op.result.replace_with(simpler)
            replaced.append(op)
    remove_unused(replaced, models, lambda op: True)
