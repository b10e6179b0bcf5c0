"""Translates types and attributes between MLIR's objects and ours, once for each."""

from __future__ import annotations

from collections.abc import Callable, Collection, Container, Hashable, Iterator, Sequence
from contextlib import suppress
from operator import attrgetter
from typing import Any

from bufferize.hosts.mlir import tree
from bufferize.hosts.mlir.bindings import load, package_of, source_locations
from bufferize.hosts.reader import Reader
from bufferize.hosts.shapes import lanes_from, shape_from, sizes_from
from bufferize.ir.affine import ZERO, AffineMap, Expression, Operator
from bufferize.ir.attributes import UNIT, Elements, Integer, Ints, Spelled, Symbol, Unit
from bufferize.ir.errors import Location
from bufferize.ir.forms import INDEX_FORM, Family, Form, read_mnemonic
from bufferize.ir.layouts import as_layout
from bufferize.ir.record import Opaque
from bufferize.ir.types import (
    I64,
    INDEX,
    Attribute,
    FunctionType,
    MemRef,
    Scalar,
    Strided,
    Tensor,
    Type,
    form_of,
)

_SIDES = attrgetter("lhs", "rhs")
_EXPRESSIONS: dict[str, tuple[Operator, Callable[[Any], Any]]] = {
    "AffineDimExpr": (Operator.DIM, attrgetter("position")),
    "AffineConstantExpr": (Operator.CONSTANT, attrgetter("value")),
    "AffineAddExpr": (Operator.ADD, _SIDES),
    "AffineMulExpr": (Operator.MUL, _SIDES),
    "AffineSymbolExpr": (Operator.SYMBOL, attrgetter("position")),
    "AffineFloorDivExpr": (Operator.FLOOR_DIV, _SIDES),
    "AffineModExpr": (Operator.MOD, _SIDES),
    "AffineCeilDivExpr": (Operator.CEIL_DIV, _SIDES),
}


def _items(host: Any) -> Iterator[Any]:
    """The bindings' own iterators end in a C++ exception."""
    return map(host.__getitem__, range(len(host)))


