"""Translates types and attributes between xDSL's objects and ours."""

from __future__ import annotations

from collections.abc import Collection
from operator import attrgetter
from typing import Any

from xdsl.dialects import builtin
from xdsl.ir import Operation, TypeAttribute, affine
from xdsl.parser import Parser
from xdsl.utils.exceptions import ParseError, VerifyException

from bufferize.hosts.reader import Reader
from bufferize.hosts.shapes import lanes_from, shape_from, sizes_from
from bufferize.hosts.xdsl import classes
from bufferize.ir.affine import ZERO, AffineMap, Expression, Operator
from bufferize.ir.attributes import UNIT, Elements, Integer, Ints, Spelled, Symbol, Unit
from bufferize.ir.errors import BufferizeError, Location
from bufferize.ir.forms import INDEX_FORM, Family, Form, read_mnemonic
from bufferize.ir.layouts import as_layout
from bufferize.ir.record import Opaque
from bufferize.ir.types import (
    I1,
    Attribute,
    FunctionType,
    MemRef,
    Scalar,
    Strided,
    Tensor,
    Type,
    form_of,
)
from bufferize.limits import MAX_LOCATIONS

_NONE = builtin.NoneAttr()
_RENAMED = {"global": "global_attr"}
"""Attributes that xDSL's `ml_program` has under another name than MLIR's."""


