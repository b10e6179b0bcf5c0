"""The tensors of one block: who makes and reads each, and how many bytes are live at each step.

An estimate of what the later passes will make of the block. Each op takes over the buffer of an
input that dies there, where it can.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property
from itertools import accumulate

from bufferize.cost.profile import Profile
from bufferize.ir.graph import Block, Op, Value
from bufferize.ir.types import Tensor
from bufferize.ops.control import Loop
from bufferize.ops.kinds import View
from bufferize.ops.model import OpModel
from bufferize.ops.tensor import Dim, Empty
from bufferize.ops.use import RESHAPED, SAME, Use
from bufferize.passes.code_motion import ancestor_in
from bufferize.passes.strips.program import Program
from bufferize.passes.strips.sizes import passes_sizes
from bufferize.passes.strips.tiling import Tiling
from bufferize.passes.tensors.liveness import loop_uses


class Content:
    """What one op computes, or what comes from outside the block. Its views show the same."""

    __slots__ = (
        *("value", "size", "maker", "readers", "last", "views"),
        *("is_named", "is_blank", "is_opaque", "updater"),
    )

    def __init__(self, value: Value, size: int = 0, maker: Step | None = None) -> None:
        self.value = value
        self.size = size
        """0 unless the block has to find memory for it."""
        self.maker = maker
        self.readers: list[Step] = []
        self.last = maker.index if maker else -1
        """The last step at which it is live."""
        self.views: list[Op] = []
        self.is_named = False
        """It lies in an argument that the program updates."""
        self.is_blank = False
        """Its elements are arbitrary, and it has no buffer yet."""
        self.is_opaque = False
        """It has a view that only the whole tensor can tell the sizes of."""
        self.updater: Step | None = None
        """The first step that would like to overwrite it."""


class Step:
    """An op that reads or computes tensors, with all that it holds."""

    __slots__ = (
        *("op", "index", "fence", "inside", "tiling"),
        *("uses", "needs", "captured", "reads", "makes", "size", "donors"),
    )

    def __init__(self, op: Op, index: int, fence: int) -> None:
        self.op = op
        self.index = index
        self.fence = fence
        """The first step that may move down to this one."""
        self.inside = 0
        """The peak of its regions, or of its callee."""
        self.tiling: Tiling | None = None
        self.uses: list[Use] = []
        """Those whose operand it needs: all but the destinations that it does not read."""
        self.needs: list[Content] = []
        """The content of each of those."""
        self.captured = _captured_tensors(op) if op.regions else ()
        self.reads: list[Content] = []
        self.makes: list[Content] = []
        self.size = 0
        """Of all that it makes."""
        self.donors: list[int] = []
        """The operands whose buffers can serve for its results, if they die here."""


class Flow:
    def __init__(self, block: Block, program: Program) -> None:
        self.block = block
        self.program = program
        self.steps: list[Step] = []
        self.views: dict[Value, Use] = {}
        """For each view, the use of its source."""
        self.view_steps: dict[Op, int] = {}
        """For each op that makes a view, the step that comes next."""
        self._contents: dict[Value, Content] = {}
        self._sliced: set[Value] = set()
        self._scan()
        self.after, self.levels = self._measure()
        """The bytes that are live behind each step, and while it runs."""
        self.peak = max(self.levels, default=0)

    @cached_property
    def profile(self) -> Profile:
        return Profile(list(self.levels))

    def content(self, value: Value) -> Content:
        content = self._contents.get(value)
        if content is None:
            content = self._contents[value] = Content(value)
            content.is_named = self.program.is_named(value)
        return content

    def made(self) -> Iterator[Content]:
        return (content for step in self.steps for content in step.makes)

    def has_new_inputs(self) -> bool:
        """Whether a change to another block has replaced a tensor that this one takes."""
        ops = (*(step.op for step in self.steps), *self.view_steps)
        operands = (value for op in ops for value in op.operands if type(value.type) is Tensor)
        return any(value not in self._contents for value in operands)

    def _scan(self) -> None:
        program, fence = self.program, 0
        models, is_fenced = program.models, program.has_loads(self.block)
        for op in self.block.ops:
            model = models.of(op)
            if is_fenced and (model.has_effects(op) or not models.is_pure(op)):
                fence = len(self.steps) + 1
            elif not op.regions and op.next and not _has_tensors(op):
                continue
            if isinstance(model, Empty):
                self.content(op.result).is_blank = True
            elif isinstance(model, View) and len(uses := models.uses(op)) == 1:
                self._add_view(uses[0])
            elif not isinstance(model, Dim) or model.may_trap(op):
                self._add_step(Step(op, len(self.steps), fence), model)
        for content in self.made():
            if content.is_opaque and content.maker is not None:
                content.maker.tiling = None
        if len(self.block.region) > 1:
            self._keep_for_other_blocks()

    def _add_view(self, use: Use) -> None:
        view = use.targets[0]
        self.views[view] = use
        self.view_steps[use.op] = len(self.steps)
        content = self._contents[view] = self.content(use.value)
        content.views.append(use.op)
        content.is_opaque |= not passes_sizes(use, self.program.models)
        if use.relation not in (SAME, RESHAPED) or use.value in self._sliced:
            self._sliced.add(view)

    def _add_step(self, step: Step, model: OpModel) -> None:
        op, program = step.op, self.program
        self.steps.append(step)
        uses = loop_uses(op, model) if isinstance(model, Loop) else program.models.uses(op)
        named: set[Value] = set()
        for use in uses:
            content = self._read(step, use.value)
            if use.reads or not use.writes:
                step.uses.append(use)
                step.needs.append(content)
            if use.writes:
                if content.is_named:
                    named.update(use.targets)
                if use.reads or content.is_named:
                    content.updater = content.updater or step
                    step.donors.append(use.index)
                elif use.elementwise:
                    step.donors += [x.index for x in uses if self._can_replace(x, use)]
                if use.source is not None:
                    step.donors.append(use.source)
        for value in step.captured:
            self._read(step, value)
        for result in op.results:
            if type(result.type) is Tensor:
                is_ours = not (result in named or model.is_read_only(op) or model.loads(op))
                content = Content(result, program.bytes_of(result) if is_ours else 0, step)
                content.is_named = result in named
                step.makes.append(content)
                step.size += content.size
                self._contents[result] = content
        step.tiling = program.tiling(op)

    def _can_replace(self, use: Use, destination: Use) -> bool:
        if use.writes or not use.elementwise or use.value in self._sliced:
            return False
        return use.value.type == destination.value.type

    def _read(self, step: Step, value: Value) -> Content:
        content = self.content(value)
        if content.last != step.index:
            content.last = step.index
            content.readers.append(step)
            step.reads.append(content)
        return content

    def _keep_for_other_blocks(self) -> None:
        for value in list(self._contents):
            users = (ancestor_in(self.block.region, user) for user, _ in value.uses)
            if any(user is None or user.parent is not self.block for user in users):
                self._read(self.steps[-1], value)

    def _measure(self) -> tuple[list[int], list[int]]:
        changes = [0] * len(self.steps)
        for step in self.steps:
            changes[step.index] += step.size
            for content in step.makes:
                changes[content.last] -= content.size
        after, levels = list(accumulate(changes)), []
        for step, before in zip(self.steps, (0, *after)):
            donors = {self._contents[step.op.operands[index]] for index in step.donors}
            donated = sum([content.size for content in donors if content.last == step.index])
            new, op = max(step.size - donated, 0), step.op
            step.inside = self.program.peak_inside(op)
            is_loop = op.regions and self.program.models.of(op).region_kind(op).repeats
            # What a branch or a callee returns is among what it has inside.
            levels.append(before + (new + step.inside if is_loop else max(new, step.inside)))
        return after, levels


def _has_tensors(op: Op) -> bool:
    return Tensor in [type(value.type) for value in op.results + op.operands]


def _captured_tensors(op: Op) -> list[Value]:
    """The tensors from outside that the op's regions use."""
    inner = op.walk()
    local = {*inner, *op.blocks(), *(block for x in inner if x.regions for block in x.blocks())}
    operands = (value for x in inner for value in x.operands)
    return [value for value in operands if type(value.type) is Tensor and value.owner not in local]
