"""Compute a value in the place where it is going to be put, when that does not raise the peak.

The place is a slice that the value is inserted into, the buffer that a loop carries it in, the
destination of the elementwise op at which it dies, the global that it is stored to, or a buffer
that the caller gives or donates for a result. The chain of ops that makes the value moves there
from as early on as it can.
"""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Mapping

from bufferize.analysis.arguments import paired_results
from bufferize.analysis.disjointness import Disjointness
from bufferize.ir import layouts
from bufferize.ir.graph import Op, Value
from bufferize.ir.slices import Slice, Subsets
from bufferize.ir.types import Tensor, is_static
from bufferize.limits import MAX_INSERTIONS_SKIPPED, MAX_USES_CHECKED
from bufferize.ops.builders import TensorBuilder
from bufferize.ops.control import Branching, Loop
from bufferize.ops.ml_program import GlobalStore
from bufferize.ops.use import Use
from bufferize.passes.tensors import strides
from bufferize.passes.tensors.budget import Budget
from bufferize.passes.tensors.builder import PassBuilder
from bufferize.passes.tensors.destination_chains import Chains, Cut
from bufferize.passes.tensors.liveness import EMPTY, READ_ONLY, Content, LivenessEstimate
from bufferize.passes.tensors.motion import Motion


def propagate_destinations(
    liveness: LivenessEstimate, result_places: Mapping[int, Value], slack: int
) -> None:
    """`result_places`: for the positions of some results, arguments to compute them in."""
    targets = _Targets(liveness, Budget(liveness, slack))
    if liveness.donated:
        targets.paired_results()
    for op, uses in list(liveness.uses.items()):
        if op.regions and isinstance(model := liveness.models.of(op), Loop):
            targets.loop(op, model)
        elif op.note is not None and isinstance(liveness.models.of(op), GlobalStore):
            targets.replacement(op.operands[0], op, op.note.result)
        for use in uses:
            if use.source is not None:
                targets.insertion(use)
            elif use.writes and use.elementwise and not use.reads and use not in liveness.open:
                targets.named_destination(use)
    for position, place in result_places.items():
        targets.result(position, place)


