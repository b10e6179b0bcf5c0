"""Order the pure ops of each block for a lower peak. The original order is one candidate.

The others compute each value only when a goal needs it, deepest operand first. The goals are the
results, or else the reductions. An op runs at once if that frees at least as much as it takes. Of
the readers of a value, the one that could overwrite it waits for those that make less.

Ops with effects keep their order, and nothing moves up past one, since it may be a check. Where
tensors lie in the user's memory, nothing moves down past one either, since it may free that.
Whoever read a value before its update still does.
"""

from __future__ import annotations

from operator import attrgetter

from bufferize.ir.graph import Block, Op
from bufferize.ir.types import MemRef
from bufferize.limits import MAX_DESTINATIONS_SEARCHED, MAX_SCHEDULED_NESTING, MAX_USES_CHECKED
from bufferize.passes.tensors.liveness import Content, Kind, LivenessEstimate
from bufferize.tuning import FEWEST_SCHEDULED_OPS, REDUCTION_FACTOR, WORTHWHILE_PEAK

_SIZE, _DEPTH = attrgetter("size"), attrgetter("depth")


class Task:
    """An op, with all that it holds."""

    __slots__ = ("depth", "makes", "needs", "op", "reads", "users", "waiting")

    def __init__(self, op: Op) -> None:
        self.op = op
        self.reads: list[Content] = []
        """The contents made in this block that it reads, each once."""
        self.makes: list[tuple[Content, list[Content]]] = []
        """Each content that it makes, with those whose buffer that can take if they die here."""

    needs: list[Task]
    users: list[Task]
    depth: int
    """`_link` sets these three."""
    waiting: int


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
    original, summit, floor = _peak(tasks, readers)
    best, lowest = tasks, original
    for goals in (_results, _reductions):
        wanted = lowest * WORTHWHILE_PEAK
        if floor >= wanted or lowest - _avoidable(best, summit, readers) >= wanted:
            break
        if goals is _results:
            _link(tasks, liveness)
        order = _Lazy(readers).order(tasks, goals(tasks))
        peak, top, _ = _peak(order, readers)
        if peak < wanted:
            best, lowest, summit = order, peak, top
    for task in tasks:
        task.users = []  # Without cycles, the tasks are freed at once.
    for task in best if best is not tasks else ():
        block.insert(task.op, None)
    return original - lowest


def _results(tasks: list[Task]) -> list[Task]:
    return [task for task in tasks[:-1] if not task.users or task.users[-1] is tasks[-1]]


def _reductions(tasks: list[Task]) -> list[Task]:
    """Those that make little of much, as the gradient of a weight does."""
    return [
        task
        for task in tasks[:-1]
        if not task.users or _bytes_made(task) * REDUCTION_FACTOR < sum(map(_SIZE, task.reads))
    ]


def _tasks(
    ops: list[Op], liveness: LivenessEstimate
) -> tuple[list[Task], dict[Content, list[Task]]]:
    contents = liveness.content
    readers: dict[Content, list[Task]] = {}
    tasks = [Task(op) for op in ops]
    for task in tasks:
        op = task.op
        for inner in (op, *op.walk()) if op.regions else (op,):
            for use in liveness.uses.get(inner, ()):
                if use.reads and (content := contents[use.value]) in readers:
                    known = readers[content]
                    if not known or known[-1] is not task:
                        known.append(task)
                        task.reads.append(content)
        for result in op.results:
            made = contents.get(result)
            if made and made.value is result and made.kind is Kind.FREE:
                readers[made] = []
                task.makes.append((made, _reuse_candidates(op, made, liveness)))
    return tasks, readers


def _reuse_candidates(op: Op, made: Content, liveness: LivenessEstimate) -> list[Content]:
    for use in liveness.uses[op][-MAX_DESTINATIONS_SEARCHED:]:
        if use.writes and made.value in use.targets:
            values = [use.value] if use.reads else liveness.candidates(use)
            return [liveness.content[value] for value in values]
    return []


def _taken(task: Task, remaining: dict[Content, int]) -> tuple[int, int]:
    """The bytes that a task would allocate now, and those that it would free, net of reuse."""
    dying, allocated = [], 0
    for content in task.reads:
        if remaining[content] == 1:
            dying.append(content)
    for made, candidates in task.makes:
        for content in candidates:
            if content in dying:
                dying.remove(content)
                break
        else:
            allocated += made.size
        if not remaining[made]:
            dying.append(made)
    return allocated, sum(map(_SIZE, dying))


