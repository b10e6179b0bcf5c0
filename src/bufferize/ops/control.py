"""Models of control flow. They only say where values go; the passes do the rest, for any op."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from math import inf
from typing import TYPE_CHECKING, NamedTuple

from bufferize.ir.attributes import Ints, Symbol
from bufferize.ir.attributes import segments as segment_sizes
from bufferize.ir.graph import Block, Op, Value
from bufferize.ir.types import Attribute, FunctionType, MemRef, Tensor, is_integer
from bufferize.ops.model import ONCE, SEQUENTIAL, OpModel, RegionKind, tensor_positions
from bufferize.ops.segments import OPERANDS, replace_operands
from bufferize.ops.use import UNKNOWN, Use

if TYPE_CHECKING:
    from bufferize.ops.sizing import Sizing

Passing = tuple[Sequence[Value], Sequence[Value]]
"""Values, and those that they may become, position by position."""

OWNED = "bufferize.owned"
"""On a memref result: whether the caller has to free it."""
MAX_SHAPE = "bufferize.max_shape"
"""On an argument: the largest size of each dimension. On an integer, its largest value."""


class Routing(OpModel):
    """An op that hands values on to block arguments or to its results."""

    def flows(self, op: Op) -> list[Passing]:
        raise NotImplementedError

    def changes(self, op: Op) -> Sequence[Hashable]:
        return ()


class Exit(OpModel):
    """The terminator of a region of a `Branching` or a `Loop`. It needs no declaration."""

    pure = True

    def describe(self, op: Op) -> Sequence[Use]:
        uses = []
        for index in tensor_positions(op.operands):
            uses.append(use := Use(op, index, True))
            use.must_be_in_place = True
        return uses

    def changes(self, op: Op) -> Sequence[Hashable]:
        return ()


EXIT = Exit()


class RegionBranch(Routing):
    """An op whose regions hand values to each other and to its results."""

    pure = True


class Branching(RegionBranch):
    """Runs one of its regions once. The operands of that region's terminator are its results."""

    def __init__(self, closed: bool = False) -> None:
        self.closed = closed

    def region_kind(self, op: Op) -> RegionKind:
        return ONCE

    def exits(self, op: Op) -> list[Op]:
        """The terminators that leave the op."""
        exits = []
        for block in op.blocks():
            end = block.terminator
            if not end.successors and len(end.operands) == len(op.results):
                exits.append(end)
        return exits

    def flows(self, op: Op) -> list[Passing]:
        return [(end.operands, op.results) for end in self.exits(op)]


class StackScope(Branching):
    """What its region puts on the stack ends with that region."""


class RegionEdge(NamedTuple):
    """A terminator in a loop, whose operands from `first` on become `args`, or else `results`."""

    terminator: Op
    first: int
    args: list[Value]
    results: list[Value]

    @property
    def values(self) -> list[Value]:
        return self.terminator.operands[self.first :]


class Loop(RegionBranch):
    """A sequential loop in one region, which carries its last operands and returns them.

    leading: how many arguments of the body are not carried, such as the induction variable.
    trip_count: the number of iterations, where that is a constant.
    """

    def __init__(
        self, leading: int = 1, trip_count: Callable[[Op], int | None] = lambda op: None
    ) -> None:
        self.leading = leading
        self.trip_count = trip_count

    def region_kind(self, op: Op) -> RegionKind:
        return SEQUENTIAL

    def runs(self, op: Op) -> int | None:
        return self.trip_count(op)

    def most_trips(self, op: Op, sizing: Sizing) -> float:
        """An upper bound of the number of iterations, which may be infinite."""
        trips = self.trip_count(op)
        return inf if trips is None else trips

    def carried(self, op: Op) -> list[Value]:
        """The block arguments that start as the op's last operands."""
        return op.regions[0][0].args[self.leading :]

    def first_init(self, op: Op) -> int:
        return len(op.operands) - len(self.carried(op))

    def edges(self, op: Op) -> list[RegionEdge]:
        """One for each region, in the order in which they run. The last leads back to the first."""
        return [RegionEdge(op.body.terminator, 0, self.carried(op), op.results)]

    def flows(self, op: Op) -> list[Passing]:
        found: list[Passing] = [(op.operands[self.first_init(op) :], self.carried(op))]
        for edge in self.edges(op):
            found += [(edge.values, edge.args), (edge.args, edge.results)]
        return found

    def may_skip(self, op: Op) -> bool:
        """Whether the initial values can become the results with no region run."""
        return not self.trip_count(op)

    def set_inits(self, op: Op, inits: list[Value], first: int) -> None:
        replace_operands(op, first, inits)


