"""`async`: tasks, their tokens and values, and groups of them."""

from __future__ import annotations

from collections.abc import Sequence

from bufferize.ir.builder import Builder
from bufferize.ir.graph import Op
from bufferize.ir.types import is_reference
from bufferize.ops.asynchrony import Start, Wait
from bufferize.ops.control import EXIT
from bufferize.ops.memref import BufferOp, Cell, Load
from bufferize.ops.model import Event, OpModel, Tag


class Execute(Start):
    def runs(self, op: Op) -> int | None:
        return 1

    def wait(self, op: Op, builder: Builder) -> bool:
        # A task that depends on a token might depend on what comes behind the new wait.
        inputs = [value for inner in (op, *op.walk()) for value in inner.operands]
        if any(is_reference(value.type) for value in inputs):
            return False
        builder.op("async.await", op.results[:1])
        return True


class Await(Wait, Load):
    """It takes the payload out of an `async.value`."""

    pure = False


class AddToGroup(Start):
    def starts(self, op: Op) -> Sequence[Event]:
        return [Tag(op.operands[1], None)]


class AwaitAll(Wait):
    def awaits(self, op: Op) -> Sequence[Event]:
        return [Tag(op.operands[0], None)]


class Signal(BufferOp):
    """Changes or inspects the state of a token."""

    pure = False


MODELS: dict[str, OpModel] = {
    "async.execute": Execute(),
    "async.call": Start(),
    "async.yield": EXIT,
    "async.await": Await(),
    "async.create_group": Cell(),
    "async.add_to_group": AddToGroup(),
    "async.await_all": AwaitAll(),
    "async.runtime.create_group": Cell(),
    "async.runtime.add_to_group": AddToGroup(),
    **{f"async.runtime.{name}": Signal() for name in ("create", "is_error", "set_available")},
}
