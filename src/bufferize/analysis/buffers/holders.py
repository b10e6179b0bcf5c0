"""What keeps a buffer in use without being one of its aliases.

A *handle* is a pointer, an address, a descriptor or a token. The result is a graph, in which a node
*holds* the nodes that must stay valid while it is in use. Its nodes are bases, handles, and
stand-ins for what no value names. Two of those go with each value, made when they are needed: what
is stored through it, and what may be loaded through it. They flow against the value and with it,
so two pointers share their contents only if they may point to the same memory.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Container, Iterable, Sequence
from typing import NamedTuple

from bufferize.analysis.buffers.aliases import Aliases, is_tracked
from bufferize.analysis.buffers.holder_signs import holds_memrefs, is_exit, makes_pointer
from bufferize.analysis.buffers.summaries import BufferSummary, Port, Role
from bufferize.ir import order
from bufferize.ir.graph import Block, Op, Value
from bufferize.ir.types import INDEX, MemRef, Tensor, is_reference, may_be_handle
from bufferize.limits import MAX_LOAD_DEPTH
from bufferize.ops.asynchrony import Start
from bufferize.ops.control import Call, Routing
from bufferize.ops.countdown import can_follow
from bufferize.ops.memref import Allocation, BufferView, Cell, Load, Store
from bufferize.ops.model import Event, OpModel, Tag
from bufferize.ops.registry import Models


def _loads_pointer(op: Op, models: Models) -> bool:
    is_load = isinstance(models.unrestricted(op), Load)
    return is_load and any(is_reference(result.type) for result in op.results)


def _find_shifted_views(aliases: Aliases) -> set[Value]:
    """The views that move the base address, and the values that those are passed on to."""
    models = [(op, aliases.models.unrestricted(op)) for op in aliases.ops]
    shifting = [op.result for op, x in models if isinstance(x, BufferView) and x.shifts(op)]
    passed_to: dict[Value, list[Value]] = defaultdict(list)
    for op, model in models if shifting else ():
        if isinstance(model, BufferView):
            passed_to[op.operands[0]].append(op.results[0])
        for flow in model.flows(op) if isinstance(model, Routing) else ():
            for source, target in zip(*flow):
                passed_to[source].append(target)
    return set(order.post_order(shifting, passed_to.__getitem__))


def _is_node(value: Value) -> bool:
    return is_tracked(value) or may_be_handle(value.type)


def _is_number(value: Value) -> bool:
    return not is_tracked(value) and not is_reference(value.type)


def _memrefs_deep(value: Value) -> int:
    """How many loads in a row give a memref."""
    type_, depth = value.type, 0
    while type(type_) is MemRef and type(type_.element) is MemRef:
        type_, depth = type_.element, depth + 1
    return depth


def _may_have_contents(value: Value) -> bool:
    type_ = value.type
    if type(type_) is MemRef or type(type_) is Tensor:
        return type(type_.element) is MemRef or may_be_handle(type_.element)
    return is_reference(type_)


def stand_in(owner: Op | Block | None = None) -> Value:
    """A node that is no value of the program. It lies where its owner does, or nowhere."""
    return Value(INDEX, owner or Block())


class Work(NamedTuple):
    """What an op has started. `node` holds the buffers that the work uses."""

    op: Op
    node: Value
    events: Sequence[Event]

    @property
    def tokens(self) -> list[Value]:
        return _values(self.events)

    def tokens_to_follow(self) -> list[Value]:
        """Those of its tokens that a new task can depend on."""
        return list(filter(can_follow, self.tokens))


class Holders:
    def __init__(self, aliases: Aliases) -> None:
        self.aliases = aliases
        self.holds: dict[Value, list[Value]] = defaultdict(list)
        self.pinned: list[Value] = []
        """The nodes that are seen by code which may keep them."""
        self.lasting: list[Value] = []
        """Stand-ins that are in use to the end of their region."""
        self.lost: list[Value] = []
        """The nodes that are stored out of sight."""
        self.weak: set[Value] = set()
        """Numbers from ops with no model. They may be handles, but only within the function."""
        self.guesses: set[Value] = set()
        """Weak stand-ins for what code out of sight may have put into memory, and its contents."""
        self.likely: set[Value] = set()
        """The guesses about memory that is made to hold buffers."""
        self.shifted: dict[Value, None] = {}
        """The bases that may have another base address than their sources."""
        self.work: list[Work] = []
        self.forgotten: set[Value] = set()
        """The nodes of the work that stands for tasks which a callee has left to themselves."""
        self.doubted: list[Value] = []
        """Stand-ins that hold what a callee may use behind its tokens. They extend no life."""
        self.temporaries: dict[Value, Op] = {}
        """For the calls that leave buffers of the callee in use, a stand-in for those."""
        self.points_into: dict[Value, list[Value]] = defaultdict(list)
        """What `sources` is for buffers: for each handle, what it was derived from."""
        self._stored: dict[Value, Value] = {}
        self._contents: dict[Value, Value] = {}
        self._asked: list[Value] = []
        """The keys of `_contents`, in order."""
        self._depths: dict[Value, int] = {}
        """For the stand-ins of what is in memory, how many loads lead to them."""
        self._loaded: dict[Value, list[Value]] = {}
        """For a value that comes out of memory, what it may be loaded through."""
        self._shifted_views = _find_shifted_views(aliases)
        self._numbers_become_pointers = any(map(makes_pointer, aliases.ops))
        self._loads_pointers = any(_loads_pointer(op, aliases.models) for op in aliases.ops)
        for op in aliases.ops:
            self._scan(op, aliases.models.unrestricted(op))
        self._hold_what_is_shifted()

    def finish(self) -> None:
        """Lead the stores and the loads to the memory that they reach. Ask for none after this."""
        for node in order.post_order(list(self._stored), self.upstream):
            self._store_through(node)
        for node in self._asked:  # It grows.
            self.holds[self._contents[node]] += self._found_in(node)

    def stored(self, node: Value) -> Value:
        """What is stored through it."""
        if node not in self._stored:
            self._stored[node] = stand_in()
            self._depths[self._stored[node]] = 0
        return self._stored[node]

    def contents(self, node: Value, depth: int = 1) -> Value:
        """What may be loaded through it, by that many loads in a row."""
        for _ in range(min(depth, MAX_LOAD_DEPTH - self._depths.get(node, 0))):
            if node not in self._contents:
                self._contents[node] = found = self._guess() if node in self.guesses else stand_in()
                self._depths[found] = self._depths.get(node, 0) + 1
                self._asked.append(node)
            node = self._contents[node]
        return node

    def stored_in(self, nodes: Iterable[Value]) -> list[Value]:
        """For buffers and temporaries, what is known to be in them once the graph is finished."""
        tables = self._stored, self._contents
        return [table[node] for node in nodes for table in tables if node in table]

    def nodes(self, values: Iterable[Value]) -> list[Value]:
        return [self.aliases.base(value) for value in values if _is_node(value)]

    def upstream(self, node: Value) -> list[Value]:
        """What it may be, or point into."""
        if node in self.aliases.placed:
            return []
        return [*self.aliases.sources.get(node, ()), *self.points_into.get(node, ())]

    def kept_alive(self, node: Value) -> list[Value]:
        return [*self.aliases.sources.get(node, ()), *self.holds.get(node, ())]

    def held_by(self, nodes: Iterable[Value], over: Container[Value] = ()) -> list[Value]:
        """All that the nodes hold beyond the function, but for the buffers that they may be.

        Work and tokens that are `over` hold nothing.
        """

        def strongly_held(node: Value) -> list[Value]:
            return [] if node in self.weak or node in over else self.kept_alive(node)

        held: list[Value] = []
        for node in self.aliases.origins(nodes):
            held += self.holds.get(node, ()) if is_tracked(node) else [node]
        return order.post_order(held, strongly_held)

    def guessed_in(self, nodes: Iterable[Value]) -> list[Value]:
        """All that the guesses among the nodes hold."""
        return order.post_order(filter(self.guesses.__contains__, nodes), self.kept_alive)

    def is_shifted(self, value: Value) -> bool:
        return value in self._shifted_views or self.aliases.base(value) in self.shifted

    def _found_in(self, node: Value) -> list[Value]:
        if node in self._depths:  # What memory holds is any of the things that were put there.
            return [self.contents(held) for held in self.holds.get(node, ())]
        found = [self.contents(source) for source in self.upstream(node)]
        found += [self.contents(source, 2) for source in self._loaded.get(node, ())]
        return found + ([self._stored[node]] if node in self._stored else [])

    def _store_through(self, node: Value) -> None:
        stored, upstream, aliases = self.stored(node), self.upstream(node), self.aliases
        for source in upstream:
            self.holds[self.stored(source)].append(stored)
        model = node.op and aliases.models.unrestricted(node.op)
        is_made_here = isinstance(model, (Allocation, Cell, Start)) or aliases.may_be_new(node)
        is_made_here |= node in aliases.placed
        if is_made_here or node.owner is aliases.function.body:
            self.holds[node].append(stored)
        if isinstance(model, Call):
            is_unseen = aliases.is_foreign(node) if is_tracked(node) else True
        else:
            is_unseen = node.op is not None and not is_made_here and not upstream
            is_unseen &= not _is_number(node) or node in self._loaded
        if is_unseen:
            self.lost.append(stored)

    def _point(self, node: Value, sources: Iterable[Value]) -> None:
        for source in sources:
            self.points_into[node].append(source)
            self.holds[node].append(source)

    def _scan(self, op: Op, model: OpModel) -> None:
        if isinstance(model, BufferView):
            return
        if isinstance(model, Routing):
            for sources, targets in model.flows(op):
                self._pass_on(sources, targets)
        elif isinstance(model, Call):
            self._scan_call(op, model)
        elif isinstance(model, Load):
            self._load(op.results, [self.aliases.base(op.operands[0])])
        elif isinstance(model, Store):
            value, target = op.operands[:2]
            self.holds[self.stored(self.aliases.base(target))] += self.nodes([value])
        elif not is_exit(op, self.aliases.models):
            self._scan_other(op, model)

    def _load(self, values: Sequence[Value], sources: list[Value]) -> None:
        for value in filter(_is_node, values):
            self.holds[value] += map(self.contents, sources)
            self._loaded[value] = sources

    def _pass_on(self, sources: Sequence[Value], targets: Sequence[Value]) -> None:
        for source, target in zip(sources, targets):
            if source in self._shifted_views:
                self.shifted[target] = None
            elif may_be_handle(target.type):
                self._point(target, [source])

    def _scan_other(self, op: Op, model: OpModel) -> None:
        inputs, events, keeps = self.nodes(op.inputs()), model.starts(op), model.keeps(op)
        ends = [block.last for block in op.blocks() if block.last and not block.last.successors]
        yielded = self.nodes(value for end in ends for value in end.operands)
        for region in filter(None, op.regions):
            self._enter(region[0].args, op.operands)
        for target in filter(_may_have_contents, self.nodes(_values(model.changes(op)))):
            self.holds[self.stored(target)] += self._values_in(inputs + yielded)
        for result in self.nodes(model.derives(op)):
            if result not in events:
                self._derive(result, op, inputs)
        for result in self.nodes(op.results) if yielded and not events else ():
            self.holds[result] += yielded
        for end in ends if events else ():  # The last results carry payloads, as memory does.
            for result, payload in zip(reversed(op.results), reversed(end.operands)):
                self.holds[self.stored(result)] += self.nodes([payload])
        if events:
            self._start(op, inputs + self._captured(op) + yielded, events)
        elif keeps:
            self._keep(op, inputs + self._captured(op))

    def _enter(self, args: list[Value], operands: list[Value]) -> None:
        """A region may be given any pointer of its op, or the payloads of the last operands."""
        references = [value for value in operands if is_reference(value.type)]
        for arg in args if references else ():
            self._point(arg, references if is_reference(arg.type) else ())
        for arg, operand in zip(reversed(args), reversed(operands)):
            if is_reference(operand.type):
                self._load([arg], [operand])

    def _values_in(self, nodes: list[Value]) -> list[Value]:
        """What an op may copy from these into memory."""
        buffers = [node for node in nodes if is_tracked(node) and _may_have_contents(node)]
        return [node for node in nodes if not is_tracked(node)] + list(map(self.contents, buffers))

    def _derive(self, result: Value, op: Op, inputs: list[Value]) -> None:
        if is_tracked(result):
            self._point(result, [x for x in inputs if is_reference(x.type)])
            if not self._shifted_views.isdisjoint(op.operands):
                self.shifted[result] = None
        else:  # Beside a pointer, a number is an offset.
            self._point(result, [x for x in inputs if not _is_number(x)] or inputs)

    def _captured(self, op: Op) -> list[Value]:
        inner = op.walk()
        blocks = {other.block for other in inner}
        used = self.nodes(value for other in inner for value in other.inputs())
        return [node for node in dict.fromkeys(used) if node.block not in blocks]

    def _start(self, op: Op, used: list[Value], events: Sequence[Event]) -> Value:
        self.work.append(Work(op, node := stand_in(), events))
        self.holds[node] += used
        for source in filter(_may_have_contents, used):  # It may load through these at any time.
            self.holds[node] += [self.contents(source, k + 1) for k in range(MAX_LOAD_DEPTH)]
        return node

    def _keep(self, op: Op, seen: list[Value]) -> None:
        """An op with no model. One that only computes tensors from tensors is over when it is."""
        is_value = any(type(result.type) is Tensor for result in op.results) and not op.regions
        shown = [x for x in seen if not is_value or type(x.type) is not Tensor]
        self.pinned += shown + [self.contents(node) for node in shown if holds_memrefs(node)]
        self._may_store(op, shown)
        self._may_hold(op.results, seen)
        if any(is_reference(result.type) and not result.uses for result in op.results):
            self._start(op, seen, ())  # That may be a token, which nothing waits for.
        self.shifted |= {x: None for x in op.results if type(x.type) is MemRef}

    def _may_hold(self, results: Sequence[Value], seen: list[Value]) -> None:
        all_seen = stand_in()
        self.holds[all_seen] += seen
        for result in results:
            if may_be_handle(result.type):
                self.holds[result].append(all_seen)
        self.weak.update(filter(_is_number, results))

    def _may_store(self, op: Op, seen: list[Value]) -> None:
        """Code out of sight may put what it sees into the memory that it is given, or returns.

        That is a guess, for which no buffer is given up: where the memory outlives all places for
        a free, what it may hold is only pinned.
        """
        by_depth: dict[int, Value] = {}
        targets = list(filter(self._may_yield_buffers, seen + self.nodes(op.results)))
        for target in targets:
            if (depth := _memrefs_deep(target)) not in by_depth:
                by_depth[depth] = guess = self._guess(is_likely=depth > 0)
                # A memref of memrefs has no room for one that is nested as deeply as itself.
                fitting = [node for node in seen if not 0 < depth <= _memrefs_deep(node)]
                if targets == [target]:  # Nor is the only slot at hand put into itself.
                    fitting = [node for node in fitting if node is not target]
                self.holds[guess] += fitting + self._values_in(seen)
                self.pinned += [guess, *seen]
            self.holds[self.stored(target)].append(by_depth[depth])

    def _may_yield_buffers(self, node: Value) -> bool:
        """Plain memory does only in a function that takes pointers from it."""
        if self._numbers_become_pointers:
            return _may_have_contents(node)
        element = node.type.element if type(node.type) is MemRef else node.type
        return holds_memrefs(node) or (self._loads_pointers and is_reference(element))

    def _guess(self, is_likely: bool = False) -> Value:
        node = stand_in()
        if is_likely:
            self.likely.add(node)
        self._depths[node] = 0
        self.weak.add(node)
        self.guesses.add(node)
        return node

    def _scan_call(self, op: Op, model: Call) -> None:
        arguments = op.operands[model.leading :]
        summary, nodes = self.aliases.summary_of(op), self.nodes(arguments)
        is_indirect = model.callee(op) is None
        if summary is None or summary.is_unseen or is_indirect:
            self.pinned += nodes if summary and summary.is_unseen else ()
            self._scan_external_call(op, nodes)
        for result in op.results if is_indirect else ():  # It may still work on its results.
            self._point(result, filter(is_tracked, op.results) if is_reference(result.type) else ())
        if summary is not None:
            self._apply(summary, op, list(map(self.aliases.base, arguments)))
        aliases = self.aliases
        if given := set(aliases.bases(filter(self._shifted_views.__contains__, arguments))):
            for result in filter(is_tracked, op.results):
                if aliases.is_foreign(result) or not given.isdisjoint(aliases.sources[result]):
                    self.shifted[result] = None

    def _scan_external_call(self, op: Op, nodes: list[Value]) -> None:
        """By convention it keeps no memref, but nothing says that of a pointer."""
        handles = self._values_in(nodes)
        self.pinned += handles
        self._may_store(op, nodes)
        self._may_hold(op.results, nodes if self._numbers_become_pointers else handles)
        for result in op.results:
            self._point(result, nodes if is_reference(result.type) else ())

    def _apply(self, summary: BufferSummary, op: Op, arguments: list[Value]) -> None:
        shared: dict[Port, Value] = {}

        def node_of(port: Port) -> Value:
            if port.role is Role.STORED:
                return self.stored(arguments[int(port.which)])
            if port.role in (Role.ARGUMENT, Role.RESULT):
                node = (arguments if port.role is Role.ARGUMENT else op.results)[int(port.which)]
            else:
                itself = port._replace(loads=0)
                if itself not in shared:
                    shared[itself] = self._effect_of_call(port, op, arguments, summary)
                node = shared[itself]
            return self.contents(node, port.loads)

        # A token holds its work, which holds the buffers only until that is over.
        for position in sorted(summary.tokens):
            shared[Port(Role.RESULT, position)] = self._start(op, [], [op.results[position]])
        for holder, held in sorted(summary.holds, key=str):
            node = shared.get(holder) or node_of(holder)
            self.holds[node].append(node_of(held))
            is_pointer = holder.role is Role.RESULT and not holder.loads and not is_tracked(node)
            if is_pointer and held.role is Role.ARGUMENT and not held.loads:
                self.points_into[node].append(node_of(held))
        shifted = {op.results[position] for position in summary.shifted}
        for result in op.results if shifted else ():
            if result in shifted or not shifted.isdisjoint(self.aliases.sources.get(result, ())):
                self.shifted[result] = None

    def _effect_of_call(
        self, port: Port, op: Op, arguments: list[Value], summary: BufferSummary
    ) -> Value:
        if port.role is Role.TAG:
            return self._start(op, [], [Tag(arguments[int(port.which)], None)])
        if port.role in (Role.QUEUE, Role.UNFINISHED):
            return self._start(op, [], [str(port.which)] if port.role is Role.QUEUE else [])
        if port.role is Role.FORGOTTEN:
            self.forgotten.add(node := self._start(op, [], []))
            return node
        if port.role is Role.DOUBTFUL:
            self.doubted.append(node := stand_in())
            return node
        if port.role is Role.GUESSED:
            return self._guess(is_likely=bool(port.which))
        node = stand_in(op)
        if port.role is Role.TEMPORARIES:
            self.temporaries[node] = op
            self.holds[node] += [op.results[k] for k in sorted(summary.held_results)]
        else:
            (self.pinned if port.role is Role.PINNED else self.lost).append(node)
        return node

    def _hold_what_is_shifted(self) -> None:
        """Addresses cannot tell who owns such a buffer, so no owner hands it to another."""
        aliases = self.aliases

        def related(base: Value) -> list[Value]:
            is_placed = base in aliases.placed
            return aliases.targets.get(base, []) if is_placed else aliases.neighbours(base)

        merged = [base for base in self.shifted if aliases.sources.get(base)]
        self.shifted = dict.fromkeys(order.post_order(merged, related))
        for base in self.shifted:
            self.holds[base] += aliases.sources.get(base, ())
            if base.op is not None:  # A later result of its call may be the owner.
                self.holds[base] += [x for x in aliases.targets.get(base, ()) if x.op is base.op]


def _values(things: Iterable[object]) -> list[Value]:
    return [thing for thing in things if isinstance(thing, Value)]
