"""The results of affine maps, as trees."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from enum import Enum
from typing import Any, NamedTuple, TypeAlias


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
