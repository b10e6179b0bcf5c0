"""When the work that an op has started is over, and so what holds its buffers until then.

Where a wait for it follows on every path, that wait holds them. Else its token or its tag does, for
as long as that is in use. If it cannot be shown that a wait is among those uses, the end of the
function, or of the nearest region that runs in parallel, holds them too.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence

from bufferize.analysis.buffers.holders import Holders, Work, stand_in
from bufferize.analysis.buffers.summaries import Port, Role
from bufferize.ir import order
from bufferize.ir.graph import Block, Op, Value
from bufferize.ir.numbering import Numbering
from bufferize.ir.types import is_reference
from bufferize.ops.asynchrony import handles
from bufferize.ops.control import Branching, Call, Jump, Loop
from bufferize.ops.model import ASYNCHRONOUS, Event, Tag


class Completion:
    """Adds its findings to `holders`."""

    def __init__(self, holders: Holders, numbering: Numbering) -> None:
        self.waits: dict[Value, Op] = {}
        """Stand-ins that hold work, each with the op at which that is over."""
        self.left: dict[Port, list[Work]] = defaultdict(list)
        """The work that goes on in callers: in a queue, on a tag of theirs, or forgotten."""
        self.abandoned: list[Work] = []
        """The work that nothing can wait for."""
        self.doubtful: list[Work] = []
        """The work on tokens that is waited for, but perhaps not on all paths."""
        self._holders, self._aliases = holders, holders.aliases
        self._position = numbering.start
        self._exits = dict.fromkeys(self._aliases.exits)
        self._awaited = {op: events for op in self._aliases.ops if (events := self._awaits(op))}
        self._tagged: dict[Value, list[tuple[Op, Tag, Work | None]]] = defaultdict(list)
        self._dependents: dict[Op, Work] = {}
        self._unfinished: set[Value] = set()
        self._on_tokens: dict[Value, Work] = {}
        self._next_wait: dict[tuple[Op, str], Op | None] = {}
        for work in holders.work:
            self._attach(work)
        self._settle_tags()
        self._settle_tokens()
        self.forgotten = self._find_forgotten()
        """The abandoned tasks for which no caller or callee might wait either."""
        if self.forgotten:
            self.left[Port(Role.FORGOTTEN)] = self.forgotten

    def awaited_arguments(self) -> frozenset[int]:
        args = self._aliases.function.body.args
        tokens = handles(args)
        dropped = self._dropped(tokens, may_return=False)
        tags = (x.value for events in self._awaited.values() for x in events if type(x) is Tag)
        awaited = {*order.post_order(self._holders.nodes(tags), self._holders.upstream)}
        awaited.update(token for token in tokens if token not in dropped)
        return frozenset(k for k, arg in enumerate(args) if arg in awaited)

    def relayed_arguments(self) -> frozenset[int]:
        tokens = [arg for arg in self._aliases.function.body.args if is_reference(arg.type)]
        if not tokens or any(len(handles(end.operands)) != 1 for end in self._exits):
            return frozenset()
        dropped = self._dropped(tokens, may_return=True)
        return frozenset(token.position for token in tokens if token not in dropped)

    @property
    def unsure(self) -> list[Work]:
        """The work for which, on some path, neither a wait nor a returned token may stand."""
        return self.abandoned + self.doubtful

    def open_exits(self, work: Work) -> list[Op]:
        """Those at which its tokens can be named, and may not have been waited for."""
        tree, waits = self._aliases.tree, {op.block for op in self._waits_for(work)}
        return [
            end
            for end in self._exits
            if tree.dominates(work.op.block, end.block)
            and not any(tree.dominates(block, end.block) for block in waits)
        ]

    def _awaits(self, op: Op) -> Sequence[Event]:
        model = self._aliases.models.unrestricted(op)
        if not isinstance(model, Call):
            return model.awaits(op)
        summary = self._aliases.summary_of(op)
        awaited = [op.operands[model.leading + k] for k in summary.awaited] if summary else []
        return [*awaited, *(Tag(value, None) for value in awaited)]

    def _attach(self, work: Work) -> None:
        if not isinstance(self._aliases.models.unrestricted(work.op), Call):
            self._dependents[work.op] = work
        event = work.events[0] if work.events else None
        if event is None:
            self._abandon(work)
        elif isinstance(event, Tag):
            self._tagged[self._aliases.base(event.value)].append((work.op, event, work))
        elif isinstance(event, str):
            self._attach_to_queue(work, event)
        else:
            self._attach_to_tokens(work)

    def _over_at(self, work: Work, wait: Op) -> None:
        node = stand_in(wait)
        self.waits[node] = wait
        self._holders.holds[node].append(work.node)

    def _hold_to_the_end(self, work: Work) -> None:
        block = work.op.block
        while block.owner is not self._aliases.function and not self._is_thread(block):
            block = block.owner.block
        node = stand_in(block.region[0].first)
        self._holders.holds[node].append(work.node)
        self._holders.lasting.append(node)

    def _is_thread(self, block: Block) -> bool:
        return self._aliases.kind_of(block).overlaps

    def _abandon(self, work: Work) -> None:
        self._unfinished.add(work.node)
        self.abandoned.append(work)
        self._hold_to_the_end(work)

    def _find_forgotten(self) -> list[Work]:
        holders, model_of = self._holders, self._aliases.models.unrestricted
        tasks = [x for x in self.abandoned if x.node in holders.forgotten or x.tokens_to_follow()]
        if not tasks:
            return []
        calls = [op for op in self._aliases.ops if isinstance(model_of(op), Call)]
        passed_on = holders.nodes(value for call in calls for value in call.operands)
        passed_on += [work.node for works in self.left.values() for work in works]
        in_reach = set(order.post_order(passed_on, holders.kept_alive))
        return [work for work in tasks if work.node not in in_reach]

    # Queues.

    def _attach_to_queue(self, work: Work, queue: str) -> None:
        op = work.op
        while (wait := self._wait_behind(op, queue)) is None:
            if op.block.owner is self._aliases.function:
                self._unfinished.add(work.node)
                self.left[Port(Role.QUEUE, queue)].append(work)
                return
            if self._aliases.kind_of(op.block) is ASYNCHRONOUS:
                self._abandon(work)
                return
            op = op.block.owner
            if queue in self._awaited.get(op, ()):
                wait = op
                break
        self._over_at(work, wait)

    def _wait_behind(self, op: Op, queue: str) -> Op | None:
        """In the same block. An op with regions waits only for the work that is started in them."""
        if (op, queue) not in self._next_wait:
            wait = None
            for other in reversed(op.block.ops):
                self._next_wait[other, queue] = wait
                if not other.regions and queue in self._awaited.get(other, ()):
                    wait = other
        return self._next_wait[op, queue]

    # Tags.

    def _settle_tags(self) -> None:
        holders, last_waits = self._holders, dict[Value, int]()
        for op, events in self._awaited.items() if self._tagged else ():
            for tag in (event for event in events if type(event) is Tag):
                base = self._aliases.base(tag.value)
                self._tagged[base].append((op, tag, None))
                last_waits[base] = self._position[op]
        upstream = {
            x: holders.upstream(x) for x in order.post_order(self._tagged, holders.upstream)
        }
        last_wait, aliased = order.highest(last_waits, upstream), order.reverse(upstream)
        for base, steps in self._tagged.items():
            steps.sort(key=lambda step: self._position[step[0]])
            works = [work for _, _, work in steps if work]
            is_alone = not upstream[base] and base not in aliased
            if not works or (is_alone and self._count(steps)):
                continue
            roots = [x for x in order.post_order([base], holders.upstream) if not upstream[x]]
            waited_until = min([last_wait.get(root, -1) for root in roots], default=-1)
            for work in works:
                for root in roots:
                    holders.holds[root].append(work.node)
                if waited_until < self._position[work.op]:
                    self._leave_on_tag(work, roots)

    def _count(self, steps: list[tuple[Op, Tag, Work | None]]) -> bool:
        """Pair starts and waits, if each stretch of one block has as many of both."""
        pending: dict[Tag, list[Work]] = {}
        counts: dict[Tag, int] = {}
        pairs: list[tuple[Work, Op]] = []
        block = None
        for op, tag, work in steps:
            if tag.element is None or (pending and op.block is not block):
                return False
            block = op.block
            counts[tag] = counts.get(tag, 0) + (1 if work else -1)
            if work:
                pending.setdefault(tag, []).append(work)
            elif counts[tag] < 0:
                return False
            elif counts[tag] == 0:
                pairs += [(done, op) for done in pending.pop(tag)]
        for done, wait in () if pending else pairs:
            self._over_at(done, wait)
        return not pending

    def _leave_on_tag(self, work: Work, roots: list[Value]) -> None:
        """No wait follows in this function, but one may in a caller."""
        self._unfinished.add(work.node)
        self._hold_to_the_end(work)
        for root in roots:
            if root.owner is self._aliases.function.body:
                self.left[Port(Role.TAG, root.position)].append(work)

    # Tokens.

    def _attach_to_tokens(self, work: Work) -> None:
        waits = [op for op in self._waits_for(work) if op.block is work.op.block]
        if waits:
            self._over_at(work, min(waits, key=self._position.__getitem__))
            return
        self._on_tokens[work.node] = work
        for token in work.tokens:
            self._holders.holds[token].append(work.node)

    def _waits_for(self, work: Work) -> list[Op]:
        return [op for x in work.tokens for op, _ in x.uses if x in self._awaited.get(op, ())]

    def _settle_tokens(self) -> None:
        dropped = self._dropped(list(self._on_tokens), may_return=True)
        doubtful = [work for node, work in self._on_tokens.items() if node in dropped]
        if doubtful:
            in_reach = set(order.post_order(self._may_be_awaited(), self._holders.kept_alive))
            for work in doubtful:
                if work.node not in in_reach:
                    self._abandon(work)
                    continue
                self._hold_to_the_end(work)
                if work.op.block is not self._aliases.function.body or self.open_exits(work):
                    self.doubtful.append(work)

    def _may_be_awaited(self) -> Iterator[Value]:
        yield from self._holders.pinned
        yield from self.waits
        for op, events in self._awaited.items():
            yield from self._holders.nodes(op.operands if events else ())
        for end in self._exits:
            yield from self._holders.nodes(end.operands)

    def _dropped(self, nodes: list[Value], may_return: bool) -> set[Value]:
        """Among the tokens and the work that the nodes lead to, those with no wait on some path."""
        ways: dict[Value, list[list[Value]]] = {}

        def onward(node: Value) -> list[Value]:
            ways[node] = list(self._ways_to_a_wait(node, may_return))
            return [target for way in ways[node] for target in way]

        order.post_order(nodes, onward)
        on_the_way: dict[Value, list[tuple[Value, int]]] = defaultdict(list)
        for node, options in ways.items():
            for k, way in enumerate(options):
                for target in way:
                    on_the_way[target].append((node, k))
        open_ways = {node: set(range(len(options))) for node, options in ways.items()}
        dropped = [node for node, options in ways.items() if not options]
        for target in dropped:
            for node, k in on_the_way[target]:
                if k in open_ways[node]:
                    open_ways[node].remove(k)
                    dropped += [] if open_ways[node] else [node]
        return set(dropped)

    def _ways_to_a_wait(self, node: Value, may_return: bool) -> Iterator[list[Value]]:
        """The node is waited for if, for any of these lists, all in it are."""
        if node in self._on_tokens:
            yield from ([token] for token in self._on_tokens[node].tokens)
            return
        for user, position in node.uses:
            if user.parent is not node.block or position < 0:
                continue
            if node in self._awaited.get(user, ()) or (may_return and user in self._exits):
                yield []
            elif work := self._dependents.get(user):
                if work.node not in self._unfinished:
                    yield [work.node] if work.node in self._on_tokens else []
            elif targets := self._passed_to(user, position):
                yield targets

    def _passed_to(self, user: Op, position: int) -> list[Value]:
        """The values, one of which an operand surely becomes, or comes before."""
        model_of, owner = self._aliases.models.unrestricted, user.block.owner
        model, around = model_of(user), model_of(owner)
        if isinstance(model, Call):
            summary = self._aliases.summary_of(user)
            is_relayed = summary is not None and position - model.leading in summary.relayed
            return handles(user.results) if is_relayed else []
        if isinstance(model, Jump):
            [(target, first), *others] = model.edges(user)
            return [] if others or position < first else [target.args[position - first]]
        if isinstance(model, Loop) and (slot := position - model.first_init(user)) >= 0:
            skipped = user.results[slot : slot + 1] if model.may_skip(user) else []
            return [model.carried(user)[slot], *skipped]
        if user.next is None and isinstance(around, Branching):
            return owner.results[position : position + 1]
        if user.next is None and isinstance(around, Loop):
            edge = next(edge for edge in around.edges(owner) if edge.terminator is user)
            slot = position - edge.first
            return [edge.args[slot], *edge.results[slot : slot + 1]] if slot >= 0 else []
        return []