class Codec(Reader):
    """Encoding needs the context and a location to be entered."""

    def __init__(self, ir: Any) -> None:
        super().__init__()
        self.ir = ir
        self.name_of = attrgetter("name")
        self.block_of = attrgetter("block")
        self.ops_of = attrgetter("operations")
        self.arguments_of = attrgetter("arguments")
        self.walk = tree.walk
        self._host_types: dict[Type, Any] = {}
        self._storable: dict[Type, bool] = {}
        self._last_file: str | None = None
        self._last_names: dict[str, Sequence[str]] = {}
        self._attributes: dict[Any, Attribute] = {}
        self._expressions: dict[Any, Expression] = {}
        self._host_attributes: dict[Any, Any] = {}
        self._encoded: dict[Hashable, tuple[Any, Attribute]] = {}
        """By identity, which is much quicker to hash. Each entry keeps its attribute alive."""

    def attribute_names(self, origin: Any) -> Collection[str]:
        return self._names_in(origin.attributes, origin.name)

    def _names_in(self, attributes: Any, op_name: str) -> Sequence[str]:
        """Listing them takes far longer than confirming those that the last such op had."""
        names = self._last_names.get(op_name, ())
        if len(names) != len(attributes) or not all(map(attributes.__contains__, names)):
            names = self._last_names[op_name] = attributes.keys()
        return names

    def attribute(self, origin: Any, name: str) -> Attribute | None:
        try:
            host = origin.attributes.get(name)
        except TypeError:
            self._accept_complex_constants(origin.context)
            host = origin.attributes.get(name)
        if host is None:
            return None
        attribute = self._attributes.get(host)
        return self.decode(host) if attribute is None else attribute

    def host_attributes(self, origin: Any, op_name: str, but: Container[str]) -> dict[str, Any]:
        attributes, found = origin.attributes, {}
        for name in self._names_in(attributes, op_name):
            if name not in but:
                try:
                    found[name] = attributes[name]
                except TypeError:
                    self._accept_complex_constants(origin.context)
                    found[name] = attributes[name]
        return found

    def _accept_complex_constants(self, context: Any) -> None:
        """The bindings raise on dense elements that are neither integers nor floats."""
        ir = self.ir

        def downcast(attribute: Any) -> Any:
            for kind in (ir.DenseFPElementsAttr, ir.DenseIntElementsAttr):
                with suppress(ValueError):
                    return kind(attribute)
            return ir.DenseElementsAttr(attribute)

        dense = ir.Attribute.parse("dense<0> : tensor<i8>", context).typeid
        core = load(package_of(context), "_mlir_libs._mlir")
        core.register_type_caster(dense, replace=True)(downcast)

    def can_store(self, element: Type, origin: Any) -> bool:
        if element not in self._storable:
            self._storable[element] = self.can_encode(MemRef((), element), origin)
        return self._storable[element]

    def can_encode(self, attribute: Attribute, origin: Any) -> bool:
        with origin.context, origin.location:
            try:
                self.encode(attribute)
            except (self.ir.MLIRError, TypeError, ValueError):
                return False
        return True

    def locations(self, origin: Any) -> list[Location]:
        found = source_locations(origin.location, self._last_file)
        self._last_file = found[0].file if found else None
        return found

    def decode_type(self, host: Any) -> Type:
        type_ = self.types.get(host)
        if type_ is None:
            type_ = self.types[host] = self._new_type(host)
            self._host_types[type_] = host
        return type_

    def _new_type(self, host: Any) -> Type:
        ir = self.ir
        if isinstance(host, ir.RankedTensorType):
            encoding = None if host.encoding is None else self.decode(host.encoding)
            return Tensor(shape_from(host.shape), self.decode_type(host.element_type), encoding)
        if isinstance(host, ir.UnrankedTensorType):
            return Tensor(None, self.decode_type(host.element_type))
        if isinstance(host, (ir.MemRefType, ir.UnrankedMemRefType)):
            element = self.decode_type(host.element_type)
            space = None if host.memory_space is None else self.decode(host.memory_space)
            if not host.has_rank:
                return MemRef(None, element, None, space)
            return MemRef(
                shape_from(host.shape), element, as_layout(self.decode(host.layout)), space
            )
        if isinstance(host, ir.FunctionType):
            inputs, results = (tuple(map(self.decode_type, x)) for x in (host.inputs, host.results))
            return FunctionType(inputs, results)
        return Scalar.decoded(str(host), self._form(host))

    def _form(self, host: Any) -> Form | None:
        ir = self.ir
        if isinstance(host, ir.IndexType):
            return INDEX_FORM
        if isinstance(host, ir.IntegerType):
            return Form(Family.INTEGER, host.width, has_sign=not host.is_signless)
        if isinstance(host, ir.FloatType):
            return Form(Family.FLOAT, host.width)
        if not isinstance(host, (ir.ComplexType, ir.VectorType)):
            return None
        element = form_of(self.decode_type(host.element_type))
        if isinstance(host, ir.ComplexType):
            return Form(Family.COMPLEX, element=element)
        return Form(
            Family.VECTOR, element=element, lanes=lanes_from(host.shape, host.scalable_dims)
        )

    def decode(self, host: Any) -> Attribute:
        attribute = self._attributes.get(host)
        if attribute is None:
            attribute = self._attributes[host] = self._new_attribute(host)
        return attribute

    def _new_attribute(self, host: Any) -> Attribute:
        match type(host).__name__:
            case "DenseI64ArrayAttr":
                return Ints(tuple(_items(host)))
            case "DenseI32ArrayAttr":
                return Ints(tuple(_items(host)), 32)
            case "BoolAttr":
                return bool(host.value)
            case "IntegerAttr" if getattr(host.type, "width", 64) <= 64:
                return Integer(host.value, self.decode_type(host.type))
            case "StringAttr":
                return str(host.value_bytes, "utf-8", "surrogateescape")
            case "FlatSymbolRefAttr":
                return Symbol(host.value)
            case "StridedLayoutAttr":
                return Strided(shape_from(host.strides), shape_from([host.offset])[0])
            case "UnitAttr":
                return UNIT
            case "TypeAttr":
                return self.decode_type(host.value)
            case "ArrayAttr":
                return tuple(map(self.decode, _items(host)))
            case "DictAttr":
                return {entry.name: self.decode(entry.attr) for entry in _items(host)}
            case "AffineMapAttr":
                map_ = host.value
                results = list(map(self._expression, list(map_.results)))
                return AffineMap.decoded(map_.n_dims, map_.n_symbols, results, host)
            case "FloatAttr" | "DenseResourceElementsAttr":
                return Opaque(host)
            case "DenseElementsAttr" | "DenseIntElementsAttr" | "DenseFPElementsAttr":
                is_number = type(host).__name__ != "DenseElementsAttr"
                splat = self.decode(host.get_splat_value()) if host.is_splat and is_number else None
                return Elements(host, splat)
        return Opaque(host, read_mnemonic(str(host)))

    def _expression(self, host: Any) -> Expression:
        expression = self._expressions.get(host)
        if expression is None:
            expression = self._expressions[host] = Expression.decoded(host, self._split)
        return expression

    def _split(self, expression: Any) -> tuple[Operator, int | tuple[Any, Any]]:
        """Not every build gives an expression its own class, but all can cast it."""
        if known := _EXPRESSIONS.get(type(expression).__name__):
            return known[0], known[1](expression)
        for kind, (operator, parts) in _EXPRESSIONS.items():
            with suppress(ValueError):
                return operator, parts(getattr(self.ir, kind)(expression))
        raise AssertionError(expression)

    def encode_type(self, type_: Type) -> Any:
        host = self._host_types.get(type_)
        if host is None:
            host = self._host_types[type_] = self._new_host_type(type_)
        return host

    def _new_host_type(self, type_: Type) -> Any:
        ir = self.ir
        if isinstance(type_, Scalar):
            return ir.Type.parse(type_.text)
        if isinstance(type_, FunctionType):
            inputs, results = (list(map(self.encode_type, types)) for types in type_)
            return ir.FunctionType.get(inputs, results)
        element = self.encode_type(type_.element)
        if isinstance(type_, Tensor):
            if type_.shape is None:
                return ir.UnrankedTensorType.get(element)
            encoding = None if type_.encoding is None else self.encode(type_.encoding)
            return ir.RankedTensorType.get(sizes_from(type_.shape), element, encoding)
        space = None if type_.space is None else self.encode(type_.space)
        if type_.shape is None:
            return ir.UnrankedMemRefType.get(element, space)
        layout = None if type_.layout is None else self.encode(type_.layout)
        return ir.MemRefType.get(sizes_from(type_.shape), element, layout, space)

    def encode(self, attribute: Attribute) -> Any:
        key = tuple(map(id, attribute)) if type(attribute) is tuple else id(attribute)
        known = self._encoded.get(key)
        if known is None:
            known = self._encoded[key] = self._by_value(attribute), attribute
        return known[0]

    def _by_value(self, attribute: Attribute) -> Any:
        if type(attribute) is Elements:
            return attribute.handle
        if isinstance(attribute, dict):
            return self.ir.DictAttr.get({k: self.encode(v) for k, v in attribute.items()})
        if type(attribute) is tuple:
            items: tuple[Any, ...] = attribute
            return self.ir.ArrayAttr.get(list(map(self.encode, items)))
        host = self._host_attributes.get(attribute)
        if host is None:
            host = self._host_attributes[attribute] = self._new_host_attribute(attribute)
        return host

    def _new_host_attribute(self, attribute: Any) -> Any:
        ir = self.ir
        match attribute:
            case Ints(bits=32):
                return ir.DenseI32ArrayAttr.get(list(attribute.values))
            case Ints():
                return ir.DenseI64ArrayAttr.get(list(attribute.values))
            case bool():
                return ir.BoolAttr.get(attribute)
            case str():
                return ir.StringAttr.get(attribute.encode("utf-8", "surrogateescape"))
            case Symbol():
                return ir.FlatSymbolRefAttr.get(attribute.name)
            case Integer() if attribute.type in (I64, INDEX) and attribute.value.bit_length() < 64:
                return ir.IntegerAttr.get(self.encode_type(attribute.type), attribute.value)
            case Integer():
                return ir.Attribute.parse(f"{attribute.value} : {attribute.type}")
            case Unit():
                return ir.UnitAttr.get()
            case Spelled():
                return ir.Attribute.parse(attribute.text)
            case Strided():
                offset, *strides = sizes_from((attribute.offset, *attribute.strides))
                return ir.StridedLayoutAttr.get(offset, strides)
            case AffineMap(handle=None):
                results = [
                    ir.AffineExpr.get_constant(0) if dim == ZERO else ir.AffineExpr.get_dim(dim)
                    for dim in attribute.results
                ]
                return ir.AffineMapAttr.get(ir.AffineMap.get(attribute.dims, 0, results))
            case AffineMap() | Opaque():
                return attribute.handle
        return ir.TypeAttr.get(self.encode_type(attribute))
