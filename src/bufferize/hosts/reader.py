"""What lifting and the passes ask of a host's codec, and the answers that all hosts share."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Sequence, Sized
from typing import Any

from bufferize.hosts import scalar_bodies
from bufferize.ir.bodies import SealedBody
from bufferize.ir.builder import Builder
from bufferize.ir.errors import Location
from bufferize.ir.graph import A, Block, Op, T, Value
from bufferize.ir.types import Attribute, Type, element_type


class Reader:
    """MLIR and xDSL name the parts of an op alike. These stand for the few that they do not."""

    walk: Callable[[Any], list[Any]]
    """An op and all that it holds, each before its own nested ops."""
    name_of: Callable[[Any], str]
    block_of: Callable[[Any], Any]
    ops_of: Callable[[Any], Sized]
    arguments_of: Callable[[Any], Iterable[Any]]

    def __init__(self) -> None:
        self.unsegmented: set[tuple[str, str]] = set()
        self.types: dict[Any, Type] = {}
        """What `decode_type` has returned so far."""
        self._derived: dict[tuple[int, object], tuple[Any, object]] = {}
        """By identity, which is much quicker to hash. Each entry keeps its attribute alive."""

    def decode_type(self, host: Any) -> Type:
        raise NotImplementedError

    def decoded_types(self) -> Iterable[Type]:
        return self.types.values()

    def attribute(self, origin: Any, name: str) -> Attribute | None:
        raise NotImplementedError

    def attribute_names(self, origin: Any) -> Collection[str]:
        raise NotImplementedError

    def locations(self, origin: Any) -> list[Location]:
        raise NotImplementedError

    def can_store(self, element: Type, origin: Any) -> bool:
        raise NotImplementedError

    def can_encode(self, attribute: Attribute, origin: Any) -> bool:
        raise NotImplementedError

    def derived(self, attribute: A, derive: Callable[[A], T]) -> T:
        key = id(attribute), derive
        known = self._derived.get(key)
        if known is None:
            known = self._derived[key] = derive(attribute), attribute
        result: T = known[0]
        return result

    def result_type(self, origin: Any) -> Type:
        host = origin.results[0].type
        return self.types.get(host) or self.decode_type(host)

    def open_body(self, op: Op) -> None:
        body = op.sealed
        assert body is not None
        op.unseal()
        op.become(op.name)
        types = [element_type(value.type) for value in op.operands[: len(body.used)]]
        inside = Builder(Block(types), None, op)
        op.add_region([inside.block])

        def copy(part: SealedBody, arguments: Sequence[Value]) -> list[Value]:
            values = body.captures | dict(zip(part.arguments, arguments))
            *inner, end = part.ops
            for host in inner:
                twin = Op(self.name_of(host), [values[x] for x in host.operands], self, host)
                twin.inherits = True
                twin.results = [Value(self.decode_type(x.type), twin) for x in host.results]
                values.update(zip(host.results, twin.results))
                inside.block.insert(twin, None)
            return [values[x] for x in end.operands]

        inside.op(scalar_bodies.YIELD, scalar_bodies.assemble(body, inside.block.args, copy))
