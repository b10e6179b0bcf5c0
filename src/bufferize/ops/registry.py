"""Finds the model of an op."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import cache

from bufferize.ir.graph import Op, Value
from bufferize.ir.symbols import is_table
from bufferize.ops import (
    arith,
    bufferization,
    cf,
    dma,
    func,
    linalg,
    memref,
    ml_program,
    packing,
    scf,
    strided_view,
    tensor,
    tensor_like,
    tm_tensor,
    vector,
)
from bufferize.ops.asynchrony import Launch
from bufferize.ops.control import EXIT, RegionBranch, Return
from bufferize.ops.model import UNKNOWN_OP, OpModel, touches_tensors
from bufferize.ops.options import Hooks, Options
from bufferize.ops.state import State
from bufferize.ops.use import Use, use_at

_DIALECTS = (
    *(arith, bufferization, cf, func, linalg, memref),
    *(ml_program, packing, scf, strided_view, tensor, tensor_like, tm_tensor, vector),
)
BUILT_IN: dict[str, OpModel] = {
    name: model for dialect in _DIALECTS for name, model in dialect.MODELS.items()
}
_BUILT_IN_DIALECTS = {name.partition(".")[0] for name in (*BUILT_IN, *arith.SCALAR_DIALECTS)}


@cache
def _of_rare_dialects() -> dict[str, OpModel]:
    from bufferize.ops import async_, gpu, omp, pointers

    dialects = (async_, gpu, omp, pointers)
    return {name: model for dialect in dialects for name, model in dialect.MODELS.items()}


class Models:
    """The built-in models and the user's, less those of the ops that `allows` rejects."""

    def __init__(
        self,
        extra: Mapping[str, OpModel] | None = None,
        allows: Callable[[Op], bool] | None = None,
        hooks: Hooks | None = None,
    ) -> None:
        self.declared = extra or {}
        self.hooks = hooks or Hooks()
        """Those that came with the models."""
        self.is_extended = bool(extra)
        self._by_name = {**BUILT_IN, **self.declared}
        self._allows = allows
        if allows is None:  # What ends a loop or a branch then need not ask its parent.
            self._by_name = {"scf.yield": EXIT, "scf.condition": EXIT, **self._by_name}
        self._settled: dict[str, OpModel] = {}
        """For the names that have come up, and whose ops all have one model."""

    def restricted(self, allows: Callable[[Op], bool]) -> Models:
        return Models(self.declared, allows, self.hooks)

    def extended(self, extra: Mapping[str, OpModel]) -> Models:
        return Models({**self.declared, **extra}, self._allows, self.hooks)

    def new_state(self) -> State:
        """For a pass that runs alone, under the hooks that came with the models."""
        return State(Options(**self.hooks.given()), self.unrestricted)

    def allows(self, op: Op) -> bool:
        return self._allows is None or self._allows(op)

    def of(self, op: Op) -> OpModel:
        return self._settled.get(op.name) or self._find(op)

    def _find(self, op: Op) -> OpModel:
        model = self.unrestricted(op)
        if model is UNKNOWN_OP:
            block = op.parent
            if op.next is None and block is not None and not op.successors:
                owner = self.of(block.owner)
                gives_tensors = isinstance(owner, Launch) and touches_tensors(op)
                return EXIT if gives_tensors or isinstance(owner, RegionBranch) else model
        elif self._allows is not None:
            return model if self._allows(op) else UNKNOWN_OP
        elif op.name in self._by_name:
            self._settled[op.name] = model
        return model

    def unrestricted(self, op: Op) -> OpModel:
        """The model that the op has even if it is to stay on tensors."""
        return self._by_name.get(op.name) or self._default(op)

    def is_built_in(self, name: str) -> bool:
        """Whether the op is of a dialect that is known to name no functions."""
        return name.partition(".")[0] in _BUILT_IN_DIALECTS

    def named(self, name: str) -> OpModel:
        """The model that was declared under this name."""
        return self._by_name.get(name, UNKNOWN_OP)

    def _default(self, op: Op) -> OpModel:
        model: OpModel = UNKNOWN_OP
        if op.name.startswith(arith.SCALAR_DIALECTS):
            model = arith.SCALAR
        elif op.name.startswith("linalg.") and (op.sealed or op.regions):
            model = linalg.STRUCTURED
        elif beside := self._beside_tensors(op):
            return UNKNOWN_OP if touches_tensors(op) else beside
        self._by_name[op.name] = model
        return model

    def _beside_tensors(self, op: Op) -> OpModel | None:
        """These say what an op does with buffers. One that takes or gives a tensor has no model."""
        is_common = self.is_built_in(op.name) or is_table(op)
        return (dma.MODELS if is_common else _of_rare_dialects()).get(op.name)

    def uses(self, op: Op) -> Sequence[Use]:
        """What the op does with its tensor operands. Remembered until the op changes."""
        memo = op.memo
        if memo is None or memo[0] is not self:
            memo = op.memo = (self, self.of(op).describe(op))
        uses: Sequence[Use] = memo[1]
        return uses

    def use_at(self, op: Op, index: int) -> Use | None:
        """None unless that operand is a tensor."""
        return use_at(self.uses(op), index)

    def viewed(self, buffer: Value) -> Value:
        """The buffer that this one is a view of, through any number of views."""
        while buffer.op is not None and isinstance(self.of(buffer.op), memref.BufferView):
            buffer = buffer.op.operands[0]
        return buffer

    def returns(self, function: Op) -> list[Op]:
        ends = []
        for block in function.regions[0]:
            if isinstance(self.unrestricted(end := block.terminator), Return):
                ends.append(end)
        return ends

    def outside_closed(self, op: Op) -> Op:
        """The op, or the nearest one around it, before which new ops may be put."""
        while self.unrestricted(op.block.owner).closed:
            op = op.block.owner
        return op

    def is_pure(self, op: Op) -> bool:
        """Whether the op and all that it holds have no effect but their results."""
        if not self.of(op).is_pure(op):
            return False
        return not op.regions or all(self.of(inner).is_pure(inner) for inner in op.walk())
