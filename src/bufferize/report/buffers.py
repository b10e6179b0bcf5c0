"""Describes each buffer as its user knows it: by its type, and by the first op that uses it."""

from __future__ import annotations

from collections.abc import Callable

from bufferize.analysis.explanations import Explainer
from bufferize.ir.graph import Op, Value
from bufferize.ir.types import I8, Type
from bufferize.ops.arith import Select
from bufferize.ops.control import Exit
from bufferize.ops.memref import BufferOp, BufferView, ByteView, Free
from bufferize.ops.reasons import Reason
from bufferize.passes.job import FramePlan, Job, PlacedBuffer
from bufferize.report.records import Buffer, Figure, Frame


class Descriptions:
    def __init__(self, job: Job, explainer: Explainer, spell: Callable[[Type], str]) -> None:
        self._models = job.models
        self._graph = job.graph
        self._explainer = explainer
        self._spell = spell
        self.frames: list[Frame] = []
        """Those that hold several buffers. Any other goes by the name of its one buffer."""
        self._contents: dict[Value, Buffer | int] = {}
        """For the bytes of each frame: its one buffer, or its position in `frames`."""
        for storage, plan in job.frames.items():
            self._contents[storage] = self._add_frame(plan)

    def _add_frame(self, plan: FramePlan) -> Buffer | int:
        buffers = self.placed(plan.buffers)
        if len(buffers) == 1:
            return buffers[0]
        name = plan.function.attr("sym_name")
        self.frames.append(Frame(name, plan.is_parallel, plan.size, buffers))
        return len(self.frames) - 1

    def placed(self, buffers: list[PlacedBuffer]) -> tuple[Buffer, ...]:
        # Allocations of which only one is made share their storage: the largest stands for all.
        slots = {(x.first, x.last, x.offset): x for x in sorted(buffers, key=lambda x: x.size)}
        return tuple(
            [
                self.describe(x.op, x.op.result, Figure(x.size), x.first, x.last, x.offset)
                for _, x in sorted(slots.items())
            ]
        )

    def describe(
        self,
        maker: Op,
        value: Value,
        size: Figure,
        first: int,
        last: int,
        offset: int | None = None,
    ) -> Buffer:
        use = None if maker in self._graph.callee else self._first_use(value)
        user, position, type_ = use or (maker, 0, value.type)
        contents = self._frame_contents(user, position) if self._contents else None
        if isinstance(contents, Buffer):
            return contents._replace(bytes=size, first=first, last=last, offset=offset)
        locations = self._explainer.locations(user)
        if contents is None:
            is_copy = type(user.note) is Reason and position > 0
            spelled = self._spell(type_)
            return Buffer(spelled, size, first, last, user.name, locations, is_copy, offset)
        frame = self.frames[contents]
        count = len(frame.buffers)
        what = f"{count} buffers of " + ("each iteration" if frame.is_parallel else "the callee")
        name = user.block.owner.name if frame.is_parallel else f"@{frame.function}"
        return Buffer(what, size, first, last, name, locations, False, offset, contents)

    def _frame_contents(self, user: Op, position: int) -> Buffer | int | None:
        """An operand becomes a frame as an argument of the callee, or as the result of a view."""
        callee = self._graph.callee.get(user)
        if callee is None or not any(callee.regions):
            return self._contents.get(user.results[0]) if user.results else None
        return self._contents.get(callee.body.args[position - self._graph.leading(user)])

    def _first_use(self, buffer: Value) -> tuple[Op, int, Type] | None:
        """It tells more than the allocation or its fill, which exporters share between layers.

        Also gives the type, which for plain bytes is the one that they are viewed as.
        """
        pending, seen, fill = [(iter(buffer.uses), buffer.type)], set(), None
        while pending:
            uses, type_ = pending[-1]
            use = next(uses, None)
            if use is None:
                pending.pop()
                continue
            op, model = use[0], self._models.unrestricted(use[0])
            if isinstance(model, (BufferView, Select)):
                if op.result in self._contents:
                    return *use, type_
                if isinstance(model, ByteView) and getattr(type_, "element", None) == I8:
                    type_ = op.result.type
                if op not in seen:
                    seen.add(op)
                    pending.append((iter(op.result.uses), type_))
            elif model.is_fill(op):
                fill = fill or (*use, type_)
            elif not isinstance(model, (BufferOp, Free, Exit)):
                return *use, type_
        return fill
