"""Finds what the ops that have a meaning have become on buffers.

A rewrite may rename its op, add operands, or make a call of it. We watch each rewrite in a scratch
copy of the program. If it leaves one op that cannot run, that op stands for the original, and its
like in the candidate is given the meaning. If it leaves none, the candidate runs as it is.
"""

from __future__ import annotations

import copy
from collections import defaultdict
from collections.abc import Hashable, Mapping
from typing import Any, NamedTuple

from bufferize import api, hosts
from bufferize.check.own_ops.sites import Site
from bufferize.hosts.mlir import unregistered
from bufferize.hosts.mlir.tree import copy_module
from bufferize.ir.attributes import Integer
from bufferize.ir.errors import Location
from bufferize.ir.graph import Op, Value
from bufferize.ir.types import MemRef, Tensor
from bufferize.ops.memref import uncast
from bufferize.ops.model import OpModel, touches_tensors
from bufferize.ops.registry import Models
from bufferize.ops.rewriter import Rewriter

_SITE = "bufferize.site"


class Counterpart(NamedTuple):
    """Where an op on buffers has the operands and the results of the site's op."""

    site: Site
    operands: list[int]
    """For each operand, its position there."""
    destinations: dict[int, int]
    """For each tensor result that is written, the position of its buffer among the operands."""
    returned: dict[int, int]
    """For each scalar result and each view, its position among the results."""


class _Example(NamedTuple):
    """What tells apart ops of one spelling. The op itself dies with the scratch copy."""

    counterpart: Counterpart
    place: Location | None
    shapes: list[object]


class Counterparts:
    def __init__(self, original: Any, sites: Mapping[int, Site], models: Models) -> None:
        """`sites` are keyed by their positions in a walk of `original`."""
        self._sites = sites
        self._models = models
        self._found: dict[int, Counterpart] = {}
        scratch = copy_module(original)
        with api.editing(scratch) as root:
            ops = root.walk()
            for number in sites:
                op = ops[number]
                op.set_attr(_SITE, Integer(number))
                if not touches_tensors(op):
                    self._note(number, op, op.operands, op.results)
        watched = {name: self._watched(model) for name, model in models.declared.items()}
        api.make_reference(scratch, models=watched, hooks=models.hooks, allow_unknown_ops=True)
        self._alike: dict[Hashable, list[_Example]] = defaultdict(list)
        self._names: set[str] = set()
        for op in hosts.lift(scratch).root.walk():
            mark = op.attr(_SITE)
            if mark is not None and mark.value in self._found:
                self._alike[_spelling(op)].append(
                    _Example(self._found[mark.value], op.location, _shapes(op))
                )
                self._names.add(op.name)

    def of(self, op: Op) -> Counterpart | None:
        """For an op of the candidate."""
        alike = self._alike.get(_spelling(op)) if op.name in self._names else None
        if not alike:
            return None
        shapes, place = _shapes(op), op.location
        return max(alike, key=lambda x: (x.place == place, x.shapes == shapes)).counterpart

    def _watched(self, model: OpModel) -> OpModel:
        def rewrite(op: Op, rewriter: Rewriter) -> None:
            mark, operands, results = op.attr(_SITE), list(op.operands), list(op.results)
            block, previous, following = op.block, op.previous, op.next
            is_tensor = [type(result.type) is Tensor for result in results]
            model.rewrite(op, rewriter)
            made, step = [], previous.next if previous else block.first
            while step is not None and step is not following:
                made.append(step)
                step = step.next
            foreign = [x for x in made if self._is_foreign(x, rewriter)]
            if mark is not None and len(foreign) == 1:
                foreign[0].set_attr(_SITE, mark)
                scalars = iter(x for x in foreign[0].results if type(x.type) is not MemRef)
                become = [
                    rewriter.buffers[result] if was_tensor else next(scalars, result)
                    for result, was_tensor in zip(results, is_tensor)
                ]
                self._note(mark.value, foreign[0], operands, become)

        twin = copy.copy(model)
        vars(twin)["rewrite"] = rewrite
        return twin

    def _is_foreign(self, op: Op, rewriter: Rewriter) -> bool:
        if op.name == "func.call":
            callee = rewriter.state.symbols.lookup(op, op.attr("callee").name)
            return callee is not None and not any(callee.regions)
        return not self._models.is_built_in(op.name)

    def _note(self, number: int, op: Op, operands: list[Value], results: list[Value]) -> None:
        """An op that lacks one of these values does only part of the work, and is left out."""
        site = self._sites[number]
        places = defaultdict(list)
        for position, value in enumerate(op.operands):
            places[uncast(value)].append(position)
        taken = {value: positions[-1] for value, positions in places.items()}
        given = {value: k for k, value in enumerate(op.results)}
        operands, results = list(map(uncast, operands)), list(map(uncast, results))
        counterpart = Counterpart(
            site,
            # A value that is passed twice here may be two in another op of the same spelling.
            [places[x].pop(0) if places[x] else taken[x] for x in operands if x in taken],
            {k: taken[x] for k, x in enumerate(results) if x in taken},
            {k: given[x] for k, x in enumerate(results) if x in given},
        )
        views = [
            site.op.results[k] for k in counterpart.returned if type(results[k].type) is MemRef
        ]
        viewed = {target for use in site.uses.values() for target in use.targets}
        if (
            len(counterpart.operands) == len(operands)
            and len(counterpart.destinations) + len(counterpart.returned) == len(results)
            and len(counterpart.returned) == len(op.results)
            and viewed.issuperset(views)
        ):
            self._found[number] = counterpart


def _spelling(op: Op) -> Hashable:
    """All that an op on buffers says, but for the sizes and layouts that a pass may choose."""
    names = sorted(unregistered.attribute_names(op.origin) - {_SITE})
    types = [
        (type_.element, len(type_.shape or ())) if type(type_) is MemRef else type_
        for type_ in (value.type for value in (*op.operands, *op.results))
    ]
    return op.name, len(op.operands), *types, *((name, repr(op.attr(name))) for name in names)


def _shapes(op: Op) -> list[object]:
    return [uncast(x).memref.shape for x in op.operands if type(x.type) is MemRef]
