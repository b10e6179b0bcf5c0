"""Affine maps, and their results as trees."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from enum import Enum
from functools import cache
from typing import Any, ClassVar, Final, NamedTuple, TypeAlias
from weakref import WeakValueDictionary

from bufferize.ir.record import Record


class Operator(Enum):
    DIM = "d"
    SYMBOL = "s"
    CONSTANT = ""
    ADD = "+"
    MUL = "*"
    MOD = "mod"
    FLOOR_DIV = "floordiv"
    CEIL_DIV = "ceildiv"


_DIVISIONS = (Operator.MOD, Operator.FLOOR_DIV, Operator.CEIL_DIV)

Split: TypeAlias = Callable[[Any], tuple[Operator, int | tuple[Any, Any]]]
"""Takes one node of a host's expression apart: into its number, or its two sides."""


class Expression(NamedTuple):
    operator: Operator
    number: int = 0
    """The value of a constant, or the position of a dimension or a symbol."""
    operands: tuple[Expression, ...] = ()
    """Two, but a sum has all its terms."""

    @staticmethod
    def decoded(host: Any, split: Split) -> Expression:
        """A long sum takes no deep recursion."""
        terms, pending = [], [host]
        while pending:
            operator, parts = split(pending.pop())
            if isinstance(parts, int):
                terms.append(Expression(operator, parts))
            elif operator is Operator.ADD:
                pending += parts[::-1]
            else:
                sides = tuple([Expression.decoded(side, split) for side in parts])
                terms.append(Expression(operator, 0, sides))
        return terms[0] if len(terms) == 1 else Expression(Operator.ADD, 0, tuple(terms))

    @property
    def constant(self) -> int | None:
        return self.number if self.operator is Operator.CONSTANT else None

    @property
    def terms(self) -> tuple[Expression, ...]:
        return self.operands if self.operator is Operator.ADD else (self,)

    def dims(self) -> set[int]:
        return {node.number for node in self._nodes() if node.operator is Operator.DIM}

    def may_trap(self) -> bool:
        """Whether it divides by anything but a positive constant."""
        divisors = (node.operands[1] for node in self._nodes() if node.operator in _DIVISIONS)
        return any((divisor.constant or 0) <= 0 for divisor in divisors)

    def _nodes(self) -> Iterator[Expression]:
        yield self
        for operand in self.operands:
            yield from operand._nodes()


ZERO: Final = -1
"""A result of an affine map that is the constant 0."""
COMPUTED: Final = -2
"""A result of an affine map that is neither one dimension nor 0."""


class AffineMap(Record):
    """Each result is the position of a dimension, ZERO or COMPUTED. Equal maps are one object."""

    __slots__ = ("__weakref__", "_expressions", "dims", "handle", "is_permutation", "results")
    __eq__, __hash__ = object.__eq__, object.__hash__
    _existing: ClassVar[WeakValueDictionary[object, AffineMap]] = WeakValueDictionary()

    dims: int
    results: tuple[int, ...]
    is_permutation: bool
    handle: Any
    """The host's attribute. Only a map with symbols or COMPUTED results needs it."""
    _expressions: tuple[Expression, ...]

    def __new__(cls, dims: int, results: tuple[int, ...], handle: Any = None) -> AffineMap:
        # The bindings' objects refuse to be compared with those of another class.
        key = dims, results, type(handle), handle
        map_ = cls._existing.get(key)
        if map_ is None:
            map_ = super().__new__(cls)
            map_.dims, map_.results, map_.handle, map_._expressions = dims, results, handle, ()
            map_.is_permutation = len(results) == dims and sorted(results) == list(range(dims))
            map_ = cls._existing.setdefault(key, map_)
        return map_

    @staticmethod
    def decoded(dims: int, symbols: int, results: Sequence[Expression], host: Any) -> AffineMap:
        brief = tuple(
            [
                x.number if x.operator is Operator.DIM else ZERO if x.constant == 0 else COMPUTED
                for x in results
            ]
        )
        map_ = AffineMap(dims, brief, host if symbols or COMPUTED in brief else None)
        map_._expressions = tuple(results)
        return map_

    @property
    def expressions(self) -> tuple[Expression, ...]:
        """The results in full."""
        return self._expressions or tuple(
            Expression(Operator.CONSTANT) if dim == ZERO else Expression(Operator.DIM, dim)
            for dim in self.results
        )

    @property
    def constant(self) -> int | None:
        """Its only result, if that is a number."""
        return self.expressions[0].constant if len(self.results) == 1 else None

    def __str__(self) -> str:
        if self.handle is not None:
            return str(self.handle)
        dims = ", ".join(f"d{dim}" for dim in range(self.dims))
        results = ", ".join("0" if dim == ZERO else f"d{dim}" for dim in self.results)
        return f"affine_map<({dims}) -> ({results})>"

    def __repr__(self) -> str:
        return f"AffineMap({self.dims}, {self.results})"

    @staticmethod
    @cache
    def identity(rank: int) -> AffineMap:
        return AffineMap(rank, tuple(range(rank)))

    @staticmethod
    @cache
    def nothing(rank: int) -> AffineMap:
        """That of a scalar."""
        return AffineMap(rank, ())
