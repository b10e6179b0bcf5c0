"""An op of the original program whose model gives its meaning, and what that makes of values."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bufferize.hosts.mlir.jit.elements import Array, Element, differs, element_of
from bufferize.hosts.mlir.jit.signature import Parameter
from bufferize.ir.errors import UNNAMED, BufferizeError, Message
from bufferize.ir.graph import Op, Value
from bufferize.ir.types import MemRef, Shape, Tensor
from bufferize.ops.checked import failure_text, where_raised
from bufferize.ops.kinds import DestinationStyle
from bufferize.ops.registry import Models


class Evaluation(NamedTuple):
    results: list[Array]
    operands: list[Array]
    """As the meaning has left them."""
    changed: list[int]
    """The positions of those that it has written to."""
    emitted: list[float]
    """What the meaning of an op without results has returned."""


class Site:
    def __init__(self, op: Op, models: Models) -> None:
        model = models.of(op)
        assert model.meaning is not None
        self.op = op
        self._meaning = model.meaning
        self._require_plain_values()
        self.uses = {use.index: use for use in models.uses(op)}
        self.is_pure = model.is_pure(op)
        self._has_indexing_maps = isinstance(model, DestinationStyle) and model.indexing_maps(op)

    def _require_plain_values(self) -> None:
        op = self.op
        if op.regions or op.sealed or op.successors:
            raise self.error("cannot stand for its regions or successors", "remove it")
        for value in (*op.operands, *op.results):
            if element_of(_element_name(value)) is None:
                raise self.error(f"cannot take or return {value.type} in NumPy", "remove it")
        for type_ in (result.type for result in op.results):
            if type(type_) is MemRef or (type(type_) is Tensor and type_.shape is None):
                raise self.error(f"cannot return {type_}, only ranked tensors", "remove it")

    def says(self, text: str) -> str:
        place = self.op.location
        where = place and (f" in line {place.line}" if place.file == UNNAMED else f" at {place}")
        return f"'{self.op.name}'{where or ''} {text}"

    def error(
        self, problem: str, remedy: str = "correct it", notes: Sequence[Message] = ()
    ) -> BufferizeError:
        return self.op.error(f"the meaning of '{self.op.name}' {problem}; {remedy}", notes)

    def evaluate(self, operands: Sequence[Array]) -> Evaluation:
        """The meaning gets copies, which it may write to."""
        copies = [operand.copy() for operand in operands]
        arguments = [
            copy if is_shaped(value) else copy[()] for copy, value in zip(copies, self.op.operands)
        ]
        try:
            with np.errstate(all="ignore"):  # Undefined elements hold garbage.
                returned = self._meaning(self.op, *arguments)
        except BufferizeError:
            raise
        except Exception as error:
            notes = where_raised(error)
            raise self.error(f"raised {failure_text(error)}", notes=notes) from error
        changed = [k for k, copy in enumerate(copies) if differs(copy, operands[k]).any()]
        values = list(returned) if isinstance(returned, tuple | list) else [returned]
        if returned is None:
            values = []
        if not self.op.results:
            return Evaluation([], copies, changed, [x for v in values for x in self._numbers(v)])
        if len(values) != len(self.op.results):
            raise self.error(f"returned {len(values)} values for {len(self.op.results)} result(s)")
        results = [self._result(x, value, operands) for x, value in zip(self.op.results, values)]
        return Evaluation(results, copies, changed, [])

    def _shape(self, result: Value, operands: Sequence[Array]) -> Shape:
        """An op that may run on strips gives as much as its destination holds."""
        if self._has_indexing_maps:
            for use in self.uses.values():
                if use.writes and result in use.targets:
                    return shape_of(use.value, operands[use.index])
        return result.shape if is_shaped(result) else ()

    def _result(self, result: Value, returned: object, operands: Sequence[Array]) -> Array:
        element, shape = format_of(result), self._shape(result, operands)
        wanted = f"for result {result.position}, which is {result.type}"
        # A number of Python has no width of its own.
        if type(returned) in (bool, int, float, complex):
            number = np.asarray(returned)
            if np.result_type(returned, element.dtype) == element.dtype:  # type: ignore[arg-type]
                returned = number.astype(element.dtype)
        if not isinstance(returned, np.ndarray | np.generic):
            raise self.error(f"returned a {type(returned).__name__} {wanted}")
        array = np.asarray(returned)
        if array.dtype != element.dtype:
            raise self.error(f"returned {array.dtype} {wanted}", f"convert it to {element.dtype}")
        if not Parameter("tensor", "", (*shape, *(element.lanes or ()))).fits(array.shape):
            raise self.error(f"returned shape {list(array.shape)} {wanted}")
        return array

    def _numbers(self, returned: object) -> list[float]:
        array = np.ravel(np.asarray(returned))
        if array.dtype.kind not in "biufc":
            raise self.error(f"returned a {type(returned).__name__}, which holds no numbers")
        parts = (array.real, array.imag) if array.dtype.kind == "c" else (array,)
        return [float(number) for part in parts for number in part]


def is_shaped(value: Value) -> bool:
    return isinstance(value.type, Tensor | MemRef)


def _element_name(value: Value) -> str:
    return str(value.type.element if isinstance(value.type, Tensor | MemRef) else value.type)


def format_of(value: Value) -> Element:
    """How its elements are stored."""
    element = element_of(_element_name(value))
    assert element is not None
    return element


def shape_of(value: Value, array: Array) -> tuple[int, ...]:
    """Without the lanes of vectors."""
    return array.shape[: array.ndim - len(format_of(value).lanes or ())]