class SharedOutputs(OpModel):
    """A parallel loop whose iterations each insert into the tensors that are its last operands."""

    pure = True

    def shared(self, op: Op) -> list[Value]:
        return op.body.args[len(op.body.args) - len(op.results) :]

    def describe(self, op: Op) -> Sequence[Use]:
        first = len(op.operands) - len(op.results)
        return [
            Use(op, first + k, reads=True, writes=True, result=result)
            for k, result in enumerate(op.results)
        ]

    def infer_on_entry(self, op: Op, block: Block, sizing: Sizing) -> None:
        for arg, output in zip(self.shared(op)[::-1], op.operands[::-1]):
            sizing.set_like(arg, output)

    def drop_outputs(self, op: Op) -> None:
        raise NotImplementedError


class Edge(NamedTuple):
    """The operands from `first` on become the arguments of `target`."""

    target: Block
    first: int


class Jump(Routing):
    """A terminator with successors, whose last operands are their arguments, in order.

    segments: given the number of arguments of each successor, the attributes that record those.
        By default they are the last entries of `operandSegmentSizes`, if it has that.
    """

    def __init__(self, segments: Callable[[list[int]], dict[str, Attribute]] | None = None) -> None:
        self.segments = segments

    def edges(self, op: Op) -> list[Edge]:
        first = len(op.operands) - sum(len(block.args) for block in op.successors)
        edges = []
        for block in op.successors:
            edges.append(Edge(block, first))
            first += len(block.args)
        return edges

    def set_arguments(self, op: Op, leading: int, arguments: Sequence[Sequence[Value]]) -> None:
        operands = [*op.operands[:leading], *(value for group in arguments for value in group)]
        counts = [len(group) for group in arguments]
        attrs = self.segments(counts) if self.segments else {}
        if not self.segments and (sizes := op.ints(OPERANDS)):
            attrs[OPERANDS] = segment_sizes(*sizes[: -len(counts)], *counts)
        op.become(op.name, operands, attrs)

    def describe(self, op: Op) -> Sequence[Use]:
        return [
            Use(op, first + k, result=arg, relation=UNKNOWN)
            for target, first in self.edges(op)
            for k, arg in enumerate(target.args)
            if type(arg.type) is Tensor
        ]

    def flows(self, op: Op) -> list[Passing]:
        edges = self.edges(op)
        return [(op.operands[first : first + len(to.args)], to.args) for to, first in edges]


class Function(OpModel):
    """`func.func`, or an op with its attributes.

    call: the name of an op that calls it, given only a `callee` and the arguments.
    """

    call: str | None = None

    def __init__(self, call: str | None = None) -> None:
        self.call = call

    def region_kind(self, op: Op) -> RegionKind:
        return ONCE

    @staticmethod
    def signature(op: Op) -> FunctionType:
        type_: FunctionType = op.attr("function_type")
        return type_

    @staticmethod
    def is_declaration(op: Op) -> bool:
        return not op.regions[0]

    @staticmethod
    def is_public(op: Op) -> bool:
        return op.attr("sym_visibility") in (None, "public")

    @staticmethod
    def annotations(op: Op, kind: str, count: int) -> list[dict[str, Attribute]]:
        """Copies of `arg_attrs` or `res_attrs`, one for each of `count` arguments or results."""
        given = op.attr(kind) or ()
        return [dict(given[k]) if k < len(given) else {} for k in range(count)]

    @staticmethod
    def max_shapes(op: Op) -> dict[Value, tuple[int, ...]]:
        """The arguments that are given a bound, with that."""
        stated = zip(op.body.args, op.attr("arg_attrs") or ())
        shapes = {arg: attrs.get(MAX_SHAPE) for arg, attrs in stated}
        return {
            arg: shape.values
            for arg, shape in shapes.items()
            if isinstance(shape, Ints) and len(shape.values) == _count_of_sizes(arg)
        }

    @staticmethod
    def annotate(op: Op, kind: str, annotations: list[dict[str, Attribute]]) -> None:
        op.set_attr(kind, tuple(annotations) if any(annotations) else None)


def _count_of_sizes(arg: Value) -> int | None:
    if isinstance(arg.type, (Tensor, MemRef)):
        return None if arg.type.shape is None else len(arg.type.shape)
    return 1 if is_integer(arg.type) else None


class Return(Exit):
    pure = False


class FunctionAddress(OpModel):
    """Gives the function that its attribute names, as a value."""

    def __init__(self, attribute: str = "value") -> None:
        self.attribute = attribute

    def references(self, op: Op) -> Sequence[str]:
        symbol = op.attr(self.attribute)
        return (symbol.name,) if isinstance(symbol, Symbol) else ()


class Call(OpModel):
    """Its operands, but for the `leading` ones, are the callee's arguments.

    attribute: the one that names the callee. Where it is missing, the first operand is called.
    """

    def __init__(self, leading: int = 0, attribute: str = "callee") -> None:
        self.leading = leading
        self.attribute = attribute

    def callee(self, op: Op) -> str | None:
        """None for an indirect call."""
        symbol = op.attr(self.attribute)
        return symbol.name if isinstance(symbol, Symbol) else None

    def describe(self, op: Op) -> Sequence[Use]:
        return [Use(op, index, reads=True, writes=True) for index in tensor_positions(op.operands)]

    def needs_dense(self, op: Op) -> bool:
        return True
