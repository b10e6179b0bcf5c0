"""One walk over a function, which records its facts."""

from __future__ import annotations

from collections.abc import Collection, Iterable

from bufferize.analysis import loop_groups
from bufferize.analysis.facts import Facts
from bufferize.analysis.loops import link_loop
from bufferize.analysis.records import FOREVER, HELD, OCCUPIED, Access, Node, TensorSummary
from bufferize.ir.graph import Block, Op, Value
from bufferize.ir.slices import Slice, Subset, Subsets
from bufferize.ir.types import MemRef, Tensor, is_reference
from bufferize.limits import MAX_FULLY_LINKED, MAX_INSERTIONS_COMPARED
from bufferize.ops.bufferization import AllocTensor
from bufferize.ops.control import Branching, Call, Jump, Loop, SharedOutputs
from bufferize.ops.model import ASYNCHRONOUS, UNKNOWN_OP, OpModel, tensor_positions
from bufferize.ops.tensor import Empty, is_size_of
from bufferize.ops.use import PART, RESHAPED, SAME, UNKNOWN, Use


class Scan(Facts):
    def run(self) -> Facts:
        self._walk_regions(self.scope, read_only_args=False)
        return self

    def _walk_regions(self, op: Op, read_only_args: bool) -> None:
        for region in op.regions:
            blocks, outer = self._arrange(region) if len(region) > 1 else region, self.repetition
            for block in blocks:
                start = self.points.spans[block][0]
                self.repetition = start if block in self.cyclic else outer
                for arg in block.args:
                    if type(arg.type) is Tensor:
                        node = self.new_node(arg, block, start)
                        if read_only_args and block is region[0]:
                            node.read_only, node.external = node, True
                self._walk_block(block)
            self.repetition = outer
            for block in blocks if len(blocks) > 1 else ():
                self._link_jump(block.terminator)

    def _link_jump(self, op: Op) -> None:
        if isinstance(self.model.get(op), Jump):
            for access in self.accesses[op]:
                self.link(access, [self.nodes[target] for target in access.use.targets])

    def _walk_block(self, block: Block) -> None:
        op = block.first
        while op is not None:
            if op.regions:
                self._visit_nest(op)
            else:
                for value in op.operands:
                    if type(value.type) is Tensor:
                        self._visit(op, self.models.of(op))
                        break
                else:
                    for value in op.results:
                        if type(value.type) is Tensor:
                            self._visit(op, self.models.of(op))
                            break
            op = op.next

    def _visit_nest(self, op: Op) -> None:
        start = self.points.start.get(op)
        if start is None:  # It is a scope of its own.
            return
        model = self.model[op] = self.models.of(op)
        kind, outer = model.region_kind(op), (self.loop, self.repetition, self._fence, self._launch)
        if isinstance(model, Loop):
            self.loop = op
        if kind.repeats:
            self.repetition = start
        if kind.overlaps and self._respects_concurrency(model):
            self._fence = start
            self._launch = op if kind is ASYNCHRONOUS else self._launch
        self._walk_regions(op, read_only_args=not isinstance(model, (Loop, SharedOutputs)))
        self.loop, self.repetition, self._fence, self._launch = outer
        if isinstance(model, Loop):
            link_loop(self, op, model)
        elif isinstance(model, Branching):
            self._visit_branching(op, model)
        else:
            self._visit(op, model)

    def _respects_concurrency(self, model: OpModel) -> bool:
        """Upstream takes an op that it does not know to run its regions in order."""
        return self.policy.guards_unknown_ops or model is not UNKNOWN_OP

    def _may_go_on(self, op: Op, model: OpModel) -> bool:
        """Whether its work may outlast it. With no model, that takes a region or a token."""
        if isinstance(model, Call):  # The summary of a direct one tells.
            return self.policy.guards_unknown_ops and model.callee(op) is None and _has_token(op)
        if model.region_kind(op) is not ASYNCHRONOUS or not self._respects_concurrency(model):
            return False
        return model is not UNKNOWN_OP or bool(op.regions) or _has_token(op)

    def _visit(self, op: Op, model: OpModel) -> None:
        self.model[op] = model
        summary = None
        if isinstance(model, Call) and (summary := self.summary_of(op)) and model.leading:
            summary = _shifted(summary, model.leading)
        accesses = self.accesses[op] = []
        if op.operands:
            for use in self.models.uses(op) if summary is None else _call_uses(op, summary):
                accesses.append(self.access(use))
        if op.successors and isinstance(model, Jump):
            return  # Its targets may come later.
        may_go_on = not model.pure and self._may_go_on(op, model)
        if may_go_on:
            self.launched += [(access, op) for access in accesses]
        nodes, writers, end = self.nodes, 0, self.points.end[op]
        for access in accesses:
            use = access.use
            writers += use.writes
            if use.source is not None:
                self._note_insertion(access)
            if use.targets:
                self._derive(access, end)
                if use.must_be_in_place and use.writes:
                    self.promises.append((access, op))
            elif use.writes and self.loop is not None:
                loop_groups.clobber(access.node)
            if use.escapes:
                access.span = (access.point, FOREVER, access, HELD)
                self.lent += [(access, x) for x in op.results if type(x.type) is MemRef]
        if writers > 1 or (writers and op.regions):
            for access in accesses:
                if access.writes and access.span is None:
                    access.span = (access.point, end, access, OCCUPIED)
        for result in op.results:
            if type(result.type) is Tensor:
                node = nodes.get(result)
                if node is None:
                    node = self.new_node(result, op.block, end)
                    if model.is_undefined(op):
                        node.definition = None
                        node.allocated = end if isinstance(model, (Empty, AllocTensor)) else 0
                if model.is_read_only(op) or (may_go_on and isinstance(model, Call)):
                    node.read_only = node.definition = node.content = node
                    node.external = True
        if summary is not None:
            self._note_call(op, summary)

    def _derive(self, access: Access, end: int) -> None:
        """Make or update the nodes of the results that may share the operand's buffer."""
        use, source = access.use, access.node
        targets = []
        for value in use.targets:
            target = self.nodes.get(value)
            if target is None:
                subset = source.subset if use.relation is SAME else self._subset_of(value, access)
                target = self.new_node(
                    value, value.op.block if value.op else value.block, end, subset
                )
                if use.relation is not UNKNOWN:
                    target.follows, target.allocated = True, source.allocated
                if not use.writes:
                    target.definition = source.definition
                    target.content = source.content if target.follows else target
                    if use.part is not None and self._may_repeat_elements(use.part):
                        target.read_only = target
            else:
                older = _older(target.definition, source.definition)
                target.definition, target.allocated = target if use.writes else older, 0
            targets.append(target)
        self.link(access, targets)

    def _may_repeat_elements(self, part: Slice) -> bool:
        """A write to one would show in the others. Upstream trusts a stride that is not known."""
        return any(
            step == 0 or (self.policy.distrusts_hints and type(step) is Value)
            for step in part.steps()
        )

    def _subset_of(self, result: Value, access: Access) -> Subset | None:
        use, source = access.use, access.node.subset
        if use.relation is RESHAPED:
            return Subsets.reshaped(source, result)
        if use.relation is PART and use.part is not None:
            access.subset = self.subsets.sliced(source, use.part, result.shape)
            return access.subset
        return None

    def _inserted(self, use: Use, whole: Subset) -> Subset:
        assert use.source is not None
        if use.part is None or self._spans_all(use.part, use.value):
            return whole
        return self.subsets.sliced(whole, use.part, use.op.operands[use.source].shape)

    def _spans_all(self, part: Slice, whole: Value) -> bool:
        """Whether each size of a slice is asked of the dynamic tensor that it is taken from."""
        if None not in whole.shape or any(step != 1 for step in part.strides):
            return False
        owner, twins = whole.block.owner, [whole]
        model = self.models.of(owner)
        if whole.op is None and isinstance(model, SharedOutputs):
            twins.append(owner.operands[whole.position - len(whole.block.args)])
        return all(
            size == known or any(is_size_of(size, twin, axis) for twin in twins)
            for axis, (size, known) in enumerate(zip(part.sizes, whole.shape))
        )

    def _note_insertion(self, access: Access) -> None:
        use, whole = access.use, access.node.subset
        assert use.source is not None
        access.source = self.node(use.op.operands[use.source])
        access.inserted = self._inserted(use, whole)
        if use.reads:
            access.subset = access.inserted
            later = self._later_insertions(use)
            parts = [access.inserted, *(self._inserted(next_, whole) for next_ in later)]
            access.ignores = {part.key: part for part in parts}

    def _later_insertions(self, use: Use) -> list[Use]:
        """Insertions that overwrite parts of what `use` leaves, before anything reads those."""
        if not use.targets:
            steps = [user for user, _ in use.value.uses if user.parent is use.op.parent]
            siblings = [other for step in steps for other in self.models.uses(step)]
            return [other for other in siblings if other.value is use.value and other.writes]
        found: list[Use] = []
        # Only the first of a row can have a destination with other uses, so this stays linear.
        limit = FOREVER if len(use.value.uses) > 1 else MAX_INSERTIONS_COMPARED
        while (
            self.policy.precise_conflicts and len(found) < limit and len(use.targets[0].uses) == 1
        ):
            ((user, index),) = use.targets[0].uses
            if user.parent is not use.op.parent or user.regions:
                break
            following = self.models.use_at(user, index)
            if following is None or following.source is None or not following.targets:
                break
            found.append(use := following)
        return found

    def _note_call(self, op: Op, summary: TensorSummary) -> None:
        if summary.escapes or summary.promises:
            at = {access.use.index: access for access in self.accesses[op]}
            self.launched += [(at[position], op) for position in sorted(summary.escapes)]
            self.promises += [(at[position], maker) for position, maker in summary.promises]
        for value, result in zip(op.results, summary.results):
            if type(value.type) is Tensor:
                node = self.nodes[value]
                node.definition = node.content = node
                if result.read_only:
                    node.read_only, node.external = node, True
                for position in result.siblings:
                    sibling = self.nodes[op.results[position]]
                    node.aliases.root().merge(sibling.aliases.root())
                    loop_groups.join(node, sibling)
        for positions in _entangled(summary) if len(op.results) > 1 else ():
            first, *others = (self.nodes[op.results[position]] for position in positions)
            self.link(Access(Use.implicit(op, first.value, False), first, 0, 0), others)

    def _visit_branching(self, op: Op, model: Branching) -> None:
        self.accesses[op] = []
        start, end = self.points.start[op], self.points.end[op]
        exits = list(filter(None, map(self.accesses.get, model.exits(op))))
        for position, index in enumerate(tensor_positions(op.results)):
            subset = exits[0][position].node.subset if exits else None
            oldest, is_made_inside = None, False
            for accesses in exits:
                source = accesses[position].node
                subset = subset if subset and source.subset.same(subset) else None
                if source.definition is not None:
                    oldest = _older(oldest, source.definition)
                    is_made_inside |= source.definition.point >= start
            node = self.new_node(op.results[index], op.block, end, subset)
            node.follows = subset is not None
            node.definition = node if is_made_inside else oldest
            for accesses in exits:
                self.link(accesses[position], (node,))


