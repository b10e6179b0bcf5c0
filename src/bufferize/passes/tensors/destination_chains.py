"""A value is the end of a chain of ops that work in one buffer.

Such a chain can be cut at an unread destination, and go on in another buffer from there. One that
starts in a branch is cut in each of its arms.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

from bufferize.ir.graph import Op, Value
from bufferize.ir.slices import Slice
from bufferize.ir.types import MemRef
from bufferize.limits import MAX_BRANCH_ARMS, MAX_CHAIN_LENGTH
from bufferize.ops.builders import TensorBuilder
from bufferize.ops.control import Branching, Exit, Loop, SharedOutputs
from bufferize.ops.reshape import Reshape
from bufferize.ops.use import SAME, Use, use_at
from bufferize.passes.tensors import strides
from bufferize.passes.tensors.liveness import EMPTY, NAMED, READ_ONLY, Content, LivenessEstimate


class Cut(NamedTuple):
    """A destination at which a chain could go on in another buffer."""

    use: Use
    reshapes: tuple[tuple[Op, Reshape], ...]
    """Those between it and the end of the chain, last first."""
    links: tuple[tuple[Use, Value], ...]
    """The open destinations after it, each with the input that it takes over."""
    contents: tuple[Content, ...]
    is_root: bool
    copies: bool = False
    """Whether the use reads its operand, which is copied to the other buffer first."""
    arms: tuple[tuple[Op, Cut | None], ...] = ()
    """If the use stands for the result of a branch: each exit, with the cut ahead of it.

    An arm that has none copies what it yields."""


class Chains:
    def __init__(self, liveness: LivenessEstimate) -> None:
        self.liveness = liveness
        self.models = liveness.models
        self.settled: set[Use] = set()
        """Destinations in chains that have been moved."""
        self._shared: dict[Op, dict[Value, Use]] = {}

    def anchor(self, cut: Cut) -> Op:
        """The op before which the place has to exist."""
        start = cut.use.value
        content = self.liveness.content[start]
        is_shared_out = content.kind is EMPTY and content in self.liveness.confined
        return start.op if is_shared_out and start.op is not None else cut.use.op

    def cuts(
        self, value: Value, consumer: Op, type_: MemRef, is_copied: bool = False, depth: int = 0
    ) -> list[Cut]:
        """The earliest comes first.

        is_copied: without a cut, the consumer copies the value. So a cut may cost that copy.
        """
        return list(self._walk_back(value, consumer, type_, is_copied, depth))[::-1]

    def _walk_back(
        self, value: Value, user: Op, type_: MemRef, is_copied: bool, depth: int
    ) -> Iterator[Cut]:
        liveness = self.liveness
        block = self.models.outside_closed(user).block
        reshapes: tuple[tuple[Op, Reshape], ...] = ()
        links: tuple[tuple[Use, Value], ...] = ()
        contents: tuple[Content, ...] = ()
        for _ in range(MAX_CHAIN_LENGTH):
            maker, content = value.op, liveness.content.get(value)
            if maker is None or maker.parent is not block or content is None:
                return
            if value in liveness.residence.spaces or not self._can_move(value, user, type_):
                return
            use, may_copy = self._sharing(maker).get(value), is_copied and not links
            if use is None:
                if arms := self._arms(maker, value, type_, may_copy, depth):
                    use = Use.implicit(maker, value, writes=True)
                    yield Cut(use, reshapes, links, (*contents, content), True, arms=arms)
                return
            user = maker
            if not use.writes:
                model = self.models.of(maker)
                if not isinstance(model, Reshape) or not (
                    inverse := model.source_type(maker, type_)
                ):
                    return
                value, type_, reshapes = use.value, inverse, (*reshapes, (maker, model))
                continue
            if use in self.settled or use.must_be_in_place or not self._can_update(use, type_):
                return
            contents = (*contents, content)
            start = liveness.content[use.value]
            if use in liveness.open:
                choices = liveness.choices(use)
                yield Cut(use, reshapes, links, contents, not choices)
                if not choices:
                    return
                value, links = choices[0], (*links, (use, choices[0]))
            elif start.kind is EMPTY and start.value is use.value:
                yield Cut(use, reshapes, links, contents, True)
                return
            elif use.reads and start.kind is READ_ONLY:
                if may_copy:
                    yield Cut(use, reshapes, links, contents, True, copies=True)
                return
            elif use.reads and liveness.last_read(start, maker) <= liveness.points.start[maker]:
                value = use.value
            else:
                # To write an argument where the program names it is a right, not a duty.
                is_argument = use.value.owner is liveness.function.body
                if is_argument and not use.reads and len(value.uses) == 1:
                    yield Cut(use, reshapes, links, contents, True)
                return

    def _arms(
        self, branch: Op, result: Value, type_: MemRef, may_copy: bool, depth: int
    ) -> tuple[tuple[Op, Cut | None], ...]:
        model = self.models.of(branch)
        if not isinstance(model, Branching) or model.closed or depth == MAX_BRANCH_ARMS:
            return ()
        arms = []
        for end in model.exits(branch):
            cuts = self.cuts(end.operands[result.position], end, type_, may_copy, depth + 1)
            arms.append((end, next((x for x in cuts if self.anchor(x).parent is end.parent), None)))
        are_built = [cut is not None for _, cut in arms]
        return tuple(arms) if (any if may_copy else all)(are_built) else ()

    def _sharing(self, op: Op) -> dict[Value, Use]:
        """For each result, the first use whose buffer it may share."""
        if op not in self._shared:
            uses = reversed(self.liveness.uses.get(op, ()))
            self._shared[op] = {result: use for use in uses for result in use.targets}
        return self._shared[op]

    @cached_property
    def _needing_dense(self) -> set[Op]:
        """The ops that would copy a strided buffer, and all around them."""
        found: set[Op] = set()
        for start in self.liveness.uses:
            op = start if self.models.of(start).needs_dense(start) else None
            while op is not None and op not in found:
                found.add(op)
                op = op.parent_op
        return found

    def _can_move(self, value: Value, user: Op, type_: MemRef) -> bool:
        """Whether the uses of a value outside its chain can do with the place's layout."""
        if len(value.uses) == 1:
            return True
        return strides.survives(value, type_, self.models, self._takes_strides, apart_from=user)

    def _takes_strides(self, use: Use, type_: MemRef) -> bool:
        if use.writes:
            return not use.reads
        model = self.models.of(use.op)
        only_looks = model.pure and not use.targets and not isinstance(model, (Exit, Loop))
        return only_looks and model.accepts_layout(use.op, type_)

    def _can_update(self, use: Use, type_: MemRef) -> bool:
        """Whether an op of the chain can work in the place's layout."""
        if use.relation is not SAME:
            return False
        model = self.models.of(use.op)
        if isinstance(model, (Loop, SharedOutputs)):
            return type_.layout is None or use.op not in self._needing_dense
        return model.accepts_layout(use.op, type_)

    def commit(self, cut: Cut, place: Value, anchor: Op) -> None:
        liveness, builder = self.liveness, TensorBuilder.ahead_of(anchor)
        for reshape, model in cut.reshapes:
            place = model.undo(reshape, place, builder)
        liveness.points.number_above(anchor)
        self._note_place(place)
        if cut.arms:
            self._commit_arms(cut, place)
        elif cut.copies:
            self._copy_to(place, cut.use)
        elif anchor is cut.use.op:
            cut.use.redirect(place)
        else:
            empty = cut.use.value
            for user, index in list(empty.uses):
                user.set_operand(index, place)
                if known := use_at(liveness.uses.get(user, ()), index):
                    known.value = place
        for use, value in ((cut.use, place), *cut.links):
            if use is not cut.use:
                use.redirect(value)
            liveness.open.pop(use, None)
            self.settled.add(use)
        liveness.confined.update(cut.contents)

    def _commit_arms(self, cut: Cut, place: Value) -> None:
        for end, inner in cut.arms:
            if inner is not None:
                self.commit(inner, place, self.anchor(inner))
            elif use := use_at(self.liveness.uses[end], cut.use.value.position):
                self._copy_to(place, use)

    def _copy_to(self, place: Value, use: Use) -> None:
        builder = TensorBuilder.ahead_of(use.op)
        whole = Slice.dense([0] * len(place.shape), builder.sizes(place))
        use.redirect(builder.insert(use.value, place, whole))
        self.liveness.points.number_above(use.op)
        self._note_place(use.value)

    def _note_place(self, place: Value) -> None:
        if place not in self.liveness.content:
            self.liveness.content[place] = Content(place, NAMED, 0)
            self.liveness.partial.add(place)
