"""What a function takes and returns, as plain data that can cross to another process."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from bufferize.hosts.mlir.bindings import ir_of
from bufferize.hosts.mlir.jit.elements import Array, Element, element_of
from bufferize.hosts.mlir.tree import name_of

__all__ = ["Array", "CannotRun", "OutOfMemory", "Parameter", "Signature", "signatures"]

Role = Literal["value", "out", "arena"]

# For each of NumPy's kinds of numbers, those that convert to it.
_CONVERTIBLE = {"b": "biu", "i": "biu", "u": "biu", "f": "biuf", "c": "biufc"}


class CannotRun(Exception):
    """The JIT cannot build or feed this program. That says nothing on whether it is right."""


class OutOfMemory(CannotRun):
    """The program wants more than the JIT lets it have."""


@dataclass(frozen=True, slots=True)
class Parameter:
    """One argument or result. `None` stands for a dynamic size, stride or offset."""

    kind: Literal["scalar", "tensor", "memref"]
    element: str
    shape: tuple[int | None, ...] | None = ()  # None if unranked.
    strides: tuple[int | None, ...] | None = None  # None for the identity layout.
    offset: int | None = 0
    writable: bool | None = None
    owned: bool | None = None
    role: Role = "value"
    holds: int | None = None  # The position of the result that has left the signature for it.
    max_shape: tuple[int, ...] | None = None  # Of a number, this holds its largest value.

    @property
    def format(self) -> Element:
        """How its elements lie in memory."""
        if (found := element_of(self.element)) is None:
            raise CannotRun(f"values of type {self.element} cannot be passed to or from the JIT")
        return found

    @property
    def dtype(self) -> np.dtype[Any]:
        """The type of the NumPy arrays that hold its values."""
        return self.format.dtype

    @property
    def lanes(self) -> tuple[int, ...]:
        """The last axes of those arrays, if its elements are vectors."""
        return self.format.lanes or ()

    def may_be_written(self, args: str) -> bool:
        """Whether the calling convention `args` lets a function overwrite this argument."""
        return args != "preserve" if self.writable is None else self.writable

    def fits(self, shape: tuple[int, ...]) -> bool:
        return self.shape is None or (
            len(shape) == len(self.shape)
            and all(wanted in (None, size) for wanted, size in zip(self.shape, shape))
        )

    def accept(self, value: object, name: str) -> Array:
        """Return `value` exactly as a function would receive it, or say why it does not fit."""
        try:
            given = np.asarray(value)
        except ValueError:
            raise CannotRun(f"{name} was given rows of different lengths") from None
        if given.dtype.kind not in _CONVERTIBLE[self.dtype.kind]:
            raise CannotRun(f"{name} takes {self.element} values, but was given {given.dtype}")
        rank = max(given.ndim - len(self.lanes), 0)
        if not self.fits(given.shape[:rank]) or given.shape[rank:] != self.lanes:
            sizes = (*(self.shape or ()), *self.lanes)
            wanted = ", ".join("?" if size is None else str(size) for size in sizes)
            raise CannotRun(f"{name} has shape [{wanted}], but was given {list(given.shape)}")
        return self.format.decode(self.format.encode(given.astype(self.dtype)))


@dataclass(frozen=True, slots=True)
class Signature:
    arguments: tuple[Parameter, ...]
    results: tuple[Parameter, ...]
    public: bool

    @property
    def inputs(self) -> tuple[Parameter, ...]:
        """The arguments that the caller gives values for: not out-parameters or the arena."""
        return tuple(parameter for parameter in self.arguments if parameter.role == "value")

    @property
    def held(self) -> dict[int, int]:
        """For the position of each result that lies in an input, the position of that input."""
        return {x.holds: k for k, x in enumerate(self.inputs) if x.holds is not None}

    def out_shapes(self, original: "Signature", results: Sequence[Any]) -> list[tuple[int, ...]]:
        """The shapes of the out-parameters that these results of the original would need."""
        held, pairs = self.held, enumerate(zip(original.results, results))
        return [np.shape(x) for k, (slot, x) in pairs if slot.kind == "tensor" and k not in held]


def signatures(module: Any) -> dict[str, Signature]:
    """The signature of each function that `module` defines, by name."""
    ir = ir_of(module)
    found = {}
    for op in module.operation.regions[0].blocks[0]:
        if op.operation.name != "func.func" or not len(op.regions[0].blocks):
            continue
        attributes = op.attributes
        function = attributes["function_type"].value
        visibility = _value(attributes, "sym_visibility")
        found[name_of(op)] = Signature(
            _parameters(ir, function.inputs, attributes, "arg_attrs"),
            _parameters(ir, function.results, attributes, "res_attrs"),
            public=visibility in (None, "public"),
        )
    return found


def _value(attributes: Any, name: str) -> Any:
    return getattr(attributes[name], "value", None) if name in attributes else None


def _parameters(ir: Any, types: Any, attributes: Any, key: str) -> tuple[Parameter, ...]:
    each = list(attributes[key]) if key in attributes else [{}] * len(types)
    return tuple(_parameter(ir, type_, marks) for type_, marks in zip(types, each))


def _parameter(ir: Any, type_: Any, marks: Any) -> Parameter:
    is_memref = isinstance(type_, ir.MemRefType | ir.UnrankedMemRefType)
    if not is_memref and not isinstance(type_, ir.RankedTensorType | ir.UnrankedTensorType):
        return Parameter("scalar", str(type_), max_shape=_max_shape(marks))

    def known(size: int) -> int | None:
        return None if size == ir.ShapedType.get_dynamic_size() else size

    strides, offset = None, 0
    if isinstance(type_, ir.MemRefType) and not _is_identity(ir, type_):
        try:
            strides, offset = type_.get_strides_and_offset()
        except RuntimeError:
            return Parameter("scalar", str(type_))  # Refused, by name, if it is ever to be passed.
    return Parameter(
        "memref" if is_memref else "tensor",
        str(type_.element_type),
        tuple(map(known, type_.shape)) if type_.has_rank else None,
        None if strides is None else tuple(map(known, strides)),
        known(offset),
        _writable(marks),
        _value(marks, "bufferize.owned"),
        _role(marks),
        _value(marks, "bufferize.holds_result"),
        _max_shape(marks),
    )


def _max_shape(marks: Any) -> tuple[int, ...] | None:
    return tuple(marks["bufferize.max_shape"]) if "bufferize.max_shape" in marks else None


def _writable(marks: Any) -> bool | None:
    stated: bool | None = _value(marks, "bufferization.writable")
    is_donor = "jax.buffer_donor" in marks and _value(marks, "jax.buffer_donor") is not False
    return True if stated is None and (is_donor or "tf.aliasing_output" in marks) else stated


def _role(marks: Any) -> Role:
    if "bufferize.arena" in marks:
        return "arena"
    return "out" if "bufferize.result" in marks else "value"


def _is_identity(ir: Any, memref: Any) -> bool:
    identity = ir.AffineMap.get_identity(memref.rank, memref.context)
    return isinstance(memref.layout, ir.AffineMapAttr) and memref.layout.value == identity
