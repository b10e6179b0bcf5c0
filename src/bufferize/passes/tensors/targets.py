"""Compute a value in the place where it is going to be put, when that does not raise the peak.

The place is a slice that the value is inserted into, the buffer that a loop carries it in, or the
destination of the elementwise op at which it dies. The value is the end of a chain of ops that
work in one buffer. The chain is cut as early as it can be, and goes on in the place from there.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from bufferize.ir import layouts
from bufferize.ir.builder import Extent
from bufferize.ir.graph import Op, Value
from bufferize.ir.slices import Slice
from bufferize.ir.types import MemRef, Tensor, is_static
from bufferize.ops.builders import TensorBuilder
from bufferize.ops.control import Branching, Exit, Loop, SharedOutputs
from bufferize.ops.model import RESHAPED, SAME, Use
from bufferize.ops.tensor import groups_of
from bufferize.passes.tensors import strides
from bufferize.passes.tensors.budget import Budget
from bufferize.passes.tensors.motion import Motion
from bufferize.passes.tensors.survey import Content, Kind, Survey

_MAX_CHAIN = 48
_MAX_SKIPPED = 8


class Cut(NamedTuple):
    """A destination at which a chain could go on in another buffer."""

    use: Use
    reshapes: tuple[Op, ...]
    """Those between it and the end of the chain, last first."""
    links: tuple[tuple[Use, Value], ...]
    """The open destinations after it, each with the input that it takes over."""
    contents: tuple[Content, ...]
    is_root: bool


def build_in_place(survey: Survey) -> None:
    targets = _Targets(survey)
    for op, uses in list(survey.uses.items()):
        model = survey.models.of(op)
        if isinstance(model, Loop):
            targets.loop(op, model)
        for use in uses:
            if use.source is not None:
                targets.insertion(use)
            elif use.writes and use.lockstep and not use.reads and use not in survey.open:
                targets.named_destination(use)


class _Targets:
    def __init__(self, survey: Survey) -> None:
        self.survey = survey
        self.models = survey.models
        self.motion = Motion(survey)
        self.budget = Budget(survey)
        self._settled: set[Use] = set()
        self._pulled: set[Value] = set()

    # The three kinds of place.

    def insertion(self, use: Use) -> None:
        assert use.source is not None
        op, survey = use.op, self.survey
        source = op.operands[use.source]
        if survey.content[use.value].kind is Kind.READ_ONLY:
            return
        type_ = strides.dense(use.value)
        if use.part is not None:
            offsets, sizes, steps = use.part.statics()
            type_ = layouts.sliced(type_, offsets, sizes, steps, source.shape)
        elif source.type != use.value.type:
            return
        is_built = False
        for cut in self._cuts(source, op, type_):
            if is_built := self._insert_at(cut, use):
                break
        # The steps of a concatenation follow their pieces, so that each conflicts with no other.
        if op.results and use.reads and (is_built or use.value in self._pulled):
            self.motion.pull_up(op)
            self._pulled.add(op.result)

    def loop(self, op: Op, model: Loop) -> None:
        hops = model.hops(op)
        end, given = hops[-1].terminator, dict(zip(model.carried(op), model.carried(op)))
        for hop in hops[:-1]:
            given = dict(zip(hop.values, hop.args))
        for value, carried in zip(hops[-1].values, model.carried(op)):
            arg = given.get(carried)
            if arg is not None and isinstance(arg.type, Tensor) and is_static(arg.type.shape):
                self._move_into(value, end, arg)

    def named_destination(self, use: Use) -> None:
        if use not in self._settled:
            for value in self.survey.choices(use)[:1]:
                self._move_into(value, use.op, use.value)

    def _move_into(self, value: Value, consumer: Op, place: Value) -> None:
        branch = value.op
        model = self.models.of(branch) if branch else None
        if branch and isinstance(model, Branching) and branch.parent is consumer.parent:
            for end in model.exits(branch) if len(value.uses) == 1 and not model.closed else ():
                self._move_into(end.operands[branch.results.index(value)], end, place)
            return
        last_read = self.survey.last_read(self.survey.content[place], consumer)
        type_ = strides.dense(place)
        if place in self.survey.partial:
            type_ = layouts.with_any_layout(type_)
        for cut in self._cuts(value, consumer, type_):
            anchor = self._anchor(cut)
            if self._is_clear(cut, last_read, place, None) and self.motion.hoist([place], anchor):
                self._commit(cut, place, anchor)
                return

    def _insert_at(self, cut: Cut, use: Use) -> bool:
        survey, anchor = self.survey, self._anchor(cut)
        base, last_look = self._base(use, anchor)
        if not self._is_clear(cut, last_look, base, use.part):
            return False
        needed = [base, *(use.part.operands() if use.part else ())]
        is_fresh = (
            survey.content[base].kind is Kind.EMPTY and survey.content[base] not in survey.confined
        )
        if is_fresh and (base.op is None or base is not survey.content[base].value):
            return False
        if is_fresh:
            needed[:1] = base.op.operands  # type: ignore[union-attr]
        moves = self.motion.plan(needed, anchor)
        if moves is None or not self.budget.allows(cut.contents, anchor, cut.is_root, use):
            return False
        self.motion.apply(moves, anchor)
        builder = TensorBuilder.ahead_of(anchor)
        if is_fresh:
            base = self._private_base(use, base, builder)
        if use.part is not None:
            assert use.source is not None
            base = builder.extract(base, use.part, use.op.operands[use.source].type)
        self._commit(cut, base, anchor)
        return True

    def _base(self, use: Use, anchor: Op) -> tuple[Value, int]:
        """The insertion's destination, as it is at `anchor`, and when that is last looked at."""
        base, last_look = use.value, self.survey.content[use.value].last_look
        for _ in range(_MAX_SKIPPED):
            earlier = self._earlier_insertion(base)
            if earlier is None or earlier.op.start < anchor.start:
                break
            base = earlier.value
            last_look = max(last_look, self.survey.content[base].last_look)
        return base, last_look

    def _earlier_insertion(self, value: Value) -> Use | None:
        if value.op is None or len(value.uses) > 1 + (value in self._pulled):
            return None
        uses = self.survey.uses.get(value.op, ())
        return next((use for use in uses if use.source is not None and use.reads), None)

    def _private_base(self, use: Use, empty: Value, builder: TensorBuilder) -> Value:
        """Start the insertions that lead to `use` from an empty of their own."""
        while use.value is not empty:
            earlier = self._earlier_insertion(use.value)
            assert earlier is not None
            use = earlier
        use.redirect(builder.empty_like(empty))
        self.survey.open.pop(use, None)
        content = self.survey.content[use.value] = Content(use.value, Kind.EMPTY, 0)
        self.survey.confined.add(content)
        return use.value

    # Chains.

    def _anchor(self, cut: Cut) -> Op:
        """The op before which the place has to exist."""
        start = cut.use.value
        content = self.survey.content[start]
        is_shared_out = content.kind is Kind.EMPTY and content in self.survey.confined
        return start.op if is_shared_out and start.op is not None else cut.use.op

    def _cuts(self, value: Value, consumer: Op, type_: MemRef) -> list[Cut]:
        """The earliest comes first."""
        return list(self._walk_back(value, consumer, type_))[::-1]

    def _walk_back(self, value: Value, user: Op, type_: MemRef) -> Iterator[Cut]:
        survey = self.survey
        block = user.block.owner.block if self.models.of(user.block.owner).closed else user.block
        reshapes: tuple[Op, ...] = ()
        links: tuple[tuple[Use, Value], ...] = ()
        contents: tuple[Content, ...] = ()
        for _ in range(_MAX_CHAIN):
            maker, content = value.op, survey.content.get(value)
            if maker is None or maker.parent is not block or content is None:
                return
            use = next((x for x in survey.uses.get(maker, ()) if value in x.targets), None)
            if use is None or not self._can_move(value, user, type_):
                return
            user = maker
            if not use.writes:
                inverse = _inverse_type(use, type_)
                if inverse is None:
                    return
                value, type_, reshapes = use.value, inverse, (*reshapes, maker)
                continue
            if use in self._settled or use.pinned or not self._can_update(use, type_):
                return
            contents = (*contents, content)
            start = survey.content[use.value]
            if use in survey.open:
                choices = survey.choices(use)
                yield Cut(use, reshapes, links, contents, not choices)
                if not choices:
                    return
                value, links = choices[0], (*links, (use, choices[0]))
            elif start.kind is Kind.EMPTY and start.value is use.value:
                yield Cut(use, reshapes, links, contents, True)
                return
            elif use.reads and survey.last_read(start, maker) <= maker.start:
                value = use.value
            else:
                return

    def _can_move(self, value: Value, user: Op, type_: MemRef) -> bool:
        """Whether the uses of a value outside its chain can do with the place's layout."""
        if len(value.uses) == 1:
            return True
        return strides.survives(value, type_, self.models, self._takes_strides, apart_from=user)

    def _takes_strides(self, use: Use, type_: MemRef) -> bool:
        if use.writes:
            return not use.reads
        if use.op.name.startswith("vector."):
            return layouts.strided(type_).strides[-1:] == (1,)
        model = self.models.of(use.op)
        return (model.pure and not use.targets and not isinstance(model, (Exit, Loop))) or (
            use.op.sealed is not None
        )

    def _can_update(self, use: Use, type_: MemRef) -> bool:
        """Whether an op of the chain can work in the place's layout."""
        if use.relation is not SAME:
            return False
        model = self.models.of(use.op)
        if isinstance(model, (Loop, SharedOutputs)):
            inner = use.op.walk()
            return type_.layout is None or not any(op.name in _NEED_DENSE for op in inner)
        return not use.op.name.startswith("vector.") or layouts.strided(type_).strides[-1:] == (1,)

    def _is_clear(self, cut: Cut, last_read: int, place: Value, part: Slice | None) -> bool:
        """Whether what the place holds is dead by the cut, or is read there in lockstep."""
        op = cut.use.op
        if last_read != op.start:
            return last_read < self._anchor(cut).start
        content = self.survey.content[place]
        return (
            cut.use.lockstep
            and not cut.reshapes
            and all(
                use.lockstep and self._picks(use.value, place, part)
                for use in self.survey.uses[op]
                if use.reads and self.survey.content[use.value] is content
            )
        )

    def _picks(self, value: Value, place: Value, part: Slice | None) -> bool:
        if part is None or value.op is None:
            return value is place
        use = strides.use_at(self.models, value.op, 0)
        return use is not None and use.value is place and use.part == part

    def _commit(self, cut: Cut, place: Value, anchor: Op) -> None:
        survey, builder = self.survey, TensorBuilder.ahead_of(anchor)
        for reshape in cut.reshapes:
            place = _undo(reshape, place, builder)
        self.motion.number_new_ops(anchor)
        if place not in survey.content:
            survey.content[place] = Content(place, Kind.NAMED, 0)
            survey.partial.add(place)
        if anchor is cut.use.op:
            cut.use.redirect(place)
        else:
            empty = cut.use.value
            for user, index in list(empty.uses):
                use = next((x for x in survey.uses.get(user, ()) if x.index == index), None)
                use.redirect(place) if use else user.set_operand(index, place)
        for use, value in ((cut.use, place), *cut.links):
            if use is not cut.use:
                use.redirect(value)
            survey.open.pop(use, None)
            self._settled.add(use)
        survey.confined.update(cut.contents)


_NEED_DENSE = frozenset({"tensor.collapse_shape", "tensor.reshape", "func.call"})


def _inverse_type(use: Use, type_: MemRef) -> MemRef | None:
    """The type that a reshape's source would have, if its result had `type_`."""
    op, shape = use.op, use.value.tensor.shape
    if use.relation is not RESHAPED or shape is None or not is_static(shape):
        return None
    if op.name == "tensor.expand_shape":
        return layouts.collapsed(type_, groups_of(op), shape)
    return layouts.expanded(type_, groups_of(op), shape) if strides.is_view(use) else None


def _undo(reshape: Op, result: Value, builder: TensorBuilder) -> Value:
    shape = reshape.operands[0].shape
    if reshape.name == "tensor.expand_shape":
        return builder.collapse(result, groups_of(reshape), shape)
    sizes: list[Extent] = [size or 0 for size in shape]
    return builder.expand(result, groups_of(reshape), shape, sizes)
