"""Executes regions: branches, loops and graphs of blocks."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import count
from math import prod

from bufferize.check.static import offsets
from bufferize.check.static.arenas import ParallelLoop
from bufferize.check.static.conditions import ALWAYS, NEVER, Condition
from bufferize.check.static.findings import Undecided
from bufferize.check.static.graphs import components
from bufferize.check.static.machine import Edge, Machine
from bufferize.check.static.meanings import Role
from bufferize.check.static.memory import Kind
from bufferize.check.static.states import LoopHead, Symbolic
from bufferize.ir.graph import Block, Op, Value
from bufferize.ir.types import I1

Leave = Callable[[Op], None]
"""Is given each terminator that leaves a region, with its paths as `here`."""


def run_region(machine: Machine, region: list[Block]) -> list[Edge]:
    """Its arguments are bound. Returns what its terminators pass out."""
    exits: list[Edge] = []

    def leave(end: Op) -> None:
        exits.append(Edge(machine.memory.here, machine.read(end.operands)))

    run_blocks(machine, region, leave)
    return exits


def run_blocks(machine: Machine, region: list[Block], leave: Leave) -> None:
    if len(region) > 1:
        _Graph(machine, leave).run_from(region[0])
    elif end := _run_to_end(machine, region[0]):
        leave(end)


def _run_to_end(machine: Machine, block: Block) -> Op | None:
    """Returns the terminator, if any path gets past it."""
    op, memory = block.first, machine.memory
    while op is not None and op.next is not None and memory.here:
        machine.execute(op)
        op = op.next
    if op is not None and machine.meanings.of(op).role is Role.UNREACHABLE:
        memory.here = NEVER
    return op if memory.here else None


def branch(machine: Machine, op: Op) -> None:
    memory, conditions, before = machine.memory, machine.conditions, machine.memory.here
    if op.name == "scf.if":
        choices = machine.sides(op.operands[0])
    else:
        choices = conditions.pick([ALWAYS] * len(op.regions))
    machine.use(op.operands, op)
    exits = []
    for region, choice in zip(op.regions, choices):
        memory.here = conditions.both(before, choice)
        if region:
            machine.bind_unknown(region[0].args, op)
        exits += run_region(machine, region) if region else [Edge(memory.here, ())]
    machine.bind(op.results, machine.join(exits))


def stack_scope(machine: Machine, op: Op) -> None:
    memory, first = machine.memory, len(machine.memory.buffers)
    branch(machine, op)
    for buffer in memory.buffers[first:]:
        if buffer.kind is Kind.STACK:
            memory.end(buffer, memory.here, op)


def _iterate(
    machine: Machine,
    values: Sequence[Symbolic],
    trips: int | None,
    body: Callable[[Sequence[Symbolic]], list[Symbolic]],
) -> list[Symbolic]:
    """A loop that may end after any iteration, and before the first unless it has `trips`."""
    memory, conditions = machine.memory, machine.conditions
    head, exits = LoopHead(memory, values), []
    for done in count():
        if not memory.here or done == trips or (done and not head.is_new(values)):
            break
        if done or trips is None:
            stops = conditions.unknown()
            exits.append(Edge(conditions.both(memory.here, stops), values))
            memory.here = conditions.unless(memory.here, stops)
        values = body(values)
    return machine.join([*exits, Edge(memory.here, values)])


def loop(machine: Machine, op: Op) -> None:
    """It carries its last operands, as the last arguments of its body."""
    if len(op.regions) != 1:
        raise Undecided(f"`{op.name}` is a loop with several regions")
    arguments, carried = op.body.args, len(op.results)
    leading, first = len(arguments) - carried, len(op.operands) - carried

    def body(values: Sequence[Symbolic]) -> list[Symbolic]:
        machine.bind_unknown(arguments[:leading], op)
        machine.bind(arguments[leading:], values)
        return machine.join(run_region(machine, op.regions[0]))

    machine.use(op.operands[:first], op)
    trips = machine.meanings.of(op).trips(op)
    machine.bind(op.results, _iterate(machine, machine.read(op.operands[first:]), trips, body))


def while_loop(machine: Machine, op: Op) -> None:
    memory, conditions, (before, after) = machine.memory, machine.conditions, op.regions
    exits: list[Edge] = []
    values = machine.read(op.operands)
    head = LoopHead(memory, values)
    while memory.here and (not exits or head.is_new(values)):
        machine.bind(before[0].args, values)
        passed = machine.join(run_region(machine, before))
        goes_on = passed[0] if memory.here else NEVER
        assert isinstance(goes_on, int)
        exits.append(Edge(conditions.unless(memory.here, goes_on), passed[1:]))
        memory.here = conditions.both(memory.here, goes_on)
        machine.bind(after[0].args, passed[1:])
        values = machine.join(run_region(machine, after))
    machine.bind(op.results, machine.join(exits))


def repeat_regions(machine: Machine, op: Op, trips: int | None = None) -> None:
    """Each runs any number of times, and its terminator is an op like any other."""
    memory, conditions = machine.memory, machine.conditions
    regions, held = [region for region in op.regions if region], machine.somewhere_in(op.operands)

    def body(_: Sequence[Symbolic]) -> list[Symbolic]:
        before, exits = memory.here, []

        def leave(end: Op) -> None:
            machine.execute(end)
            exits.append(Edge(memory.here, ()))

        for region, choice in zip(regions, conditions.pick([ALWAYS] * len(regions))):
            memory.here = conditions.both(before, choice)
            machine.bind_unknown(region[0].args, op, held)
            run_blocks(machine, region, leave)
        return machine.join(exits)

    if regions and all(region[0].first for region in regions):
        _iterate(machine, (), trips, body)


def parallel(machine: Machine, op: Op, results: bool = True) -> None:
    """Iterations can interfere only through what they free or place, so they run in order here."""
    axes, trips = offsets.axes(op), None
    if axes is not None:
        # Two iterations along each axis show all that more would.
        trips = prod(len(indices[:2]) for indices in axes.values())
    machine.arenas.loops.append(ParallelLoop(op, len(machine.memory.buffers)))
    repeat_regions(machine, op, trips)
    machine.arenas.loops.pop()
    if results:
        machine.bind_unknown(op.results, op)


class _Graph:
    """Runs each block after those that lead to it, and each cycle until nothing new comes round."""

    def __init__(self, machine: Machine, leave: Leave) -> None:
        self._machine = machine
        self._leave = leave
        self._waiting: dict[Block, list[Edge]] = {}
        self._earlier: dict[Value, Symbolic] = {}
        """What the values of a block were on the paths that have run it before."""

    def run_from(self, entry: Block) -> None:
        machine = self._machine
        self._waiting[entry] = [Edge(machine.memory.here, machine.read(entry.args))]
        self._run_in_order(components([entry], _successors), in_cycle=False)

    def _run_in_order(self, groups: list[list[Block]], in_cycle: bool) -> None:
        for group in reversed(groups):
            block = group[0]
            if len(group) > 1 or block in _successors(block):
                self._run_cycle(group)
            else:
                self._run(block, self._arrivals(block), in_cycle)

    def _run_cycle(self, blocks: list[Block]) -> None:
        """Nothing in the cycle dominates its first block, whose arguments thus carry all state."""
        machine, first, rest = self._machine, blocks[0], set(blocks[1:])

        def within(block: Block) -> list[Block]:
            return [successor for successor in _successors(block) if successor in rest]

        inner, values = components(within(first), within), self._arrivals(first)
        head = LoopHead(machine.memory, values)
        while True:  # The first round also takes the paths that enter the cycle elsewhere.
            self._run(first, values, in_cycle=True)
            self._run_in_order(inner, in_cycle=True)
            values = self._arrivals(first)
            if not machine.memory.here or not head.is_new(values):
                return

    def _arrivals(self, block: Block) -> list[Symbolic]:
        return self._machine.join(self._waiting.pop(block, ()))

    def _run(self, block: Block, values: list[Symbolic], in_cycle: bool) -> None:
        machine, entered = self._machine, self._machine.memory.here
        machine.bind(block.args, values)
        end = _run_to_end(machine, block)
        if end is not None:
            (self._jump if end.successors else self._leave)(end)
        if in_cycle and entered:
            self._keep_earlier_values(block, entered)

    def _keep_earlier_values(self, block: Block, entered: Condition) -> None:
        """Paths that have left the cycle still see what its blocks defined for them."""
        machine = self._machine
        for value in (*block.args, *(result for op in block.ops for result in op.results)):
            if value in machine.values and any(user.parent is not block for user, _ in value.uses):
                if value in self._earlier:
                    before = (machine.conditions.negate(entered), self._earlier[value])
                    now = (entered, machine.values[value])
                    machine.values[value] = machine.merge([now, before])
                self._earlier[value] = machine.values[value]

    def _jump(self, op: Op) -> None:
        machine, conditions = self._machine, self._machine.conditions
        if machine.meanings.of(op).role is not Role.JUMP:
            raise Undecided(f"`{op.name}` has no model that says what it passes to its successors")
        first = len(op.operands) - sum(len(block.args) for block in op.successors)
        if op.name.endswith(".cond_br") and first == 1 and op.operands[0].type == I1:
            choices = machine.sides(op.operands[0])
        else:
            choices = conditions.pick([ALWAYS] * len(op.successors))
        for block, choice in zip(op.successors, choices):
            values = machine.read(op.operands[first : first + len(block.args)])
            edge = Edge(conditions.both(machine.memory.here, choice), values)
            self._waiting.setdefault(block, []).append(edge)
            first += len(block.args)


def _successors(block: Block) -> Sequence[Block]:
    return block.last.successors if block.last else ()