def _has_token(op: Op) -> bool:
    return any(is_reference(result.type) for result in op.results)


def _older(one: Node | None, other: Node | None) -> Node | None:
    if one is None or other is None:
        return one or other
    return one if one.point <= other.point else other


def _shifted(summary: TensorSummary, leading: int) -> TensorSummary:
    """In positions of the call's operands, of which the `leading` ones are only read."""

    def shift(positions: Iterable[int]) -> frozenset[int]:
        return frozenset([position + leading for position in positions])

    results = [
        x._replace(
            aliases=shift(x.aliases), equals=None if x.equals is None else x.equals + leading
        )
        for x in summary.results
    ]
    return summary._replace(
        reads=shift(summary.reads) | frozenset(range(leading)),
        writes=shift(summary.writes),
        results=tuple(results),
        escapes=shift(summary.escapes),
        promises=tuple([(position + leading, maker) for position, maker in summary.promises]),
    )


def _entangled(summary: TensorSummary) -> Collection[list[int]]:
    """Groups of results that may be the same many arguments. Those are linked to the first only."""
    groups: dict[frozenset[int], list[int]] = {}
    for position, result in enumerate(summary.results):
        if len(result.aliases) > MAX_FULLY_LINKED:
            groups.setdefault(result.aliases, []).append(position)
    return groups.values()


def _call_uses(op: Op, summary: TensorSummary) -> list[Use]:
    shared: dict[int, list[int]] = {}
    followers = {k for x in _entangled(summary) for k in x[1:]} if len(op.results) > 1 else ()
    for position, result in enumerate(summary.results):
        for index in () if position in followers else result.aliases:
            shared.setdefault(index, []).append(position)
    uses = []
    for index, value in enumerate(op.operands):
        if type(value.type) is Tensor:
            use = Use(op, index, index in summary.reads, index in summary.writes)
            targets = use.targets = []
            for position in shared.get(index, ()):
                targets.append(op.results[position])
                result = summary.results[position]
                if result.equals != index or len(result.aliases) > 1:
                    use.relation = UNKNOWN
            uses.append(use)
    return uses
