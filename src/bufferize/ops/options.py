"""The choices that one bufferization is made under."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import TYPE_CHECKING

from bufferize.ir.attributes import Attribute, Spelled
from bufferize.ir.graph import Op, Value
from bufferize.ir.types import MemRef, Tensor
from bufferize.ops.buffers import ALIGNMENT
from bufferize.ops.policy import UPSTREAM, Policy

if TYPE_CHECKING:
    from bufferize.ops.rewriter import Rewriter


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


@dataclass(frozen=True)
class TensorLike:
    """Types of the user's own that hold values as tensors do, and have a buffer-like twin.

    Models see a value of one as a tensor of rank 0 with that type for its element.
    """

    buffer_type: Callable[[str], str | None]
    """Given a type's spelling, that of its buffer. None if it is not tensor-like."""
    allocate: Callable[[Rewriter, MemRef], Value]
    """Makes a buffer, as a value of the given type."""
    copy: Callable[[Rewriter, Value, Value], Op]


DISGUISED = Spelled("tensor-like")
"""The encoding of such a tensor, and the memory space of its buffer."""


@dataclass(frozen=True)
class Options:
    """The defaults are those of upstream's `one-shot-bufferize`."""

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
    alignment: int = ALIGNMENT
    memory_space: Callable[[Tensor], Attribute | None] | None = lambda tensor: None
    """The memory space of a buffer that inherits none. If None, that is an error."""
    op_filter: Callable[[Op], bool] | None = None
    """Ops that it rejects stay on tensors."""
    unknown_type: Callable[[Tensor, Attribute | None], MemRef] | None = None
    """Given a tensor type and a memory space, the buffer type of a value of unknown origin."""
    argument_type: Callable[[Tensor, Attribute | None, Op], MemRef] | None = None
    """The same for the arguments and results of a function, which is given too."""
    allocate: Callable[[Rewriter, MemRef, Sequence[Value]], Value] | None = None
    """Makes a buffer, given its dynamic sizes."""
    copy: Callable[[Rewriter, Value, Value], Op] | None = None
    """Makes the op that copies one buffer to another."""
    tensor_like: TensorLike | None = None
