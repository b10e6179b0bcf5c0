"""Who reads what last, and which buffers may be reused. A quick estimate, not a proof."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Mapping, Sequence
from enum import IntEnum
from functools import cached_property

from bufferize.analysis.residence import Residence
from bufferize.cost.estimates import Estimates
from bufferize.cost.profile import estimated_bytes
from bufferize.ir import order
from bufferize.ir.graph import Block, Op, Value
from bufferize.ir.numbering import Numbering
from bufferize.ir.types import Tensor
from bufferize.limits import MAX_BRANCH_ARMS, MAX_OPERANDS_SEARCHED
from bufferize.ops.control import Branching, Call, Loop, SharedOutputs
from bufferize.ops.model import ASYNCHRONOUS, OpModel, tensor_positions
from bufferize.ops.options import Args
from bufferize.ops.registry import Models
from bufferize.ops.tensor import Empty
from bufferize.ops.use import RESHAPED, SAME, UNKNOWN, Use
from bufferize.passes.tensors.donation import returned_by_chance
from bufferize.passes.tensors.named_slices import would_be_copied_out

STEP = 1 << 24
"""The distance between the numbers of two ops, which leaves room for those that move."""


class Kind(IntEnum):
    """Whose buffer it is."""

    EMPTY = 0
    """No buffer yet."""
    FREE = 1
    """Ours, to use for anything."""
    NAMED = 2
    """To be written where the program says so, and nowhere else."""
    READ_ONLY = 3


EMPTY, FREE, NAMED, READ_ONLY = Kind


class Content:
    """What one op computes, or one block receives. Its views show the same content."""

    __slots__ = ("kind", "last", "last_look", "loop", "reads", "size", "value")

    def __init__(self, value: Value, kind: Kind, loop: int) -> None:
        self.value = value
        self.kind = kind
        self.size = estimated_bytes(value.type)
        self.loop = loop
        """How many repeating ops are around it."""
        self.reads = [0]
        """When it is read, in order. A read in a loop that it comes from outside of lasts."""
        self.last = 0
        self.last_look = 0
        """When it is last read by an op that does not update it."""

    def note_read(self, point: int, looks: bool) -> None:
        if self.last < point:
            self.last = point
            self.reads.append(point)
        if looks:
            self.last_look = self.last


class LivenessEstimate:
    def __init__(
        self,
        function: Op,
        models: Models,
        modes: Mapping[int, Args],
        residence: Residence,
        estimates: Estimates,
    ) -> None:
        self.estimates = estimates
        self.function = function
        self.models = models
        self.residence = residence
        self.points = Numbering(function, arrange=order.reachable, spacing=STEP)
        self.content: dict[Value, Content] = {}
        self.partial: set[Value] = set()
        """Views that are not all of their content, in its order."""
        self.uses: dict[Op, Sequence[Use]] = {}
        """For the ops on tensors. An op comes after those that it holds."""
        self.blocks: list[Block] = []
        """Each after those that it holds."""
        self.open: dict[Use, None] = {}
        """Unread destinations that are ours to choose."""
        self.confined: set[Content] = set()
        """Built inside another buffer, which they must not hand on."""
        self.donated: set[Content] = set()
        """Arguments that may also be written where the program does not name them, and their
        updates. For all else they are `NAMED`, so that a donation only ever adds choices."""
        self.has_loads = False
        """Whether a tensor may lie in memory that other ops change or free."""
        self._unread: list[tuple[Use, int]] = []
        self._loops: list[Op] = []
        self._parallel = 0
        self._asynchronous = 0
        """These two are depths in `_loops`: of the innermost region of that kind."""
        self._arms: dict[Block, tuple[Block, ...]] = {}
        """For a block, the branches that it is in and that have others after them."""
        self._read_in_loop: list[list[Content]] = []
        for position, mode in modes.items():
            arg = function.body.args[position]
            self._add(arg, READ_ONLY if mode is Args.PRESERVE else NAMED)
            if mode is Args.DONATE:
                self.donated.add(self.content[arg])
        self._scan_regions(function, repeats=False)

    def weigh_dynamic_contents(self) -> None:
        """By their types alone, a batch times a sequence would count as little as either."""
        for value, content in self.content.items():
            if content.value is value:
                content.size = self.estimates.bytes(value)

    def last_read(self, content: Content, seen_from: Op) -> int:
        """Leaves out the branches that do not run if `seen_from` does."""
        last, end = content.last, self.points.end
        for arm in self._arms.get(seen_from.block, ()):
            if end[arm.terminator] < last < end[arm.owner]:
                last = content.reads[bisect_right(content.reads, end[arm.terminator]) - 1]
        return last

    def candidates(self, use: Use) -> list[Value]:
        """For an unread destination, the inputs that could take its place if they died there."""
        if not use.elementwise:
            return []
        found = []
        for other in self.uses[use.op]:
            if other.elementwise and other.reads and not other.writes:
                value = other.value
                is_whole = value.type == use.value.type and value not in self.partial
                if is_whole and value not in self.residence.spaces:
                    found.append(value)
        return found

    def choices(self, use: Use) -> list[Value]:
        """Those of the candidates that do die there, and whose buffers are ours."""
        return [
            value
            for value in self.candidates(use)
            if ((content := self.content[value]).kind is FREE or self.is_scratch(content))
            and self.last_read(content, use.op) == self.points.start[use.op]
            and content not in self.confined
        ]

    def is_scratch(self, content: Content, heir: Value | None = None) -> bool:
        """Whether it is donated, and no copy is needed if another value takes its buffer."""
        return content in self.donated and self._returned_by_chance.isdisjoint(
            (content.value, heir)
        )

    @cached_property
    def _returned_by_chance(self) -> set[Value]:
        return returned_by_chance(self.function, self.uses, self.models)

    def _add(self, value: Value, kind: Kind) -> None:
        self.content[value] = Content(value, kind, len(self._loops))

    def _scan_regions(self, op: Op, repeats: bool) -> None:
        for region in op.regions:
            arms = self._arms.get(op.parent, ()) if op.parent else ()
            if len(region) == 1 and region is not op.regions[-1] and not repeats:
                arms = (*arms[-MAX_BRANCH_ARMS:], region[0])
            for block in order.reachable(region):
                if len(region) > 1 and not repeats and not order.successors(block):
                    self._arms[block] = (*arms[-MAX_BRANCH_ARMS:], block)
                elif arms:
                    self._arms[block] = arms
                for arg in block.args:
                    if type(arg.type) is Tensor and arg not in self.content:
                        self._add(arg, NAMED)
                self._scan(block)

    def _scan(self, block: Block) -> None:
        models, unread = self.models, len(self._unread)
        for op in block.ops:
            if op.regions:
                self._scan_nest(op, models.of(op))
                continue
            for value in op.operands:
                if type(value.type) is Tensor:
                    self._visit(op, models.uses(op))
                    break
            else:
                for value in op.results:
                    if type(value.type) is Tensor:
                        self._visit(op, ())
                        break
        self.blocks.append(block)
        for use, parallel in self._unread[unread:]:
            if self._is_open(use, parallel):
                self.open[use] = None
                if self.content[use.value].kind is NAMED:  # The result will lie elsewhere.
                    self.content[use.targets[0]].kind = FREE
        del self._unread[unread:]

    def _is_open(self, use: Use, parallel: int) -> bool:
        """The program's own choice stands if it names a buffer that the result can stay in."""
        value = use.value
        content = self.content[value]
        if value in self.residence.spaces:
            return False
        if content.kind in (EMPTY, READ_ONLY) or content.loop < parallel:
            return True
        if value in self.partial:
            return content.value.op is None and would_be_copied_out(use, self.function, self.models)
        is_ours = content.kind is FREE and content.value.op is not None
        return is_ours or content.last > self.points.start[use.op]

    def _scan_nest(self, op: Op, model: OpModel) -> None:
        kind, outer = model.region_kind(op), (self._parallel, self._asynchronous)
        if kind.repeats:
            self._loops.append(op)
            self._read_in_loop.append([])
        if kind.overlaps:
            self._parallel = len(self._loops)
        if kind is ASYNCHRONOUS:
            self._asynchronous = len(self._loops)
        self._scan_regions(op, kind.repeats)
        self._parallel, self._asynchronous = outer
        if kind.repeats:
            self._loops.pop()
            for content in self._read_in_loop.pop():
                content.note_read(self.points.end[op], looks=True)
        self._visit(op, loop_uses(op, model) if isinstance(model, Loop) else self.models.uses(op))

    def _visit(self, op: Op, uses: Sequence[Use]) -> None:
        self.uses[op] = uses
        contents, depth, start = self.content, len(self._loops), self.points.start[op]
        for use in uses:
            content = contents.get(use.value)
            if content is None:  # Used above its definition.
                content = contents[use.value] = Content(use.value, READ_ONLY, depth)
            if use.targets and not use.writes and _is_view(use, self.models.of(op), uses):
                contents[view := use.targets[0]] = content
                if use.relation not in (SAME, RESHAPED) or use.value in self.partial:
                    self.partial.add(view)
                continue
            if use.reads or (use.targets and not use.writes):
                if use.escapes or content.loop < self._asynchronous:
                    content.note_read(self.points.end[self.function], True)
                else:
                    content.note_read(start, not use.writes)
                if content.loop < depth:
                    self._read_in_loop[content.loop].append(content)
            if use.writes and not use.reads and use.targets and not use.must_be_in_place:
                self._unread.append((use, self._parallel))
        for result in op.results:
            if type(result.type) is Tensor and result not in contents:
                contents[result] = Content(result, self._kind(op, result, uses), depth)
        for use in uses if self.donated else ():
            if use.writes and contents[use.value] in self.donated and use.value not in self.partial:
                self.donated.update(contents[result] for result in use.targets)

    def _kind(self, op: Op, result: Value, uses: Sequence[Use]) -> Kind:
        for use in uses if len(uses) < MAX_OPERANDS_SEARCHED else ():
            if use.writes and result in use.targets:
                content = self.content[use.value]
                if use.value in self.partial and content.kind is not EMPTY:
                    self.partial.add(result)
                return NAMED if content.kind is NAMED else FREE
        model = self.models.of(op)
        if isinstance(model, Empty):
            return EMPTY
        is_loaded = model.loads(op) is not None
        self.has_loads |= is_loaded
        if model.is_read_only(op):
            return READ_ONLY
        if is_loaded or model.is_undefined(op) or len(uses) >= MAX_OPERANDS_SEARCHED:
            return NAMED
        if not uses and not op.regions:
            return FREE
        sources = [use.value for use in uses if result in use.targets]
        if isinstance(model, (Call, Loop, SharedOutputs)):
            sources = [use.value for use in uses]
        elif isinstance(model, Branching):
            sources = [end.operands[result.position] for end in model.exits(op)]
        is_named = any(self.content[source].kind is NAMED for source in sources)
        if is_named and isinstance(model, Call) and result in self.residence.fresh:
            return FREE
        return NAMED if is_named else FREE


def _is_view(use: Use, model: OpModel, uses: Sequence[Use]) -> bool:
    if not model.pure or len(use.targets) != 1 or use.targets[0].owner is not use.op:
        return False
    return use.relation is not UNKNOWN or len(uses) == 1


def loop_uses(op: Op, model: Loop) -> list[Use]:
    """Assume that each result is its initial value, updated in place."""
    first, edges = model.first_init(op), model.edges(op)
    results = dict(enumerate(op.results))
    if len(edges) > 1:
        position = {arg: k for k, arg in enumerate(model.carried(op))}
        results = {position[x]: y for x, y in zip(edges[0].values, op.results) if x in position}
    return [
        Use(op, index, True, True, results.get(index - first))
        for index in tensor_positions(op.operands)
    ]
