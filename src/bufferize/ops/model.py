"""The questions that passes ask about an op. The defaults are the safe answers."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from enum import Enum, auto
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

from bufferize.ir.attributes import Symbol
from bufferize.ir.graph import Block, Op, Value
from bufferize.ir.types import Attribute, MemRef, Tensor, is_reference
from bufferize.limits import MAX_FULLY_LINKED
from bufferize.ops.builders import ShapedBuilder, TensorBuilder
from bufferize.ops.rewriter import Rewriter
from bufferize.ops.use import UNKNOWN, Use

if TYPE_CHECKING:
    from bufferize.ops.sizing import Sizing


class RegionKind(Enum):
    """How an op runs its regions. Each kind allows all that the ones before it do."""

    ONCE = auto()
    """Each at most once."""
    SEQUENTIAL = auto()
    """Any number of times, one run after the other."""
    PARALLEL = auto()
    """Runs may overlap in time, and all are over when the op is."""
    ASYNCHRONOUS = auto()
    """Runs may go on while the ops behind it run."""

    @cached_property
    def repeats(self) -> bool:
        return self is not RegionKind.ONCE

    @cached_property
    def overlaps(self) -> bool:
        """Whether a run may overlap in time with another."""
        return self in (RegionKind.PARALLEL, RegionKind.ASYNCHRONOUS)


ONCE, SEQUENTIAL, PARALLEL, ASYNCHRONOUS = RegionKind


def tensor_positions(values: Sequence[Value]) -> list[int]:
    positions = []
    for position, value in enumerate(values):
        if type(value.type) is Tensor:
            positions.append(position)
    return positions


def takes_memrefs(op: Op) -> bool:
    for value in op.operands:  # noqa: SIM110  (a generator is measurably slower here)
        if type(value.type) is MemRef:
            return True
    return False


def touches_tensors(op: Op) -> bool:
    for value in op.operands:
        if type(value.type) is Tensor:
            return True
    for value in op.results:
        if type(value.type) is Tensor:
            return True
    if not op.regions:
        return False
    return any(type(arg.type) is Tensor for block in op.blocks() for arg in block.args)


class Tag(NamedTuple):
    """A buffer, a barrier or a group through which an op signals that its work is over."""

    value: Value
    element: Hashable | None = ()
    """Each wait for this element completes one piece of work. None if waits cannot be counted."""


Event: TypeAlias = Value | Tag | str
"""The end of some work: a token, a tag, or the name of a queue."""
Meaning: TypeAlias = Callable[..., object]
"""Given an op, and its operands as NumPy values, returns its results."""


class OpModel:
    """Subclass this to teach an op that no ready-made model fits.

    A tensor result that no `Use` targets lives in a new buffer.
    """

    pure = False
    """Its results are its only effect, so it may be moved, or erased when they are unused."""
    closed = False
    """No op may be added to its regions; what they need goes before it."""
    declares = False
    """It has a tensor in an attribute, and is rewritten before everything else."""
    meaning: Meaning | None = None
    """What it computes, so that a check can run it. A subclass may define it as a method."""

    def describe(self, op: Op) -> Sequence[Use]:
        """One `Use` for each tensor operand, in order."""
        return [Use(op, index, reads=True) for index in tensor_positions(op.operands)]

    def rewrite(self, op: Op, rewriter: Rewriter) -> None:
        """Turn `op`, whose tensor operands are buffers by now, into ops on buffers."""
        raise op.error(f"the model of '{op.name}' has no rewrite; give it one")

    def resolve_conflict(
        self, op: Op, use: Use, old: Value, builder: ShapedBuilder
    ) -> Value | None:
        """A new tensor or buffer for an operand that cannot work in `old`. None asks for a copy."""
        return None

    def expand(self, op: Op) -> None:
        """Optionally, replace `op` by tensor ops that name their destinations."""

    @cached_property
    def expands(self) -> bool:
        return type(self).expand is not OpModel.expand

    def is_pure(self, op: Op) -> bool:
        return self.pure

    def has_effects(self, op: Op) -> bool:
        """Whether it may look at a memref, change one, or stop the program. Its regions aside."""
        return not self.is_pure(op) or takes_memrefs(op)

    def may_trap(self, op: Op) -> bool:
        """Whether some operands make it fail or go out of bounds. It then stays below checks."""
        return True

    def is_fill(self, op: Op) -> bool:
        """Whether all that it does is to set every element of its destination from scalars."""
        return False

    def is_copy(self, op: Op) -> bool:
        """Whether all that it does is to copy its first operand into its second."""
        return False

    def is_cheap(self, op: Op) -> bool:
        """Whether computing its one result again costs no more than a copy of it."""
        return self.is_fill(op)

    @cached_property
    def may_be_cheap(self) -> bool:
        return (
            type(self).is_cheap is not OpModel.is_cheap or type(self).is_fill is not OpModel.is_fill
        )

    def recompute(self, op: Op, builder: TensorBuilder) -> Value:
        """For a cheap op, its result once more, in a buffer of its own. Else the old result."""
        if op.regions:
            return op.result
        twin = op.clone()
        for use in self.describe(op):
            if use.writes and not use.reads:
                twin.set_operand(use.index, builder.empty_like(use.value))
        builder.block.insert(twin, builder.before)
        return twin.result

    def rearranges(self, op: Op) -> Sequence[int] | None:
        """If it only transposes or repeats its first operand: for each result axis, the operand's.

        -1 stands for a new axis, along which the operand is repeated.
        """
        return None

    @cached_property
    def may_rearrange(self) -> bool:
        return type(self).rearranges is not OpModel.rearranges

    def view_type(self, op: Op, source: MemRef) -> MemRef | None:
        """For a view, the type that it gives of such a buffer. None if that would take a copy."""
        return None

    @cached_property
    def has_view_type(self) -> bool:
        return type(self).view_type is not OpModel.view_type

    def needs_dense(self, op: Op) -> bool:
        """Whether it may have to copy a buffer that is not dense."""
        return False

    def accepts_layout(self, op: Op, type_: MemRef) -> bool:
        """Whether it is about as well off with a buffer of this type as with a dense one."""
        return type_.layout is None or not self.needs_dense(op)

    def ignores_layout(self, op: Op) -> bool:
        """Whether it reads even a transposed or a repeating view as fast as a dense buffer."""
        return False

    def infer_sizes(self, op: Op, sizing: Sizing) -> None:
        """Tell what its uses do not: its integers, its dynamic sizes, and what holds behind it."""

    def infer_on_entry(self, op: Op, block: Block, sizing: Sizing) -> None:
        """Tell what holds when it passes control to a block of its own, or to a successor."""

    def memory_space(self, op: Op) -> Attribute | None:
        """The memory space that it states for its result, if that is not the default one."""
        return None

    def region_kind(self, op: Op) -> RegionKind:
        return PARALLEL

    def runs(self, op: Op) -> int | None:
        """How often one run of the op runs its regions, at most. None if that is not known."""
        return None if self.region_kind(op).repeats else 1

    def is_undefined(self, op: Op) -> bool:
        """Whether the contents of its results are arbitrary."""
        return False

    def is_read_only(self, op: Op) -> bool:
        """Whether the buffers of its results must not be written."""
        return False

    def references(self, op: Op) -> Sequence[str]:
        """The functions that it names, if it is no call. Those keep the plainest convention."""
        symbol = op.attr("callee")
        return (symbol.name,) if isinstance(symbol, Symbol) else ()

    def loads(self, op: Op) -> Hashable | None:
        """The buffer that its result is a view of, if others can reach it: a memref or a name."""
        return None

    def changes(self, op: Op) -> Sequence[Hashable]:
        """The memrefs that it may write or free, and the names of the globals."""
        return [value for value in op.operands if type(value.type) is MemRef]

    def assumed_alignment(self, op: Op) -> int:
        """What it takes for granted of the addresses that it accesses."""
        return 1

    def derives(self, op: Op) -> Sequence[Value]:
        """The results that may point where its operands do: memrefs, pointers and the like."""
        return [x for x in op.results if type(x.type) is MemRef or is_reference(x.type)]

    def starts(self, op: Op) -> Sequence[Event]:
        """If it goes on using its buffers, the events any of which tells that it is done."""
        return ()

    def awaits(self, op: Op) -> Sequence[Event]:
        """The events that have come when it is over."""
        return ()

    def keeps(self, op: Op) -> bool:
        """Whether it may go on using its buffers, with nothing to tell when it is done."""
        return False


class Unknown(OpModel):
    """An op without a model. It stays on tensors, so it writes none, but may return any."""

    def describe(self, op: Op) -> Sequence[Use]:
        uses = super().describe(op)
        inner = [arg for block in op.blocks() for arg in block.args]
        shared = [value for value in (*op.results, *inner) if type(value.type) is Tensor]
        for position, use in enumerate(uses):
            # Targets of one use share a buffer, so one of them can stand for all.
            use.targets = shared if position < MAX_FULLY_LINKED else shared[:1]
            use.relation = UNKNOWN
        return uses

    def region_kind(self, op: Op) -> RegionKind:
        return ASYNCHRONOUS

    def keeps(self, op: Op) -> bool:
        """Unless a model's rewrite or a hook has made it, in place of an op that is known."""
        return op.handle is not None

    def is_read_only(self, op: Op) -> bool:
        return True


UNKNOWN_OP = Unknown()