def _peak(order: list[Task], readers: dict[Content, list[Task]]) -> tuple[int, int, int]:
    """The peak of an order, its position, and what a single task needs in any order."""
    remaining = {content: len(tasks) for content, tasks in readers.items()}
    live = peak = summit = floor = 0
    for position, task in enumerate(order):
        if task.reads or task.makes:
            allocated, freed = _taken(task, remaining)
            needed = allocated
            for content in task.reads:
                remaining[content] -= 1
                needed += content.size
            if live + allocated > peak:
                peak, summit = live + allocated, position
            if needed > floor:
                floor = needed
            live += allocated - freed
    return peak, summit, floor


def _avoidable(tasks: list[Task], summit: int, readers: dict[Content, list[Task]]) -> int:
    """Of the bytes that are live at a task, those that another order might not hold there.

    The rest is made by an op that the task depends on, and read by one that depends on the task.
    """
    later = set(tasks[summit:])
    live = [
        content
        for task in tasks[:summit]
        for content, _ in task.makes
        if readers[content] and readers[content][-1] in later
    ]
    before: set[Op | None] = {tasks[summit].op}
    makers = {content.value.op for content in live}
    for task in reversed(tasks[: summit + 1]):
        if not makers:
            break
        makers.discard(task.op)
        if task.op in before:
            before.update([value.op for value in task.op.operands])
    behind: set[Op | None] = {tasks[summit].op}
    waiting = {task for content in live for task in readers[content]} & later
    for task in tasks[summit:]:
        if not waiting:
            break
        waiting.discard(task)
        if not behind.isdisjoint([value.op for value in task.op.operands]):
            behind.add(task.op)
    return sum(
        content.size
        for content in live
        if content.value.op not in before or behind.isdisjoint(x.op for x in readers[content])
    )


def _link(tasks: list[Task], liveness: LivenessEstimate) -> None:
    task_of: dict[Op | Block, Task] = {task.op: task for task in tasks}
    looked: dict[Content, list[Task]] = {}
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
                content = liveness.content[use.value]
                if use.writes and use not in liveness.open:
                    needs.update(dict.fromkeys(looked.pop(content, ())))
                if use.reads:
                    looked.setdefault(content, []).append(task)
        if has_effect and liveness.has_loads:
            needs.update(dict.fromkeys(since_effect))
            since_effect.clear()
        since_effect.append(task)
        task.needs = [need for need in needs if need is not None and need is not task]
        task.users, depth = [], -1
        for need in task.needs:
            need.users.append(task)
            depth = need.depth if need.depth > depth else depth
        task.depth = depth + bool(task.makes) if task.needs else 0
        effect = task if has_effect else effect


def _bytes_made(task: Task) -> int:
    return sum(made.size for made, _ in task.makes)


class _Lazy:
    def __init__(self, readers: dict[Content, list[Task]]) -> None:
        self.readers = readers
        self.remaining = {content: len(tasks) for content, tasks in readers.items()}
        self.done: dict[Task, None] = {}

    def order(self, tasks: list[Task], goals: list[Task]) -> list[Task]:
        *body, end = tasks
        for task in tasks:
            task.waiting = len(task.needs) + (task is end)
        self._run([task for task in reversed(body) if not task.waiting and not task.makes])
        for task in (*goals, *body):
            self._demand(task)
        return [*self.done, end]

    def _demand(self, goal: Task) -> None:
        stack = [goal]
        while stack:
            task = stack[-1]
            if task in self.done:
                stack.pop()
            elif task.waiting:
                missing = [need for need in task.needs if need not in self.done]
                stack += sorted(missing, key=_DEPTH)
            elif rivals := self._smaller_rivals(task):
                stack += rivals
            else:
                self._run([stack.pop()])

    def _smaller_rivals(self, task: Task) -> list[Task]:
        """Other readers of an input that it could overwrite, which are ready and make less."""
        return [
            rival
            for made, candidates in task.makes
            for content in candidates
            if self.remaining.get(content, 0) > 1 and len(self.readers[content]) <= MAX_USES_CHECKED
            for rival in self.readers[content]
            if not rival.waiting and rival not in self.done and _bytes_made(rival) < made.size
        ]

    def _run(self, ready: list[Task]) -> None:
        done, remaining = self.done, self.remaining
        while ready:
            task = ready.pop()
            if task in done:
                continue
            done[task] = None
            hopeful = []
            for content in task.reads:
                remaining[content] -= 1
                if remaining[content] == 1:
                    hopeful += [x for x in self.readers[content] if x not in done]
            for user in reversed(task.users):
                user.waiting -= 1
                hopeful.append(user)
            for other in hopeful:
                if not other.waiting:
                    allocated, freed = _taken(other, remaining)
                    if freed >= allocated:
                        ready.append(other)
