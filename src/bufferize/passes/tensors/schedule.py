"""Order the pure ops of each block for a lower peak. The original order is one candidate.

The others compute each value only when a goal needs it, deepest operand first. The goals are the
results, or else the reductions. An op runs at once if that frees at least as much as it takes. Of
the readers of a value, the one that could overwrite it waits for those that make less.

Ops with effects keep their order, and nothing moves up past one, since it may be a check. Where
tensors lie in the user's memory, nothing moves down past one either, since it may free that.
Whoever read a value before its update still does.
"""

from __future__ import annotations

from collections import defaultdict
from functools import cached_property
from itertools import filterfalse
from operator import attrgetter

from bufferize.ir.graph import Block, Op
from bufferize.ir.types import MemRef
from bufferize.limits import MAX_DESTINATIONS_SEARCHED, MAX_SCHEDULED_NESTING, MAX_USES_CHECKED
from bufferize.passes.tensors.liveness import FREE, Content, LivenessEstimate
from bufferize.tuning import FEWEST_SCHEDULED_OPS, REDUCTION_FACTOR, WORTHWHILE_PEAK

_SIZE, _DEPTH = attrgetter("size"), attrgetter("depth")


class Task:
    """An op, with all that it holds."""

    __slots__ = ("depth", "makes", "needs", "op", "reads", "size", "users", "waiting")

    def __init__(self, op: Op) -> None:
        self.op = op
        self.reads: list[Content] = []
        """The contents made in this block that it reads, each once."""
        self.makes: list[tuple[Content, list[Content]]] = []
        """Each content that it makes, with those whose buffer that can take if they die here."""
        self.size = 0
        """Of all that it makes."""

    needs: list[Task]
    users: list[Task]
    depth: int
    """`_link` sets these three."""
    waiting: int

    def sources(self) -> list[Op | None]:
        """Some of the ops that it needs: the makers of its operands, and of all that it reads."""
        return [x.op for x in self.op.operands] + [x.value.op for x in self.reads]


def schedule(liveness: LivenessEstimate) -> dict[Block, int]:
    """Returns the blocks that have a new order, each with the bytes that this saves."""
    heights: dict[Op, int] = {}
    savings = {}
    for block in liveness.blocks:
        ops = block.ops
        height = max(map(heights.__getitem__, filter(heights.__contains__, ops)), default=0)
        heights[block.owner] = max(heights.get(block.owner, 0), height + 1)
        if height <= MAX_SCHEDULED_NESTING and (saved := _schedule(block, ops, liveness)):
            savings[block] = saved
    return savings


def _schedule(block: Block, ops: list[Op], liveness: LivenessEstimate) -> int:
    if len(ops) < FEWEST_SCHEDULED_OPS or len(liveness.uses.keys() & ops) < FEWEST_SCHEDULED_OPS:
        return 0
    tasks, readers = _tasks(ops, liveness)
    best = original = _Order(readers)
    for task in tasks:
        original.append(task)
    for goals in (_results, _reductions):
        wanted = best.peak * WORTHWHILE_PEAK
        if original.floor >= wanted or best.unavoidable >= wanted:
            break
        if goals is _results:
            _link(tasks, liveness)
        order = _Lazy(readers)
        if order.stays_below(wanted, tasks, goals(tasks)):
            best = order
    for task in tasks:
        task.users = []  # Without cycles, the tasks are freed at once.
    for task in best.done if best is not original else ():
        block.insert(task.op, None)
    return original.peak - best.peak


def _results(tasks: list[Task]) -> list[Task]:
    return [task for task in tasks[:-1] if not task.users or task.users[-1] is tasks[-1]]


def _reductions(tasks: list[Task]) -> list[Task]:
    """Those that make little of much, as the gradient of a weight does."""
    return [
        task
        for task in tasks[:-1]
        if not task.users or task.size * REDUCTION_FACTOR < sum(map(_SIZE, task.reads))
    ]


def _tasks(
    ops: list[Op], liveness: LivenessEstimate
) -> tuple[list[Task], dict[Content, list[Task]]]:
    contents, uses_of = liveness.content, liveness.uses
    readers: dict[Content, list[Task]] = {}
    tasks = list(map(Task, ops))
    for task in tasks:
        op = task.op
        for inner in (op, *op.walk()) if op.regions else (op,):
            for use in uses_of.get(inner, ()):
                if use.reads and (content := contents[use.value]) in readers:
                    known = readers[content]
                    if not known or known[-1] is not task:
                        known.append(task)
                        task.reads.append(content)
        for result in op.results:
            made = contents.get(result)
            if made and made.value is result and made.kind is FREE:
                readers[made] = []
                task.makes.append((made, _reuse_candidates(op, made, liveness)))
                task.size += made.size
    return tasks, readers


def _reuse_candidates(op: Op, made: Content, liveness: LivenessEstimate) -> list[Content]:
    for use in liveness.uses[op][-MAX_DESTINATIONS_SEARCHED:]:
        if use.writes and made.value in use.targets:
            values = (use.value,) if use.reads else liveness.candidates(use)
            return list(map(liveness.content.__getitem__, values))
    return []