class Codec(Reader):
    def __init__(self) -> None:
        super().__init__()
        self.name_of = classes.name_of
        self.block_of = attrgetter("parent")
        self.ops_of = attrgetter("ops")
        self.arguments_of = attrgetter("args")
        self.walk = _walk
        self._host_types: dict[Type, Any] = {}
        self._attributes: dict[int, tuple[Any, Attribute]] = {}
        """By identity: hashing costs more than decoding. Each entry keeps its key alive."""
        self._host_attributes: dict[Any, Any] = {}

    def attribute_names(self, origin: Operation) -> Collection[str]:
        return [*origin.properties, *origin.attributes]

    def attribute(self, origin: Operation, name: str) -> Attribute | None:
        host = origin.get_attr_or_prop(name)
        if host is None and name in _RENAMED:
            host = origin.properties.get(_RENAMED[name])
        return None if host is None else self.decode(host)

    def can_store(self, element: Type, origin: Any) -> bool:
        return not isinstance(element, Tensor)

    def can_encode(self, attribute: Attribute, origin: Any) -> bool:
        try:
            self.encode(attribute)
        except (BufferizeError, VerifyException, IndexError, TypeError, ValueError):
            return False
        return True

    def locations(self, origin: Operation) -> list[Location]:
        found = []
        pending: list[Any] = [origin.location]
        for _ in range(MAX_LOCATIONS):
            if not pending:
                break
            match pending.pop():
                case builtin.FileLineColLoc(filename=file, line=line, column=column):
                    found.append(Location(file.data, line.data, column.data))
                case builtin.NameLoc(location=child):
                    pending.append(child)
                case builtin.CallSiteLoc(caller=caller, callee=callee):
                    pending += [caller, callee]
                case builtin.FusedLoc(locations=builtin.ArrayAttr(data=parts)):
                    pending += parts[::-1]
        return found

    def decode_type(self, host: Any) -> Type:
        type_ = self.types.get(host)
        if type_ is None:
            type_ = self.types[host] = self._new_type(host)
            self._host_types[type_] = host
        return type_

    def _new_type(self, host: Any) -> Type:
        if isinstance(host, builtin.FunctionType):
            inputs, results = (tuple(map(self.decode_type, x)) for x in (host.inputs, host.outputs))
            return FunctionType(inputs, results)
        if isinstance(host, builtin.TensorType):
            element = self.decode_type(host.element_type)
            return Tensor(shape_from(host.get_shape()), element, self._optional(host.encoding))
        if isinstance(host, builtin.UnrankedTensorType):
            return Tensor(None, self.decode_type(host.element_type))
        if isinstance(host, builtin.MemRefType):
            element, space = self.decode_type(host.element_type), self._optional(host.memory_space)
            layout = as_layout(self._optional(host.layout))
            return MemRef(shape_from(host.get_shape()), element, layout, space)
        if isinstance(host, builtin.UnrankedMemRefType):
            space = self._optional(host.memory_space)
            return MemRef(None, self.decode_type(host.element_type), None, space)
        return Scalar.decoded(str(host), self._form(host))

    def _form(self, host: Any) -> Form | None:
        if isinstance(host, builtin.IndexType):
            return INDEX_FORM
        if isinstance(host, builtin.IntegerType):
            has_sign = host.signedness.data is not builtin.Signedness.SIGNLESS
            return Form(Family.INTEGER, host.bitwidth, has_sign)
        if isinstance(host, builtin.AnyFloat):
            return Form(Family.FLOAT, host.bitwidth)
        if not isinstance(host, (builtin.ComplexType, builtin.VectorType)):
            return None
        element = form_of(self.decode_type(host.element_type))
        if isinstance(host, builtin.ComplexType):
            return Form(Family.COMPLEX, element=element)
        lanes = lanes_from(host.get_shape(), host.get_scalable_dims())
        return Form(Family.VECTOR, element=element, lanes=lanes)

    def _optional(self, host: Any) -> Attribute | None:
        return None if isinstance(host, builtin.NoneAttr) else self.decode(host)

    def decode(self, host: Any) -> Attribute:
        known = self._attributes.get(id(host))
        if known is None:
            known = self._attributes[id(host)] = host, self._new_attribute(host)
        return known[1]

    def _new_attribute(self, host: Any) -> Attribute:
        match type(host).__name__:
            case "DenseArrayBase" if host.elt_type in (builtin.i32, builtin.i64):
                return Ints(host.get_values(), host.elt_type.bitwidth)
            case "IntegerAttr":
                number, type_ = host.value.data, self.decode_type(host.type)
                return bool(number) if type_ == I1 else Integer(number, type_)
            case "StringAttr":
                return str(host.data)
            case "SymbolRefAttr" if not host.nested_references.data:
                return Symbol(host.root_reference.data)
            case "StridedLayoutAttr":
                return Strided(tuple(host.get_strides()), host.get_offset())
            case "UnitAttr":
                return UNIT
            case "ArrayAttr":
                return tuple([self.decode(item) for item in host.data])
            case "DictionaryAttr":
                return {name: self.decode(item) for name, item in host.data.items()}
            case "AffineMapAttr":
                map_ = host.data
                results = [Expression.decoded(result, _split) for result in map_.results]
                return AffineMap.decoded(map_.num_dims, map_.num_symbols, results, host)
            case "FloatAttr" | "DenseResourceAttr":
                return Opaque(host)
            case "DenseIntOrFPElementsAttr":
                return Elements(host, self._splat(host))
        if isinstance(host, TypeAttribute):
            return self.decode_type(host)
        return Opaque(host, read_mnemonic(str(host)))

    def _splat(self, dense: Any) -> Attribute | None:
        """Compares bytes, since `is_splat` unpacks every element, and takes -0.0 for 0.0."""
        data, element = dense.data.data, dense.get_element_type()
        if not data or isinstance(element, builtin.ComplexType):
            return None
        size = element.compile_time_size
        is_splat = data.startswith(memoryview(data)[size:])
        return self.decode(next(dense.iter_attrs())) if is_splat else None

    def encode_type(self, type_: Type) -> Any:
        host = self._host_types.get(type_)
        if host is None:
            host = self._host_types[type_] = self._new_host_type(type_)
        return host

    def _new_host_type(self, type_: Type) -> Any:
        if isinstance(type_, Scalar):
            return _parse(type_.text)
        if isinstance(type_, FunctionType):
            inputs, results = (list(map(self.encode_type, types)) for types in type_)
            return builtin.FunctionType.from_lists(inputs, results)
        element = self.encode_type(type_.element)
        if isinstance(type_, Tensor):
            if type_.shape is None:
                return builtin.UnrankedTensorType(element)
            encoding = self._or_none(type_.encoding)
            return builtin.TensorType(element, sizes_from(type_.shape), encoding)
        layout, space = self._or_none(type_.layout), self._or_none(type_.space)
        if type_.shape is None:
            return builtin.UnrankedMemRefType(element, space)
        return builtin.MemRefType(element, sizes_from(type_.shape), layout, space)

    def _or_none(self, attribute: Attribute | None) -> Any:
        return _NONE if attribute is None else self.encode(attribute)

    def encode(self, attribute: Attribute) -> Any:
        if isinstance(attribute, dict):
            return builtin.DictionaryAttr({k: self.encode(v) for k, v in attribute.items()})
        if type(attribute) is tuple:
            items: tuple[Any, ...] = attribute
            return builtin.ArrayAttr([self.encode(item) for item in items])
        if isinstance(attribute, (Opaque, Elements)):
            return attribute.handle
        host = self._host_attributes.get(attribute)
        if host is None:
            host = self._host_attributes[attribute] = self._new_host_attribute(attribute)
        return host

    def _new_host_attribute(self, attribute: Any) -> Any:
        match attribute:
            case bool():
                return builtin.IntegerAttr.from_bool(attribute)
            case str():
                return builtin.StringAttr(attribute)
            case Integer():
                return builtin.IntegerAttr(attribute.value, self.encode_type(attribute.type))
            case Ints():
                element = builtin.IntegerType(attribute.bits)
                return builtin.DenseArrayBase.from_list(element, attribute.values)
            case Symbol():
                return builtin.SymbolRefAttr(attribute.name)
            case Unit():
                return builtin.UnitAttr()
            case Spelled():
                return _parse(attribute.text)
            case Strided():
                return builtin.StridedLayoutAttr(attribute.strides, attribute.offset)
            case AffineMap(handle=None):
                results = tuple(
                    affine.AffineConstantExpr(0) if dim == ZERO else affine.AffineDimExpr(dim)
                    for dim in attribute.results
                )
                return builtin.AffineMapAttr(affine.AffineMap(attribute.dims, 0, results))
            case AffineMap():
                return attribute.handle
        return self.encode_type(attribute)


def _walk(root: Operation) -> list[Any]:
    found = []
    pending = [root]
    while pending:
        op = pending.pop()
        found.append(op)
        if op.next_op is not None and op is not root:
            pending.append(op.next_op)
        for region in reversed(op.regions):
            pending += [x.first_op for x in reversed(region.blocks) if x.first_op is not None]
    return found


def _split(expression: Any) -> tuple[Operator, int | tuple[Any, Any]]:
    if isinstance(expression, affine.AffineDimExpr):
        return Operator.DIM, expression.position
    if isinstance(expression, affine.AffineSymExpr):
        return Operator.SYMBOL, expression.position
    if isinstance(expression, affine.AffineConstantExpr):
        return Operator.CONSTANT, expression.value
    return Operator(expression.kind.get_token()), (expression.lhs, expression.rhs)


def _parse(text: str) -> Any:
    try:
        # The parser stops after one attribute. In brackets, nothing can be left unread.
        array: Any = Parser(classes.stock_context(), f"[{text}]").parse_attribute()
        return array.data[0]
    except ParseError as error:
        raise BufferizeError(f"xDSL cannot read '{text}': {error.msg}") from None
