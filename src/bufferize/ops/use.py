"""What an op does to the buffer of one of its tensor operands."""

from __future__ import annotations

from collections.abc import Sequence
from enum import Enum, auto

from bufferize.ir.graph import Block, Op, Value
from bufferize.ir.slices import Slice
from bufferize.ir.types import INDEX


class Relation(Enum):
    """How a result lies in the buffer of the operand that it shares."""

    SAME = auto()
    """The same elements, in the same shape."""
    RESHAPED = auto()
    """The same elements, in the same order."""
    PART = auto()
    """The slice that `Use.part` names."""
    UNKNOWN = auto()
    """Somewhere in it, or in another buffer altogether."""


SAME, RESHAPED, PART, UNKNOWN = Relation
_NO_VALUE = Value(INDEX, Block())


class Use:
    """What an op does to the buffer of one tensor operand."""

    __slots__ = (
        *("op", "index", "value", "reads", "writes", "targets", "relation"),
        *("part", "source", "elementwise", "must_be_in_place", "escapes"),
    )

    def __init__(
        self,
        op: Op,
        index: int,
        reads: bool = False,
        writes: bool = False,
        result: Value | None = None,
        relation: Relation = SAME,
        part: Slice | None = None,
        source: int | None = None,
        elementwise: bool = False,
        must_be_in_place: bool = False,
        escapes: bool = False,
    ) -> None:
        self.op = op
        self.index = index
        self.value = op.operands[index] if index >= 0 else _NO_VALUE
        self.reads = reads
        """Whether the old contents matter. They do for a write that may leave any element."""
        self.writes = writes
        self.targets: Sequence[Value] = () if result is None else (result,)
        """The values that share the buffer, unless the operand is copied."""
        self.relation = relation
        self.part = part
        """The slice that an extraction picks, or that an insertion overwrites."""
        self.source = source
        """For an insertion, the position of the operand that goes into `part`."""
        self.elementwise = elementwise
        """All such operands of an op are accessed element for element, reads first."""
        self.must_be_in_place = must_be_in_place
        """The op promises to work in this very buffer."""
        self.escapes = escapes
        """The buffer may be accessed through this op at any later time."""

    @staticmethod
    def implicit(op: Op, value: Value, writes: bool) -> Use:
        """A use of memory that is not among the op's tensor operands."""
        use = Use(op, -1, writes=writes)
        use.value = value
        return use

    def redirect(self, value: Value) -> None:
        """Give the op another operand of the same type, and keep its description."""
        memo = self.op.memo
        self.op.set_operand(self.index, value)
        # The op may have been described anew since, and that description names the old operand.
        is_current = memo is not None and use_at(memo[1], self.index) is self
        self.op.memo, self.value = memo if is_current else None, value


def use_at(uses: Sequence[Use], index: int) -> Use | None:
    """Among the uses of one op, that of an operand. It passes over scalar operands only."""
    position = min(index, len(uses) - 1)
    while position >= 0 and uses[position].index > index:
        position -= 1
    return uses[position] if position >= 0 and uses[position].index == index else None
