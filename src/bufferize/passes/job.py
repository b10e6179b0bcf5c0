"""What the stages of one run share."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple, TypeAlias

from bufferize.analysis.callgraph import CallGraph
from bufferize.ir.errors import BufferizeError
from bufferize.ir.graph import Op, Value
from bufferize.ir.types import Attribute
from bufferize.ops.options import Args, Options
from bufferize.ops.registry import Models
from bufferize.ops.state import State
from bufferize.passes.one_shot import restrict
from bufferize.passes.savings import Savings
from bufferize.passes.tensors import TensorFunction

ANY_SPACE, DEFAULT_SPACE = "*", "0"
MaxShapes: TypeAlias = (
    Mapping[str, int | Sequence[int]]
    | Mapping[int, int | Sequence[int]]
    | Mapping[str | int, int | Sequence[int]]
)
"""By the position of an argument, or by its name: `arg0`, or `main.arg0`."""


class ArenaOptions(NamedTuple):
    limits: Mapping[str, int]
    """The most bytes that one arena may take, by the spelling of its memory space."""
    bound: int | None = None
    """Of the arguments' dynamic dimensions, and of each size that does not follow from those."""
    max_shapes: MaxShapes | None = None

    @property
    def has_bounds(self) -> bool:
        return self.bound is not None or self.max_shapes is not None

    def limit(self, space: Attribute | None) -> int | None:
        spelling = DEFAULT_SPACE if space is None else str(space)
        return self.limits.get(spelling, self.limits.get(ANY_SPACE))


class PlacedBuffer(NamedTuple):
    op: Op
    """What was its allocation."""
    offset: int
    size: int
    first: int
    last: int


class ArenaPlan(NamedTuple):
    """The arena of one public function in one memory space."""

    function: str
    space: str | None
    size: int
    lower_bound: int
    """The most bytes that are needed at once."""
    alignment: int
    """What the caller has to give it."""
    buffers: list[PlacedBuffer]


class ArenaOverflow(BufferizeError):
    """An arena is larger than its limit."""

    size: int


class FramePlan(NamedTuple):
    """The part of an arena that one call takes, or one iteration of a parallel loop."""

    function: Op
    is_parallel: bool
    size: int
    buffers: list[PlacedBuffer]


class Job:
    """One run over one root: what is asked, and then what each stage leaves for later ones."""

    graph: CallGraph
    """From `deallocate` on."""

    def __init__(
        self,
        root: Op,
        models: Models,
        options: Options,
        out_params: bool = False,
        arena: ArenaOptions | None = None,
        *,
        alias_results: bool = False,
    ) -> None:
        self.root = root
        self.options = options
        self.out_params = out_params
        self.alias_results = alias_results
        self.arena = arena
        self.models = restrict(models, options)
        self.state = State(options, models.unrestricted, frees=True)
        self.tensor_results: dict[Op, list[int]] = {}
        """For each function, which of its results were tensors."""
        self.argument_modes: dict[Op, dict[int, Args]] = {}
        """For each public function, the convention of those arguments that were tensors."""
        self.tensor_functions: list[TensorFunction] = []
        """Until `bufferize`, the functions in which the tensor passes have a choice."""
        self.savings: Savings | None = None
        """Only if ops may be run in strips, and values computed again."""
        self.carried_alone: dict[Op, set[Value]] = {}
        """What the rewrite has found of the loops' arguments."""
        self.plans: list[ArenaPlan] = []
        self.frames: dict[Value, FramePlan] = {}
        """By the bytes that each lies in. A frame comes after those that it holds."""

    def forget_results(self, function: Op, dropped: Collection[int]) -> None:
        """These leave the function's signature, so the later ones move up."""
        tensors = set(self.tensor_results.get(function, ()))
        kept = [k for k in range(max(tensors, default=-1) + 1) if k not in dropped]
        self.tensor_results[function] = [new for new, old in enumerate(kept) if old in tensors]