class _Targets:
    def __init__(self, liveness: LivenessEstimate, budget: Budget) -> None:
        self.liveness = liveness
        self.models = liveness.models
        self.start = liveness.points.start
        self.motion = Motion(liveness)
        self.budget = budget
        self.chains = Chains(liveness)
        self._disjointness = Disjointness(liveness.models, Subsets())
        self._pulled: set[Value] = set()

    def insertion(self, use: Use) -> None:
        assert use.source is not None
        op, liveness = use.op, self.liveness
        source = op.operands[use.source]
        if liveness.content[use.value].kind is READ_ONLY or use.value in liveness.residence.spaces:
            return
        type_ = strides.dense(use.value)
        if use.part is not None:
            offsets, sizes, steps = use.part.statics()
            type_ = layouts.sliced(type_, offsets, sizes, steps, source.shape)
        elif source.type != use.value.type:
            return
        is_built = False
        for cut in self.chains.cuts(source, op, type_, is_copied=True):
            if is_built := self._insert_at(cut, use):
                break
        # The steps of a concatenation follow their pieces, so that each conflicts with no other.
        if op.results and use.reads and (is_built or use.value in self._pulled):
            self.motion.pull_up(use, source)
            self._pulled.add(op.result)

    def loop(self, op: Op, model: Loop) -> None:
        edges = model.edges(op)
        end, given = edges[-1].terminator, dict(zip(model.carried(op), model.carried(op)))
        for edge in edges[:-1]:
            given = dict(zip(edge.values, edge.args))
        for value, carried in zip(edges[-1].values, model.carried(op)):
            arg = given.get(carried)
            if arg is None or not isinstance(arg.type, Tensor):
                continue
            if self.liveness.estimates.have_one_shape(value, arg, end):
                self._move_into(value, end, arg, end)

    def paired_results(self) -> None:
        """Each goes into the argument that is donated for it, which nothing else may take."""
        liveness, function = self.liveness, self.liveness.function
        for position, index in paired_results(function).items():
            arg = function.body.args[index]
            for end in self.models.returns(function) if arg in liveness.content else ():
                if 0 <= position < len(end.operands) and end.operands[position].type == arg.type:
                    liveness.confined.add(liveness.content[arg])
                    self.replacement(end.operands[position], end, arg)

    def replacement(self, value: Value, consumer: Op, place: Value) -> None:
        """The value is the next state of `place`. Only an op that reads both shows equal sizes."""
        if is_static(place.tensor.shape):
            self._move_into(value, consumer, place, consumer)
            return
        for cut in self.chains.cuts(value, consumer, strides.dense(place)):
            is_last_read = self.liveness.content[place].last == self.start[cut.use.op]
            if is_last_read and not cut.reshapes and place in self.liveness.candidates(cut.use):
                self.chains.commit(cut, place, cut.use.op)
                return

    def named_destination(self, use: Use) -> None:
        if use not in self.chains.settled:
            for value in self.liveness.choices(use)[:1]:
                self._move_into(value, use.op, use.value, use.op)

    def result(self, position: int, place: Value) -> None:
        self.liveness.partial.add(place)
        for end in self.models.returns(self.liveness.function):
            self._move_into(end.operands[position], end, place, end)

    def _move_into(self, value: Value, consumer: Op, place: Value, writer: Op) -> None:
        """`writer` is where the program has the place written: `consumer`, or an op behind it."""
        if place in self.liveness.residence.spaces:
            return
        branch = value.op
        model = self.models.of(branch) if branch else None
        if branch and isinstance(model, Branching) and branch.parent is consumer.parent:
            if len(value.uses) == 1 and not model.closed and self.motion.hoist([place], branch):
                for end in model.exits(branch):
                    self._move_into(end.operands[value.position], end, place, writer)
            return
        content = self.liveness.content[place]
        last_read = self.liveness.last_read(content, consumer)
        type_ = strides.dense(place)
        if place in self.liveness.partial:
            type_ = layouts.with_any_layout(type_)
            last_read = min(last_read, content.last_look)  # Putting a slice back reads the rest.
        for cut in self.chains.cuts(value, consumer, type_):
            anchor = self.chains.anchor(cut)
            if (
                self._is_clear(cut, last_read, place, None)
                and self.motion.may_write_early(place, None, cut.use.value, anchor, writer)
                and self.motion.hoist([place], anchor)
            ):
                self.chains.commit(cut, place, anchor)
                return

    def _insert_at(self, cut: Cut, use: Use) -> bool:
        liveness, anchor = self.liveness, self.chains.anchor(cut)
        base, last_look = self._base(use, anchor)
        if not self._is_clear(cut, last_look, base, use.part) and not self._is_unseen(use, base):
            return False
        if not self.motion.may_write_early(use.value, use.part, cut.use.value, anchor, use.op):
            return False
        content, needed = liveness.content[base], use.part.operands() if use.part else []
        is_fresh = content.kind is EMPTY and content not in liveness.confined
        if is_fresh and base is not content.value:
            return False
        needed += base.op.operands if is_fresh and base.op else [base]
        moves = self.motion.plan(needed, anchor)
        if moves is None or not self.budget.allows(cut.contents, anchor, cut.is_root, use):
            return False
        self.motion.apply(moves, anchor)
        builder = PassBuilder(self.models, anchor)
        if is_fresh:
            base = self._private_base(use, base, builder)
        if use.part is not None:
            assert use.source is not None
            base = builder.extract(base, use.part, use.op.operands[use.source].tensor)
        self.chains.commit(cut, base, anchor)
        return True

    def _is_unseen(self, insertion: Use, base: Value) -> bool:
        """Whether all others look only at slices beside the one that the insertion replaces."""
        part, subsets = insertion.part, self._disjointness.subsets
        if part is None or base is not insertion.value or len(base.uses) > MAX_USES_CHECKED:
            return False
        if self.liveness.content[base].value is not base:
            return False
        whole = Subsets.root(base)
        replaced = subsets.sliced(whole, part, part.statics()[1])
        for user, index in base.uses:
            use = self.models.use_at(user, index)
            if user is insertion.op:
                continue
            if use is None or use.writes or use.part is None:
                return False
            seen = subsets.sliced(whole, use.part, use.part.statics()[1])
            if not self._disjointness.are_disjoint(seen, replaced):
                return False
        return True

    def _base(self, use: Use, anchor: Op) -> tuple[Value, int]:
        """The insertion's destination, as it is at `anchor`, and when that is last looked at."""
        base, last_look = use.value, self.liveness.content[use.value].last_look
        for _ in range(MAX_INSERTIONS_SKIPPED):
            earlier = self._earlier_insertion(base)
            if earlier is None or self.start[earlier.op] < self.start[anchor]:
                break
            base = earlier.value
            last_look = max(last_look, self.liveness.content[base].last_look)
        return base, last_look

    def _earlier_insertion(self, value: Value) -> Use | None:
        if value.op is None or len(value.uses) > 1 + (value in self._pulled):
            return None
        uses = self.liveness.uses.get(value.op, ())
        return next((use for use in uses if use.source is not None and use.reads), None)

    def _private_base(self, use: Use, empty: Value, builder: TensorBuilder) -> Value:
        """Start the insertions that lead to `use` from an empty of their own."""
        while use.value is not empty:
            earlier = self._earlier_insertion(use.value)
            assert earlier is not None
            use = earlier
        use.redirect(builder.empty_like(empty))
        self.liveness.open.pop(use, None)
        content = self.liveness.content[use.value] = Content(use.value, EMPTY, 0)
        self.liveness.confined.add(content)
        return use.value

    def _is_clear(self, cut: Cut, last_read: int, place: Value, part: Slice | None) -> bool:
        """Whether what the place holds is dead by the cut, or is read there element for element."""
        op, content = cut.use.op, self.liveness.content[place]
        if cut.arms:
            return last_read < self.liveness.points.end[op] and all(
                self._is_clear(inner, self._last_read_in(end, content), place, part)
                for end, inner in cut.arms
                if inner is not None
            )
        if last_read != self.start[op]:
            return last_read < self.start[self.chains.anchor(cut)]
        return (
            cut.use.elementwise
            and not cut.copies
            and not cut.reshapes
            and all(
                use.elementwise and self._picks(use.value, place, part)
                for use in self.liveness.uses[op]
                if use.reads and self.liveness.content[use.value] is content
            )
        )

    def _last_read_in(self, end: Op, content: Content) -> int:
        """In the block of this terminator, or else 0."""
        last = content.reads[bisect_right(content.reads, self.start[end]) - 1]
        return last if last >= self.liveness.points.spans[end.block][0] else 0

    def _picks(self, value: Value, place: Value, part: Slice | None) -> bool:
        if part is None or value.op is None:
            return value is place
        use = strides.view_behind(value, self.models)
        return use is not None and use.value is place and use.part == part
