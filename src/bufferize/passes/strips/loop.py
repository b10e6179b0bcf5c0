"""Builds the `scf.for` of a cut, right behind its root. The ops that it stands for stay.

The loop carries the tensors that are needed behind it, and the line buffers. A turn computes a
strip of each member, first to last. Near a border, a strip is shorter, or has no rows at all.
"""

from __future__ import annotations

from collections.abc import Sequence

from bufferize.ir.builder import Extent
from bufferize.ir.graph import Op, Value
from bufferize.ir.slices import Slice, statics
from bufferize.ir.types import INDEX, Tensor
from bufferize.ops.builders import TensorBuilder
from bufferize.ops.kinds import SubsetInsertion
from bufferize.ops.reasons import Cause, Reason
from bufferize.ops.reshape import Reshape
from bufferize.ops.tensor import PadInto
from bufferize.ops.use import Use
from bufferize.passes.strips.cascade import Member
from bufferize.passes.strips.cut import Cut
from bufferize.passes.strips.flow import Content
from bufferize.passes.strips.sizes import size_of
from bufferize.passes.strips.tiling import view_link
from bufferize.passes.strips.turns import Rows, Turn
from bufferize.passes.strips.twins import build_twin
from bufferize.passes.strips.windows import Window


def _with(items: Sequence[Extent], axis: int, item: Extent) -> tuple[Extent, ...]:
    return (*items[:axis], item, *items[axis + 1 :])


