"""The choices that one bufferization is made under."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from enum import Enum, StrEnum, auto
from typing import Any, Final, NamedTuple

from bufferize.ir.attributes import Spelled
from bufferize.ir.frozen import Frozen
from bufferize.ir.graph import Op, Value
from bufferize.ir.types import Attribute, MemRef, Strided, Tensor, Type
from bufferize.ops.buffers import BufferBuilder
from bufferize.ops.policy import UPSTREAM, Policy


class Args(StrEnum):
    """The calling convention of public functions."""

    PRESERVE = "preserve"
    UPDATE = "update"
    DONATE = "donate"


class Layout(StrEnum):
    INFER = "infer-layout-map"
    IDENTITY = "identity-layout-map"
    DYNAMIC = "fully-dynamic-layout-map"


class Heuristic(StrEnum):
    """The order in which operands get the chance to work in place."""

    BOTTOM_UP = "bottom-up"
    TOP_DOWN = "top-down"
    FROM_TERMINATORS = "bottom-up-from-terminators"
    FUZZER = "fuzzer"


class TensorLike(NamedTuple):
    """Types of the user's own that hold values as tensors do, and have a buffer-like twin.

    Models see a value of one as a tensor of rank 0 with that type for its element.
    """

    buffer_type: Callable[[str], str | None]
    """Given a type's spelling, that of its buffer. None if it is not tensor-like."""
    allocate: Callable[[BufferBuilder, MemRef], Value]
    """Makes a buffer, as a value of the given type."""
    copy: Callable[[BufferBuilder, Value, Value], Op]
    free: Callable[[BufferBuilder, Value], object] | None = None
    """`bufferize.run` needs it. It may build nothing, if such buffers need no free."""
    address: Callable[[BufferBuilder, Value], Value] | None = None
    """An `index` that tells buffers apart, for where only a run can show who owns one."""


DISGUISED = Spelled("tensor-like")
"""The encoding of such a tensor, and the memory space of its buffer."""


def is_disguised(type_: Type) -> bool:
    """Whether it is a user's tensor-like type, or its buffer, as the passes see it."""
    if isinstance(type_, Tensor):
        return type_.encoding == DISGUISED
    return isinstance(type_, MemRef) and type_.space == DISGUISED


def undisguised(type_: Type) -> Type:
    """The type as the user's program spells it."""
    return type_.element if isinstance(type_, (Tensor, MemRef)) and is_disguised(type_) else type_


class Decline(Enum):
    DECLINE = auto()


DECLINE: Final = Decline.DECLINE
"""From `memory_space`: this tensor may not get a buffer unless the program says where."""


class Hooks(Frozen):
    """The user's say in how buffers are typed, made and copied. None leaves it to us."""

    allocate: Callable[[BufferBuilder, MemRef, Sequence[Value]], Value] | None = None
    """Makes a buffer, given its dynamic sizes."""
    copy: Callable[[BufferBuilder, Value, Value], Op] | None = None
    """Makes the op that copies one buffer to another."""
    alignment: int | None = None
    """Of new buffers and of constants, in bytes. 0 states none."""
    memory_space: Callable[[Tensor], Attribute | Decline | None] | None = None
    """The memory space of a buffer that inherits none."""
    layout: Callable[[Tensor], Strided | None] | None = None
    """The layout of every buffer that is made for such a tensor, or that a signature names."""
    unknown_type: Callable[[Tensor, Attribute | None], MemRef] | None = None
    """Given a tensor type and a memory space, the buffer type of a value of unknown origin."""
    argument_type: Callable[[Tensor, Attribute | None, Op], MemRef] | None = None
    """The same for the arguments and results of a function, which is given too."""
    tensor_like: TensorLike | None = None
    op_filter: Callable[[Op], bool] | None = None
    """Ops that it rejects stay on tensors."""

    def __post_init__(self) -> None:
        for name, hook in self.given().items():
            if name == "alignment":
                if type(hook) is not int or hook < 0 or hook & (hook - 1):
                    raise ValueError(f"alignment must be a power of two, or 0, not {hook!r}")
            elif name == "tensor_like":
                if not isinstance(hook, TensorLike):
                    raise TypeError(f"tensor_like must be a TensorLike, not {hook!r}")
            elif not callable(hook):
                raise TypeError(f"the hook `{name}` must be a function, not {hook!r}")

    def given(self) -> dict[str, Any]:
        """The hooks that are set, by name."""
        return {name: hook for name in Hooks._defaults if (hook := getattr(self, name)) is not None}


NO_HOOKS: Final = Hooks()


class Options(Hooks):
    """Hooks, and the settings of an analysis. The defaults are those of `one-shot-bufferize`."""

    policy: Policy = UPSTREAM
    function_boundaries: bool = False
    args: Args = Args.UPDATE
    boundary_layout: Layout = Layout.INFER
    unknown_layout: Layout = Layout.DYNAMIC
    allow_unknown_ops: bool = False
    copy_before_write: bool = False
    unanalysed_functions: frozenset[str] = frozenset()
    heuristic: Heuristic = Heuristic.BOTTOM_UP
    fuzzer_seed: int = 0
    check_parallel_regions: bool = True