class _Order:
    """Tasks in a row, with the bytes that are live among them."""

    def __init__(self, readers: dict[Content, list[Task]]) -> None:
        self.readers = readers
        self.remaining = dict(zip(readers, map(len, readers.values())))
        """For each content, how many of its readers are still to come."""
        self.done: dict[Task, None] = {}
        self.peak = 0
        self.floor = 0
        """What a single task needs in any order."""
        self._live = 0
        self._summit = self._needed_at_summit = 0
        """Of the tasks at the peak, the last that needs most itself: it leaves least to avoid."""

    def cost(self, task: Task) -> tuple[int, int]:
        """The bytes that a task would allocate next, and those that it would free, net of reuse."""
        dying, allocated, freed, remaining = [], 0, 0, self.remaining
        for content in task.reads:
            if remaining[content] == 1:
                dying.append(content)
                freed += content.size
        for made, candidates in task.makes:
            for content in candidates:
                if content in dying:
                    dying.remove(content)
                    freed -= content.size
                    break
            else:
                allocated += made.size
            if not remaining[made]:
                freed += made.size
        return allocated, freed

    def append(self, task: Task) -> None:
        if task.reads or task.makes:
            allocated, freed = self.cost(task)
            needed = allocated
            for content in task.reads:
                self.remaining[content] -= 1
                needed += content.size
            live = self._live + allocated
            if live > self.peak or (live == self.peak and needed >= self._needed_at_summit):
                self.peak, self._summit, self._needed_at_summit = live, len(self.done), needed
            if needed > self.floor:
                self.floor = needed
            self._live = live - freed
        self.done[task] = None

    @cached_property
    def unavoidable(self) -> int:
        """Of the bytes that are live at the peak, those that any order holds at that task.

        They are made by an op that it depends on, and read by itself or by one that needs it.
        """
        tasks, position, readers = list(self.done), self._summit, self.readers
        summit, later = tasks[position], set(tasks[position:])
        passing = [
            content
            for content, those in readers.items()
            if those and those[-1] in later and summit not in those
        ]
        makers = {content.value.op for content in passing} - {task.op for task in later}
        passing = [content for content in passing if content.value.op in makers]
        before: set[Op | None] = {summit.op}
        for task in reversed(tasks[: position + 1]):
            if not makers:
                break
            makers.discard(task.op)
            if task.op in before:
                before.update(task.sources())
        behind: set[Op | None] = {summit.op}
        waiting = {task for content in passing for task in readers[content]} & later
        for task in tasks[position:]:
            if not waiting:
                break
            waiting.discard(task)
            if not behind.isdisjoint(task.sources()):
                behind.add(task.op)
        return self.peak - sum(
            content.size
            for content in passing
            if content.value.op not in before or behind.isdisjoint(x.op for x in readers[content])
        )


def _link(tasks: list[Task], liveness: LivenessEstimate) -> None:
    task_of: dict[Op | Block, Task] = {task.op: task for task in tasks}
    contents, looked = liveness.content, defaultdict[Content, list[Task]](list)
    effect: Task | None = None
    since_effect: list[Task] = []
    for task in tasks:
        op = task.op
        needs: dict[Task | None, None] = {effect: None}
        has_effect = not liveness.models.is_pure(op)
        for inner in (op, *op.walk()) if op.regions else (op,):
            for value in inner.inputs():
                needs[task_of.get(value.owner)] = None
                if type(value.type) is MemRef:
                    has_effect = True
            for use in liveness.uses.get(inner, ()):
                if use.writes and use not in liveness.open:
                    for reader in looked.pop(contents[use.value], ()):
                        needs[reader] = None
                if use.reads:
                    looked[contents[use.value]].append(task)
        if has_effect and liveness.has_loads:
            needs.update(dict.fromkeys(since_effect))
            since_effect.clear()
        since_effect.append(task)
        task.needs, task.users, depth = [], [], -1
        for need in needs:
            if need is not None and need is not task:
                task.needs.append(need)
                need.users.append(task)
                depth = need.depth if need.depth > depth else depth
        task.depth = depth + bool(task.makes) if task.needs else 0
        effect = task if has_effect else effect


class _Lazy(_Order):
    def stays_below(self, limit: float, tasks: list[Task], goals: list[Task]) -> bool:
        """Takes all tasks, unless it reaches the limit. In a network, the first layer tells."""
        *body, end = tasks
        for task in tasks:
            task.waiting = len(task.needs)
        end.waiting += 1
        self._run([task for task in reversed(body) if not task.waiting and not task.makes], limit)
        done, stack = self.done, [*goals, *body][::-1]
        while stack and self.peak < limit:
            task = stack[-1]
            if task in done:
                stack.pop()
            elif task.waiting:
                missing = list(filterfalse(done.__contains__, task.needs))
                stack += sorted(missing, key=_DEPTH) if len(missing) > 1 else missing
            elif rivals := self._smaller_rivals(task):
                stack += rivals
            else:
                self._run([stack.pop()], limit)
        if self.peak < limit:
            self.append(end)
        return self.peak < limit

    def _smaller_rivals(self, task: Task) -> list[Task]:
        """Other readers of an input that it could overwrite, which are ready and make less."""
        return [
            rival
            for made, candidates in task.makes
            for content in candidates
            if self.remaining.get(content, 0) > 1 and len(self.readers[content]) <= MAX_USES_CHECKED
            for rival in self.readers[content]
            if not rival.waiting and rival not in self.done and rival.size < made.size
        ]

    def _run(self, ready: list[Task], limit: float) -> None:
        done, remaining = self.done, self.remaining
        while ready and self.peak < limit:
            task = ready.pop()
            if task in done:
                continue
            self.append(task)
            hopeful: list[Task] = []
            for content in task.reads:
                if remaining[content] == 1:
                    hopeful += filterfalse(done.__contains__, self.readers[content])
            for user in reversed(task.users):
                user.waiting -= 1
                hopeful.append(user)
            for other in hopeful:
                if not other.waiting:
                    allocated, freed = self.cost(other)
                    if freed >= allocated:
                        ready.append(other)