class StripLoop:
    def __init__(self, cut: Cut, thickness: int) -> None:
        self._cut = cut
        self._flow = flow = cut.flow
        self._program = flow.program
        self._thickness = thickness
        self._sizes: dict[Value, list[Extent]] = {}
        self._at_hand: dict[tuple[Content, int, Window], tuple[Value, Rows] | Member] = {}
        """For each demand, a tensor with those rows, and all that it has; or a ring's member."""
        self._inside = {content for member in cut.members for content in member.step.makes}
        self.outputs = [
            content
            for member in cut.members
            for content in member.step.makes
            if member.is_output and (content.last > cut.root.index or member.step is cut.root)
        ]
        """What the first results of the loop stand for."""
        self._outside = TensorBuilder.behind(cut.root.op)
        self.op = self._build()

    @property
    def preamble(self) -> list[Op]:
        """The ops that were put between the root and the loop."""
        ops, op = [], self._cut.root.op.next
        while op is not None and op is not self.op:
            ops.append(op)
            op = op.next
        return ops

    def _build(self) -> Op:
        cut, outside, turns = self._cut, self._outside, self._cut.turns(self._thickness)
        lined = [member for member in cut.members if member.history]
        initial = [*map(self._initial, self.outputs), *map(self._line_buffer, lined)]
        stop, shortfall = self._stop(turns)
        types = [value.type for value in initial]
        bounds = map(outside.index, (turns.start, stop, 1))
        loop = outside.before = outside.op("scf.for", (*bounds, *initial), types)
        body = outside.region(loop, [INDEX, *types]).block
        self._builder = builder = TensorBuilder(body, None, loop)
        self._turn = Turn(builder, body.args[0], turns, self._thickness, shortfall)
        self._carried: dict[Content | Member, Value] = dict(
            zip((*self.outputs, *lined), body.args[1:])
        )
        for member in reversed(cut.members):
            builder.anchor = member.step.op
            self._compute(member)
        builder.op("scf.yield", self._carried.values())
        for output, *stand_ins in zip(self.outputs, initial, loop.results, self._carried.values()):
            for value in stand_ins:
                self._program.note_like(value, output.value)
        return loop

    def _stop(self, turns: range) -> tuple[Extent, Value | None]:
        """The turn that is not run, and how many rows a dynamic root has less than it may have."""
        root, outside = self._cut.members[0], self._outside
        if not root.dimension.is_dynamic:
            return turns.stop, None
        extent = next(
            outside.index(self._sizes_of(value)[link.axis])
            for value, link in zip(root.step.op.operands, root.dimension.links)
            if link is not None and link[1:] == (1, 0, 1)
        )
        stop = outside.value("arith.ceildivui", (extent, outside.integer(self._thickness)), INDEX)
        return stop, outside.index(outside.subtract(root.dimension.extent, extent))

    def _destination(self, content: Content) -> Use:
        assert content.maker is not None
        uses = self._program.models.uses(content.maker.op)
        return next(use for use in uses if content.value in use.targets)

    def _initial(self, output: Content) -> Value:
        if output.maker is self._cut.root:
            if self._cut.overwritten is not None:
                return self._cut.overwritten.value
            if output.is_named or not self._cut.members[0].dimension.axes:
                return self._destination(output).value
        return self._outside.empty_of(output.value.tensor, self._sizes_of(output.value))

    def _line_buffer(self, member: Member) -> Value:
        (axis,) = member.dimension.axes
        is_ring = member in self._cut.rings
        length = member.ring_length(self._thickness) if is_ring else member.history
        return self._blank(self._outside, member.step.op.result, axis, length)

    # Strips.

    def _compute(self, member: Member) -> None:
        op, dimension, rows = member.step.op, member.dimension, self._turn.rows(member.window)
        operands, model = list(op.operands), self._program.models.of(op)
        for use in self._program.models.uses(op):
            operands[use.index] = self._operand(member, use)
            self._program.note_like(operands[use.index], use.value)
        if isinstance(model, SubsetInsertion):
            strips = [self._insertion(member, model, operands)]
        else:
            types = [operands[self._destination(made).index].type for made in member.step.makes]
            shift = dimension.number, rows.start
            strips = build_twin(op, operands, types, self._builder, shift).results
        for strip, result in zip(strips, op.results):
            self._program.note_like(strip, result)
        if not dimension.axes:
            self._carried.update(zip(member.step.makes, strips))
        for content, strip, axis in zip(member.step.makes, strips, dimension.axes):
            self._program.note_strip(strip, axis, member.window.size(self._thickness), rows.size)
            if content in self._carried and member.is_output:
                part = self._part(content.value, axis, rows.start, rows.size)
                self._carried[content] = self._builder.insert(strip, self._carried[content], part)
            held: tuple[Value, Rows] | Member = strip, rows
            if member in self._cut.rings:
                self._write_to_ring(member, strip)
                held = member
            elif member.history:
                held = self._behind_history(member, strip)
            for demand in member.demands:
                if demand.content is content:
                    self._at_hand[content, axis, demand.window] = held

    def _operand(self, member: Member, use: Use) -> Value:
        link = member.dimension.links[use.index]
        if link is None:
            return self._carried[self._flow.content(use.targets[0])] if use.writes else use.value
        window = link.needs(member.window)
        assert window is not None
        if (use.writes and not use.reads) or self._flow.content(use.value).is_blank:
            return self._blank(self._builder, use.value, link.axis, self._turn.rows(window).size)
        return self._strip(use.value, link.axis, window)

    def _strip(self, value: Value, axis: int, window: Window) -> Value:
        content, rows = self._flow.content(value), self._turn.rows(window)
        if content not in self._inside:
            is_carried = content is self._cut.overwritten
            whole = self._carried[self._cut.root.makes[0]] if is_carried else value
            return self._extract(whole, value, axis, rows.start, rows.size)
        if value in self._flow.views:
            return self._view(self._flow.views[value], axis, window)
        at_hand = self._at_hand[content, axis, window]
        if isinstance(at_hand, Member):
            return self._read_from_ring(at_hand, window)
        holder, held = at_hand
        if held == rows:
            return holder
        return self._extract(holder, value, axis, self._turn.offset(rows, held), rows.size)

    def _view(self, use: Use, axis: int, window: Window) -> Value:
        """The same view, of a strip of its source."""
        op, builder, models = use.op, self._builder, self._program.models
        link, model = view_link(use, axis, models), models.of(op)
        needed = link and link.needs(window)
        assert link is not None and needed is not None
        source, count = self._strip(use.value, link.axis, needed), self._turn.rows(window).size
        type_ = self._type(op.result, axis, count)
        assert type_.shape is not None
        if use.part is not None:
            offsets, sizes, strides = use.part
            part = Slice(_with(offsets, link.axis, 0), _with(sizes, link.axis, count), strides)
            is_all = source.type == type_ and None not in type_.shape and not part.steps()
            return source if is_all else builder.extract(source, part, type_)
        if not isinstance(model, Reshape):
            return builder.value(op.name, (source, *op.operands[1:]), type_, op.attrs)
        if not model.splits(op):
            return builder.collapse(source, model.groups(op), type_.shape)
        sizes = _with(self._sizes_of(op.result), axis, count)
        return builder.expand(source, model.groups(op), type_.shape, list(sizes))

    def _insertion(self, member: Member, model: SubsetInsertion, operands: list[Value]) -> Value:
        link, axis = member.dimension.links[model.source], member.dimension.number
        window = link and link.needs(member.window)
        assert link is not None and window is not None
        inserted, rows = self._turn.rows(window), self._turn.rows(member.window)
        offset = self._turn.offset(inserted, rows, link.stride, link.offset)
        offsets, sizes, strides = model.part(member.step.op)
        part = Slice(_with(offsets, axis, offset), _with(sizes, axis, inserted.size), strides)
        source, into = operands[model.source], operands[model.destination]
        if isinstance(model, PadInto):
            return self._builder.pad(source, operands[2], into, part)
        return self._builder.insert(source, into, part)

    # Line buffers.

    def _write_to_ring(self, member: Member, strip: Value) -> None:
        ring, (axis,) = self._carried[member], member.dimension.axes
        rows, length = self._turn.rows(member.window), member.ring_length(self._thickness)
        place = self._turn.place_in_ring(rows, member.window, length)
        part = self._part(member.step.op.result, axis, place, rows.size)
        self._carried[member] = self._hand_on(strip, ring, part)

    def _read_from_ring(self, member: Member, window: Window) -> Value:
        """A view, if the rows never wrap around. Otherwise a copy of the two pieces."""
        ring, like, (axis,) = self._carried[member], member.step.op.result, member.dimension.axes
        rows, length = self._turn.rows(window), member.ring_length(self._thickness)
        place = self._turn.place_in_ring(rows, member.window, length)
        step, most = window.step(self._thickness), window.size(self._thickness)
        if (window.low - member.window.low) % step + most <= step:
            return self._extract(ring, like, axis, place, rows.size)
        before, wrapped = self._turn.split_at_end(rows, place, length)
        joined = self._blank(self._builder, like, axis, rows.size)
        for start, target, size in ((place, 0, before), (0, before, wrapped)):
            piece = self._extract(ring, like, axis, start, size)
            joined = self._hand_on(piece, joined, self._part(like, axis, target, size))
            self._program.note_strip(joined, axis, most, rows.size)
        return joined

    def _behind_history(self, member: Member, strip: Value) -> tuple[Value, Rows]:
        """Join the new rows to those of the line buffer, and keep the last for the next turn."""
        builder, like, history = self._builder, member.step.op.result, member.history
        (axis,) = member.dimension.axes
        new, held = self._turn.rows(member.window), self._turn.unclipped(member.held)
        place = self._part(like, axis, self._turn.offset(new, held), new.size)
        joined = builder.insert(strip, self._blank(builder, like, axis, held.size), place)
        lines = self._part(like, axis, 0, history)
        joined = self._hand_on(self._carried[member], joined, lines)
        kept = self._extract(joined, like, axis, member.held.step(self._thickness), history)
        self._carried[member] = self._hand_on(kept, self._carried[member], lines)
        return joined, held

    def _hand_on(self, rows: Value, into: Value, part: Slice) -> Value:
        result = self._builder.insert(rows, into, part)
        assert result.op is not None
        result.op.note = Reason(Cause.LINE_BUFFER)
        return result

    # Tensors that are `like` a whole one, but for one axis.

    def _sizes_of(self, like: Value) -> list[Extent]:
        if like not in self._sizes:
            models, axes = self._program.models, range(len(like.shape))
            self._sizes[like] = [size_of(like, axis, self._outside, models) for axis in axes]
        return self._sizes[like]

    @staticmethod
    def _type(like: Value, axis: int, count: Extent) -> Tensor:
        shape = like.shape
        return like.tensor._replace(shape=(*shape[:axis], *statics([count]), *shape[axis + 1 :]))

    def _part(self, like: Value, axis: int, start: Extent, count: Extent) -> Slice:
        sizes = self._sizes_of(like)
        return Slice.dense(_with([0] * len(sizes), axis, start), _with(sizes, axis, count))

    def _blank(self, builder: TensorBuilder, like: Value, axis: int, count: Extent) -> Value:
        sizes = _with(self._sizes_of(like), axis, count)
        return builder.empty_of(self._type(like, axis, count), sizes)

    def _extract(
        self, source: Value, like: Value, axis: int, start: Extent, count: Extent
    ) -> Value:
        part = self._part(like, axis, start, count)
        return self._builder.extract(source, part, self._type(like, axis, count))
